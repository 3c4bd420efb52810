package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// Drop removes the stream from both sides, or from only one. The source goes
// first: while the target has the stream's ID, a rerun can finish the job.
//
// After a cutover with an opposite stream, that one is the way back. Dropping
// the finished stream leaves it, and the fence that guards its target. Dropping
// the opposite stream removes both.
func (r *Runner) Drop(ctx context.Context, only pg.Side) (report.Drop, error) {
	result := report.Drop{Name: r.cfg.Name}
	if only == pg.Source {
		err := r.dropOrphan(ctx, &result)
		return result, err
	}
	r.cfg.GiveUpAfter = min(r.cfg.GiveUpAfter, freeWait)
	drop := func(sourceToo bool) error {
		return r.run(ctx, needs{turn: freeTurn, noSlot: true, noSource: !sourceToo}, func(ctx context.Context, s *session) error {
			return s.drop(ctx, sourceToo, &result)
		})
	}
	err := drop(only == "")
	if err == nil && result.ID == "" {
		r.takeCopysName()
		err = drop(false)
	}
	if retry.Passing(err) && only == "" {
		err = fmt.Errorf("%w; if one side is gone for good, clean the other with --only source or --only target", err)
	}
	return result, err
}

func (s *session) drop(ctx context.Context, sourceToo bool, result *report.Drop) error {
	if s.stream == nil {
		return nil
	}
	err := s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		tables, err := position.Tables(ctx, conn, s.stream.ID)
		result.ID, result.Unfinished = s.stream.ID, s.stream.Phase == position.Copying ||
			slices.ContainsFunc(tables, func(t position.Table) bool { return t.State != position.TableReady })
		return err
	})
	if err != nil {
		return err
	}
	if sourceToo {
		if err := s.stream.Pin.SameDatabase(s.pin); err != nil {
			return fault.Refuse(StreamMissing, "Stream %q has another source than this one.", s.cfg.Name).
				WithFix("check --source, or if the stream's source is gone for good, run pgratchet drop --only target").Because(err)
		}
		if err := s.sources.With(ctx, "drop", func(ctx context.Context, conn *pgx.Conn) error { return s.leaveSource(ctx, conn, result) }); err != nil {
			return err
		}
	}
	// The target is or was the source of the streams that came just before and after.
	for _, id := range []string{s.stream.Settings.Reverses, s.stream.Settings.Reverse} {
		if id == "" || result.OppositeKept {
			continue
		}
		err := s.targets.With(ctx, "drop", func(ctx context.Context, conn *pgx.Conn) error {
			lifted, err := dropSource(ctx, conn, id)
			result.FenceLifted = result.FenceLifted || lifted
			return err
		})
		if err != nil {
			return err
		}
	}
	if !result.Unfinished && s.stream.Phase != position.Finished {
		if err := s.targets.With(ctx, "drop", s.settle); err != nil {
			return err
		}
	}
	return s.dropTarget(ctx)
}

// settle adds the foreign keys and views' rows that a sync left waiting.
func (s *session) settle(ctx context.Context, conn *pgx.Conn) error {
	return durably(ctx, conn, func() error {
		follower, err := schema.Load(ctx, conn, s.stream.ID, schema.Options{NoOwner: s.stream.Settings.NoOwner, SearchPath: s.searchPath, Log: s.log})
		if err != nil {
			return err
		}
		return follower.Settle(ctx, conn)
	})
}

func (s *session) leaveSource(ctx context.Context, conn *pgx.Conn, result *report.Drop) error {
	partner, err := s.partner(ctx, conn, s.stream.ID)
	switch {
	case err != nil:
		return err
	case partner == nil || partner.Phase == position.Finished:
	case partner.Settings.Reverse == s.stream.ID:
		return fault.Refuse(NotReady, "The cutover that set this stream up has not finished.").
			WithFix("swap --source and --target, and run pgratchet cutover again or with --abort")
	case s.stream.Phase == position.Finished:
		result.OppositeKept = true
		return unpublish(ctx, conn, s.stream.ID)
	}
	return s.clearSource(ctx, conn, s.stream.ID, result)
}

