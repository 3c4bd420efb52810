package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// shape adds a step that changes what o's rows look like.
func (p *plan) shape(ph phase, o *catalog.Object, sql, fallback string) {
	p.steps = append(p.steps, step{object: o, phase: ph, vital: o.Kind == catalog.KindTable, sql: sql, fallback: fallback})
}

// table plans a table's columns and ties, and returns what it was like before.
func (p *plan) table(old, o *catalog.Object) *catalog.Object {
	if old == nil {
		old = p.createTable(o)
	} else {
		p.leaveParents(old, o)
		p.columns(old, o)
	}
	if old.Unlogged != o.Unlogged {
		p.add(define, o, p.alterOnly(o)+map[bool]string{true: "SET UNLOGGED", false: "SET LOGGED"}[o.Unlogged])
	}
	for _, parent := range p.parents(o) {
		switch joined := slices.Contains(old.Inherits, parent.OID) && old.Bound == o.Bound; {
		case joined:
		case o.Bound != "":
			p.shape(attach, o, p.alter(parent)+"ATTACH PARTITION "+p.objects.Ident(o)+" "+o.Bound, "")
		default:
			p.shape(attach, o, p.alter(o)+"INHERIT "+p.objects.Ident(parent), "")
		}
	}
	// An index that is dropped and made again takes the identity with it.
	byIndex := strings.HasPrefix(o.Identity, "USING")
	if byIndex && !p.state.Loading || !byIndex && old.Identity != o.Identity {
		p.add(adorn, o, p.alterOnly(o)+"REPLICA IDENTITY "+o.Identity)
	}
	return old
}

func (p *plan) parents(o *catalog.Object) []*catalog.Object {
	var parents []*catalog.Object
	for _, oid := range o.Inherits {
		if parent := p.objects[catalog.Relation(oid)]; parent != nil && !parent.Unselected {
			parents = append(parents, parent)
		}
	}
	return parents
}

func (p *plan) leaveParents(old, o *catalog.Object) {
	for _, parent := range p.parents(old) {
		switch stays := slices.Contains(o.Inherits, parent.OID) && old.Bound == o.Bound; {
		case stays:
		case old.Bound != "":
			p.shape(detach, o, p.alter(parent)+"DETACH PARTITION "+p.objects.Ident(o), "")
		default:
			p.shape(detach, o, p.alter(o)+"NO INHERIT "+p.objects.Ident(parent), "")
		}
	}
}

// createTable makes a partition as a table of its own, to be attached once it
// has its indexes: that keeps its order of columns and its indexes' names.
func (p *plan) createTable(o *catalog.Object) *catalog.Object {
	created := &catalog.Object{}
	created.Unlogged, created.Identity = o.Unlogged, "DEFAULT"
	var parents, columns []string
	if o.Bound == "" {
		for _, parent := range p.parents(o) {
			parents, created.Inherits = append(parents, p.objects.Ident(parent)), append(created.Inherits, parent.OID)
		}
	}
	for i := range o.Attributes {
		if a := &o.Attributes[i]; !a.Omitted && (a.Local || len(parents) == 0) {
			columns = append(columns, columnSQL(a)+notNullSQL(a))
		}
	}
	sql := "CREATE TABLE "
	if o.Unlogged {
		sql = "CREATE UNLOGGED TABLE "
	}
	sql += p.objects.Ident(o) + " (" + strings.Join(columns, ", ") + ") "
	if len(parents) > 0 {
		sql += "INHERITS (" + strings.Join(parents, ", ") + ") "
	}
	p.shape(define, o, sql+o.Definition, "")
	for i := range o.Attributes {
		if a := &o.Attributes[i]; !a.Omitted && !a.Local && len(parents) > 0 {
			p.nullability(o, &catalog.Attribute{}, a)
		}
	}
	return created
}

func typeSQL(a *catalog.Attribute) string {
	if a.Collation == "" {
		return a.Type
	}
	return a.Type + " COLLATE " + a.Collation
}

func columnSQL(a *catalog.Attribute) string {
	sql := pg.Ident(a.Name) + " " + typeSQL(a)
	switch {
	case a.Virtual:
		return sql + " GENERATED ALWAYS AS (" + a.Default + ") VIRTUAL"
	case a.Generated:
		return sql + " GENERATED ALWAYS AS (" + a.Default + ") STORED"
	}
	return sql
}

