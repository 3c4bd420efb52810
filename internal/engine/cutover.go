package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/walbudget"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// CutoverOptions tune a cutover.
type CutoverOptions struct {
	Reverse      bool
	FenceTimeout time.Duration
	MaxLag       int64
	Confirm      func(report.Plan) bool
}

// Cutover makes the target the primary.
//
// Every step can be repeated, so a rerun starts from the top. One commit decides:
// before the stream is marked finished the cutover can be aborted, and after it
// only tidying is left.
func (r *Runner) Cutover(ctx context.Context, o CutoverOptions) (result report.Cutover, err error) {
	// The plan is made, and confirmed, while any sync goes on.
	err = r.run(ctx, needs{}, func(ctx context.Context, s *session) (err error) {
		result.Plan, err = s.planCutover(ctx, o)
		return err
	})
	if err != nil {
		return result, err
	}
	if o.Confirm != nil && !o.Confirm(result.Plan) {
		result.Outcome = report.Declined
		return result, nil
	}
	err = r.run(ctx, needs{turn: urgentTurn}, func(ctx context.Context, s *session) error {
		if s.stream == nil {
			return s.errNoStream()
		}
		if s.stream.Phase != position.Finished {
			if err := s.cutOver(ctx, o, &result); err != nil {
				return err
			}
		}
		result.FinalLSN, result.Reversed = s.pos.LSN, s.stream.Settings.Reverse != ""
		return s.tidy(ctx)
	})
	if err == nil {
		result.Outcome = report.Finished
	}
	return result, err
}

func (s *session) planCutover(ctx context.Context, o CutoverOptions) (plan report.Plan, err error) {
	plan.Advice = []report.Advice{}
	switch {
	case s.stream == nil:
		return plan, s.errNoStream()
	case s.stream.Phase == position.Finished:
		plan.Steps = []string{"Nothing is left but to tidy up: the cutover has finished."}
		if err := s.stream.Pin.SameDatabase(s.pin); err != nil {
			return plan, err
		}
		return plan, s.refuseGoneBack(ctx)
	}
	plan.Steps = []string{
		fmt.Sprintf("Fence the writes of database %s on %s, waiting up to %s for open transactions.", pg.Ident(s.pin.Database), s.sourceHost, o.FenceTimeout),
		"Drain the stream, and copy sequences, large objects and unlogged tables.",
		"Give the target the source's triggers, checks and replica identities.",
		fmt.Sprintf("Mark the stream finished: database %s on %s is then the primary.", pg.Ident(s.targetPin.Database), s.targetHost),
	}
	if o.Reverse {
		plan.Steps = slices.Insert(plan.Steps, 3, "Set up the opposite stream, with no copy.")
	}
	err = s.onBoth(ctx, "check", func(ctx context.Context, source, target *pgx.Conn) error {
		tables, err := position.Tables(ctx, target, s.stream.ID)
		if err != nil {
			return err
		}
		resuming := s.stream.Phase == position.CuttingOver
		if !resuming && (s.stream.Phase != position.Streaming || slices.ContainsFunc(tables, func(t position.Table) bool { return t.State != position.TableReady })) {
			return s.errCopying()
		}
		if lag := s.server.Flushed.Since(s.pos.LSN); lag > o.MaxLag && !resuming {
			return fault.Refuse(LagTooHigh, "The target is %s of WAL behind the source.", walbudget.Size(lag)).
				WithFix("let pgratchet sync catch up first, or raise --max-lag")
		}
		if o.Reverse {
			if err := s.checkReverse(ctx, source, target); err != nil {
				return err
			}
		}
		advice, err := cutover.Advise(ctx, source, target)
		plan.Advice = append(plan.Advice, advice...)
		return err
	})
	return plan, err
}

// refuseGoneBack keeps a finished stream from calling its target the primary once a later cutover has fenced that.
func (s *session) refuseGoneBack(ctx context.Context) error {
	return s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		state, err := cutover.Fence{StreamID: s.stream.Settings.Reverse}.State(ctx, conn)
		if state == cutover.Up {
			return fault.Refuse(StreamFinished, "Stream %q was cut over, and since then a cutover of the opposite stream has fenced its target.", s.cfg.Name).
				WithFix("check --source and --target; pgratchet status with the two swapped shows the later cutover")
		}
		return err
	})
}

