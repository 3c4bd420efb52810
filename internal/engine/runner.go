// Package engine runs the commands.
//
// A Runner lasts for one command. It opens a session, which is a pair of hosts
// that passed every check and the connections to them, and runs the command's
// work in it. A passing error ends the session; the next one starts again from
// what the target has stored, exactly as a new process would. So there is one
// path of recovery, and every crash test exercises it.
//
// A command that needs the stream at a certain point (verify, resync, cutover)
// does not talk to a running sync. It takes the lease, drives the stream itself,
// and gives it back. It therefore works the same whether or not a sync runs.
package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/lease"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/internal/walbudget"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// MinBudget is the target's control connection, its writer, and one worker.
const MinBudget = 3

// The refusals of this package.
const (
	StreamMissing      fault.Code = "stream_missing"
	StreamFinished     fault.Code = "stream_finished"
	StreamActive       fault.Code = "stream_active"
	StreamAmbiguous    fault.Code = "stream_ambiguous"
	NotReady           fault.Code = "not_ready"
	TargetRestored     fault.Code = "target_restored"
	SlotLostDuringCopy fault.Code = "slot_lost_during_copy"
	SlotUnusable       fault.Code = "slot_unusable"
	RestoreFailed      fault.Code = "schema_restore_failed"
	LagTooHigh         fault.Code = "lag_too_high"
	SchemasDiffer      fault.Code = "schemas_differ"
	CannotReverse      fault.Code = "cannot_reverse"
	Unreachable        fault.Code = "unreachable"
)

// Config is what every command takes. It is valid, and has no defaults left to fill.
type Config struct {
	Source, Target []pg.Host
	Name           string
	Budget         int
	GiveUpAfter    time.Duration
	Log            zerolog.Logger
	OnEvent        func(report.Event)
}

// Options are those of the commands that copy and stream.
type Options struct {
	Spec             selection.Spec
	NoOwner          bool
	RateLimit        int64
	UntilCaughtUp    bool
	ResyncOnSlotLoss bool
	SkipLSN          identity.LSN
	FromSlot         string
	FromLSN          identity.LSN
	FailbackAfter    time.Duration
}

// A Runner runs one command. Only Status may be called beside it.
type Runner struct {
	cfg     Config
	options Options
	log     zerolog.Logger
	lease   lease.Lease
	limiter *rate.Limiter

	// What one session learns for the next.
	source, target int    // the hosts to try first
	streamID       string // once seen, no other stream will do
	durable        identity.LSN
	text           bool // values cannot travel in binary
	silence        time.Duration
	checked        bool // the preflight checks have passed
	wasLive        bool // the stream has been seen unfinished
	budget         walbudget.Tracker
	copyRestarts   int
	// recopying is whether this run has replaced the slot, and is still copying under the new one.
	recopying    atomic.Bool
	copyFraction *float64 // how far the first copy got, if this run has worked on it

	// current is the open session, for Status.
	current atomic.Pointer[session]

	mu          sync.Mutex
	listeners   []func(report.Event)
	result      report.Sync
	committedAt time.Time
}

const (
	// firstSilence is how long a source may be silent. A source that is merely
	// slow gets twice as long each time.
	firstSilence = 20 * time.Second
	maxSilence   = 20 * time.Minute
)

// New returns a Runner.
func New(cfg Config, options Options) *Runner {
	r := &Runner{
		cfg: cfg, options: options, lease: lease.For(cfg.Name), silence: firstSilence,
		log: cfg.Log.With().Str("stream", cfg.Name).Logger(), result: report.Sync{Name: cfg.Name},
	}
	if cfg.OnEvent != nil {
		r.Subscribe(cfg.OnEvent)
	}
	if options.RateLimit > 0 {
		r.limiter = rate.NewLimiter(rate.Limit(options.RateLimit), 1<<20)
	}
	return r
}

// Subscribe adds a listener for events.
func (r *Runner) Subscribe(listener func(report.Event)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners = append(r.listeners, listener)
}

func (r *Runner) emit(e report.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, listener := range r.listeners {
		listener(e)
	}
}

// tally changes the result.
func (r *Runner) tally(change func(*report.Sync)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.result)
}

func addNames(list *[]string, names ...string) {
	*list = append(*list, names...)
	slices.Sort(*list)
	*list = slices.Compact(*list)
}

// errReopen asks for a new session at once.
var errReopen = errors.New("the session must be opened again")

// run does work in one session after another, until it ends for good.
func (r *Runner) run(ctx context.Context, need needs, work func(context.Context, *session) error) error {
	policy := retry.Policy{
		OnRetry: func(err error, delay time.Duration) {
			r.log.Warn().Err(err).Stringer("in", delay.Round(time.Millisecond)).Msg("will try again")
			r.emit(report.Retrying{Err: err, Delay: delay})
		},
		OnBreaker: func(state string) { r.emit(report.Breaker{State: state}) },
	}
	if !need.forGood {
		policy.GiveUpAfter = r.cfg.GiveUpAfter
	}
	return retry.Run(ctx, policy, func(ctx context.Context, healthy func()) error {
		for {
			s, err := r.open(ctx, need, healthy)
			if err != nil {
				return err
			}
			err = s.run(ctx, work)
			if errors.Is(err, source.ErrSilent) {
				r.silence = min(2*r.silence, maxSilence)
			}
			switch {
			case ctx.Err() != nil:
				return err
			case errors.Is(err, source.ErrNeedsText) && !r.text:
				r.log.Info().Err(err).Msg("switching to values in text form")
				r.text = true
			case errors.Is(err, lease.ErrWanted):
				r.log.Info().Msg("stepping aside for another command")
			case !errors.Is(err, errReopen):
				return err
			}
		}
	})
}
