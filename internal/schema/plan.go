package schema

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A plan collects the steps from old descriptions to new ones. It does no I/O.
type plan struct {
	*change
	steps []step
	roles []string // that the steps name
}

func (p *plan) add(ph phase, o *catalog.Object, sql string) {
	p.steps = append(p.steps, step{object: o, phase: ph, sql: sql})
}

// object plans the way from old, which is nil for a new object, to o.
func (p *plan) object(old, o *catalog.Object, present bool) {
	if o.Kind == catalog.KindTable {
		old = p.table(old, o)
	} else if old = p.define(old, o, present); old == nil {
		return
	}
	p.access(old, o)
	if o.Kind == catalog.KindSequence {
		p.sequence(old, o)
	} else {
		p.props(o, p.alterOnly(o), old.Props, o.Props)
	}
	for i := range o.Attributes {
		if a := &o.Attributes[i]; !a.Omitted {
			p.adornColumn(o, old.Attribute(a.Num), a)
		}
	}
	if old.Comment != o.Comment {
		p.add(adorn, o, fmt.Sprintf("COMMENT ON %s %s IS %s", o.Kind, p.objects.Ident(o), pg.Literal(o.Comment)))
	}
}

// define plans the creation or redefinition of anything but a table. It returns
// what the object is then like, or nil if it is not to be on the target yet.
func (p *plan) define(old, o *catalog.Object, present bool) *catalog.Object {
	if o.ConType == "f" && o.Inherited {
		return nil // the server copies a foreign key to each partition
	}
	if o.ConType == "f" && p.awaitsRows(o) && !p.state.Loading && (!present || old != nil && old.NotValid && !o.NotValid) {
		p.postpone(o)
		return nil
	}
	if present && old != nil && mustRecreate(old, o) {
		p.add(prepare, o, p.dropSQL(o))
		present = false
	}
	if !present && p.state.Loading && followsRows(o) {
		return nil
	}

	switch {
	case !present && o.Definition == "":
		p.Log.Warn().Str("object", p.objects.Label(o)).Msg("this kind of object is not followed")
		return nil
	case !present:
		old = p.create(o)
	case old == nil: // the target has it by inheritance, or from a later state
		old = &catalog.Object{Attributes: o.Attributes, Labels: o.Labels, Mode: o.Mode}
		old.NotValid = o.ConType == "c" || o.ConType == "f"
		if o.Kind == catalog.KindTrigger || o.Kind == catalog.KindRule {
			old.Mode = ""
		}
		fallthrough
	default:
		old = p.redefine(old, o)
	}

	// The first copy makes a parent's indexes last, and attaches the partitions' then.
	if o.AttachTo != "" && o.AttachTo != old.AttachTo && !p.state.Loading {
		p.add(attachIndex, o, fmt.Sprintf("ALTER INDEX %s ATTACH PARTITION %s", o.AttachTo, pg.Ident(o.Schema, o.Name)))
	}
	if o.Kind == catalog.KindTrigger || o.Kind == catalog.KindRule {
		p.firing(old, o)
	}
	return old
}

// mustRecreate reports a change that no ALTER makes on every version. Other
// definitions cannot change, so a difference in them is only a stale name.
func mustRecreate(old, o *catalog.Object) bool {
	switch o.Kind {
	case catalog.KindTrigger, catalog.KindRule, catalog.KindPolicy:
		return old.Definition != o.Definition && !o.Inherited
	case catalog.KindConstraint:
		return old.Mode != o.Mode && !o.Inherited
	}
	return false
}

// followsRows reports whether pg_dump creates o after the rows.
func followsRows(o *catalog.Object) bool { return o.IsPart() && (o.ConType != "c" || o.NotValid) }

// awaitsRows reports whether either end of a foreign key has stale rows.
func (c *change) awaitsRows(o *catalog.Object) bool {
	for _, end := range []catalog.Ref{o.Parent, catalog.Relation(o.References)} {
		table := c.objects[end]
		if c.stale(table) && !table.Unlogged || table != nil && table.Partitioned && len(c.staleTables(table)) > 0 {
			return true
		}
	}
	return false
}

func (p *plan) create(o *catalog.Object) *catalog.Object {
	created := &catalog.Object{Labels: o.Labels}
	s := step{object: o, phase: define, sql: o.Definition, ifAbsent: o.Inherited}
	switch o.Kind {
	case catalog.KindSchema, catalog.KindSequence:
		s.phase = prepare
	case catalog.KindExtension:
		s.phase, s.ifAbsent = prepare, true
	case catalog.KindType:
		s.topLevel = strings.Contains(s.sql, " AS ENUM")
		if plain, _, found := strings.Cut(s.sql, ", multirange_type_name = "); found && o.Labels == nil && p.major < 14 {
			s.sql = plain + ")"
		}
	case catalog.KindFunction, catalog.KindProcedure:
		// A SECURITY DEFINER routine must not exist as ours.
		if !p.NoOwner {
			s.sql += "; " + p.ownerSQL(o)
			created.Owner = o.Owner
		}
	case catalog.KindMatView:
		if o.Populated && !p.state.Loading {
			p.postpone(o)
		}
	case catalog.KindConstraint:
		s.sql = p.constraintSQL(o)
		if o.ConType == "f" {
			s.phase = refer
		}
	case catalog.KindTrigger, catalog.KindRule:
		created.Mode = "ENABLE"
		if o.Inherited { // attaching the partition creates it
			s.phase = refer
		}
	case catalog.KindPolicy:
		p.roles = append(p.roles, o.Roles...)
	}
	if !o.IsIdentity { // its column creates it
		p.steps = append(p.steps, s)
	}
	if o.Kind == catalog.KindType {
		p.columns(created, o)
	}
	return created
}

