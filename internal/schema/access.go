package schema

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// EnsureRoles creates the roles that the target lacks, without login or powers.
// Unless we are a superuser it also tries to make us a member of each, which
// giving them an object takes. conn must be inside a transaction.
func EnsureRoles(ctx context.Context, conn *pgx.Conn, names []string) (created []string, err error) {
	if len(names) == 0 {
		return nil, nil
	}
	type role struct {
		Name    string
		Missing bool
	}
	roles, err := pg.Collect[role](ctx, conn, `
		SELECT DISTINCT name, oid IS NULL FROM unnest($1::text[]) name LEFT JOIN pg_roles ON rolname = name
		WHERE name !~ '^pg_' AND name <> '' AND (oid IS NULL OR NOT pg_has_role(oid, 'USAGE')) ORDER BY 1`, names)
	if err != nil {
		return nil, err
	}
	for _, r := range roles {
		name := pg.Ident(r.Name)
		if r.Missing {
			if err := pg.Try(ctx, conn, "CREATE ROLE "+name+" NOLOGIN"); err != nil {
				return created, fmt.Errorf("create role %s: %w", name, err)
			}
			created = append(created, r.Name)
		}
		member, err := pg.Value[bool](ctx, conn, "SELECT pg_has_role($1::name, 'USAGE')", r.Name)
		if err == nil && !member {
			err = pg.Try(ctx, conn, "GRANT "+name+" TO CURRENT_USER")
		}
		// Most roles are only granted to. Where membership is needed, that statement fails.
		if err != nil && !isRejection(err) {
			return created, err
		}
	}
	return created, nil
}

func (p *plan) ownerSQL(o *catalog.Object) string {
	p.roles = append(p.roles, o.Owner)
	return p.alter(o) + "OWNER TO " + pg.Ident(o.Owner)
}

// access plans o's owner and grants.
func (p *plan) access(old, o *catalog.Object) {
	// From version 15 this role owns schema public, and version 13 lacks it.
	if p.NoOwner || o.Owner == "" || o.Owner == "pg_database_owner" && p.major < 14 {
		return
	}
	if old.Owner != o.Owner {
		p.add(adorn, o, p.ownerSQL(o))
	}
	if reflect.DeepEqual(old.Grants, o.Grants) {
		return
	}
	kind := o.Kind
	switch kind {
	case catalog.KindView, catalog.KindMatView:
		kind = catalog.KindTable
	case catalog.KindAggregate:
		kind = catalog.KindFunction
	}
	on := " ON " + string(kind) + " " + p.plainIdent(o)
	grantee := func(g catalog.Grant) string {
		if g.Role == "" {
			return "PUBLIC"
		}
		p.roles = append(p.roles, g.Role)
		return pg.Ident(g.Role)
	}
	holders := []string{"PUBLIC", pg.Ident(o.Owner)}
	for _, g := range old.Grants {
		holders = append(holders, grantee(g))
	}
	// Granting all anew, in one step, also keeps the source's order.
	script := []string{"REVOKE ALL" + on + " FROM " + strings.Join(holders, ", ") + " CASCADE"}
	for _, g := range grantsOf(o) {
		var privileges []string
		for _, privilege := range g.Privileges {
			if g.Column != "" {
				privilege += " (" + pg.Ident(g.Column) + ")"
			}
			if privilege != "MAINTAIN" || p.major >= 17 {
				privileges = append(privileges, privilege)
			}
		}
		if omitted := cmp.Or(o.AttributeNamed(g.Column), &catalog.Attribute{}).Omitted; omitted || len(privileges) == 0 {
			continue
		}
		sql := "GRANT " + strings.Join(privileges, ", ") + on + " TO " + grantee(g)
		if g.Grantable {
			sql += " WITH GRANT OPTION"
		}
		script = append(script, sql)
	}
	p.add(adorn, o, strings.Join(script, "; "))
}

// grantsOf returns o's grants, with the defaults spelled out.
func grantsOf(o *catalog.Object) []catalog.Grant {
	if o.Grants != nil {
		return o.Grants
	}
	grants := []catalog.Grant{{Privileges: []string{"ALL"}}, {Role: o.Owner, Privileges: []string{"ALL"}}}
	public := []catalog.Kind{catalog.KindFunction, catalog.KindProcedure, catalog.KindAggregate, catalog.KindType, catalog.KindDomain}
	if slices.Contains(public, o.Kind) {
		return grants
	}
	return grants[1:]
}
