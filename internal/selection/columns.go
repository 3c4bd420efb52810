package selection

import (
	"context"
	"regexp"
	"slices"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A table is a row of table.sql.
type table struct {
	OID       uint32
	Name      string // SQL
	Partition bool
	Tree      []uint32 // the table and its partitions
	Heirs     []uint32 // its inheritance children, and theirs
}

// An attribute is a row of columns.sql.
type attribute struct {
	Name      string
	Generated bool
	Key       bool     // in the primary key, the replica identity or the partition key
	Feeds     []string // the generated columns that read it
	Base      string   // the type in SQL, below any domains
	Domain    bool
	Text      bool
	Temporal  bool   // a date, a time or a range
	Schema    string // where the type's comparison operators are
}

// describe finds a selected table by its name, and returns its columns by theirs.
func (r *resolver) describe(ctx context.Context, o option, name []string) (table, map[string]attribute, error) {
	schemas := r.path
	if len(name) == 2 {
		schemas = name[:1]
	}
	found, err := pg.Collect[table](ctx, r.conn, tableSQL, schemas, name[len(name)-1])
	if err != nil {
		return table{}, nil, err
	}
	if len(found) == 0 {
		return table{}, nil, o.errorf("there is no table %s", pg.Ident(name...))
	}
	t := found[0]
	if !slices.ContainsFunc(t.Tree, func(oid uint32) bool { return r.selected[oid] }) {
		return t, nil, o.errorf("%s is not among the selected tables", t.Name)
	}
	list, err := pg.Collect[attribute](ctx, r.conn, columnsSQL, t.OID, t.Tree)
	columns := make(map[string]attribute, len(list))
	for _, a := range list {
		columns[a.Name] = a
	}
	return t, columns, err
}

func (r *resolver) omit(ctx context.Context, c column) error {
	t, columns, err := r.describe(ctx, c.option, c.table)
	if err != nil {
		return err
	}
	switch a, exists := columns[c.name]; {
	case !exists:
		return c.errorf("%s has no column %s", t.Name, pg.Ident(c.name))
	case t.Partition:
		return c.errorf("%s is a partition, which has its parent's columns; name the partitioned table", t.Name)
	case len(t.Heirs) > 0:
		return c.errorf("other tables inherit the columns of %s, so none can be left out", t.Name)
	case a.Key || slices.ContainsFunc(a.Feeds, func(generated string) bool { return columns[generated].Key }):
		return c.errorf("%s is part of a key of %s, without which its rows cannot be found on the target", pg.Ident(c.name), t.Name)
	}
	names := distinct(slices.Concat(r.Omit[t.OID], []string{c.name}, columns[c.name].Feeds))
	if len(names) == len(columns) {
		return c.errorf("no column of %s is left; use %s", t.Name, flagExcludeTable)
	}
	if r.Omit == nil {
		r.Omit = map[uint32][]string{}
	}
	r.Omit[t.OID] = names
	for _, oid := range t.Tree {
		r.omitted[oid] = names
	}
	return nil
}

func (r *resolver) filter(ctx context.Context, f filter) error {
	t, columns, err := r.describe(ctx, f.option, f.table)
	if err != nil {
		return err
	}
	if r.Filters == nil {
		r.Filters = map[uint32]Filter{}
	}
	for _, c := range f.conditions {
		a, exists := columns[c.Column]
		switch {
		case !exists:
			return f.errorf("%s has no column %s", t.Name, pg.Ident(c.Column))
		case a.Generated:
			return f.errorf("%s is a generated column, which the source does not stream; filter on the columns that it is made from", pg.Ident(c.Column))
		case slices.Contains(r.omitted[t.OID], c.Column):
			return f.errorf("%s is left out by %s, so it cannot be filtered on", pg.Ident(c.Column), flagExcludeColumn)
		}
		if c.Operator != isNull && c.Operator != isNotNull {
			if c, err = r.bind(ctx, f.option, c, a); err != nil {
				return err
			}
		}
		for _, oid := range append([]uint32{t.OID}, t.Heirs...) {
			if slices.Contains(r.omitted[oid], c.Column) {
				return f.errorf("%s is left out of a table that inherits from %s", pg.Ident(c.Column), t.Name)
			}
			r.Filters[oid] = append(r.Filters[oid], c)
		}
	}
	return nil
}

var (
	movingTime = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)
	objectID   = regexp.MustCompile(`^reg[a-z]+(\[\])?$`) // a user's type would show its schema
)

// bind completes a comparison, and proves that the server can evaluate it.
func (r *resolver) bind(ctx context.Context, o option, c Condition, a attribute) (Condition, error) {
	switch {
	case a.Temporal && movingTime.MatchString(c.Value):
		return c, o.errorf("'%s' changes with time, and a filter must not; give a fixed value", c.Value)
	case objectID.MatchString(a.Base), a.Base == "jsonb" && c.Operator != "=" && c.Operator != "<>":
		return c, o.errorf("%s on type %s may give another answer on the target", c.Operator, a.Base)
	}
	c.Schema, c.Text = a.Schema, a.Text
	if a.Domain {
		c.Base = a.Base
	}
	// What a type writes, any server reads back as the same value.
	var err error
	if c.Value, err = pg.Value[string](ctx, r.conn, "SELECT format('%s', $1::text::"+a.Base+")", c.Value); err != nil {
		return c, o.blame(err)
	}
	trial := "SELECT " + c.sql() + " FROM (SELECT " + pg.Literal(c.Value) + "::" + a.Base + ") AS t (" + pg.Ident(c.Column) + ")"
	return c, o.blame(pg.Exec(ctx, r.conn, trial))
}
