package health

import (
	"maps"
	"sync"
	"time"

	"github.com/pgratchet/pgratchet/report"
)

const (
	roleStarting = "starting"
	roleActive   = "active"
	roleStandby  = "standby"

	breakerClosed = "closed"
	breakerOpen   = "open"
)

// activity is what the events so far say of this process.
type activity struct {
	Role string `json:"role"`
	// Retry is the error being waited out, and empty at other times.
	Retry   string `json:"retry"`
	Breaker string `json:"breaker"`

	Changes    int64 `json:"changes"`
	Batches    int64 `json:"batches"`
	Retries    int64 `json:"retries"`
	Promotions int64 `json:"-"`
	SlotLosses int64 `json:"-"`

	CopyDone  int64 `json:"copy_done"`
	CopyTotal int64 `json:"copy_total"`

	PoolWaits map[string]waits `json:"-"` // by side
}

type waits struct {
	count int64
	total time.Duration
}

// unready says why this process can do no work, or is empty if it can.
func (a activity) unready() string {
	switch {
	case a.Retry != "":
		return "retrying: " + a.Retry
	case a.Breaker == breakerOpen:
		return "the circuit breaker is open"
	case a.Role == roleStarting:
		return "starting"
	}
	return ""
}

// A process folds events into an activity.
type process struct {
	mu  sync.Mutex
	now activity
}

func newProcess() *process {
	return &process{now: activity{Role: roleStarting, Breaker: breakerClosed, PoolWaits: map[string]waits{"source": {}, "target": {}}}}
}

func (p *process) snapshot() activity {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.now
	a.PoolWaits = maps.Clone(a.PoolWaits)
	return a
}

func (p *process) observe(event report.Event) {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := &p.now
	switch e := event.(type) {
	case report.Active:
		a.Role, a.Retry = roleActive, ""
	case report.Standby:
		a.Role, a.Retry = roleStandby, ""
	case report.Retrying:
		// The next attempt competes for the stream afresh.
		a.Role, a.Retry = roleStarting, e.Err.Error()
		a.Retries++
	case report.Breaker:
		a.Breaker = e.State
	case report.Committed:
		if e.Changes > 0 {
			a.Changes += int64(e.Changes)
			a.Batches++
		}
	case report.Progress:
		if e.Task == report.TaskCopy {
			a.CopyDone, a.CopyTotal = e.Done, max(e.Done, e.Total)
			if e.Finished {
				a.CopyTotal = e.Done
			}
		}
	case report.PoolWait:
		w := a.PoolWaits[e.Side]
		a.PoolWaits[e.Side] = waits{w.count + 1, w.total + e.Wait}
	case report.Promoted:
		a.Promotions++
	case report.SlotLost:
		a.SlotLosses++
	}
}
