package engine

import (
	"context"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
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
	if err == nil && len(findings) > 0 && findings[0].Level == report.Blocker {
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

// startReverse takes the forward stream's catalog.
func (s *session) startReverse(ctx context.Context, forward catalog.Catalog) error {
	if s.stream.Settings.Reverse == "" {
		return nil
	}
	userMade := map[string]bool{}
	for _, oid := range s.stream.Settings.UserTables {
		if t, ok := forward.Table(oid); ok {
			userMade[t.Ident()] = true
		}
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
		server, err := s.identifyTarget(ctx)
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
		for _, t := range described.Tables() {
			if userMade[t.Ident()] {
				reverse.Settings.UserTables = append(reverse.Settings.UserTables, t.OID)
			}
		}
		return s.storeReverse(ctx, oldPrimary, reverse, v.LSN, described)
	})
}

// storeReverse stores the opposite stream, in place of any finished one of that name.
func (s *session) storeReverse(ctx context.Context, oldPrimary *pgx.Conn, reverse *position.Stream, at identity.LSN, c catalog.Catalog) error {
	if err := becomeReplica(ctx, oldPrimary); err != nil { // to pass the fence
		return err
	}
	return durably(ctx, oldPrimary, func() error {
		finished, err := position.Find(ctx, oldPrimary, s.cfg.Name)
		if err == nil && finished != nil {
			err = forget(ctx, oldPrimary, finished)
		}
		if err == nil {
			err = reverse.Create(ctx, oldPrimary, schema.Tables)
		}
		if err == nil {
			err = inherit(ctx, oldPrimary, reverse.ID)
		}
		if err != nil {
			return err
		}
		return seed(ctx, oldPrimary, reverse, position.Position{}, positionAt(0, at), c, position.TableReady)
	})
}

// partner returns the stream stored on a source that runs against the one with
// this ID: its opposite, or the one whose opposite it is. There may be none.
func (r *Runner) partner(ctx context.Context, source *pgx.Conn, streamID string) (*position.Stream, error) {
	stored, err := position.Find(ctx, source, r.cfg.Name)
	if pg.State(err) == pgerrcode.InsufficientPrivilege { // another role's, and so not ours
		return nil, nil
	}
	if err != nil || stored == nil || stored.Settings.Reverses != streamID && stored.Settings.Reverse != streamID {
		return nil, err
	}
	return stored, nil
}

func (r *Runner) forgetPartner(ctx context.Context, source *pgx.Conn, streamID string) error {
	partner, err := r.partner(ctx, source, streamID)
	if partner == nil {
		return err
	}
	if err := becomeReplica(ctx, source); err != nil { // to pass the fence
		return err
	}
	return r.retire(ctx, source, partner)
}

// stopReverse keeps any opposite stream of an unfinished cutover from writing to the source.
func (s *session) stopReverse(ctx context.Context) error {
	if s.stream.Settings.Reverse == "" {
		return nil
	}
	return s.sources.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		if partner, err := s.partner(ctx, conn, s.stream.ID); partner == nil || partner.ID != s.stream.Settings.Reverse {
			return err
		}
		return s.forgetPartner(ctx, conn, s.stream.ID)
	})
}

// dropReverse removes the opposite stream that an unfinished cutover set up or began to.
func (s *session) dropReverse(ctx context.Context) error {
	if err := s.stopReverse(ctx); err != nil || s.stream.Settings.Reverse == "" {
		return err
	}
	err := s.targets.With(ctx, "cutover", func(ctx context.Context, conn *pgx.Conn) error {
		return unpublish(ctx, conn, s.stream.Settings.Reverse)
	})
	if err != nil {
		return err
	}
	s.stream.Settings.Reverse = ""
	return s.saveStream(ctx)
}

// identifyTarget asks which history the target serves, as a source.
func (s *session) identifyTarget(ctx context.Context) (identity.Server, error) {
	link, err := source.Dial(ctx, s.targetHost, firstSilence)
	if err != nil {
		return identity.Server{}, err
	}
	defer link.Close(ctx)
	return link.Identify(ctx)
}
