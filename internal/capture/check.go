package capture

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// The refusals of this package.
const (
	CodeNotOwner      fault.Code = "table_not_owned"
	CodeUnpublishable fault.Code = "table_not_publishable"
	CodeForeignSchema fault.Code = "helper_schema_not_owned"
	CodeIncomplete    fault.Code = "selection_incomplete"
)

// Problems returns all that would stop Install or the copy of the schema.
func Problems(ctx context.Context, conn *pgx.Conn, scope catalog.Scope, described catalog.Catalog) ([]*fault.Refusal, error) {
	s, err := newStream(ctx, conn, scope)
	if err != nil {
		return nil, err
	}
	tables, err := s.survey(ctx, conn)
	if err != nil {
		return nil, err
	}
	problems, err := obstacles(ctx, conn, tables)
	return append(problems, Gaps(described)...), err
}

func obstacles(ctx context.Context, conn *pgx.Conn, tables []standing) ([]*fault.Refusal, error) {
	// Whoever owns the schema can swap our objects for code that we would run.
	squatters, err := pg.Column[string](ctx, conn, `
		SELECT rolname FROM pg_namespace JOIN pg_roles r ON r.oid = nspowner
		WHERE nspname = 'pgratchet' AND NOT pg_has_role(r.oid, current_user, 'MEMBER')`)
	if err != nil {
		return nil, err
	}
	user := pg.Ident(conn.Config().User)
	var problems []*fault.Refusal
	for _, owner := range squatters {
		problems = append(problems, fault.Refuse(CodeForeignSchema,
			"Schema pgratchet on the source belongs to role %s, which would gain the powers of %s through it.", pg.Ident(owner), user).
			WithFix("Connect as %s, or check what the schema holds and run: ALTER SCHEMA pgratchet OWNER TO %s", pg.Ident(owner), user))
	}
	for _, t := range tables {
		switch {
		case !t.Ours && !t.Settled:
			problems = append(problems, fault.Refuse(CodeNotOwner, "Only its owner can publish table %s.", t.Name).
				WithFix("GRANT %s TO %s", pg.Ident(t.Owner), user))
		case t.Selected && t.Obstacle != "":
			problems = append(problems, fault.Refuse(CodeUnpublishable,
				"Table %s needs REPLICA IDENTITY FULL, but %s: its updates and deletes would fail.", t.Name, t.Obstacle).
				WithFix("Give it a primary key as its replica identity and no row filter, or pass --exclude-table %s", t.Name))
		}
	}
	return problems, nil
}

// Gaps finds the selected tables that cannot be created without something
// unselected, or would show rows that a policy hides on the source.
func Gaps(c catalog.Catalog) []*fault.Refusal {
	var problems []*fault.Refusal
	for _, o := range c {
		if c.Exposes(o) {
			problems = append(problems, fault.Refuse(CodeIncomplete,
				"The restrictive %s reads what the selection leaves out, and without it the target would show more rows.", c.Label(o)).
				WithFix("Select all that it reads, or pass --exclude-table %s", c[o.Parent].Path()))
		}
		if o.Kind != catalog.KindTable || o.Unselected {
			continue
		}
		if i := slices.IndexFunc(o.Needs, func(n catalog.Need) bool { return c[n.Ref].Lacks(0) }); i >= 0 {
			needed := c[o.Needs[i].Ref]
			problems = append(problems, fault.Refuse(CodeIncomplete,
				"Table %s depends on %s, which the selection leaves out.", o.Path(), c.Label(needed)).
				WithFix("Select %s too, or pass --exclude-table %s", cmp.Or(c[needed.Parent], needed).Path(), o.Path()))
		}
	}
	slices.SortFunc(problems, func(a, b *fault.Refusal) int { return cmp.Compare(a.Cause, b.Cause) })
	return problems
}

// Keyless returns the selected tables that have no usable replica identity of their own.
func Keyless(ctx context.Context, conn *pgx.Conn, scope catalog.Scope) ([]string, error) {
	s, err := newStream(ctx, conn, scope)
	if err != nil {
		return nil, err
	}
	tables, err := s.survey(ctx, conn)
	var names []string
	for _, t := range tables {
		if t.Selected && t.Keyless {
			names = append(names, t.Name)
		}
	}
	return names, err
}

// CodeOwners returns the roles, other than superusers, whose functions run as
// our role on the target: those behind indexes, generated columns, partition
// keys and materialized views.
func CodeOwners(ctx context.Context, conn *pgx.Conn, c catalog.Catalog) ([]string, error) {
	var owners []string
	seen := map[catalog.Ref]bool{}
	var visit func(o *catalog.Object)
	visit = func(o *catalog.Object) {
		if o == nil || seen[o.Ref] || o.Kind == catalog.KindTable {
			return
		}
		seen[o.Ref] = true
		if o.Kind == catalog.KindFunction {
			owners = append(owners, o.Owner)
		}
		for _, need := range o.Needs {
			visit(c[need.Ref])
		}
	}
	for _, o := range c {
		computes := o.Partitioned || slices.ContainsFunc(o.Attributes, func(a catalog.Attribute) bool { return a.Generated })
		if !o.Unselected && (computes || o.Kind == catalog.KindIndex || o.Kind == catalog.KindMatView || o.ConType == "x") {
			for _, need := range o.Needs {
				visit(c[need.Ref])
			}
		}
	}
	return pg.Column[string](ctx, conn, "SELECT rolname FROM pg_roles WHERE rolname = ANY ($1) AND NOT rolsuper ORDER BY 1", owners)
}
