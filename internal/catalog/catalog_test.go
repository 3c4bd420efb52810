package catalog_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestCatalog(t *testing.T) {
	cluster := pgtest.Start(t, pgtest.Options{Version: pgtest.SourceVersion(t), Settings: map[string]string{"jit": "off"}})
	for name, test := range map[string]func(*testing.T, *pgtest.DB){
		"tables": testTables, "unselected": testUnselected, "diverged": testDiverged, "compare": testCompare,
	} {
		t.Run(name, func(t *testing.T) { test(t, cluster.NewDB(t)) })
	}
}

func describe(t *testing.T, db *pgtest.DB, scope catalog.Scope) catalog.Catalog {
	t.Helper()
	conn := db.Connect(t)
	require.NoError(t, pg.Exec(t.Context(), conn, "SET search_path = pg_catalog"))
	c, err := catalog.Describe(t.Context(), conn, scope)
	require.NoError(t, err)
	return c
}

func oid(t *testing.T, db *pgtest.DB, table string) uint32 {
	return pgtest.Value[uint32](t, db, "SELECT $1::regclass::oid", table)
}

func testTables(t *testing.T, db *pgtest.DB) {
	db.Exec(t, `CREATE EXTENSION hstore; CREATE TYPE e AS ENUM ('a'); CREATE DOMAIN d AS e[]; CREATE TYPE c AS (r regclass[]);
		CREATE TABLE p(id int, n int, d d, r numrange, c c, h hstore, x xml, a aclitem[], PRIMARY KEY (n, id) INCLUDE (d)) PARTITION BY LIST (id);
		CREATE TABLE leaf PARTITION OF p DEFAULT; CREATE SCHEMA pgratchet CREATE TABLE ours(id serial PRIMARY KEY)`)
	c := describe(t, db, catalog.Scope{Omit: map[uint32][]string{oid(t, db, "p"): {"x"}}})
	require.Empty(t, c.Sequences())
	require.Len(t, c.Tables(), 1)
	table := c.Tables()[0]
	require.Equal(t, []string{"n", "id"}, table.Key)
	require.Equal(t, []uint32{oid(t, db, "leaf"), oid(t, db, "p")}, table.Lineage)
	for i, column := range table.Columns {
		require.Equal(t, i < 4, column.Portable, column.Name)
		require.Equal(t, column.Name == "x", column.Omitted, column.Name)
	}
}

func testUnselected(t *testing.T, db *pgtest.DB) {
	db.Exec(t, `CREATE TABLE skip(id serial PRIMARY KEY); CREATE VIEW v AS TABLE skip; CREATE VIEW vv AS TABLE v;
		CREATE FUNCTION f(skip[]) RETURNS int LANGUAGE sql AS 'SELECT 1'; CREATE TABLE filtered(id int PRIMARY KEY);
		CREATE TABLE t(a int REFERENCES skip, b int REFERENCES filtered, secret text UNIQUE, kept text UNIQUE)`)
	conn := db.Connect(t)
	c, err := catalog.Describe(t.Context(), conn, catalog.Scope{
		Exclude: []catalog.Pattern{{Schema: "^public$", Name: "^skip$"}},
		Full:    []uint32{oid(t, db, "filtered")}, Omit: map[uint32][]string{oid(t, db, "t"): {"secret"}},
	})
	require.NoError(t, err)
	refs, err := c.Unselected(t.Context(), conn)
	require.NoError(t, err)
	var names []string
	for _, ref := range refs {
		names = append(names, pgtest.Value[string](t, db, "SELECT identity FROM pg_identify_object($1, $2, 0)", ref.Class, ref.OID))
	}
	require.ElementsMatch(t, []string{
		"public.skip", "public.skip_id_seq", "for public.skip.id", "skip_pkey on public.skip", "public.f(public.skip[])",
		"public.v", "public.vv", `"_RETURN" on public.v`, `"_RETURN" on public.vv`,
		"t_a_fkey on public.t", "t_b_fkey on public.t", "t_secret_key on public.t",
	}, names)
}

func testDiverged(t *testing.T, db *pgtest.DB) {
	db.Exec(t, "CREATE TABLE t(id int PRIMARY KEY, n int)")
	conn := db.Connect(t)
	for _, step := range []struct{ sql, detail string }{
		{"TRUNCATE t", ""},
		{"VACUUM FULL t", ""},
		{"ALTER TABLE t ALTER n SET DEFAULT 1", ""},
		{"ALTER TABLE t ALTER n TYPE int USING n * 10", "the table was rewritten"},
		{"ALTER TABLE t ADD c int DEFAULT 5", "column c integer was added"},
		{"VACUUM FULL t", ""},
		{"ALTER TABLE t ADD d int DEFAULT 5", "column d integer was added"},
		{"ALTER TABLE t ALTER d TYPE int USING d * 10", "the table was rewritten"},
		{"ALTER TABLE t DROP n, ADD n int", "column n was dropped; column n integer was added"},
		{"ALTER TABLE t ALTER n TYPE text", "column n changed from integer to text"},
		{"ALTER TABLE t RENAME TO u", "the table was renamed from public.t"},
		{"DROP TABLE u", "the table was dropped or left the selection"},
		{"CREATE TABLE t()", "the table is new"},
	} {
		before := describe(t, db, catalog.Scope{})
		fingerprint, err := catalog.Fingerprint(t.Context(), conn)
		require.NoError(t, err)
		db.Exec(t, step.sql)
		var detail strings.Builder
		for _, d := range catalog.Diverged(before, describe(t, db, catalog.Scope{})) {
			detail.WriteString(d.Detail)
		}
		require.Equal(t, step.detail, detail.String(), step.sql)
		after, err := catalog.Fingerprint(t.Context(), conn)
		require.NoError(t, err)
		require.NotEqual(t, fingerprint, after, step.sql)
	}
}

func testCompare(t *testing.T, db *pgtest.DB) {
	other := db.Cluster.NewDB(t)
	db.Exec(t, "CREATE TABLE t(a int, b text, c int); CREATE INDEX i ON t(a); CREATE VIEW v AS SELECT 1 AS n")
	other.Exec(t, `CREATE TABLE t(c bigint, b text, a int); ALTER TABLE t REPLICA IDENTITY FULL; GRANT ALL ON t TO PUBLIC;
		CREATE VIEW v AS SELECT 2 AS n; CREATE SCHEMA "Extra"`)
	source, target := describe(t, db, catalog.Scope{}), describe(t, other, catalog.Scope{})
	require.Equal(t, []catalog.Difference{
		{Object: "index public.i", Detail: "is missing on the target"},
		{Object: `schema "Extra"`, Detail: "is only on the target"},
		{Object: "table public.t", Detail: `column c is "integer" on the source and "bigint" on the target`},
	}, catalog.Compare(source, target, false))
	require.Len(t, catalog.Compare(source, target, true), 4)
}
