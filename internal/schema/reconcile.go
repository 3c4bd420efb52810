package schema

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// Reconcile brings some tables, and all that belongs to no table, to the state
// in live. The tables may be new, gone, or damaged on the target. They come back
// in Recopy, with any other that is tied to them and whose rows no longer hold.
// What only the target has is left alone, unless its table must be rebuilt.
func (f *Follower) Reconcile(ctx context.Context, conn *pgx.Conn, live catalog.Catalog, tables []uint32, state State) (Effect, error) {
	c := f.begin(conn, state)
	scope := f.entangled(live, tables)
	for _, oid := range tables {
		c.recopy[oid] = true
	}
	for _, d := range catalog.Diverged(f.objects, live) {
		if scope[d.OID] {
			c.recopy[d.OID] = true
		}
	}
	concerns := func(o *catalog.Object) bool {
		if o.Kind == catalog.KindTable {
			return scope[o.OID]
		}
		parent := live[o.Parent]
		if parent == nil {
			parent = f.objects[o.Parent]
		}
		if parent == nil || parent.Kind != catalog.KindTable {
			return slices.Contains(creationOrder, o.Kind)
		}
		return scope[parent.OID] || scope[o.References] && f.objects[o.Parent] != nil
	}
	wanted := catalog.Catalog{}
	for ref, o := range live {
		if concerns(o) {
			wanted[ref] = o
		}
	}

	// Only the stored descriptions can tell a rename from a drop, so they go first.
	// What fails here is seen to next, by looking at what the target really has.
	c.failed = func(step, error) error { return nil }
	if err := c.follow(ctx, f.obsolete(live, concerns), wanted); err != nil {
		return Effect{}, err
	}
	broken := catalog.Catalog{}
	c.failed = func(s step, _ error) error {
		if s.vital {
			broken[s.object.Ref] = s.object
		}
		return nil
	}
	if err := c.repair(ctx, wanted); err != nil {
		return Effect{}, err
	}
	for _, table := range broken {
		if err := pg.Exec(ctx, conn, c.dropSQL(table)); err != nil {
			return Effect{}, refuse(table, "%v", err).Because(err)
		}
	}
	c.failed = c.report
	if err := c.repair(ctx, wanted); err != nil {
		return Effect{}, err
	}
	return c.finish(ctx, nil)
}

// obsolete returns the stored objects of concern that live lacks. It spares what
// other tables still need: dropping that would cascade to their columns.
func (f *Follower) obsolete(live catalog.Catalog, concerns func(*catalog.Object) bool) []*catalog.Object {
	needed := refSet{}
	var spare func(o *catalog.Object)
	spare = func(o *catalog.Object) {
		for _, need := range o.Needs {
			if next := f.objects[need.Ref]; next != nil && !needed[need.Ref] && next.Kind != catalog.KindTable {
				needed[need.Ref] = true
				spare(next)
			}
		}
	}
	for _, o := range f.objects {
		if o.HoldsRows() && !concerns(o) {
			spare(o)
		}
	}
	var gone []*catalog.Object
	for ref, o := range f.objects {
		if live[ref] == nil && concerns(o) && !needed[ref] {
			gone = append(gone, o)
		}
	}
	return gone
}

// entangled returns tables with those that cannot be changed apart from them:
// their parents and heirs, and those whose names they have taken.
func (f *Follower) entangled(live catalog.Catalog, tables []uint32) map[uint32]bool {
	holders := f.objects.ByLabel()
	scope := family(live, tables...)
	for size := 0; size != len(scope); {
		size = len(scope)
		oids := slices.Collect(maps.Keys(family(f.objects, slices.Collect(maps.Keys(scope))...)))
		for oid := range scope {
			if o := live[catalog.Relation(oid)]; o != nil && holders[live.Label(o)] != nil {
				oids = append(oids, holders[live.Label(o)].OID)
			}
		}
		scope = family(live, oids...)
	}
	return scope
}

// repair makes the target's objects into the wanted ones of the same names.
func (c *change) repair(ctx context.Context, wanted catalog.Catalog) error {
	target, err := catalog.Describe(ctx, c.conn, catalog.Scope{})
	if err != nil {
		return err
	}
	found, stored := target.ByLabel(), c.objects.ByLabel()
	sourceRef := func(ref catalog.Ref) catalog.Ref {
		if o := target[ref]; o != nil && stored[target.Label(o)] != nil {
			return stored[target.Label(o)].Ref
		}
		return catalog.Ref{}
	}
	olds := catalog.Catalog{}
	for ref, o := range wanted {
		if actual := found[c.objects.Label(o)]; actual != nil {
			olds[ref] = translate(actual, o, sourceRef)
		} else if o.HoldsRows() {
			c.recopy[o.OID] = true
		}
	}
	objects := slices.Collect(maps.Values(wanted))
	sortForCreation(objects, c.objects, nil)
	return c.converge(ctx, objects, olds)
}

// translate restates the target's description of an object in the source's
// OIDs and column numbers, matching by name with o.
func translate(actual, o *catalog.Object, sourceRef func(catalog.Ref) catalog.Ref) *catalog.Object {
	old := *actual
	old.Ref, old.Parent, old.Attributes, old.Labels, old.Inherits = o.Ref, sourceRef(actual.Parent), nil, nil, nil
	if old.Parent == o.Parent {
		old.OwnedBy = o.OwnedBy
	}
	if o.Kind == catalog.KindExtension { // the target installs its own version
		old.Mode = o.Mode
	}
	for _, parent := range actual.Inherits {
		old.Inherits = append(old.Inherits, sourceRef(catalog.Relation(parent)).OID)
	}
	for _, l := range o.Labels {
		if slices.ContainsFunc(actual.Labels, func(has catalog.Label) bool { return has.Name == l.Name }) {
			old.Labels = append(old.Labels, l)
		}
	}
	for _, a := range actual.Attributes {
		if theirs := o.AttributeNamed(a.Name); theirs != nil {
			if a.Num, a.TypeOID = theirs.Num, 0; a.Type == theirs.Type {
				a.TypeOID, a.TypMod = theirs.TypeOID, theirs.TypMod
			}
			old.Attributes = append(old.Attributes, a)
		}
	}
	return &old
}
