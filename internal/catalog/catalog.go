package catalog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Catalog is a database's objects at one moment.
type Catalog map[Ref]*Object

// Tables returns the selected tables that hold rows, in order of name.
func (c Catalog) Tables() []Table {
	var tables []Table
	for ref, o := range c {
		if o.HoldsRows() {
			t, _ := c.Table(ref.OID)
			tables = append(tables, t)
		}
	}
	slices.SortFunc(tables, func(a, b Table) int {
		return cmp.Or(cmp.Compare(a.Schema, b.Schema), cmp.Compare(a.Name, b.Name))
	})
	return tables
}

// Table returns one of Tables by its OID.
func (c Catalog) Table(oid uint32) (Table, bool) {
	o := c[Relation(oid)]
	if !o.HoldsRows() {
		return Table{}, false
	}
	t := Table{OID: oid, Schema: o.Schema, Name: o.Name, Key: o.Key, Unlogged: o.Unlogged, Membership: o.Membership}
	for _, a := range o.Attributes {
		t.Columns = append(t.Columns, a.Column)
	}
	for t.Lineage = []uint32{oid}; o != nil && o.Bound != "" && len(o.Inherits) > 0; o = c[Relation(o.Inherits[0])] {
		t.Lineage = append(t.Lineage, o.Inherits[0])
	}
	return t, true
}

// Sequences returns the selected sequences, in order of OID.
func (c Catalog) Sequences() []Sequence {
	var sequences []Sequence
	for _, o := range c {
		if o.Kind == KindSequence && !o.Unselected {
			sequences = append(sequences, Sequence{OID: o.OID, Schema: o.Schema, Name: o.Name})
		}
	}
	slices.SortFunc(sequences, func(a, b Sequence) int { return cmp.Compare(a.OID, b.OID) })
	return sequences
}

// Ident returns o's name as it follows the kind in ALTER, DROP and COMMENT.
func (c Catalog) Ident(o *Object) string { return c.name(o, pg.Ident) }

// Label names o for people, and identifies it between two databases.
func (c Catalog) Label(o *Object) string {
	return strings.ToLower(string(o.Kind)) + " " + c.name(o, readable)
}

// Path returns a table's name as the command line takes it.
func (o *Object) Path() string { return readable(o.Schema, o.Name) }

func (c Catalog) name(o *Object, quote func(...string) string) string {
	parent := c[o.Parent]
	switch {
	case o.NamedInParent() && parent != nil && parent.Kind == KindDomain:
		return quote(o.Name) + " ON DOMAIN " + c.name(parent, quote)
	case o.NamedInParent() && parent != nil:
		return quote(o.Name) + " ON " + c.name(parent, quote)
	case o.Kind == KindSchema || o.Kind == KindExtension:
		return quote(o.Name)
	case o.Schema == "": // a kind that is described by its identity alone
		return o.Name
	case o.Kind == KindAggregate && len(o.Args) == 0:
		return quote(o.Schema, o.Name) + "(*)"
	case o.Kind == KindFunction || o.Kind == KindProcedure || o.Kind == KindAggregate:
		return quote(o.Schema, o.Name) + "(" + c.signature(o, quote) + ")"
	}
	return quote(o.Schema, o.Name)
}

func (c Catalog) signature(o *Object, quote func(...string) string) string {
	types := make([]string, len(o.Args))
	for i, arg := range o.Args {
		types[i] = arg.Type
		if t := c[arg.Ref]; t != nil {
			if types[i] = quote(t.Schema, t.Name); arg.Array {
				types[i] += "[]"
			}
		}
	}
	return strings.Join(types, ", ")
}

// readable quotes only the parts of a name that could be misread.
func readable(parts ...string) string {
	shown := slices.Clone(parts)
	for i, part := range parts {
		if strings.Trim(part, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
			shown[i] = pg.Ident(part)
		}
	}
	return strings.Join(shown, ".")
}

// Narrow marks as unselected those of objects that depend on something
// unselected or omitted, among themselves or in c, and removes the parts of
// what is in neither, such as an extension's table.
func (c Catalog) Narrow(objects Catalog) {
	find := func(ref Ref) *Object { return cmp.Or(objects[ref], c[ref]) }
	for ref, o := range objects {
		if o.Parent != (Ref{}) && find(o.Parent) == nil {
			delete(objects, ref)
		}
	}
	absent := func(need Need) bool { return find(need.Ref).Lacks(need.Column) }
	for spread := true; spread; {
		spread = false
		for _, o := range objects {
			if !o.Unselected && o.Kind != KindTable && (absent(Need{Ref: o.Parent}) || slices.ContainsFunc(o.Needs, absent)) {
				o.Unselected, spread = true, true
			}
		}
	}
}

// Exposes reports whether o is a restrictive policy that the selection leaves
// out of a table that it keeps, so that the target shows more rows than the source.
func (c Catalog) Exposes(o *Object) bool {
	return o.Kind == KindPolicy && o.Unselected && !c[o.Parent].Lacks(0) && strings.Contains(o.Definition, " AS RESTRICTIVE ")
}

// Lacks reports whether the selection keeps o, or its column, from the target.
func (o *Object) Lacks(column int16) bool {
	if o == nil {
		return false
	}
	a := o.Attribute(column)
	return o.Unselected || a != nil && a.Omitted
}
