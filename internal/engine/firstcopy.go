package engine

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// The first copy loads tables in parts, each a range of pages that commits with
// a record of itself, and builds indexes and constraints afterwards.
//
// When its snapshot is lost it takes a new one and streams up to it. Finished
// tables take their changes as usual. For a table that is partly done, the
// changes say which keys to fetch again: any other row has not moved from its
// page, so the finished parts hold it exactly if the new snapshot would.

// firstCopy finishes the first copy. first is nil if its snapshot is gone.
func (s *session) firstCopy(ctx context.Context, first *firstView) error {
	if first != nil {
		defer first.close(ctx)
	}
	if err := s.createSchema(ctx); err != nil {
		return err
	}
	for done := false; !done; first = nil {
		var err error
		if first == nil {
			if first, err = s.resumeCopy(ctx); err != nil {
				return err
			}
		}
		done, err = s.copyAll(ctx, first)
		s.look.first = first
		if first.close(ctx); err != nil {
			return err
		}
	}
	s.stream.Phase = position.Streaming
	s.log.Info().Int64("tables", s.result.TablesCopied).Int64("rows", s.result.RowsCopied).Msg("the first copy is done")
	return s.saveStream(ctx)
}

func (s *session) parts(ctx context.Context) (map[uint32][]position.Part, error) {
	byTable := map[uint32][]position.Part{}
	return byTable, s.targets.With(ctx, "copy", func(ctx context.Context, conn *pgx.Conn) error {
		parts, err := position.Parts(ctx, conn, s.stream.ID)
		for _, p := range parts {
			byTable[p.OID] = append(byTable[p.OID], p)
		}
		return err
	})
}

// resumeCopy streams up to a new snapshot.
func (s *session) resumeCopy(ctx context.Context) (*firstView, error) {
	parts, err := s.parts(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.startApplier(ctx); err != nil {
		return nil, err
	}
	s.log.Info().Int("tables_left", len(s.applier.Unready(position.TableCopying))).Int("partly_done", len(parts)).Msg("resuming the first copy")
	for oid := range parts {
		s.applier.Spool(oid)
	}
	v, err := s.viewHere(ctx, s.advance)
	if err != nil {
		return nil, err
	}
	s.stopReader()
	first, err := s.readSchema(ctx, v)
	if err == nil {
		err = s.alignSchema(ctx, first.catalog)
	}
	if err != nil {
		v.close(ctx)
		return nil, err
	}
	return first, nil
}

// alignSchema deals with what the stream has not brought, up to a snapshot that
// sees live. Nobody relies on the target yet, so that needs no operator.
func (s *session) alignSchema(ctx context.Context, live catalog.Catalog) error {
	var tables []position.Table
	for _, d := range catalog.Diverged(s.applier.Catalog(), live) {
		tables = append(tables, position.Table{OID: d.OID, Name: d.Table, State: position.TableRebuilding})
	}
	if err := s.applier.SetState(ctx, tables); err != nil {
		return err
	}
	return s.rebuild(ctx, live)
}

// copyAll copies the tables that are not ready. It reports false if some need a newer snapshot.
func (s *session) copyAll(ctx context.Context, first *firstView) (bool, error) {
	if err := s.startApplier(ctx); err != nil {
		return false, err
	}
	left := s.applier.Unready(position.TableCopying)
	err := s.muteUnvalidated(ctx, slices.DeleteFunc(slices.Clone(left), func(oid uint32) bool { return !slices.Contains(s.stream.Settings.UserTables, oid) }))
	if err != nil {
		return false, err
	}
	s.stopStreaming(ctx) // the workers change the tables' states themselves
	// These come first, since other rows may rely on them.
	if _, err := s.copyShares(ctx, unstreamedIn(first.catalog), first.Name, map[uint32]string{}); err != nil {
		return false, err
	}
	loads, err := s.measure(ctx, first.Name, first.catalog, left)
	if err != nil {
		return false, err
	}
	parts, err := s.parts(ctx)
	if err != nil {
		return false, err
	}
	indexes, rest := splitIndexes(s.ownEntries(first), left)
	c := &firstLoad{session: s, snapshot: first.Name, indexes: indexes, progress: s.startProgress(report.TaskCopy, 0)}
	for _, l := range loads {
		c.progress.total.Add(l.size.Bytes)
	}
	var tasks []task
	var tiny []*load
	for _, l := range loads {
		if l.size.Bytes < tinyBytes {
			tiny = append(tiny, l)
		} else {
			tasks = append(tasks, c.begin(l, parts[l.OID], c.progress.total.Load()))
		}
	}
	var small []task
	for group := range slices.Chunk(tiny, min(len(tiny)/s.workers()+1, tinyTables)) {
		small = append(small, c.copyTiny(group))
	}
	// Small tables fill the gaps at the end. But they are the likeliest to be
	// truncated, which costs a copy with no slot all its work.
	if s.need.noSlot {
		tasks, small = small, tasks
	}
	tasks = append(tasks, small...)
	s.log.Info().Int("tables", len(loads)).Int64("bytes", c.progress.total.Load()).Int("workers", s.workers()).Msg("copying")
	err = s.runTasks(ctx, tasks)
	if c.progress.finish(); err != nil || c.missed.Load() {
		return false, err
	}
	return true, s.finishCopy(ctx, first, rest)
}

// splitIndexes parts the entries that come after the rows into the indexes of
// each of these tables, which need only that table, and the rest.
func splitIndexes(entries []dump.Entry, oids []uint32) (indexes map[uint32][]dump.Entry, rest []dump.Entry) {
	indexes = map[uint32][]dump.Entry{}
	tableOf := map[int]uint32{}
	for _, e := range entries {
		if _, found := slices.BinarySearch(oids, e.OID); e.Kind == "TABLE" && found {
			tableOf[e.ID] = e.OID
		}
	}
	for _, e := range entries {
		i := slices.IndexFunc(e.DependsOn, func(id int) bool { return tableOf[id] != 0 })
		switch {
		case !e.Post:
		case (e.Kind == "INDEX" || e.Kind == "CONSTRAINT") && i >= 0:
			indexes[tableOf[e.DependsOn[i]]] = append(indexes[tableOf[e.DependsOn[i]]], e)
		default:
			rest = append(rest, e)
		}
	}
	return indexes, rest
}

func analysis(schema, name string) dump.Entry {
	return dump.Entry{Kind: "STATISTICS for", Schema: schema, Name: name, SQL: "ANALYZE " + pg.Ident(schema, name)}
}

// finishCopy adds all that needs every table: foreign keys, triggers, views' rows, sequences and large objects.
func (s *session) finishCopy(ctx context.Context, first *firstView, rest []dump.Entry) error {
	for _, o := range first.catalog {
		if o.Partitioned && !o.Unselected && o.Bound == "" {
			rest = append(rest, analysis(o.Schema, o.Name))
		}
	}
	err := s.targets.With(ctx, "schema", func(ctx context.Context, conn *pgx.Conn) error { return s.restore(ctx, conn, rest, nil) })
	if err != nil {
		return err
	}
	if _, err := s.refreshViews(ctx, first.catalog); err != nil {
		return err
	}
	if _, err := s.copyLargeObjects(ctx, first.Name); err != nil {
		return err
	}
	_, err = s.copySequences(ctx, unstreamedIn(first.catalog), nil, 0)
	return err
}