// clearSource removes a stream from its source, with any partner that is stored there.
func (r *Runner) clearSource(ctx context.Context, conn *pgx.Conn, streamID string, result *report.Drop) error {
	if err := r.forgetPartner(ctx, conn, streamID); err != nil {
		return err
	}
	lifted, err := dropSource(ctx, conn, streamID)
	result.FenceLifted = result.FenceLifted || lifted
	return err
}

// dropSource removes all that a stream has on its source.
func dropSource(ctx context.Context, conn *pgx.Conn, streamID string) (fenceLifted bool, err error) {
	if fenceLifted, err = (cutover.Fence{StreamID: streamID}).Remove(ctx, conn); err != nil {
		return false, err
	}
	return fenceLifted, unpublish(ctx, conn, streamID)
}

// unpublish removes a stream's slot and publication, even under a fence.
func unpublish(ctx context.Context, conn *pgx.Conn, streamID string) error {
	if err := source.Drop(ctx, conn.PgConn(), slotName(streamID)); err != nil {
		return err
	}
	_ = becomeReplica(ctx, conn) // a role that may not has no fence against DDL either
	return capture.Uninstall(ctx, conn, streamID)
}

// dropTarget gives the target its triggers, checks and replica identities back, and forgets the stream.
func (s *session) dropTarget(ctx context.Context) error {
	s.stopStreaming(ctx)
	return s.targets.With(ctx, "drop", func(ctx context.Context, conn *pgx.Conn) error { return s.retire(ctx, conn, s.stream) })
}

func (r *Runner) retire(ctx context.Context, conn *pgx.Conn, stream *position.Stream) error {
	return durably(ctx, conn, func() error {
		if stream.Phase != position.Finished {
			if err := r.release(ctx, conn, stream); err != nil {
				return err
			}
		}
		return forget(ctx, conn, stream)
	})
}

func (r *Runner) release(ctx context.Context, conn *pgx.Conn, stream *position.Stream) error {
	follower, err := schema.Load(ctx, conn, stream.ID, schema.Options{NoOwner: stream.Settings.NoOwner, Log: r.log})
	if err != nil {
		return err
	}
	return follower.Release(ctx, conn)
}

func forget(ctx context.Context, conn *pgx.Conn, stream *position.Stream) error {
	if err := schema.Forget(ctx, conn, stream.ID); err != nil {
		return err
	}
	return stream.Delete(ctx, conn, schema.TableNames())
}

// streamsOnSource returns the IDs of the streams on a source that may have this name. An ID names itself.
func streamsOnSource(ctx context.Context, conn *pgx.Conn, name string) ([]string, error) {
	return pg.Column[string](ctx, conn, `SELECT DISTINCT id FROM (
			SELECT pubname FROM pg_publication
			UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()
			UNION ALL SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('pgratchet')
		) ours (name), substring(name FROM '^pgratchet_(?:fence_)?([a-z0-9]{16})$') id
		WHERE starts_with(id, $1) OR id = $2 ORDER BY id`, position.IDPrefix(name), name)
}

// dropOrphan cleans a source whose target is gone.
func (r *Runner) dropOrphan(ctx context.Context, result *report.Drop) error {
	conn, err := reachPrimary(ctx, r.cfg.Source, "drop")
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	ids, err := streamsOnSource(ctx, conn, r.cfg.Name)
	if err != nil || len(ids) == 0 {
		return err
	}
	if len(ids) > 1 {
		return fault.Refuse(StreamAmbiguous, "Several targets have streams named %q on this source, with the IDs %s.", r.cfg.Name, strings.Join(ids, ", ")).
			WithFix("pass the ID as --name; status shows the ID of each stream that still has its target")
	}
	slot, err := source.ReadSlot(ctx, conn.PgConn(), slotName(ids[0]))
	if slot.ActivePID != 0 {
		err = errors.Join(err, fault.Refuse(StreamActive, "A process is reading the slot of stream %s.", ids[0]).WithFix("stop pgratchet sync first"))
	}
	if err != nil {
		return err
	}
	result.ID = ids[0]
	return r.clearSource(ctx, conn, ids[0], result)
}