func notNullSQL(a *catalog.Attribute) string {
	switch {
	case !a.NotNull:
		return ""
	case a.NotNullName != "":
		return " CONSTRAINT " + pg.Ident(a.NotNullName) + " NOT NULL"
	}
	return " NOT NULL"
}

// columns plans the drops, renames, additions and new types among o's columns.
// What a table inherits changes with its parent, which is planned first.
func (p *plan) columns(old, o *catalog.Object) {
	noun, cascade := "COLUMN", ""
	if o.Kind == catalog.KindType {
		noun, cascade = "ATTRIBUTE", " CASCADE"
	}
	if old.Props["type"].Do != "" && o.Props["type"].Do != "" { // a typed table's columns come and go with its type's
		for i := range o.Attributes {
			p.nullability(o, cmp.Or(old.Attribute(o.Attributes[i].Num), &catalog.Attribute{}), &o.Attributes[i])
		}
		return
	}
	stored := o.Kind == catalog.KindTable || o.Kind == catalog.KindType // a view's query decides its columns
	for _, was := range old.Attributes {
		if stored && o.Attribute(was.Num) == nil && (old.Bound == "" || o.Bound == "") {
			// With ONLY, each heir decides for itself, as it did on the source.
			prefix := p.alterOnly(o)
			if o.Partitioned {
				prefix = p.alter(o)
			}
			p.shape(prepare, o, fmt.Sprintf("%sDROP %s IF EXISTS %s CASCADE", prefix, noun, pg.Ident(was.Name)), "")
		}
	}
	var aside, back []string // by way of a spare name, since columns may have swapped theirs
	rename := func(from, to string) string {
		return fmt.Sprintf("%sRENAME %s %s TO %s%s", p.alter(o), noun, pg.Ident(from), pg.Ident(to), cascade)
	}
	for _, a := range o.Attributes {
		if was := old.Attribute(a.Num); was != nil && was.Name != a.Name && (!was.Inherited || !a.Inherited) && !a.Omitted {
			spare := fmt.Sprintf("pgratchet_%d", a.Num)
			aside, back = append(aside, rename(was.Name, spare)), append(back, rename(spare, a.Name))
		}
	}
	if len(aside) > 0 {
		p.shape(prepare, o, strings.Join(slices.Concat(aside, back), "; "), "")
	}
	for i := range o.Attributes {
		a := &o.Attributes[i]
		switch was := old.Attribute(a.Num); {
		case !stored || a.Omitted:
		case o.Kind == catalog.KindTable && was == nil:
			p.addColumn(o, a)
		case o.Kind == catalog.KindTable:
			p.alterColumn(o, was, a)
		case was == nil:
			p.shape(define, o, p.alter(o)+"ADD ATTRIBUTE "+columnSQL(a)+cascade, "")
		case retyped(was, a):
			p.shape(define, o, p.alter(o)+"ALTER ATTRIBUTE "+pg.Ident(a.Name)+" TYPE "+typeSQL(a)+cascade, "")
		}
	}
}

func retyped(was, a *catalog.Attribute) bool {
	return was.TypeOID != a.TypeOID || was.TypMod != a.TypMod || was.Collation != a.Collation
}

func namesObject(a *catalog.Attribute) bool {
	return a.TypeOID < catalog.FirstUserOID && strings.HasPrefix(a.Type, "reg")
}

// addColumn gives the old rows the source's value for them. The default is not
// run: it would give another answer here, and it is the user's code.
func (p *plan) addColumn(o *catalog.Object, a *catalog.Attribute) {
	sql, added := p.alter(o)+"ADD COLUMN "+columnSQL(a), &catalog.Attribute{}
	if a.Missing != nil { // spares the scan that SET NOT NULL makes
		sql += notNullSQL(a)
		added.NotNull, added.NotNullName = a.NotNull, a.NotNullName
	}
	if !a.Generated {
		value := "NULL"
		if a.Missing != nil {
			value = pg.Literal(*a.Missing) + "::" + a.Type
		}
		sql += " DEFAULT " + value + "; " + p.alter(o) + "ALTER COLUMN " + pg.Ident(a.Name) + " DROP DEFAULT"
	}
	if !a.Inherited {
		p.shape(define, o, sql, "")
	}
	p.nullability(o, added, a)
}

