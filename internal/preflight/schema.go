package preflight

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/report"
)

//go:embed extensions.sql
var extensionsSQL string

// checkSchema covers the copy of the schema.
func (c *checker) checkSchema(ctx context.Context) error {
	if c.source == nil || !c.copies() {
		return nil
	}
	targetMajor := c.source.major
	if c.target != nil {
		targetMajor = c.target.major
	}
	_, err := dump.Find(ctx, c.source.major, targetMajor)
	if refusal, ok := errors.AsType[*fault.Refusal](err); ok {
		c.findings = append(c.findings, Finding{report.Blocker, *refusal})
	} else if err != nil {
		return err
	}
	if c.target == nil {
		return nil
	}
	c.report(report.Change, CodeTargetSetUp, "The target gets the rows of %d tables, of which %d are created, and a schema pgratchet for the state.", len(c.tables), len(c.absent)).
		fix("pgratchet drop removes the state and keeps the data")
	for _, check := range []func(context.Context) error{c.checkNamespaces, c.checkExisting, c.checkExtensions, c.checkRoles, c.checkPolicies, c.checkTablespaces} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// creates reports whether o is copied. A table that the user made is left as it is.
func (c *checker) creates(o *catalog.Object) bool {
	return !o.Unselected && !c.present[o.Ref] && !c.present[o.Parent]
}

// checkPolicies covers the policies that come with the schema and bind even a table's owner.
func (c *checker) checkPolicies(ctx context.Context) error {
	if !c.streams() || c.target.BypassesRLS {
		return nil
	}
	forced, err := pg.Column[string](ctx, c.Source,
		"SELECT oid::regclass::text FROM pg_class WHERE oid = ANY ($1) AND relrowsecurity AND relforcerowsecurity ORDER BY 1", oidsOf(c.absent))
	c.reportRowSecurity(c.target, forced)
	return err
}

// checkNamespaces covers the schemas that the target has already, such as public.
func (c *checker) checkNamespaces(ctx context.Context) error {
	used := map[string]bool{}
	for _, o := range c.objects {
		if c.creates(o) && o.Kind != catalog.KindSchema && o.Kind != catalog.KindExtension {
			used[o.Schema] = true
		}
	}
	closed, err := pg.Column[string](ctx, c.Target, `SELECT quote_ident(nspname) FROM pg_namespace
		WHERE nspname = ANY ($1) AND NOT (has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')) ORDER BY 1`,
		slices.Collect(maps.Keys(used)))
	if len(closed) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not create objects in these schemas on the target: %s.", c.target.User, some(closed)).
			fix("on the target: GRANT ALL ON SCHEMA %s TO %s;", strings.Join(closed, ", "), c.target.User)
	}
	return err
}

// An extension is a row of extensions.sql.
type extension struct {
	Version    string // what the target has or would get; empty if it is not available
	Privileged bool   // it is yet to be created, and that takes a superuser
}

func (c *checker) checkExtensions(ctx context.Context) error {
	wanted := map[string]*catalog.Object{}
	for _, o := range c.objects {
		if o.Kind == catalog.KindExtension && !o.Unselected {
			wanted[o.Name] = o
		}
	}
	names := slices.Sorted(maps.Keys(wanted))
	found, err := pg.Collect[extension](ctx, c.Target, extensionsSQL, names)
	if err != nil {
		return err
	}
	for i, e := range found {
		name, o := pg.Ident(names[i]), wanted[names[i]]
		if e.Version == "" {
			c.report(report.Blocker, CodeExtensionMissing, "The source uses the extension %s, which is not available on the target.", name).
				fix("install its package for PostgreSQL %d on the target's machine", c.target.major)
			continue
		}
		if e.Version != o.Mode {
			c.report(report.Warning, CodeExtensionVersion, "The extension %s is at version %s on the source and %s on the target.", name, o.Mode, e.Version).
				fix("check in its release notes that the two store the same data, or bring them level with ALTER EXTENSION %s UPDATE;", name)
		}
		if !e.Privileged || c.target.Superuser {
			continue
		}
		if no, err := denied(ctx, c.Target, "CREATE EXTENSION "+name+" SCHEMA public CASCADE"); err != nil {
			return err
		} else if no {
			c.report(report.Blocker, CodePrivilege, "The role %s may not create the extension %s on the target.", c.target.User, name).
				fix("as a superuser on the target: %s;", o.Definition)
		}
	}
	return nil
}

func (c *checker) checkRoles(ctx context.Context) error {
	t := c.target
	var owners, named []string
	for _, o := range c.objects {
		if !c.creates(o) {
			continue
		}
		named = append(named, o.Roles...) // a policy names its roles even under NoOwner
		if c.NoOwner || o.Kind == catalog.KindSchema && o.Name == "public" {
			continue
		}
		owners = append(owners, o.Owner)
		for _, g := range o.Grants {
			named = append(named, g.Role)
		}
	}
	missing, err := pg.Column[string](ctx, t.conn, `SELECT DISTINCT quote_ident(name) FROM unnest($1::text[]) name
		WHERE name NOT IN ('', 'public') AND name NOT IN (SELECT rolname FROM pg_roles) ORDER BY 1`, slices.Concat(owners, named))
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		if no, err := denied(ctx, t.conn, "CREATE ROLE "+missing[0]); err != nil {
			return err
		} else if no {
			c.report(report.Blocker, CodePrivilege, "The target lacks the roles %s, and %s may not create them.", some(missing), t.User).
				fix("use --no-owner, or on the target: ALTER ROLE %s CREATEROLE;", t.User)
		} else {
			c.report(report.Change, CodeRolesCreated, "These roles are created on the target, without login or powers: %s.", some(missing)).
				fix("create them yourself first, or use --no-owner")
		}
	}

	// Giving an object away takes the right to become its owner, and loading it takes the owner's privileges.
	become := "MEMBER"
	if t.major >= 16 {
		become = "SET"
	}
	foreign, err := pg.Column[string](ctx, t.conn, `SELECT quote_ident(rolname) FROM pg_roles
		WHERE rolname = ANY ($1) AND NOT (pg_has_role(oid, $2) AND pg_has_role(oid, 'USAGE')) ORDER BY 1`, owners, become)
	if len(foreign) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not give objects on the target to their owners: %s.", t.User, some(foreign)).
			fix("use --no-owner, or on the target: GRANT %s TO %s;", strings.Join(foreign, ", "), t.User)
	}
	return err
}

func (c *checker) checkTablespaces(ctx context.Context) error {
	used, err := pg.Column[string](ctx, c.Source,
		"SELECT spcname::text FROM pg_tablespace WHERE oid IN (SELECT reltablespace FROM pg_class WHERE NOT relisshared)")
	if err != nil {
		return err
	}
	missing, err := pg.Column[string](ctx, c.Target,
		"SELECT quote_ident(name) FROM unnest($1::text[]) name WHERE name NOT IN (SELECT spcname FROM pg_tablespace) ORDER BY 1", used)
	if len(missing) > 0 {
		c.report(report.Change, CodeTablespace, "The target lacks the tablespaces %s, so what they hold goes to its default one.", some(missing)).
			fix("to keep them apart, run CREATE TABLESPACE on the target first")
	}
	return err
}
