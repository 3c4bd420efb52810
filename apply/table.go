package apply

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/source"
)

// Refusals about a table's definition.
const (
	// SchemaChanged means that the source's table changed in a way that was not followed.
	SchemaChanged fault.Code = "schema_changed"
	// TargetMismatch means that the target's table cannot take the source's rows.
	TargetMismatch fault.Code = "target_table_mismatch"
)

//go:embed table.sql
var tableSQL string

// A table joins one layout of a source table to the target's table.
type table struct {
	relation *source.Relation
	ident    string
	// columns are those that we write, and extra those that only the target has.
	columns, extra []*column
	// identity are the columns of the replica identity.
	identity []*column
	// lookup are the columns of a unique index that finds a row, or nil. Without
	// one a row is found by its image, in a scan that the probes narrow.
	lookup, probes []*column
	// secondUnique is whether another index can object to the order of updates.
	secondUnique bool
	// replaceable is whether a delete and an insert can stand for an update.
	replaceable bool
	filter      selection.Filter
	// enter prepares the session for a table whose writes run a user's code.
	enter string

	copy, insertOne, deleteOne, deleteSet statement
	shapes                                map[string]*shape
	// backward is the direction of the last sweep.
	backward bool
}

// twin returns the table for another goroutine's use.
func (t *table) twin() *table {
	twin := *t
	twin.shapes = map[string]*shape{}
	return &twin
}

const leaveSQL = "SELECT pg_catalog.set_config('role', 'none', true), pg_catalog.set_config('search_path', 'pg_catalog', true)"

// A column is a column of the target's table. The exported fields come from table.sql.
type column struct {
	Name string
	// Declared is the column's type. Type and TypeOID are what lies
	// under any domains, and ModifiedType is Type with its modifier.
	Declared, Type, ModifiedType string
	TypeOID                      uint32
	// ArrayOID is a type for many values of the column, with elements of ElementOID.
	ArrayOID, ElementOID uint32
	Delimiter            string

	NotNull, Generated, AlwaysIdentity bool

	ident string
	// field is the column's place in a tuple.
	field int
	// operator and collation are those of the lookup index, if the column is in it.
	operator, collation string
	// indexed is whether some index begins with the column.
	indexed bool
}

func (c *column) integer() bool {
	return c.TypeOID == pgtype.Int4OID || c.TypeOID == pgtype.Int8OID || c.TypeOID == pgtype.Int2OID
}

type description struct {
	Columns []*column
	Indexes []struct {
		Unique bool
		// Columns is empty unless the index is a whole, valid B-tree. An expression has no name.
		Columns []struct{ Name, Operator, Collation string }
	}
	RunsCode bool
	Owner    string
}

// bind makes sure that a.tables has the table of each group, in the group's layout.
func (a *Applier) bind(ctx context.Context, list []*group) error {
	var unbound []*group
	var idents []string
	announced := false
	for _, g := range list {
		t := a.tables[g.relation.OID]
		announced = announced || t == nil || t.relation != g.relation
		if t != nil && t.relation.SameLayout(g.relation) {
			t.relation = g.relation
			continue
		}
		known, _ := a.follower.Catalog().Table(g.relation.OID)
		if err := checkLayout(known, g.relation); err != nil {
			return stopAt(g.changes[0], err)
		}
		unbound, idents = append(unbound, g), append(idents, known.Ident())
	}
	if announced && a.cfg.OnLayout != nil {
		if err := a.cfg.OnLayout(ctx); err != nil {
			return err
		}
	}
	if unbound == nil {
		return nil
	}
	if err := a.pipe.sync(ctx); err != nil {
		return err
	}
	descriptions, err := pg.Column[*description](ctx, a.conn, tableSQL, idents)
	if err != nil {
		return fmt.Errorf("describe the target's tables: %w", err)
	}
	for i, g := range unbound {
		t, err := a.newTable(g.relation, descriptions[i])
		if err != nil {
			return stopAt(g.changes[0], err)
		}
		if err := a.wrapArrays(ctx, t); err != nil {
			return err
		}
		t.buildStatements(a.binary)
		a.tables[g.relation.OID] = t
	}
	return nil
}

// checkLayout refuses a Relation message that is not the table as we know it.
func checkLayout(known catalog.Table, relation *source.Relation) error {
	var want, got []string
	generated := map[string]bool{} // only version 18 sends these
	for _, c := range known.Columns {
		if generated[c.Name] = c.Generated; !c.Generated {
			want = append(want, fmt.Sprintf("%s (type %d, modifier %d)", pg.Ident(c.Name), c.TypeOID, c.TypMod))
		}
	}
	for _, c := range relation.Columns {
		if !generated[c.Name] {
			got = append(got, fmt.Sprintf("%s (type %d, modifier %d)", pg.Ident(c.Name), c.TypeOID, c.TypMod))
		}
	}
	if slices.Equal(want, got) {
		return nil
	}
	only := func(these, others []string) string {
		return "[" + strings.Join(slices.DeleteFunc(slices.Clone(these), func(c string) bool { return slices.Contains(others, c) }), ", ") + "]"
	}
	ident := pg.Ident(relation.Schema, relation.Name)
	return fault.Refuse(SchemaChanged, "Table %s changed on the source, and the change was not followed: it now has the columns %s, and no longer %s.",
		ident, only(got, want), only(want, got)).WithFix("%s", schema.ResyncCommand(ident))
}