func (p *plan) constraintSQL(o *catalog.Object) string {
	parent, definition := p.objects[o.Parent], o.Definition
	if o.Impure {
		definition = muted(definition)
	}
	if o.ConType == "c" || o.ConType == "f" || o.ConType == "n" {
		return p.alter(parent) + "ADD CONSTRAINT " + pg.Ident(o.Name) + " " + definition
	}
	// Each partition gets its own, under the source's name, and is then attached.
	return p.alterOnly(parent) + "ADD CONSTRAINT " + pg.Ident(o.Name) + " " + definition
}

func (p *plan) redefine(old, o *catalog.Object) *catalog.Object {
	p.columns(old, o)
	switch o.Kind {
	case catalog.KindFunction, catalog.KindProcedure, catalog.KindAggregate, catalog.KindView:
		if old.Definition != o.Definition && o.Definition != "" {
			p.add(define, o, o.Definition)
			replaced := *old
			replaced.Props = nil // replacing a view resets its options
			return &replaced
		}
	case catalog.KindExtension:
		if old.Mode != o.Mode {
			p.add(prepare, o, p.alter(o)+"UPDATE TO "+pg.Literal(o.Mode))
		}
	case catalog.KindType:
		p.labels(old, o)
	case catalog.KindConstraint:
		if old.NotValid && !o.NotValid {
			p.add(refer, o, p.alter(p.objects[o.Parent])+"VALIDATE CONSTRAINT "+pg.Ident(o.Name))
		}
	}
	return old
}

func (p *plan) labels(old, o *catalog.Object) {
	names := map[uint32]string{}
	for _, l := range old.Labels {
		names[l.OID] = l.Name
	}
	for _, l := range o.Labels {
		if was, known := names[l.OID]; known && was != l.Name {
			p.add(prepare, o, p.alter(o)+"RENAME VALUE "+pg.Literal(was)+" TO "+pg.Literal(l.Name))
		}
	}
	// From the last to the first, so that each has a neighbour to go before.
	place := ""
	for _, l := range slices.Backward(o.Labels) {
		if _, known := names[l.OID]; !known {
			p.steps = append(p.steps, step{object: o, phase: prepare, topLevel: true,
				sql: p.alter(o) + "ADD VALUE IF NOT EXISTS " + pg.Literal(l.Name) + place})
		}
		place = " BEFORE " + pg.Literal(l.Name)
	}
}

func (p *plan) firing(old, o *catalog.Object) {
	if old.Mode == o.Mode || p.objects[o.Parent].Kind != catalog.KindTable {
		return
	}
	parent := p.objects[o.Parent]
	p.add(adorn, o, p.unrecordSQL(o)+"; "+p.alterOnly(parent)+o.Mode+" "+string(o.Kind)+" "+pg.Ident(o.Name))
	p.put(parent) // so that finish looks at its triggers
	p.remute = true
}

func (p *plan) sequence(old, o *catalog.Object) {
	if limits := o.Props["range"].Do; limits != old.Props["range"].Do {
		// The value must lie within the new limits. The stream sets it again.
		s := step{object: o, phase: adorn, sql: p.alter(o) + limits, fallback: p.alter(o) + limits + " RESTART"}
		if old.Props == nil {
			s.sql, s.fallback = s.fallback, ""
		}
		p.steps = append(p.steps, s)
	}
	if o.IsIdentity || old.Parent == o.Parent && old.OwnedBy == o.OwnedBy {
		return
	}
	owner := "NONE"
	if table := p.objects[o.Parent]; table != nil && table.Attribute(o.OwnedBy) != nil {
		owner = pg.Ident(table.Schema, table.Name, table.Attribute(o.OwnedBy).Name)
	}
	p.add(adorn, o, p.alter(o)+"OWNED BY "+owner)
}

func (p *plan) props(o *catalog.Object, prefix string, old, props map[string]catalog.Prop) {
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if _, kept := props[name]; !kept && old[name].Undo != "" {
			p.add(adorn, o, prefix+old[name].Undo)
		}
	}
	// Options are stored in the order in which they were set.
	for _, name := range slices.SortedFunc(maps.Keys(props), func(a, b string) int { return props[a].Order - props[b].Order }) {
		if props[name].Do != old[name].Do && (name != "clustering" || !p.state.Loading) {
			p.add(adorn, o, prefix+props[name].Do)
		}
	}
}
