package engine

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/report"
)

// describeTable says what to copy of a table.
func (s *session) describeTable(t catalog.Table) snapshot.Table {
	table := snapshot.Table{OID: t.OID, Schema: t.Schema, Name: t.Name, Key: t.Key, Binary: s.portable(t), SearchPath: s.searchPath}
	for _, c := range t.Columns {
		if !c.Generated && !c.Omitted {
			table.Columns = append(table.Columns, c.Name)
		}
	}
	table.Where = s.whereOf(t.Lineage)
	return table
}

// whereOf returns the row filter of a table, given it and its partition ancestors, or "".
func (s *session) whereOf(lineage []uint32) string {
	if filter := s.stream.Settings.Selection.Filter(lineage); len(filter) > 0 {
		return filter.SQL()
	}
	return ""
}

// A load is one table to copy from a snapshot.
type load struct {
	snapshot.Table
	size     snapshot.Size
	unlogged bool
}

// measure returns the tables with these OIDs, largest first, indexes included.
func (s *session) measure(ctx context.Context, snapshotName string, c catalog.Catalog, oids []uint32) (loads []*load, err error) {
	err = s.sources.With(ctx, "copy", func(ctx context.Context, conn *pgx.Conn) error {
		return pg.InSnapshot(ctx, conn, snapshotName, func() error {
			sizes, err := snapshot.Measure(ctx, conn, oids)
			for _, oid := range oids {
				if t, ok := c.Table(oid); ok {
					loads = append(loads, &load{Table: s.describeTable(t), size: sizes[oid], unlogged: t.Unlogged})
				}
			}
			return err
		})
	})
	// All workers can share a table's rows, but only one builds an index.
	weight := func(l *load) int64 { return l.size.Bytes + int64(s.workers())*l.size.IndexBytes }
	slices.SortStableFunc(loads, func(a, b *load) int { return cmp.Compare(weight(b), weight(a)) })
	return loads, err
}

// A haul is one target transaction of a copy.
type haul struct {
	source, target *pgx.Conn
	progress       *progress
	// What it has copied so far, which counts only if it commits.
	tables, rows, bytes int64
}

// haul runs fn in a transaction on the target.
func (s *session) haul(ctx context.Context, source, target *pgx.Conn, p *progress, fn func(*haul) error) error {
	h := &haul{source: source, target: target, progress: p}
	if err := eventually(ctx, target, func() error { return fn(h) }); err != nil {
		p.total.Add(h.bytes) // they will pass again
		return err
	}
	s.tally(func(r *report.Sync) { r.TablesCopied, r.RowsCopied = r.TablesCopied+h.tables, r.RowsCopied+h.rows })
	return nil
}

func (h *haul) advance(bytes int64) {
	h.bytes += bytes
	h.progress.add(bytes)
}

// copyPart copies one part of a table.
func (s *session) copyPart(ctx context.Context, h *haul, snapshotName string, l *load, part snapshot.Part, o snapshot.Options) error {
	return pg.InSnapshot(ctx, h.source, snapshotName, func() error { return s.copyRows(ctx, h, l, part, o) })
}

// copyRows is copyPart for a source that is inside the snapshot.
func (s *session) copyRows(ctx context.Context, h *haul, l *load, part snapshot.Part, o snapshot.Options) error {
	if l.unlogged && s.onStandby() {
		s.log.Warn().Stringer("table", l).Msg("a standby has no rows of an unlogged table; leaving it empty")
		s.tally(func(r *report.Sync) { addNames(&r.TablesLeftEmpty, l.Ident()) })
		return nil
	}
	// Progress is in the table's bytes on disk, which its rows may fall short of or exceed.
	share := l.share(part)
	o.Limit, o.Progress = s.limiter, func(n int64) {
		n = min(n, share)
		share -= n
		h.advance(n)
	}
	rows, err := snapshot.Copy(ctx, h.source, h.target, l.Table, part, o)
	if err == nil {
		h.advance(share)
		h.rows += rows
		s.healthy()
	}
	return err
}

func (s *session) onStandby() bool { return s.pin.Timeline == 0 }

// share returns the bytes of the table that lie in a part.
func (l *load) share(part snapshot.Part) int64 {
	end := l.size.Pages
	if part.To != snapshot.Open {
		end = min(end, part.To)
	}
	return int64(float64(l.size.Bytes) * float64(max(0, end-part.From)) / float64(max(1, l.size.Pages)))
}

// stale reports whether only a newer snapshot can copy the table.
func stale(err error) bool { return errors.Is(err, snapshot.ErrChanged) }
