package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// A slot decodes through the publications that existed when the WAL was
// written. So a stream that starts from the user's slot reads through the user's
// publications, up to a point after ours was made.

// wholePublications lists the tables of each publication that sends every change of every row and column.
const wholePublications = `SELECT p.pubname, array_agg(c.oid)
	FROM pg_publication p
	JOIN pg_publication_tables t USING (pubname)
	JOIN pg_class c ON c.oid = format('%I.%I', t.schemaname, t.tablename)::regclass
	WHERE p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate AND NOT p.pubviaroot AND p.pubname NOT LIKE 'pgratchet\_%'
	AND NOT EXISTS (SELECT FROM pg_publication_rel r, to_jsonb(r) j
		WHERE r.prpubid = p.oid AND coalesce(j ->> 'prqual', j ->> 'prattrs') IS NOT NULL)
	GROUP BY p.pubname, p.oid ORDER BY p.oid`

// inspectAdoption checks the user's slot. It returns the LSN to start from, and
// the oldest publications that between them cover the selection.
func (s *session) inspectAdoption(ctx context.Context) (from identity.LSN, publications []string, err error) {
	err = s.sources.With(ctx, "check", func(ctx context.Context, conn *pgx.Conn) (err error) {
		from, publications, err = s.options.inspectSlot(ctx, conn, s.scope())
		return err
	})
	return from, publications, err
}

func (o Options) inspectSlot(ctx context.Context, conn *pgx.Conn, scope catalog.Scope) (from identity.LSN, publications []string, err error) {
	slot, err := source.ReadSlot(ctx, conn.PgConn(), o.FromSlot)
	if err != nil {
		return 0, nil, err
	}
	switch from = cmp.Or(o.FromLSN, slot.Confirmed); {
	case slot.Plugin == "":
		return 0, nil, fault.Refuse(SlotUnusable, "The source's database has no logical slot named %q.", o.FromSlot).WithFix("check --from-slot against pg_replication_slots")
	case from > slot.WALEnd:
		return 0, nil, fault.Refuse(SlotUnusable, "%s is past the end of the source's WAL, %s.", from, slot.WALEnd).WithFix("check --from-lsn")
	case slot.Covers(from) != nil:
		return 0, nil, slot.Covers(from)
	}
	type publication struct {
		Name   string
		Tables []uint32
	}
	all, err := pg.Collect[publication](ctx, conn, wholePublications)
	if err != nil {
		return 0, nil, err
	}
	live, err := catalog.Describe(ctx, conn, scope)
	left := slices.DeleteFunc(live.Tables(), func(t catalog.Table) bool { return t.Unlogged })
	for _, p := range all {
		before := len(left)
		if left = slices.DeleteFunc(left, func(t catalog.Table) bool { return slices.Contains(p.Tables, t.OID) }); len(left) < before || publications == nil {
			publications = append(publications, p.Name)
		}
	}
	if err == nil && (len(left) > 0 || publications == nil) {
		err = fault.Refuse(SlotUnusable, "%d of the selected tables are in no publication that sends all their changes, so slot %q cannot deliver them.", len(left), o.FromSlot).
			WithFix("run CREATE PUBLICATION ... FOR ALL TABLES before making the slot and the backup, or select only published tables")
	}
	return from, publications, err
}

// adopt starts the stream from a copy of the user's slot.
func (s *session) adopt(ctx context.Context) error {
	from, publications, err := s.inspectAdoption(ctx)
	if err != nil {
		return err
	}
	if err := s.publish(ctx); err != nil {
		return err
	}
	// The snapshot waits out every transaction that began before our publication.
	v, err := createSlot(ctx, s.sourceHost, s.pin, s.stream.ID, func() {})
	if err != nil {
		return err
	}
	defer v.close(ctx)
	live, err := s.describeSource(ctx, v.Name)
	if err != nil {
		return err
	}
	if err := source.Drop(ctx, v.conn, slotName(s.stream.ID)); err != nil {
		return err
	}
	if err := source.Adopt(ctx, v.conn, slotName(s.stream.ID), s.options.FromSlot, from); err != nil {
		return err
	}
	slot, err := s.readSlot(ctx)
	if err != nil {
		return err
	}
	// Advancing stops at the end of a record, and no commit can start inside one.
	next := positionAt(s.pos.Epoch, max(from, slot.Confirmed))
	s.stream.Phase, s.stream.Settings.Adopted = position.Streaming, &position.Adoption{Publications: publications, Until: v.LSN}
	err = s.targets.With(ctx, "schema", func(ctx context.Context, conn *pgx.Conn) error {
		return durably(ctx, conn, func() error {
			if err := inherit(ctx, conn, s.stream.ID); err != nil {
				return err
			}
			if err := seed(ctx, conn, s.stream, s.pos, next, live, position.TableReady); err != nil {
				return err
			}
			// A backup has the rows that a filter leaves out, and the slot may lack the old values that one needs.
			filtered := slices.DeleteFunc(tablesIn(live, position.TableCopying), func(t position.Table) bool {
				table, _ := live.Table(t.OID)
				return s.whereOf(table.Lineage) == ""
			})
			return position.SaveTables(ctx, conn, s.stream.ID, filtered...)
		})
	})
	s.pos = next
	s.log.Warn().Str("slot", s.options.FromSlot).Stringer("lsn", from).
		Msg("started from a copy of the slot, with no copy of the data; drop the original, which holds WAL")
	return err
}

// leaveAdopted moves to our own publication, which sends other transactions
// than the user's: the last commit can no longer be looked for.
func (s *session) leaveAdopted(ctx context.Context) error {
	s.stopStreaming(ctx)
	err := s.sources.With(ctx, "stream", func(ctx context.Context, conn *pgx.Conn) error {
		if err := source.Free(ctx, conn.PgConn(), slotName(s.stream.ID)); err != nil {
			return err
		}
		return source.Advance(ctx, conn.PgConn(), slotName(s.stream.ID), s.pos.LSN)
	})
	if err != nil {
		return err
	}
	next := s.pos
	next.Last, s.stream.Settings.Adopted = identity.Commit{}, nil
	err = s.onTargetDurably(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if err := position.Move(ctx, conn, s.stream.ID, s.pos, next); err != nil {
			return err
		}
		return s.stream.Save(ctx, conn)
	})
	if err != nil {
		return err
	}
	s.pos = next
	return s.startApplier(ctx)
}
