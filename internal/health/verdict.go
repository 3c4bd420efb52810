package health

import (
	"cmp"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

const (
	// lagLimit is the lag beyond which a stream is no longer called healthy.
	lagLimit = time.Minute

	reachAdvice = "Check the connection string, the server, the network and the login. A running sync waits out an outage."
)

// A Level says how soon somebody must look.
type Level string

// The levels.
const (
	Healthy   Level = "ok"
	Attention Level = "warning"
	Failing   Level = "failing"
)

// A Verdict is the one thing to know of a stream.
type Verdict struct {
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	// Action is empty if there is nothing to do.
	Action string `json:"action"`
}

// Judge picks the gravest fact of a status, and says what to do about it.
func Judge(s report.Status) Verdict {
	switch phase := position.Phase(s.Phase); {
	case s.TargetError != "":
		return Verdict{Failing, "The target cannot be reached: " + s.TargetError, reachAdvice}
	case s.Phase == report.PhaseAbsent:
		return Verdict{Attention, fmt.Sprintf("The target has no stream named %q.", s.Name), "Check --name and --target, or start it: pgratchet sync"}
	case phase == position.Finished: // the source may well be gone by now
		return Verdict{Healthy, "The cutover is finished: the target is the primary.", "When you need no way back: pgratchet drop"}
	case s.SourceError != "":
		return Verdict{Failing, "The source cannot be reached: " + s.SourceError, reachAdvice}
	case phase == position.CuttingOver:
		return Verdict{Attention, "A cutover has begun, and the source may be refusing writes.",
			"If it was interrupted, finish it with pgratchet cutover, or undo it with pgratchet cutover --abort"}
	case !s.Running && s.LastError != nil:
		return Verdict{Failing, "Stopped: " + s.LastError.Message, cmp.Or(s.LastError.Fix, "pgratchet sync")}
	case slotLost(s):
		return Verdict{Failing, "The slot is lost, and with it changes that the target lacks.", "pgratchet resync"}
	case !s.Running:
		return Verdict{Attention, "No sync is running, so the source keeps WAL for it.", "Go on with pgratchet sync, or give up with pgratchet drop"}
	}
	return judgeRunning(s)
}

func judgeRunning(s report.Status) Verdict {
	pending := 0
	for _, table := range s.Tables {
		if position.TableState(table.State) != position.TableReady {
			pending++
		}
	}
	var lag time.Duration
	if s.LagSeconds != nil {
		lag = time.Duration(*s.LagSeconds * float64(time.Second))
	}
	switch slot, phase := s.Slot, position.Phase(s.Phase); {
	case slot != nil && slot.SafeWALSize != nil && *slot.SafeWALSize < slot.MaxSlotWALKeepSize/2:
		left := humanize.IBytes(uint64(max(*slot.SafeWALSize, 0)))
		return Verdict{Attention, fmt.Sprintf("Over half of the WAL budget is spent: %s more, and the slot is lost.", left),
			"Raise max_slot_wal_keep_size on the source, or find what slows the target."}
	case phase == position.Preparing:
		return Verdict{Healthy, "Preparing the first copy.", ""}
	case phase == position.Copying:
		return Verdict{Healthy, fmt.Sprintf("Copying: %d of %d tables are ready.", len(s.Tables)-pending, len(s.Tables)), ""}
	case lag > lagLimit:
		return Verdict{Attention, fmt.Sprintf("Streaming, but %s behind.", lag.Round(time.Second)),
			"If the lag does not fall, look for locks and load on the target."}
	case pending > 0:
		return Verdict{Healthy, fmt.Sprintf("Streaming, and copying %d of %d tables again.", pending, len(s.Tables)), ""}
	case len(s.Drift) > 0:
		return Verdict{Attention, "Streaming, but the schemas differ in ways that do not affect rows.", "Mend the differences on the target before a cutover."}
	case s.LagSeconds == nil:
		return Verdict{Healthy, "Streaming.", ""}
	case lag >= time.Second:
		return Verdict{Healthy, fmt.Sprintf("Streaming, %s behind.", lag.Round(time.Second)), ""}
	}
	return Verdict{Healthy, "Streaming, and caught up.", ""}
}

// slotLost is false while a stream has no slot yet, or needs none any more.
func slotLost(s report.Status) bool {
	if phase := position.Phase(s.Phase); s.Slot == nil || phase == position.Preparing || phase == position.Finished {
		return false
	}
	return s.Slot.WALStatus == "lost" || s.Slot.WALStatus == "missing"
}
