package engine

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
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

// sequenceHeadroom is how many values a sequence skips. The fence cannot stop
// nextval, so the source may hand out a few more.
const sequenceHeadroom = 1000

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
		return plan, s.stream.Pin.SameDatabase(s.pin)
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
	return plan, s.onBoth(ctx, "check", func(ctx context.Context, source, target *pgx.Conn) error {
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
		for _, a := range advice {
			plan.Advice = append(plan.Advice, report.Advice(a))
		}
		return err
	})
}

// fence returns the fence over the tables as the stream now knows them.
func (s *session) fence() cutover.Fence {
	fence := cutover.Fence{StreamID: s.stream.ID}
	for _, o := range s.applier.Catalog() {
		if o.Kind == catalog.KindTable && !o.Unselected {
			fence.Tables = append(fence.Tables, pg.Ident(o.Schema, o.Name))
		}
	}
	slices.Sort(fence.Tables)
	return fence
}

func (s *session) cutOver(ctx context.Context, o CutoverOptions, result *report.Cutover) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	if err := s.refuseDrift(ctx); err != nil {
		return err
	}
	// A run that died may have left an opposite stream, which this one may not want.
	if err := s.dropReverse(ctx, true); err != nil {
		return err
	}
	if s.stream.Phase = position.CuttingOver; o.Reverse {
		s.stream.Settings.Reverse = position.NewID(s.cfg.Name)
	}
	if err := s.saveStream(ctx); err != nil {
		return err
	}
	err := s.handOver(ctx, o, result)
	if errors.As(err, new(*fault.Refusal)) && s.stream.Phase != position.Finished {
		// The application must not stay fenced while an operator thinks.
		return errors.Join(err, s.abort(ctx))
	}
	return err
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
		drift = slices.DeleteFunc(drift, func(d catalog.Difference) bool { return d.Detail == "is only on the target" })
		if err != nil || len(drift) == 0 {
			return err
		}
		if attempt == 2 { // the first may have met a migration halfway
			return fault.Refuse(SchemasDiffer, "The schemas differ in %d places; for one, %s: %s.", len(drift), drift[0].Object, drift[0].Detail).
				WithFix("pgratchet verify lists them; mend the target, or run pgratchet resync --table for the table")
		}
	}
}

// handOver does the bulky work, and then the least that must be done under the fence.
func (s *session) handOver(ctx context.Context, o CutoverOptions, result *report.Cutover) error {
	onSource := func(fn func(context.Context, *pgx.Conn) error) error { return s.sources.With(ctx, "cutover", fn) }
	stamps := map[uint32]string{}
	var sequences map[snapshot.Sequence]bool
	copyRest := func() error {
		_, err := s.copyUnlogged(ctx, stamps)
		return errors.Join(err, s.copyLargeObjects(ctx, ""))
	}
	fence := s.fence()
	var paused time.Time
	steps := []func() error{
		func() error { return onSource(fence.Prepare) },
		func() error { return s.publishReverse(ctx) },
		copyRest,
		func() error {
			return s.targets.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error { return s.refreshViews(ctx, conn, s.applier.Catalog()) })
		},
		func() error { return s.drainUntilQuick(ctx) },
		func() error {
			s.log.Info().Msg("raising the fence")
			// A table that appeared since the fence was built needs one too.
			for paused = time.Now(); ; fence = s.fence() {
				err := onSource(func(ctx context.Context, conn *pgx.Conn) error { return fence.Raise(ctx, conn, o.FenceTimeout) })
				if err == nil {
					err = s.drain(ctx)
				}
				if err != nil || slices.Equal(fence.Tables, s.fence().Tables) {
					return err
				}
				if err := onSource(s.fence().Prepare); err != nil {
					return err
				}
			}
		},
		copyRest,
		func() (err error) {
			sequences, err = s.copySequences(ctx, sequenceNames(s.applier.Catalog()), nil, sequenceHeadroom)
			return err
		},
		func() (err error) {
			result.LateWrites, err = s.lateWrites(ctx, stamps, sequences)
			return err
		},
		func() error { return s.finish(ctx) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	result.PauseSeconds = time.Since(paused).Seconds()
	s.log.Info().Float64("pause_seconds", result.PauseSeconds).Stringer("lsn", s.pos.LSN).Msg("the target is the primary")
	return nil
}

// drainUntilQuick chases the source until little is left to drain under the fence.
func (s *session) drainUntilQuick(ctx context.Context) error {
	for range 10 {
		began := time.Now()
		if err := s.drain(ctx); err != nil || time.Since(began) < 100*time.Millisecond {
			return err
		}
	}
	return nil
}

// lateWrites looks once more, for what the fence cannot stop. It brings that over too, and describes it.
func (s *session) lateWrites(ctx context.Context, stamps map[uint32]string, sequences map[snapshot.Sequence]bool) (late []string, err error) {
	changes := s.result.Changes
	if err := s.drain(ctx); err != nil {
		return nil, err
	}
	if n := s.result.Changes - changes; n > 0 {
		late = append(late, fmt.Sprintf("%d row changes, by a session with session_replication_role = replica", n))
	}
	tables, err := s.copyUnlogged(ctx, stamps)
	if err != nil {
		return nil, err
	}
	for _, table := range tables {
		late = append(late, "unlogged table "+table)
	}
	now, err := s.copySequences(ctx, sequenceNames(s.applier.Catalog()), sequences, sequenceHeadroom)
	for _, sequence := range slices.Collect(maps.Keys(now)) {
		if !sequences[sequence] {
			late = append(late, "sequence "+pg.Ident(sequence.Schema, sequence.Name))
		}
	}
	slices.Sort(late)
	return late, err
}

// finish makes the target the primary.
func (s *session) finish(ctx context.Context) error {
	s.watched.slotExpected.Store(false)
	s.stopStreaming(ctx)
	err := s.targets.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		return durably(ctx, conn, func() error { return s.release(ctx, conn, s.stream) })
	})
	if err == nil {
		err = s.startReverse(ctx)
	}
	if err != nil {
		return err
	}
	s.stream.Phase = position.Finished
	if err := s.saveStream(ctx); err != nil {
		return err
	}
	return s.onOldFence(ctx, cutover.Fence.Lower)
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

func (s *session) abort(ctx context.Context) error {
	// The opposite stream goes first: it must never write to a source that takes writes.
	if err := s.dropReverse(ctx, true); err != nil {
		return err
	}
	err := s.sources.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		_, err := cutover.Fence{StreamID: s.stream.ID}.Remove(ctx, conn)
		return err
	})
	if err != nil || s.stream.Phase != position.CuttingOver {
		return err
	}
	s.stream.Phase = position.Streaming
	s.log.Info().Msg("lifted the fence; the stream goes on")
	return s.saveStream(ctx)
}