func (p *plan) alterColumn(o *catalog.Object, was, a *catalog.Attribute) {
	name := pg.Ident(a.Name)
	prefix := p.alter(o) + "ALTER COLUMN " + name + " "
	replace := p.alter(o) + "DROP COLUMN " + name + " CASCADE, ADD COLUMN " + columnSQL(a) + notNullSQL(a)
	if was.Generated && !a.Generated && !a.Inherited {
		p.shape(define, o, prefix+"DROP EXPRESSION", "")
	}
	// A regclass and its like hold each server's own OID, which no cast turns into the other's.
	if retyped(was, a) && (namesObject(was) || namesObject(a)) {
		p.recopy[o.OID] = true
	}
	switch {
	case was.Inherited && a.Inherited || !retyped(was, a):
	case a.Generated:
		p.shape(define, o, prefix+"TYPE "+typeSQL(a), "")
	default:
		// Either no value changes, or the table is copied again: so any cast will do.
		retype := prefix + "TYPE " + typeSQL(a) + " USING " + name
		if a.Identity == "" && was.Identity == "" {
			retype = prefix + "DROP DEFAULT; " + retype
		}
		p.shape(define, o, retype+"::"+a.Type, retype+"::text::"+a.Type)
	}
	if a.Generated && !a.Inherited && was.DefaultOID != a.DefaultOID && was.Default != a.Default && !retyped(was, a) {
		p.shape(define, o, prefix+"SET EXPRESSION AS ("+a.Default+")", replace) // new in version 17
	}
	p.nullability(o, was, a)
}

func (p *plan) nullability(o *catalog.Object, was, a *catalog.Attribute) {
	prefix := p.alter(o) + "ALTER COLUMN " + pg.Ident(a.Name) + " "
	named := p.major >= 18 && a.NotNullName != ""
	inherits := func(parent *catalog.Object) bool {
		theirs := parent.AttributeNamed(a.Name)
		return theirs != nil && theirs.NotNull
	}
	switch {
	case a.NotNull && o.Bound == "" && slices.ContainsFunc(p.parents(o), inherits):
	case was.NotNull && !a.NotNull:
		p.add(define, o, prefix+"DROP NOT NULL")
	case !was.NotNull && a.NotNull && named && !a.Inherited:
		p.steps = append(p.steps, step{object: o, phase: define, fallback: prefix + "SET NOT NULL",
			sql: p.alter(o) + "ADD CONSTRAINT " + pg.Ident(a.NotNullName) + " NOT NULL " + pg.Ident(a.Name)})
	case !was.NotNull && a.NotNull:
		p.add(define, o, prefix+"SET NOT NULL")
	case a.NotNull && named && !a.Inherited && was.NotNullName != "" && was.NotNullName != a.NotNullName:
		p.add(define, o, p.alter(o)+"RENAME CONSTRAINT "+pg.Ident(was.NotNullName)+" TO "+pg.Ident(a.NotNullName))
	}
}

// adornColumn plans what does not change a column's values. A new column has no was.
func (p *plan) adornColumn(o *catalog.Object, was, a *catalog.Attribute) {
	prefix := p.alterOnly(o) + "ALTER COLUMN " + pg.Ident(a.Name) + " "
	identity := p.alter(o) + "ALTER COLUMN " + pg.Ident(a.Name) + " "
	var old catalog.Attribute
	if was != nil {
		if old = *was; retyped(was, a) { // a new type resets these
			old.Default, old.Props = "", nil
		}
	}
	if old.Sequence != "" && a.Sequence == "" {
		p.add(prepare, o, identity+"DROP IDENTITY IF EXISTS")
	}
	switch {
	case a.Generated || old.Default == a.Default:
	case a.Default != "":
		p.add(adorn, o, prefix+"SET DEFAULT "+a.Default)
	case !old.Generated:
		p.add(adorn, o, prefix+"DROP DEFAULT")
	}
	if old.Sequence == "" && a.Sequence != "" {
		p.add(adorn, o, identity+"ADD GENERATED "+a.Identity+" AS IDENTITY (SEQUENCE NAME "+a.Sequence+")")
	} else if a.Sequence != "" && old.Identity != a.Identity {
		p.add(adorn, o, identity+"SET GENERATED "+a.Identity)
	}
	p.props(o, prefix, old.Props, a.Props)
	if old.Comment != a.Comment {
		p.add(adorn, o, "COMMENT ON COLUMN "+pg.Ident(o.Schema, o.Name, a.Name)+" IS "+pg.Literal(a.Comment))
	}
}
