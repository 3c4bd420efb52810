package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// postpone leaves a constraint, or a materialized view's rows, to Settle.
func (f *Follower) postpone(o *catalog.Object) {
	f.put(o)
	f.deferred[o.Ref] = true
}

// liftKeys drops and postpones the foreign keys on columns that are about to be
// retyped, where the server would check them again against stale rows.
func (c *change) liftKeys(ctx context.Context, objects []*catalog.Object, olds catalog.Catalog) error {
	columns := map[catalog.Need]bool{}
	for _, o := range objects {
		for i, a := range o.Attributes {
			if old := olds[o.Ref]; old != nil && old.Attribute(a.Num) != nil && retyped(old.Attribute(a.Num), &o.Attributes[i]) {
				columns[catalog.Need{Ref: o.Ref, Column: a.Num}] = true
			}
		}
	}
	if len(columns) == 0 {
		return nil
	}
	var steps []step
	for _, o := range c.objects {
		if o.ConType != "f" || o.Inherited || o.Unselected ||
			!slices.ContainsFunc(o.Needs, func(n catalog.Need) bool { return columns[n] }) || !c.awaitsRows(o) {
			continue
		}
		if present, err := c.exists(ctx, o); err != nil {
			return err
		} else if present {
			steps = append(steps, step{object: o, sql: c.dropSQL(o)})
		}
	}
	return c.lift(ctx, steps)
}

// lift runs steps that drop constraints, and leaves it to Settle to add those again.
func (c *change) lift(ctx context.Context, steps []step) error {
	for _, s := range steps {
		c.postpone(s.object)
	}
	return c.run(ctx, steps)
}

// liftNotNulls drops and postpones the NOT NULL constraints of these tables that are NOT VALID.
func (f *Follower) liftNotNulls(ctx context.Context, conn *pgx.Conn, tables []catalog.Ref) error {
	c := f.begin(conn, State{})
	var steps []step
	for _, table := range tables {
		for ref := range f.parts[table] {
			if o := f.objects[ref]; o.ConType == "n" && !o.Inherited && !o.Unselected {
				steps = append(steps, step{object: o, sql: c.dropSQL(o)})
			}
		}
	}
	if len(steps) == 0 {
		return nil
	}
	if err := c.lift(ctx, steps); err != nil {
		return err
	}
	return f.flush(ctx, conn)
}

// Settle does what had to wait until no table was being copied.
func (f *Follower) Settle(ctx context.Context, conn *pgx.Conn) error {
	if !f.checksSettled {
		checks, err := f.checks(ctx, conn, f.refs())
		if err != nil {
			return err
		}
		if err := f.toggle(ctx, conn, checks, func(k check) bool { return k.Muted && !k.Impure }); err != nil {
			return err
		}
		f.checksSettled = true
	}
	if len(f.deferred) == 0 {
		return nil
	}

	var keys, views []*catalog.Object
	for ref := range f.deferred {
		o := f.objects[ref]
		if f.put(o); o.Kind == catalog.KindMatView {
			views = append(views, o)
		} else {
			keys = append(keys, o)
		}
	}
	clear(f.deferred)
	c := f.begin(conn, State{})
	if err := c.converge(ctx, keys, nil); err != nil {
		return err
	}
	var steps []step
	for _, view := range inRefreshOrder(f.objects, views) {
		steps = append(steps, step{object: view, sql: refreshSQL(f.objects, view, c.SearchPath)})
	}
	if err := c.run(ctx, steps); err != nil {
		return err
	}
	return f.flush(ctx, conn)
}

// An Unrefreshed is a materialized view whose query fails on the target.
type Unrefreshed struct{ View, Reason string }

// RefreshViews fills the materialized views that are populated on the source, in the open transaction.
// The source's rows may date from when a query still worked, so one that fails holds up no other.
func RefreshViews(ctx context.Context, conn *pgx.Conn, c catalog.Catalog, searchPath string) (failed []Unrefreshed, err error) {
	views := slices.DeleteFunc(slices.Collect(maps.Values(c)), func(o *catalog.Object) bool { return !o.Populated || o.Unselected })
	for _, view := range inRefreshOrder(c, views) {
		err := TryOnPath(ctx, conn, refreshSQL(c, view, searchPath), searchPath)
		if e, _ := errors.AsType[*pgconn.PgError](err); isRejection(err) {
			failed = append(failed, Unrefreshed{c.Ident(view), pg.WithoutValues(e)})
		} else if err != nil {
			return nil, fmt.Errorf("refresh %s: %w", c.Label(view), err)
		}
	}
	return failed, nil
}

// refreshSQL runs the view's query, as its owner, under the settings that an
// application's functions expect.
func refreshSQL(c catalog.Catalog, view *catalog.Object, searchPath string) string {
	if !view.Populated {
		return "REFRESH MATERIALIZED VIEW " + c.Ident(view) + " WITH NO DATA"
	}
	return underPath("SET LOCAL row_security = on; REFRESH MATERIALIZED VIEW "+c.Ident(view)+"; SET LOCAL row_security = off", searchPath)
}

// inRefreshOrder puts each of views after those that it reads.
func inRefreshOrder(c catalog.Catalog, views []*catalog.Object) []*catalog.Object {
	slices.SortFunc(views, func(a, b *catalog.Object) int { return cmp.Compare(a.OID, b.OID) })
	wanted, seen := refSet{}, refSet{}
	for _, view := range views {
		wanted[view.Ref] = true
	}
	var ordered []*catalog.Object
	var visit func(o *catalog.Object)
	visit = func(o *catalog.Object) {
		if o == nil || seen[o.Ref] {
			return
		}
		seen[o.Ref] = true
		for _, need := range o.Needs {
			visit(c[need.Ref])
		}
		if wanted[o.Ref] {
			ordered = append(ordered, o)
		}
	}
	for _, view := range views {
		visit(view)
	}
	return ordered
}
