package engine

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// A round copies the tables that are not ready, under one snapshot, while the
// others stream. Each is replaced in one transaction, so readers see its old
// rows until the new ones are whole, and then joins the stream through its spool.
type round struct {
	// outcomes has room for every table, and is closed when the round is over.
	outcomes chan outcome
}

type outcome struct {
	table *load
	err   error
}

// tendCopies starts a round if one is needed, and joins the tables that it has copied.
func (s *session) tendCopies(ctx context.Context) error {
	if s.applier.Ready() {
		s.recopying.Store(false)
	} else if s.round == nil {
		if err := s.startRound(ctx); err != nil {
			return err
		}
	}
	// The stream gets its turn between joins.
	for began := time.Now(); s.round != nil && time.Since(began) < 200*time.Millisecond; {
		select {
		case o, more := <-s.round.outcomes:
			if !more {
				s.round = nil
			} else if err := s.join(ctx, o); err != nil {
				return err
			}
		default:
			return nil
		}
	}
	return nil
}

func (s *session) join(ctx context.Context, o outcome) error {
	if !s.applier.Spooling(o.table.OID) || stale(o.err) {
		s.log.Info().Stringer("table", o.table).Msg("the table changed while it was being copied; will copy it again")
		return nil
	}
	if o.err != nil {
		return o.err
	}
	if err := s.applier.Join(ctx, o.table.OID); err != nil {
		return err
	}
	s.tally(func(r *report.Sync) { r.TablesCopied++ })
	s.log.Info().Stringer("table", o.table).Msg("copied the table and joined it to the stream")
	return nil
}

func (s *session) startRound(ctx context.Context) error {
	if err := s.publishLate(ctx); err != nil {
		return err
	}
	v, err := s.viewHere(ctx, s.advance)
	if err != nil {
		return err
	}
	loads, err := s.planRound(ctx, v)
	if err != nil {
		v.close(ctx)
		return err
	}
	outcomes, p := make(chan outcome, len(loads)), s.startProgress(report.TaskCopy, 0)
	var tasks []task
	for _, l := range loads {
		p.total.Add(l.size.Bytes)
		s.applier.Spool(l.OID)
		tasks = append(tasks, func(ctx context.Context, source, target *pgx.Conn) ([]task, error) {
			outcomes <- outcome{l, s.replace(ctx, source, target, v.Name, l, p)}
			return nil, nil
		})
	}
	s.round = &round{outcomes: outcomes}
	s.spawn(ctx, func(ctx context.Context) error {
		defer close(outcomes)
		defer v.close(ctx)
		defer p.finish()
		return s.runTasks(ctx, tasks)
	})
	return nil
}

// unpublished reports whether the stream lacks a table's changes, so that a copy of it would fall behind.
func (s *session) unpublished(oid uint32) bool {
	t, ok := s.applier.Catalog().Table(oid)
	return ok && !t.Unlogged && t.Membership == ""
}

// publishLate publishes the tables that wait for it. Those that it cannot are left to the
// next round, which comes after this one's snapshot has waited out the open transactions.
func (s *session) publishLate(ctx context.Context) error {
	oids := slices.DeleteFunc(slices.Clone(s.applier.Unready(position.TableCopying)), func(oid uint32) bool { return !s.unpublished(oid) })
	if len(oids) == 0 {
		return nil
	}
	var busy bool
	err := s.sources.With(ctx, "publish", func(ctx context.Context, conn *pgx.Conn) (err error) {
		busy, err = capture.Publish(ctx, conn, s.scope(), oids)
		return err
	})
	if err != nil {
		return err
	}
	live, err := s.describeSource(ctx, "")
	if err != nil {
		return err
	}
	if err := s.recopy(ctx, live, oids); err != nil || busy || !slices.ContainsFunc(oids, s.unpublished) {
		return err
	}
	return s.publish(ctx) // says why, unless the table is gone
}

// recopy has tables copied again. live is the source's catalog as of now.
func (s *session) recopy(ctx context.Context, live catalog.Catalog, oids []uint32) error {
	return s.applier.Edit(ctx, func(f *schema.Follower, _ schema.State) (schema.Effect, error) {
		return f.Recopy(ctx, s.writer, live, oids)
	})
}

func (s *session) planRound(ctx context.Context, v view) ([]*load, error) {
	// Without event triggers, the stored schema is not known to be the snapshot's.
	if len(s.applier.Unready(position.TableRebuilding)) > 0 || !s.stream.Settings.FollowsSchema {
		live, err := s.describeSource(ctx, v.Name)
		if err != nil {
			return nil, err
		}
		if err := s.rebuild(ctx, live); err != nil {
			return nil, err
		}
		if !s.stream.Settings.FollowsSchema {
			if err := s.refuseDivergence(live); err != nil {
				return nil, err
			}
		}
	}
	if err := s.freshenShares(ctx); err != nil {
		return nil, err
	}
	oids := slices.DeleteFunc(slices.Clone(s.applier.Unready(position.TableCopying)), s.unpublished)
	if err := s.muteUnvalidated(ctx, oids); err != nil {
		return nil, err
	}
	return s.measure(ctx, v.Name, s.applier.Catalog(), oids)
}

