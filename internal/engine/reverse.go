package engine

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/position"
)

// The opposite stream is an ordinary one, stored on the old primary under the
// same name. Its slot is made after the last forward change and before the first
// write of the application, so it needs no copy and carries no echo. Here
// "source" and "target" keep the meanings that they have for the forward stream.

func (s *session) reverseSelection() selection.Selection {
	forward := s.stream.Settings.Selection
	return selection.Selection{Spec: forward.Spec, Include: forward.Include, Exclude: forward.Exclude}
}

func (s *session) reverseScope() catalog.Scope {
	return s.reverseSelection().Scope(s.stream.Settings.Reverse)
}

func (s *session) checkReverse(ctx context.Context, source, target *pgx.Conn) error {
	if selected := s.stream.Settings.Selection; len(selected.Filters)+len(selected.Omit) > 0 {
		return fault.Refuse(CannotReverse, "The target has only some rows or columns, so its changes cannot be applied to the source.").
			WithFix("cut over without --reverse")
	}
	other, err := position.Find(ctx, source, s.cfg.Name)
	if err != nil {
		return err
	}
	if other != nil && other.Phase != position.Finished && other.ID != s.stream.Settings.Reverse {
		return fault.Refuse(CannotReverse, "The source is itself the target of a stream named %q.", s.cfg.Name).WithFix("drop that stream, or cut over without --reverse")
	}
	findings, err := preflight.Run(ctx, preflight.Input{
		Source: target, Target: source, Mode: preflight.AdoptSlot, Budget: s.cfg.Budget, NoOwner: true,
		Scope: s.reverseSelection().Scope(position.NewID(s.cfg.Name)),
	})
	if err == nil && len(findings) > 0 && findings[0].Level == preflight.Blocker {
		return fault.Refuse(CannotReverse, "With source and target swapped, sync would refuse (%s). %s", findings[0].Code, findings[0].Cause).WithFix("%s", findings[0].Fix)
	}
	return err
}

// publishReverse does ahead of the fence what takes a lock on each table.
func (s *session) publishReverse(ctx context.Context) error {
	if s.stream.Settings.Reverse == "" {
		return nil
	}
	return s.targets.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		_, err := capture.Install(ctx, conn, s.reverseScope())
		return err
	})
}

func (s *session) startReverse(ctx context.Context) error {
	if s.stream.Settings.Reverse == "" {
		return nil
	}
	reverse := &position.Stream{
		Name: s.cfg.Name, ID: s.stream.Settings.Reverse, Phase: position.Streaming,
		Settings: position.Settings{Selection: s.reverseSelection(), NoOwner: s.stream.Settings.NoOwner, Reverses: s.stream.ID},
	}
	return s.onBoth(ctx, "cutover", func(ctx context.Context, oldPrimary, newPrimary *pgx.Conn) error {
		// Again, since the tables have just been given their own replica identities back.
		installed, err := capture.Install(ctx, newPrimary, s.reverseScope())
		if err != nil {
			return err
		}
		server, err := identify(ctx, s.targetHost)
		if err != nil {
			return err
		}
		reverse.Pin, reverse.Settings.FollowsSchema = server.Pin, installed.Follows
		v, err := createSlot(ctx, s.targetHost, reverse.Pin, reverse.ID, func() { s.log.Warn().Msg("waiting for the target's open transactions to end") })
		if err != nil {
			return err
		}
		defer v.close(ctx)
		var described catalog.Catalog
		err = pg.InSnapshot(ctx, newPrimary, v.Name, func() (err error) {
			described, err = catalog.Describe(ctx, newPrimary, s.reverseScope())
			return err
		})
		if err != nil {
			return err
		}
		return s.onOldPrimary(ctx, oldPrimary, func(stored *position.Stream) error {
			if stored != nil { // the finished stream that this one's predecessor reversed
				if err := forget(ctx, oldPrimary, stored); err != nil {
					return err
				}
			}
			if err := reverse.Create(ctx, oldPrimary, schema.Tables); err != nil {
				return err
			}
			return seed(ctx, oldPrimary, reverse, position.Position{}, positionAt(0, v.LSN), described, position.TableReady)
		})
	})
}

// onOldPrimary runs fn past the fence, in a transaction, with the stream of our name that is stored there.
func (s *session) onOldPrimary(ctx context.Context, conn *pgx.Conn, fn func(*position.Stream) error) error {
	if err := becomeReplica(ctx, conn); err != nil {
		return err
	}
	return durably(ctx, conn, func() error {
		stored, err := position.Find(ctx, conn, s.cfg.Name)
		if err != nil {
			return err
		}
		return fn(stored)
	})
}

// dropReverse removes the opposite stream that a cutover set up or began to.
func (s *session) dropReverse(ctx context.Context, sourceToo bool) error {
	id := s.stream.Settings.Reverse
	if id == "" {
		return nil
	}
	if sourceToo {
		err := s.sources.With(ctx, "drop", func(ctx context.Context, conn *pgx.Conn) error {
			if stored, err := position.Find(ctx, conn, s.cfg.Name); err != nil || stored == nil || stored.ID != id {
				return err
			}
			return s.onOldPrimary(ctx, conn, func(stored *position.Stream) error {
				if err := s.release(ctx, conn, stored); err != nil {
					return err
				}
				return forget(ctx, conn, stored)
			})
		})
		if err != nil {
			return err
		}
	}
	err := s.targets.With(ctx, "drop", func(ctx context.Context, conn *pgx.Conn) error {
		_, err := dropSource(ctx, conn, id)
		return err
	})
	if err != nil {
		return err
	}
	s.stream.Settings.Reverse = ""
	return s.saveStream(ctx)
}
