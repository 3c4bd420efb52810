package engine

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// Sync sets the stream up, copies, and streams.
func (r *Runner) Sync(ctx context.Context) (report.Sync, error) {
	need := needs{turn: patientTurn, forGood: true}
	if r.options.UntilCaughtUp {
		need = needs{turn: urgentTurn}
	}
	err := r.run(ctx, need, func(ctx context.Context, s *session) error {
		if s.stream != nil && s.stream.Phase == position.Finished && r.wasLive {
			r.log.Info().Msg("a cutover has finished the stream")
			return nil
		}
		if err := s.start(ctx); err != nil {
			return err
		}
		if r.options.UntilCaughtUp {
			return s.blamePublication(ctx, s.catchUp(ctx))
		}
		return s.blamePublication(ctx, s.follow(ctx))
	})
	if ctx.Err() != nil && !r.options.UntilCaughtUp && !errors.As(err, new(*fault.Refusal)) {
		r.log.Info().Stringer("lsn", r.result.AppliedLSN).Msg("stopped")
		err = nil
	}
	return r.result, err
}

func (s *session) errFinished() error {
	return fault.Refuse(StreamFinished, "Stream %q was cut over: its target is the primary now, and must not be overwritten.", s.cfg.Name).
		WithFix("if the cutover had --reverse, swap --source and --target; to remove the stream, run pgratchet drop")
}

// start takes the stream from wherever it is to the streaming phase.
func (s *session) start(ctx context.Context) error {
	var first *firstView
	var err error
	switch {
	case s.stream == nil || s.stream.Phase == position.Preparing:
		first, err = s.create(ctx)
	case s.stream.Phase == position.Finished:
		err = s.errFinished()
	default:
		err = s.resume(ctx)
	}
	if err != nil {
		return err
	}
	s.watched.slotExpected.Store(true)
	s.spawn(ctx, s.watchSlot)
	s.tally(func(r *report.Sync) { r.AppliedLSN = s.pos.LSN })
	s.emit(report.Active{Source: s.sourceHost.String(), Target: s.targetHost.String()})
	if s.stream.Phase == position.Copying {
		if err := s.firstCopy(ctx, first); err != nil {
			return s.blameSlot(ctx, err)
		}
	}
	return s.startApplier(ctx)
}

// blameSlot gives the slot's watcher time to say whether a lost slot is what ended the first copy.
func (s *session) blameSlot(ctx context.Context, err error) error {
	if slot, readErr := s.readSlot(ctx); readErr == nil && slot.Covers(identity.EndOfTime) != nil {
		_ = pg.Sleep(ctx, 3*slotEvery)
	}
	return err
}

// resume readies a stream that has been set up.
func (s *session) resume(ctx context.Context) error {
	if err := s.preflight(ctx, preflight.ExistingStream); err != nil {
		return err
	}
	if s.stream.LastError != nil {
		err := s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return position.SetLastError(ctx, conn, s.stream.ID, nil)
		})
		if err != nil {
			return err
		}
	}
	if s.slotGone || s.pos.LSN == 0 {
		if err := s.replaceSlot(ctx); err != nil {
			return err
		}
	}
	if spec := s.options.Spec; !spec.IsZero() && !spec.Equal(s.stream.Settings.Selection.Spec) {
		return s.reselect(ctx)
	}
	return nil
}

// follow streams until ctx ends.
func (s *session) follow(ctx context.Context) error {
	s.log.Info().Stringer("lsn", s.pos.LSN).Stringer("source", s.sourceHost).Stringer("target", s.targetHost).Msg("streaming")
	s.spawn(ctx, s.watchUnstreamed)
	if s.source > 0 {
		s.spawn(ctx, func(ctx context.Context) error {
			return s.watchTiers(ctx, pg.Source, s.cfg.Source[:s.source], &s.source)
		})
	}
	if s.target > 0 {
		s.spawn(ctx, func(ctx context.Context) error {
			return s.watchTiers(ctx, pg.Target, s.cfg.Target[:s.target], &s.target)
		})
	}
	var settleAt time.Time
	for began, edits := time.Now(), -1; ; {
		s.watched.yields.Store(s.applier.Ready())
		if err := s.tendCopies(ctx); err != nil {
			return err
		}
		// In the first seconds a backlog goes before the chores.
		if now := time.Now(); began.IsZero() || now.Sub(s.applier.Position().AsOf) < time.Second {
			// A backlog may refresh one view many times, so that gets a fifth of the time at most.
			if now.After(settleAt) {
				if err := s.applier.Settle(ctx); err != nil {
					return err
				}
				settleAt = now.Add(5 * time.Since(now))
			}
			if err := s.tendLook(ctx); err != nil {
				return err
			}
		}
		if edits != s.applier.Edits() {
			edits = s.applier.Edits()
			s.watched.unstreamed.Store(new(unstreamedIn(s.applier.Catalog())))
		}
		if err := s.step(ctx, identity.EndOfTime); err != nil {
			return err
		}
		if !began.IsZero() && time.Since(began) > 5*time.Second { // an idle stream is healthy too
			s.healthy()
			began = time.Time{}
		}
	}
}

// catchUp returns once the target has all that the source has committed so far.
func (s *session) catchUp(ctx context.Context) error {
	if err := s.drain(ctx); err != nil {
		return err
	}
	if _, err := s.copySequences(ctx, unstreamedIn(s.applier.Catalog()), nil, 0); err != nil {
		return err
	}
	if err := s.freshenShares(ctx); err != nil {
		return err
	}
	s.log.Info().Stringer("lsn", s.applier.Position().LSN).Msg("caught up")
	return nil
}

// drain brings every table to a position past all that the source has committed so far.
func (s *session) drain(ctx context.Context) error { return s.drainWith(ctx, s.tendCopies) }

// drainWith is drain, with tend to see to the tables that are not ready.
func (s *session) drainWith(ctx context.Context, tend func(context.Context) error) error {
	if err := s.beginLook(ctx, atOnce); err != nil {
		return err
	}
	goal, err := s.mark(ctx)
	for err == nil {
		if err = tend(ctx); err != nil {
			break
		}
		switch {
		case s.round != nil:
			err = s.step(ctx, identity.EndOfTime)
		case s.applier.Position().LSN < goal:
			err = s.step(ctx, goal)
		case !s.applier.Ready():
		case s.look.live != nil:
			err = s.finishLook(ctx, atOnce)
		default:
			return s.applier.Settle(ctx)
		}
	}
	return err
}
