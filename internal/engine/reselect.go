package engine

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
)

// reselect changes the stream's selection. A table that is new to it, or has
// another filter or other columns, is copied; one that leaves it stays as it is, if it was whole.
func (s *session) reselect(ctx context.Context) error {
	old := s.stream.Settings.Selection
	selected, err := s.resolve(ctx)
	if err != nil {
		return err
	}
	if err := s.startApplier(ctx); err != nil {
		return err
	}
	s.stream.Settings.Selection = selected
	live, err := s.describeSource(ctx, "")
	if err != nil {
		return err
	}
	if gaps := capture.Gaps(live); len(gaps) > 0 {
		return gaps[0]
	}
	var tables, abandoned []position.Table
	var added []string
	for _, t := range live.Tables() {
		known, ok := s.applier.Catalog().Table(t.OID)
		omitted := func(a, b catalog.Column) bool { return a.Omitted == b.Omitted }
		if !ok || old.Filter(t.Lineage).SQL() != selected.Filter(t.Lineage).SQL() || !slices.EqualFunc(known.Columns, t.Columns, omitted) {
			tables = append(tables, position.Table{OID: t.OID, Name: t.Ident(), State: position.TableRebuilding})
		}
		if !ok {
			added = append(added, t.Ident())
		}
	}
	if err := s.refuseRows(ctx, added); err != nil {
		return err
	}
	for _, t := range s.applier.Catalog().Tables() {
		if o := live[catalog.Relation(t.OID)]; o != nil && o.Unselected {
			tables = append(tables, position.Table{OID: t.OID, Name: t.Ident(), State: position.TableRebuilding})
			if s.stream.Phase == position.Copying && slices.Contains(s.applier.Unready(position.TableCopying), t.OID) {
				abandoned = append(abandoned, tables[len(tables)-1])
			}
		}
	}
	if err := s.emptyUnfinished(ctx, abandoned); err != nil {
		return err
	}
	s.log.Info().Int("tables", len(tables)).Msg("the selection has changed")
	return s.markRebuilding(ctx, tables)
}

// emptyUnfinished keeps a part of a table's first copy from passing for the whole.
func (s *session) emptyUnfinished(ctx context.Context, tables []position.Table) error {
	if len(tables) == 0 {
		return nil
	}
	return s.applier.Edit(ctx, func(*schema.Follower, schema.State) (effect schema.Effect, err error) {
		for _, t := range tables {
			s.log.Info().Str("table", t.Name).Msg("emptying a table that left the selection before its copy was done")
			empty := "TRUNCATE ONLY "
			if slices.Contains(s.stream.Settings.UserTables, t.OID) { // it may have foreign keys, or partitions
				empty = "DELETE FROM "
			}
			if err := pg.Exec(ctx, s.writer, empty+t.Name); err != nil {
				return effect, err
			}
			effect.Recopy = append(effect.Recopy, t.OID) // its parts are void
		}
		return effect, nil
	})
}

// refuseRows refuses tables that hold rows on the target which are not ours to replace.
func (s *session) refuseRows(ctx context.Context, idents []string) error {
	return s.targets.With(ctx, "check", func(ctx context.Context, conn *pgx.Conn) error {
		for _, ident := range idents {
			var found bool
			err := conn.QueryRow(ctx, "SELECT to_regclass($1) IS NOT NULL", ident).Scan(&found)
			if err == nil && found {
				err = conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM ONLY "+ident+")").Scan(&found)
			}
			if err != nil {
				return err
			}
			if found {
				return fault.Refuse(preflight.CodeTargetNotEmpty, "Table %s is new to the stream, but already holds rows on the target.", ident).
					WithFix("empty it on the target, or leave it out")
			}
		}
		return nil
	})
}
