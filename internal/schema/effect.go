package schema

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
)

// finish stores the change and works out its effect. Empty lists the new tables
// that are known to have had no rows.
func (c *change) finish(ctx context.Context, empty []uint32) (Effect, error) {
	var effect Effect
	for ref, was := range c.unsaved {
		now := c.objects[ref]
		if writesValuesAnew(was, now) {
			effect.Changed = append(effect.Changed, c.copiesWith(ref)...)
		}
		switch {
		case c.outdatesCopy(was, now):
			effect.Changed = append(effect.Changed, now.Parent.OID)
		case !now.HoldsRows():
			if was.HoldsRows() {
				effect.Dropped = append(effect.Dropped, ref.OID)
			}
		case c.recopy[ref.OID]:
		case !was.HoldsRows() && slices.Contains(empty, ref.OID):
			effect.Added = append(effect.Added, ref.OID)
		case !was.HoldsRows() || was.Membership != now.Membership:
			c.recopy[ref.OID] = true
		case encode(substance(was)) != encode(substance(now)):
			effect.Changed = append(effect.Changed, ref.OID)
		}
	}
	for oid := range c.recopy {
		if c.objects[catalog.Relation(oid)].HoldsRows() {
			effect.Recopy = append(effect.Recopy, oid)
		}
	}
	for _, oids := range [][]uint32{effect.Added, effect.Recopy, effect.Dropped, effect.Changed} {
		slices.Sort(oids)
	}
	effect.Changed = slices.DeleteFunc(slices.Compact(effect.Changed), func(oid uint32) bool { return c.recopy[oid] || slices.Contains(effect.Added, oid) })
	if c.remute {
		if err := c.muteTriggers(ctx, c.conn, slices.Collect(maps.Keys(c.unsaved))); err != nil {
			return Effect{}, err
		}
	}
	return effect, c.flush(ctx, c.conn)
}

// outdatesCopy reports whether now is a new constraint or unique index of a table
// that is being copied, from a snapshot whose rows may break it.
func (c *change) outdatesCopy(was, now *catalog.Object) bool {
	if now == nil || was != nil && was.NotValid == now.NotValid || !c.objects[now.Parent].HoldsRows() || !c.state.copying(now.Parent.OID) {
		return false
	}
	restricts := now.Kind == catalog.KindConstraint && now.ConType != "f" || strings.HasPrefix(now.Definition, "CREATE UNIQUE INDEX")
	return restricts && (!c.state.Loading || !followsRows(now))
}

// substance returns a table without what has no bearing on a copy of its rows.
func substance(table *catalog.Object) *catalog.Object {
	o := *table
	o.Owner, o.Grants, o.Comment, o.Props, o.Attributes = "", nil, "", nil, slices.Clone(o.Attributes)
	for i := range o.Attributes {
		a := &o.Attributes[i]
		a.Comment, a.Props, a.Xmin = "", nil, 0
	}
	return &o
}

// writesValuesAnew reports whether the values of an enum or a row type now read otherwise.
func writesValuesAnew(was, now *catalog.Object) bool {
	if was == nil || now == nil {
		return false
	}
	return slices.ContainsFunc(was.Labels, func(l catalog.Label) bool { return !slices.Contains(now.Labels, l) }) ||
		!slices.EqualFunc(was.Attributes, now.Attributes, func(a, b catalog.Attribute) bool { return a.Num == b.Num && a.TypeOID == b.TypeOID })
}

// copiesWith returns the tables being copied that hold a type, at any depth. Their spools have its values in the old form.
func (c *change) copiesWith(typ catalog.Ref) (oids []uint32) {
	holds := map[catalog.Ref]bool{typ: true}
	var inside func(catalog.Need) bool
	inside = func(need catalog.Need) bool {
		if _, seen := holds[need.Ref]; !seen && c.objects[need.Ref] != nil {
			holds[need.Ref] = false // in case of a cycle
			holds[need.Ref] = slices.ContainsFunc(c.objects[need.Ref].Needs, inside)
		}
		return holds[need.Ref]
	}
	for ref, o := range c.objects {
		if o.HoldsRows() && c.state.copying(ref.OID) && ref != typ && inside(catalog.Need{Ref: ref}) {
			oids = append(oids, ref.OID)
		}
	}
	return oids
}
