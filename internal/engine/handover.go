package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// sequenceHeadroom is how many values a sequence skips. The fence cannot stop
// nextval, so the source may hand out a few more.
const sequenceHeadroom = 1000

// fence returns the fence over the tables as the stream now knows them.
func (s *session) fence(o CutoverOptions) cutover.Fence {
	fence := cutover.Fence{StreamID: s.stream.ID, Patience: o.FenceTimeout}
	for _, t := range s.applier.Catalog() {
		if t.Kind == catalog.KindTable && !t.Unselected {
			fence.Tables = append(fence.Tables, pg.Ident(t.Schema, t.Name))
		}
	}
	slices.Sort(fence.Tables)
	return fence
}

// ViewNotRefreshed refuses a cutover that would leave a materialized view without its rows.
const ViewNotRefreshed fault.Code = "view_not_refreshed"

func (s *session) requireViews(ctx context.Context) error {
	failed, err := s.refreshViews(ctx, s.applier.Catalog())
	if len(failed) == 0 {
		return err
	}
	return fault.Refuse(ViewNotRefreshed, "The materialized view %s cannot be refreshed on the target: %s.", failed[0].View, failed[0].Reason).
		WithFix("mend the cause; or, if nothing needs to read the view, on the source: REFRESH MATERIALIZED VIEW %s WITH NO DATA", failed[0].View)
}

// handOver does the bulky work, and then the least that must be done under the fence.
func (s *session) handOver(ctx context.Context, o CutoverOptions, result *report.Cutover) error {
	onSource := func(fn func(context.Context, *pgx.Conn) error) error { return s.sources.With(ctx, "cutover", fn) }
	stamps := map[uint32]string{}
	var sequences map[snapshot.Sequence]bool
	copyRest := func() error {
		_, err := s.copyUnlogged(ctx, stamps)
		if err == nil {
			_, err = s.copyLargeObjects(ctx, "")
		}
		if err == nil {
			_, err = s.copyShares(ctx, unstreamedIn(s.applier.Catalog()), "", stamps)
		}
		return err
	}
	fence := s.fence(o)
	var paused time.Time
	steps := []func() error{
		func() error { return onSource(fence.Prepare) },
		func() error { return s.publishReverse(ctx) },
		copyRest,
		func() error { return s.requireViews(ctx) },
		func() error { return s.drainUntilQuick(ctx) },
		func() error {
			s.log.Info().Msg("raising the fence")
			// A table that appeared since the fence was built needs one too.
			for paused = time.Now(); ; fence = s.fence(o) {
				err := onSource(func(ctx context.Context, conn *pgx.Conn) error { return fence.Raise(ctx, conn, o.FenceTimeout) })
				if err == nil {
					err = s.drainFenced(ctx)
				}
				if err != nil || slices.Equal(fence.Tables, s.fence(o).Tables) {
					return err
				}
				if err := onSource(s.fence(o).Prepare); err != nil {
					return err
				}
			}
		},
		copyRest,
		func() (err error) {
			sequences, err = s.copySequences(ctx, unstreamedIn(s.applier.Catalog()), nil, sequenceHeadroom)
			return err
		},
		func() (err error) {
			result.LateWrites, err = s.lateWrites(ctx, stamps, sequences)
			return err
		},
		func() error { return s.finish(ctx, o.FenceTimeout) },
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

// drainFenced refuses, which lifts the fence, rather than copy a table while the application waits.
func (s *session) drainFenced(ctx context.Context) error {
	return s.drainWith(ctx, func(context.Context) error {
		if s.applier.Ready() {
			return nil
		}
		return fault.Refuse(NotReady, "A table changed just before the fence, and must be copied again. The fence is lifted.").
			WithFix("let pgratchet sync finish the copy, and run the cutover again")
	})
}

// lateWrites looks once more, for what the fence cannot stop. It brings that over too, and describes it.
func (s *session) lateWrites(ctx context.Context, stamps map[uint32]string, sequences map[snapshot.Sequence]bool) (late []string, err error) {
	changes := s.result.Changes
	if err := s.drainFenced(ctx); err != nil {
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
	if tables, err = s.copyShares(ctx, unstreamedIn(s.applier.Catalog()), "", stamps); err != nil {
		return nil, err
	}
	for _, table := range tables {
		late = append(late, "extension's table "+table)
	}
	if n, err := s.copyLargeObjects(ctx, ""); err != nil {
		return nil, err
	} else if n > 0 {
		late = append(late, fmt.Sprintf("%d large objects", n))
	}
	now, err := s.copySequences(ctx, unstreamedIn(s.applier.Catalog()), sequences, sequenceHeadroom)
	for sequence := range now {
		if !sequences[sequence] {
			late = append(late, "sequence "+pg.Ident(sequence.Schema, sequence.Name))
		}
	}
	slices.Sort(late)
	return late, err
}

// finish makes the target the primary.
func (s *session) finish(ctx context.Context, timeout time.Duration) error {
	s.watched.slotExpected.Store(false)
	described := s.applier.Catalog()
	s.stopStreaming(ctx)
	// Both steps wait for the target's transactions, and the application waits with them.
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := s.targets.With(bounded, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		return durably(ctx, conn, func() error { return s.release(ctx, conn, s.stream) })
	})
	if err == nil {
		err = s.startReverse(bounded, described)
	}
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return fault.Refuse(cutover.CodeFenceTimeout, "After %s the target was still not ready, most likely for its own open transactions. The fence is lifted.", timeout).
			WithFix("end the long transactions in the target's cluster, or raise --fence-timeout; then run the cutover again")
	} else if err != nil {
		return err
	}
	s.stream.Phase = position.Finished
	if err := s.saveStream(ctx); err != nil {
		return err
	}
	return s.onOldFence(ctx, cutover.Fence.Lower)
}
