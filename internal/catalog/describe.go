package catalog

import (
	"context"
	"embed"
	"fmt"
	"slices"
	"strings"
	"text/template"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

//go:embed sql/*.sql
var files embed.FS

// MutePrefix goes before a check's expression to make it true without running
// it. A description shows the check without it.
const MutePrefix = "('pgratchet'::text IS NOT NULL) OR "

// A Query describes the objects of one system catalog.
type Query struct {
	Class string // the catalog's name
	Body  string // the template that selects from it
	Dialect
}

// A Dialect is what the text of the queries depends on.
type Dialect struct {
	Major int
	// Installed says that the table of forced replica identities can be read.
	Installed bool
	// Listed limits a query to the OIDs in $2. The scope is always $1.
	Listed bool
}

// Queries returns a query for each catalog whose objects can be followed.
func (d Dialect) Queries() []Query {
	return []Query{
		{"pg_namespace", "schema", d}, {"pg_extension", "extension", d}, {"pg_collation", "collation", d},
		{"pg_type", "type", d}, {"pg_proc", "routine", d},
		{"pg_class", "relation", d}, {"pg_class", "sequence", d}, {"pg_class", "index", d},
		{"pg_constraint", "constraint", d}, {"pg_trigger", "trigger", d}, {"pg_rewrite", "rule", d},
		{"pg_policy", "policy", d}, {"pg_statistic_ext", "statistics", d},
	}
}

// unfollowed lists the catalogs whose objects are described only to show drift.
var unfollowed = []string{
	"pg_cast", "pg_conversion", "pg_foreign_data_wrapper", "pg_foreign_server", "pg_language",
	"pg_opclass", "pg_operator", "pg_transform", "pg_ts_config", "pg_ts_dict",
}

// Render expands text, a template of SQL that may use those in sql/.
func Render[T any](text string, data T) (string, error) {
	t := template.New("")
	t.Funcs(template.FuncMap{
		"literal":    pg.Literal,
		"ident":      pg.Ident,
		"mutePrefix": func() string { return pg.Literal(MutePrefix) },
		"list":       func(items ...string) []string { return items },
		"body": func(q Query) (string, error) {
			var sql strings.Builder
			err := t.ExecuteTemplate(&sql, q.Body, q)
			return sql.String(), err
		},
	})
	if _, err := t.ParseFS(files, "sql/*.sql"); err != nil {
		return "", err
	}
	if _, err := t.Parse(text); err != nil {
		return "", err
	}
	var sql strings.Builder
	err := t.Execute(&sql, data)
	return sql.String(), err
}

// Describe reads the database's objects, in the open transaction if there is one.
func Describe(ctx context.Context, conn *pgx.Conn, scope Scope) (Catalog, error) {
	c := Catalog{}
	read := func(pgx.Tx) error { return c.read(ctx, conn, scope) }
	var err error
	if conn.PgConn().TxStatus() == 'I' {
		err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, read)
	} else {
		err = read(nil)
	}
	if err != nil {
		return nil, fmt.Errorf("describe the schema: %w", err)
	}
	c.Narrow(c)
	return c, nil
}

func (c Catalog) read(ctx context.Context, conn *pgx.Conn, scope Scope) error {
	d, err := DialectOf(ctx, conn)
	if err != nil {
		return err
	}
	queries := d.Queries()
	for _, class := range unfollowed {
		queries = append(queries, Query{class, "other", d})
	}
	for _, q := range queries {
		sql, err := Render(`{{template "describe" .}}`, q)
		if err != nil {
			return err
		}
		objects, err := pg.Column[*Object](ctx, conn, sql, scope.JSON())
		if err != nil {
			return fmt.Errorf("%s: %w", q.Class, err)
		}
		for _, o := range objects {
			c[o.Ref] = o
		}
	}
	return nil
}

// DialectOf returns the dialect of the database behind conn.
func DialectOf(ctx context.Context, conn *pgx.Conn) (Dialect, error) {
	installed, err := pg.Value[bool](ctx, conn, `
		SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		  WHERE n.nspname = 'pgratchet' AND c.relname = 'forced_identity' AND c.relkind = 'r'
		    AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))`)
	return Dialect{Major: pg.Major(conn.PgConn()), Installed: installed}, err
}

// Fingerprint returns a short text that changes when the catalogs do.
func Fingerprint(ctx context.Context, conn *pgx.Conn) (string, error) {
	sql, err := Render(`{{template "fingerprint" .}}`, unfollowed)
	if err != nil {
		return "", err
	}
	return pg.Value[string](ctx, conn, sql)
}

// Unselected returns the objects that a copy of the schema must leave out. c describes conn's database.
func (c Catalog) Unselected(ctx context.Context, conn *pgx.Conn) ([]Ref, error) {
	var refs []Ref
	var relations []uint32
	for ref, o := range c {
		if o.Unselected {
			refs = append(refs, ref)
			if ref.Class == ClassRelation {
				relations = append(relations, ref.OID)
			}
		}
		for _, a := range o.Attributes {
			if a.DefaultOID != 0 && o.Lacks(a.Num) {
				refs = append(refs, Ref{ClassDefault, a.DefaultOID})
			}
		}
	}
	// pg_dump lists a view's rule by itself when that breaks a cycle.
	rules, err := pg.Collect[Ref](ctx, conn,
		`SELECT tableoid, oid FROM pg_rewrite WHERE rulename = '_RETURN' AND ev_class = ANY ($1)`, relations)
	return slices.Concat(refs, rules), err
}