func (a *Applier) newTable(relation *source.Relation, d *description) (*table, error) {
	known, _ := a.follower.Catalog().Table(relation.OID)
	t := &table{relation: relation, ident: known.Ident(), filter: a.cfg.Stream.Settings.Selection.Filter(known.Lineage)}
	mismatch := func(format string, args ...any) error {
		return fault.Refuse(TargetMismatch, "Table %s %s.", t.ident, fmt.Sprintf(format, args...)).
			WithFix("mend the table, or run %s", schema.ResyncCommand(t.ident))
	}
	if d == nil {
		return nil, mismatch("is missing on the target, or is not a plain table there")
	}
	onTarget, onSource := map[string]*column{}, map[string]catalog.Column{}
	for _, c := range d.Columns {
		c.ident, c.field, onTarget[c.Name] = pg.Ident(c.Name), -1, c
	}
	for _, c := range known.Columns {
		onSource[c.Name] = c
	}
	for i, sent := range relation.Columns {
		c, theirs := onTarget[sent.Name], onSource[sent.Name]
		switch {
		case theirs.Omitted || theirs.Generated || c != nil && c.Generated:
			if sent.Key && !relation.Full {
				return nil, mismatch("is identified by column %s, which is not replicated", pg.Ident(sent.Name))
			}
			continue
		case c == nil:
			return nil, mismatch("has no column %s on the target", pg.Ident(sent.Name))
		case a.binary && (!theirs.Portable || theirs.Type != c.Declared):
			return nil, fmt.Errorf("%w: %s.%s", source.ErrNeedsText, t.ident, c.ident)
		}
		c.field, t.columns = i, append(t.columns, c)
		if sent.Key {
			t.identity = append(t.identity, c)
		}
	}
	for _, name := range t.filter.Columns() {
		if c := onTarget[name]; c == nil || c.field < 0 || !relation.Full {
			return nil, mismatch("has a row filter, which needs column %s and REPLICA IDENTITY FULL", pg.Ident(name))
		}
	}
	t.extra = slices.DeleteFunc(slices.Clone(d.Columns), func(c *column) bool { return c.field >= 0 || c.Generated })
	t.replaceable = relation.Full && len(t.extra) == 0
	t.chooseLookup(d, onTarget)
	if d.RunsCode {
		t.enter = pg.UseSearchPath(a.cfg.SearchPath)
		if d.Owner != "" {
			t.enter += ", set_config('role', " + pg.Literal(d.Owner) + ", true)"
		}
	}
	return t, nil
}

// probeTypes have a built-in equality that is cheap, can be hashed, and holds between equal images.
var probeTypes = []uint32{
	pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.UUIDOID, pgtype.TimestampOID, pgtype.TimestamptzOID,
	pgtype.DateOID, pgtype.TextOID, pgtype.VarcharOID,
}

const maxProbes = 3

// chooseLookup picks how rows are found: by a unique index on exactly the
// replica identity, or under FULL on any columns that are never NULL.
func (t *table) chooseLookup(d *description, byName map[string]*column) {
	for _, index := range d.Indexes {
		var columns []*column
		for _, key := range index.Columns {
			if c := byName[key.Name]; slices.Contains(t.identity, c) && !slices.Contains(columns, c) && (c.NotNull || !t.relation.Full) {
				columns = append(columns, c)
			}
		}
		if len(index.Columns) > 0 && byName[index.Columns[0].Name] != nil {
			byName[index.Columns[0].Name].indexed = true
		}
		fits := len(columns) > 0 && len(columns) == len(index.Columns) && (t.relation.Full || len(columns) == len(t.identity))
		if index.Unique && fits && t.lookup == nil {
			t.lookup = columns
			for i, c := range columns {
				c.operator, c.collation = index.Columns[i].Operator, index.Columns[i].Collation
			}
		} else if index.Unique {
			t.secondUnique = true
		}
	}
	for _, indexed := range []bool{true, false} {
		for _, c := range t.identity {
			if c.indexed == indexed && slices.Contains(probeTypes, c.TypeOID) && len(t.probes) < maxProbes {
				t.probes = append(t.probes, c)
			}
		}
	}
}

// wrapArrays finds an array type for each column that is itself an array.
// PostgreSQL has no arrays of arrays, but it has arrays of domains over them.
func (a *Applier) wrapArrays(ctx context.Context, t *table) error {
	for _, c := range t.columns {
		if c.ArrayOID != 0 {
			continue
		}
		domain := fmt.Sprintf("pg_temp.pgratchet_%d", c.TypeOID)
		exists, err := pg.Value[bool](ctx, a.conn, "SELECT to_regtype($1) IS NOT NULL", domain)
		if err == nil && !exists {
			a.edited = a.open
			err = pg.Exec(ctx, a.conn, "CREATE DOMAIN "+domain+" AS "+c.Type)
		}
		if err == nil {
			err = a.conn.QueryRow(ctx, "SELECT oid, typarray FROM pg_type WHERE oid = to_regtype($1)", domain).Scan(&c.ElementOID, &c.ArrayOID)
		}
		if err != nil {
			return fmt.Errorf("prepare for column %s.%s: %w", t.ident, c.ident, err)
		}
	}
	return nil
}
