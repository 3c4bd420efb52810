package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/verify"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// Verify compares both sides, and mends the rows that differ if asked to.
func (r *Runner) Verify(ctx context.Context, repair bool) (result report.Verify, err error) {
	// blocked are the tables in which the stream met a conflict on its way to the snapshot.
	var blocked []position.Table
	err = r.run(ctx, needs{turn: urgentTurn}, func(ctx context.Context, s *session) (err error) {
		if repair {
			if err := s.requireStream(); err != nil {
				return err
			}
		}
		result, err = s.compare(ctx)
		if conflict, ok := errors.AsType[*apply.Conflict](err); ok && repair {
			blocked = append(blocked, conflict.Table)
			return nil
		}
		return err
	})
	if err == nil && repair && len(result.Tables)+len(blocked) > 0 {
		err = r.run(ctx, needs{turn: urgentTurn}, func(ctx context.Context, s *session) error { return s.repair(ctx, &result) })
	}
	if err == nil && blocked != nil { // nothing else has been compared yet
		mended := result.Tables
		result, err = r.Verify(ctx, repair)
		result.Tables = append(mended, result.Tables...)
	}
	result.Equal = err == nil && len(result.Schema)+len(result.Other) == 0 &&
		!slices.ContainsFunc(result.Tables, func(t report.TableDifference) bool { return !t.Repaired })
	return result, err
}

func (s *session) errCopying() error {
	return fault.Refuse(NotReady, "Stream %q is still copying.", s.cfg.Name).WithFix("wait for pgratchet sync to finish the copy; status shows the tables")
}

// compare takes a snapshot of each side at one point of the stream, gives the
// stream back, and compares at leisure. With no live stream it compares them as they are.
func (s *session) compare(ctx context.Context) (result report.Verify, err error) {
	var v view
	live := s.stream != nil && s.stream.Phase != position.Finished
	switch {
	case live && (s.stream.Phase == position.Preparing || s.stream.Phase == position.Copying):
		return result, s.errCopying()
	case live:
		if v, err = s.readyView(ctx, s.advance); err != nil {
			return result, err
		}
		defer v.close(ctx)
	default:
		if s.stream == nil {
			s.stream = &position.Stream{}
		}
		if v.Name, err = exportSnapshot(ctx, &s.sourceControl); err != nil {
			return result, err
		}
	}
	targetSnapshot, err := s.handBack(ctx)
	if err != nil {
		return result, err
	}
	described, err := s.describeSource(ctx, v.Name)
	if err != nil {
		return result, err
	}
	drift, err := s.compareSchemas(ctx, described, targetSnapshot)
	if err != nil {
		return result, err
	}
	result = report.Verify{LSN: v.LSN, Tables: []report.TableDifference{}, Schema: differences(drift), Other: []string{}}
	tables := slices.DeleteFunc(described.Tables(), func(t catalog.Table) bool { return t.Unlogged && (live || s.onStandby()) })
	if err := s.compareRows(ctx, v.Name, targetSnapshot, tables, &result); err != nil || live {
		return result, err
	}
	err = s.onBoth(ctx, "verify", func(ctx context.Context, source, target *pgx.Conn) error {
		shares, err := s.compareShares(ctx, source, target)
		if err != nil {
			return err
		}
		sequences, err := verify.Sequences(ctx, source, target, unstreamedIn(described).sequences)
		if result.Other = slices.Concat(result.Other, shares, sequences); err != nil || !s.scope().TakesLargeObjects() {
			return err
		}
		objects, err := verify.LargeObjects(ctx, source, target, s.stream.Settings.NoOwner)
		result.Other = append(result.Other, objects...)
		return err
	})
	return result, err
}

// readyView returns a snapshot that the stream stands at, with every table ready.
func (s *session) readyView(ctx context.Context, advance func(context.Context, identity.LSN) error) (view, error) {
	if err := s.startApplier(ctx); err != nil {
		return view{}, err
	}
	for {
		if !s.applier.Ready() {
			if err := s.drain(ctx); err != nil {
				return view{}, err
			}
		}
		v, err := s.viewHere(ctx, advance)
		if err != nil {
			return v, err
		}
		if s.applier.Ready() {
			return v, s.applier.Settle(ctx)
		}
		v.close(ctx)
	}
}

// handBack exports a snapshot of the target and gives up the lease.
func (s *session) handBack(ctx context.Context) (snapshotName string, err error) {
	s.stopStreaming(ctx)
	s.closePools() // the next holder ends the sessions that we enlisted
	s.leased.Store(false)
	if snapshotName, err = exportSnapshot(ctx, &s.targetControl); err != nil {
		return "", err
	}
	if err := s.onTarget(ctx, s.lease.Release); err != nil {
		return "", err
	}
	return snapshotName, s.openPools()
}