func (s *session) cutOver(ctx context.Context, o CutoverOptions, result *report.Cutover) error {
	err := s.beginCutover(ctx, o)
	if err == nil {
		err = s.handOver(ctx, o, result)
	}
	switch {
	case err == nil || s.stream == nil || s.stream.Phase != position.CuttingOver:
	case errors.As(err, new(*fault.Refusal)): // the application must not stay fenced while an operator thinks
		if abortErr := s.abort(ctx); abortErr != nil {
			return fmt.Errorf("the source may still be fenced; run pgratchet cutover --abort: %w. The cutover was being undone for %s", abortErr, err.Error())
		}
	default:
		s.log.Warn().Msg("the source may be fenced until a cutover finishes, or is undone with --abort")
	}
	return err
}

func (s *session) beginCutover(ctx context.Context, o CutoverOptions) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	// A run that died may have left an opposite stream, which this one may not want.
	if err := s.dropReverse(ctx); err != nil {
		return err
	}
	if err := s.refuseDrift(ctx); err != nil {
		return err
	}
	if s.stream.Phase = position.CuttingOver; o.Reverse {
		s.stream.Settings.Reverse = position.NewID(s.cfg.Name)
	}
	return s.saveStream(ctx)
}

// refuseDrift drains the stream, and refuses unless the target has all of the source's schema.
func (s *session) refuseDrift(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		live, err := s.describeSource(ctx, "")
		if err == nil {
			err = s.drain(ctx)
		}
		if err != nil {
			return err
		}
		drift, err := s.compareSchemas(ctx, live, "")
		// What only the target has was put there on purpose.
		drift = slices.DeleteFunc(drift, catalog.Difference.Extra)
		if err != nil || len(drift) == 0 {
			return err
		}
		if attempt == 2 { // the first may have met a migration halfway
			return fault.Refuse(SchemasDiffer, "The schemas differ in %d places; for one, %s: %s.", len(drift), drift[0].Object, drift[0].Detail).
				WithFix("pgratchet verify lists them; mend the target, or run pgratchet resync --table for the table")
		}
	}
}

// onOldFence acts on the fence that an earlier cutover left on what is now the target.
func (s *session) onOldFence(ctx context.Context, act func(cutover.Fence, context.Context, *pgx.Conn) error) error {
	if s.stream.Settings.Reverses == "" {
		return nil
	}
	return s.targets.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		return act(cutover.Fence{StreamID: s.stream.Settings.Reverses}, ctx, conn)
	})
}

// tidy leaves only the fence on the old primary, and none on the new one.
func (s *session) tidy(ctx context.Context) error {
	err := s.onOldFence(ctx, func(fence cutover.Fence, ctx context.Context, conn *pgx.Conn) error {
		_, err := fence.Remove(ctx, conn)
		return err
	})
	if err != nil {
		return err
	}
	return s.sources.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error { return unpublish(ctx, conn, s.stream.ID) })
}

// AbortCutover lifts the fence of a cutover that has not finished.
func (r *Runner) AbortCutover(ctx context.Context) (report.Cutover, error) {
	err := r.run(ctx, needs{turn: urgentTurn, noSlot: true}, func(ctx context.Context, s *session) error {
		if s.stream != nil && s.stream.Phase == position.Finished {
			return fault.Refuse(StreamFinished, "The cutover has finished, and the target may have taken writes.").
				WithFix("cut over the opposite stream to go back, or lift the fence with pgratchet drop")
		}
		if err := s.requireStream(); err != nil {
			return err
		}
		return s.abort(ctx)
	})
	return report.Cutover{Outcome: report.Aborted}, err
}

// abort lets the application write again before it does anything that may wait for a lock.
func (s *session) abort(ctx context.Context) error {
	fence := cutover.Fence{StreamID: s.stream.ID, Patience: time.Second}
	// The opposite stream must never write to a source that takes writes.
	if err := s.stopReverse(ctx); err != nil {
		return err
	}
	if err := s.sources.With(ctx, "cutover", fence.Lower); err != nil {
		return err
	}
	if err := s.dropReverse(ctx); err != nil {
		return err
	}
	if s.stream.Phase == position.CuttingOver {
		s.log.Info().Msg("lifted the fence; the stream goes on")
		s.stream.Phase = position.Streaming
		if err := s.saveStream(ctx); err != nil {
			return err
		}
	}
	return s.sources.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		_, err := fence.Remove(ctx, conn)
		if fault.Is(err, cutover.CodeFenceTimeout) {
			s.log.Warn().Msg("a locked table keeps the fence's idle trigger; a later cutover --abort or drop removes it")
			return nil
		}
		return err
	})
}
