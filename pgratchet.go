// Package pgratchet copies a PostgreSQL database to another cluster and keeps it in step.
//
// Each function is one command of the pgratchet program. All that a stream
// knows is stored on its target, so any call can be interrupted at any point
// and made again, from any machine.
//
// An error is a *UsageError if the input is wrong, a *Refusal if an operator
// must act first, and otherwise a failure that another try may get past.
package pgratchet

import (
	"cmp"
	"context"

	"github.com/pgratchet/pgratchet/internal/engine"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/health"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/report"
)

// A Refusal stops a command until an operator acts. Its Code is stable, its
// Cause says what happened, and its Fix what to do.
type Refusal = fault.Refusal //nolint:errname // the product's own word for this error

// A Code names one kind of Refusal.
type Code = fault.Code

// A UsageError reports wrong input. Its Field is the option as the command line spells it.
type UsageError = fault.UsageError

func newRunner(cfg Config, options engine.Options, optionsErr error) (*engine.Runner, error) {
	e, err := cfg.engine()
	if err = cmp.Or(err, optionsErr); err != nil {
		return nil, err
	}
	return engine.New(e, options), nil
}

// Check lists every problem that Sync would meet, and every change that it
// would make. It changes nothing. Problems are findings, not errors.
func Check(ctx context.Context, cfg Config, o SyncOptions) (report.Check, error) {
	options, err := o.engine()
	r, err := newRunner(cfg, options, err)
	if err != nil {
		return report.Check{}, err
	}
	return r.Check(ctx)
}

// Sync copies the schema and the data if that is not done, then streams changes
// until ctx ends. It waits out outages, and waits as a standby while another
// process drives the stream.
//
// When ctx ends it finishes the batch in hand and returns nil, unless it was
// to run UntilCaughtUp and has not. It also returns nil after a cutover.
func Sync(ctx context.Context, cfg Config, o SyncOptions) (report.Sync, error) {
	options, err := o.engine()
	r, err := newRunner(cfg, options, err)
	if err != nil {
		return report.Sync{}, err
	}
	if o.Listen != "" {
		server, err := health.Listen(o.Listen, r.Status, cfg.Logger)
		if err != nil {
			return report.Sync{}, err
		}
		defer server.Close()
		r.Subscribe(server.Observe)
	}
	return r.Sync(ctx)
}

// Copy makes one consistent copy, and leaves nothing behind on either side. It
// needs no slot, so the source may have wal_level = replica or be a standby.
func Copy(ctx context.Context, cfg Config, o CopyOptions) (report.Sync, error) {
	options, err := o.engine()
	r, err := newRunner(cfg, options, err)
	if err != nil {
		return report.Sync{}, err
	}
	return r.Copy(ctx)
}

// Status reports on a stream, whether or not it runs. With one side down it
// reports what the other knows; only with both down is there an error.
func Status(ctx context.Context, cfg Config) (report.Status, error) {
	r, err := newRunner(cfg, engine.Options{}, nil)
	if err != nil {
		return report.Status{}, err
	}
	return r.Status(ctx)
}

// Verify compares both sides at one point in the source's history, while the
// application writes. Differences are in the result, not errors.
func Verify(ctx context.Context, cfg Config, o VerifyOptions) (report.Verify, error) {
	r, err := newRunner(cfg, engine.Options{}, nil)
	if err != nil {
		return report.Verify{}, err
	}
	return r.Verify(ctx, o.Repair)
}

// Resync copies tables again, definitions included, and returns once the stream
// has caught up. Readers see a table's old rows until the new ones are whole.
func Resync(ctx context.Context, cfg Config, o ResyncOptions) (report.Sync, error) {
	options, err := CopyOptions{Tables: o.Tables, RateLimit: o.RateLimit}.engine()
	options.Spec.Tables = nil // these choose among the stream's tables, and leave its selection alone
	r, err := newRunner(cfg, options, err)
	if err != nil {
		return report.Sync{}, err
	}
	return r.Resync(ctx, o.Tables)
}

// Cutover fences the source's writes, drains the stream, and makes the target the primary.
func Cutover(ctx context.Context, cfg Config, o CutoverOptions) (report.Cutover, error) {
	var err error
	switch {
	case o.Abort && o.Reverse:
		err = fault.Usage("--abort", "it cannot be combined with --reverse")
	case o.FenceTimeout < 0:
		err = fault.Usage("--fence-timeout", "it must not be negative")
	case o.MaxLag < 0:
		err = fault.Usage("--max-lag", "it must not be negative")
	}
	r, err := newRunner(cfg, engine.Options{}, err)
	if err != nil {
		return report.Cutover{}, err
	}
	if o.Abort {
		return r.AbortCutover(ctx)
	}
	return r.Cutover(ctx, engine.CutoverOptions{
		Reverse: o.Reverse, Confirm: o.Confirm,
		FenceTimeout: cmp.Or(o.FenceTimeout, DefaultFenceTimeout), MaxLag: cmp.Or(o.MaxLag, DefaultMaxLag),
	})
}

// Drop removes a stream from both sides, and keeps the data. It lifts the stream's fence, if there is one.
func Drop(ctx context.Context, cfg Config, o DropOptions) (report.Drop, error) {
	var err error
	switch pg.Side(o.Only) {
	case "":
	case pg.Source:
		cfg.Target = cfg.Source // not used
	case pg.Target:
		// Checked first, or a fault in it would be blamed on --source.
		if _, err := hosts(pg.Target, cfg.Target); err != nil {
			return report.Drop{}, err
		}
		cfg.Source = cfg.Target // not used
	default:
		err = fault.Usage("--only", "%q is neither source nor target", o.Only)
	}
	r, err := newRunner(cfg, engine.Options{}, err)
	if err != nil {
		return report.Drop{}, err
	}
	return r.Drop(ctx, pg.Side(o.Only))
}