// inSnapshots runs fn with every connection inside a snapshot.
func inSnapshots(ctx context.Context, conns []*pgx.Conn, snapshotName string, fn func() error) error {
	if len(conns) == 0 {
		return fn()
	}
	return pg.InSnapshot(ctx, conns[0], snapshotName, func() error { return inSnapshots(ctx, conns[1:], snapshotName, fn) })
}

func (s *session) compareRows(ctx context.Context, sourceSnapshot, targetSnapshot string, tables []catalog.Table, result *report.Verify) error {
	p := s.startProgress(report.TaskVerify, 0)
	defer p.finish()
	options := verify.Options{Progress: func(done, total int64) {
		p.done.Store(done)
		p.total.Store(total)
	}}
	var results []verify.TableResult
	compare := func(ctx context.Context, sides verify.Sides) error {
		var present []snapshot.Table
		for _, t := range tables {
			table := s.describeTable(t)
			// A table that the target lacks, or lacks columns of, is already a difference of the schema.
			if len(result.Schema) > 0 {
				if layout, err := snapshot.Describe(ctx, sides.Target[0], table); err != nil {
					return err
				} else if layout.OID == 0 || len(layout.Lacks(table.Columns)) > 0 {
					continue
				}
			}
			present = append(present, table)
		}
		var err error
		results, err = verify.Compare(ctx, sides, present, options)
		return err
	}
	err := s.sources.WithN(ctx, "verify", s.workers(), func(ctx context.Context, sources []*pgx.Conn) error {
		return s.targets.WithN(ctx, "verify", s.workers(), func(ctx context.Context, targets []*pgx.Conn) error {
			return inSnapshots(ctx, sources, sourceSnapshot, func() error {
				return inSnapshots(ctx, targets, targetSnapshot, func() error { return compare(ctx, verify.Sides{Source: sources, Target: targets}) })
			})
		})
	})
	for _, t := range results {
		result.TablesCompared++
		if result.RowsCompared += t.Rows; !t.Equal() {
			result.Tables = append(result.Tables, tableDifference(t))
		}
	}
	if stale(err) {
		return retry.Transient(err)
	}
	return err
}

func tableDifference(t verify.TableResult) report.TableDifference {
	d := report.TableDifference{Table: t.Table, Missing: t.Missing, Extra: t.Extra, Changed: t.Changed}
	for _, sample := range t.Samples {
		d.Rows = append(d.Rows, report.RowDifference(sample))
	}
	return d
}

// repair mends tables with the stream held at a snapshot: those that were found
// to differ, and those in which the stream meets a conflict on its way there.
// The changes of such a table are dropped, and if we die it is copied again.
func (s *session) repair(ctx context.Context, result *report.Verify) error {
	if err := s.startApplier(ctx); err != nil {
		return err
	}
	blocked := map[uint32]bool{}
	v, err := s.viewHere(ctx, func(ctx context.Context, goal identity.LSN) error {
		for {
			err := s.advance(ctx, goal)
			conflict, ok := errors.AsType[*apply.Conflict](err)
			if !ok {
				return err
			}
			blocked[conflict.Table.OID], conflict.Table.State = true, position.TableCopying
			s.stopReader()
			if err := errors.Join(s.applier.Discard(ctx), s.applier.SetState(ctx, []position.Table{conflict.Table})); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	defer v.close(ctx)
	for _, t := range s.applier.Catalog().Tables() {
		table := s.describeTable(t)
		i := slices.IndexFunc(result.Tables, func(d report.TableDifference) bool { return d.Table == table.String() })
		if i < 0 && !blocked[t.OID] || slices.Contains(s.applier.Unready(position.TableRebuilding), t.OID) {
			continue
		}
		found, err := s.repairTable(ctx, v, table)
		if err != nil {
			return err
		}
		if i < 0 {
			i, result.Tables = len(result.Tables), append(result.Tables, tableDifference(found))
		}
		result.Tables[i].Repaired = true
		s.log.Info().Stringer("table", table).Int64("rows", found.Missing+found.Extra+found.Changed).Msg("repaired")
	}
	return nil
}

func (s *session) repairTable(ctx context.Context, v view, table snapshot.Table) (found verify.TableResult, err error) {
	if err := s.muteUnvalidated(ctx, []uint32{table.OID}); err != nil {
		return found, err
	}
	err = s.onBoth(ctx, "repair", func(ctx context.Context, source, target *pgx.Conn) error {
		return pg.InSnapshot(ctx, source, v.Name, func() error {
			return durably(ctx, target, func() (err error) {
				found, err = verify.Repair(ctx, source, target, table)
				return err
			})
		})
	})
	if stale(err) {
		return found, retry.Transient(err)
	} else if err != nil {
		return found, err
	}
	return found, s.applier.SetState(ctx, []position.Table{{OID: table.OID, Name: table.Ident(), State: position.TableReady}})
}