// replace copies a whole table over its old rows. It gives way to a statement that waits
// for its lock on the source, since all the application's traffic queues behind that one.
func (s *session) replace(ctx context.Context, source, target *pgx.Conn, snapshotName string, l *load, p *progress) error {
	copying, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	pid := source.PgConn().PID()
	s.spawn(copying, func(ctx context.Context) error {
		err := s.awaitBlocked(ctx, pid)
		if err == nil {
			cancel(snapshot.ErrChanged)
		}
		return err
	})
	// The commit is never interrupted: it must not land after the next copy has begun.
	err := s.haul(ctx, source, target, p, func(h *haul) error {
		if err := s.copyPart(copying, h, snapshotName, l, snapshot.Whole(), snapshot.Options{Replace: true}); err != nil {
			return err
		}
		return schema.TryOnPath(ctx, target, "ANALYZE (SKIP_LOCKED) "+l.Ident(), s.searchPath)
	})
	if cause := context.Cause(copying); err != nil && stale(cause) {
		return cause
	}
	return err
}

// awaitBlocked returns nil once a session on the source waits for a table that backend pid has locked.
func (s *session) awaitBlocked(ctx context.Context, pid uint32) (err error) {
	for blocked := false; !blocked && err == nil; {
		if err := pg.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
		err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			blocked, err = pg.Value[bool](ctx, conn, `SELECT EXISTS (
				SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation' AND $1 = ANY (pg_blocking_pids(pid)))`, pid)
			return err
		})
	}
	return err
}

// rebuild gives the tables that are rebuilding their definitions in live, which is the source's catalog at the position.
func (s *session) rebuild(ctx context.Context, live catalog.Catalog) error {
	oids := slices.Clone(s.applier.Unready(position.TableRebuilding))
	if len(oids) == 0 {
		return nil
	}
	reshaped := s.withoutUserMade(live, oids)
	return s.applier.Edit(ctx, func(f *schema.Follower, state schema.State) (schema.Effect, error) {
		state.Copying = func(oid uint32) bool {
			_, found := slices.BinarySearch(oids, oid)
			return found || slices.Contains(s.applier.Unready(position.TableCopying), oid)
		}
		state.Rebuilding = func(uint32) bool { return false }
		if err := s.dropNewlyOmitted(ctx, live, reshaped); err != nil {
			return schema.Effect{}, err
		}
		effect, err := f.Reconcile(ctx, s.writer, live, reshaped, state)
		effect.Recopy = append(effect.Recopy, oids...) // those that are gone are forgotten
		return effect, err
	})
}

// dropNewlyOmitted removes from our own tables the columns that have left the selection.
func (s *session) dropNewlyOmitted(ctx context.Context, live catalog.Catalog, oids []uint32) error {
	for _, oid := range oids {
		known, _ := s.applier.Catalog().Table(oid)
		now, _ := live.Table(oid)
		for _, c := range known.Columns {
			omitted := slices.ContainsFunc(now.Columns, func(n catalog.Column) bool { return n.Num == c.Num && n.Omitted })
			if c.Omitted || !omitted || slices.Contains(s.stream.Settings.UserTables, oid) {
				continue
			}
			// A partition loses a column only through its root.
			root := s.applier.Catalog()[catalog.Relation(known.Lineage[len(known.Lineage)-1])]
			if err := pg.Exec(ctx, s.writer, dropColumnSQL(root, c.Name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// withoutUserMade leaves out the tables that keep the definitions that the user
// gave them: those whose columns have not changed on the source, or in the selection.
func (s *session) withoutUserMade(live catalog.Catalog, oids []uint32) []uint32 {
	diverged := map[uint32]bool{}
	for _, d := range catalog.Diverged(s.applier.Catalog(), live) {
		diverged[d.OID] = true
	}
	return slices.DeleteFunc(slices.Clone(oids), func(oid uint32) bool {
		known, _ := s.applier.Catalog().Table(oid)
		now, selected := live.Table(oid)
		return selected && slices.Contains(s.stream.Settings.UserTables, oid) && !diverged[oid] && slices.Equal(known.Columns, now.Columns)
	})
}

// muteUnvalidated readies tables for their copy: a NOT VALID check may reject rows that the source holds.
func (s *session) muteUnvalidated(ctx context.Context, oids []uint32) error {
	if len(oids) == 0 {
		return nil
	}
	return s.applier.Edit(ctx, func(f *schema.Follower, _ schema.State) (schema.Effect, error) {
		if s.stream.Phase != position.Copying {
			if err := position.ForgetCopies(ctx, s.writer, s.stream.ID, oids...); err != nil {
				return schema.Effect{}, err
			}
		}
		return schema.Effect{}, f.MuteUnvalidated(ctx, s.writer, oids...)
	})
}
