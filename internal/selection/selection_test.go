package selection

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

const schema = `
CREATE SCHEMA app; CREATE SCHEMA ext; CREATE SCHEMA hidden;
CREATE EXTENSION citext SCHEMA ext;
CREATE TYPE mood AS ENUM ('sad', 'ok');
CREATE DOMAIN feeling AS mood;
CREATE TABLE t (
    id int, note text, PRIMARY KEY (id) INCLUDE (note),
    name varchar(3), email ext.citext, code char(3), m feeling, at timestamptz,
    ok bool, "Odd "":col" numeric(3, 1), doc json, rel regclass, twice int GENERATED ALWAYS AS (2 * id) STORED);
INSERT INTO t VALUES
    (1, 'it''s \', 'a', 'A@x', 'ab', 'sad', '2020-01-01 00:00Z', true, 1.5),
    (2, NULL, 'B', 'b@x', 'abc', 'ok', '2021-01-01 00:00Z', false, -2);
CREATE TABLE app."Mixed.Case" (only_one int); CREATE TABLE app.t2 (); CREATE TABLE app.a$b (); CREATE TABLE hidden.t3 ();
CREATE TABLE parts (k int, v int, w int) PARTITION BY RANGE ((k + 1));
CREATE TABLE hidden.part PARTITION OF parts (PRIMARY KEY (w)) DEFAULT;
CREATE VIEW t_view AS SELECT 1;
DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = app, public', current_database()); END $$`

func open(t *testing.T, version int) *pgx.Conn {
	t.Helper()
	db := pgtest.Start(t, pgtest.Options{Version: version}).NewDB(t)
	db.Exec(t, schema)
	if version == 18 { // not every older build has ICU
		db.Exec(t, `ALTER TABLE t ALTER name TYPE varchar(3) COLLATE "en-x-icu"`)
	}
	e, err := pg.ParseEndpoint(pg.Source, db.URL)
	require.NoError(t, err)
	conn, err := e.Hosts()[0].Connect(t.Context(), "test")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

func TestAgainstTheCatalog(t *testing.T) {
	for _, version := range []int{13, 18} {
		conn := open(t, version)
		t.Run("patterns", func(t *testing.T) { testPatterns(t, conn) })
		t.Run("filters", func(t *testing.T) { testFilters(t, conn) })
		t.Run("partitions", func(t *testing.T) { testPartitions(t, conn) })
		t.Run("errors", func(t *testing.T) { testErrors(t, conn) })
	}
}

func testPatterns(t *testing.T, conn *pgx.Conn) {
	for pattern, want := range map[string]string{
		"T":                                  "t",
		"t*":                                 "t t2",
		"*.t?":                               "t2 t3",
		"(app|hidden).t[0-9]":                "t2 t3",
		`"Mixed."*`:                          "Mixed.Case",
		"a$b":                                "a$b",
		"parts":                              "part parts",
		conn.Config().Database + ".public.t": "t",
	} {
		oids, err := Match(t.Context(), conn, []string{pattern})
		require.NoError(t, err)
		names, err := pg.Column[string](t.Context(), conn, "SELECT relname::text FROM pg_class WHERE oid = ANY ($1) ORDER BY relname", oids)
		require.NoError(t, err)
		require.Equal(t, want, strings.Join(names, " "), pattern)
	}
}

func testFilters(t *testing.T, conn *pgx.Conn) {
	oids, err := Match(t.Context(), conn, []string{"t"})
	require.NoError(t, err)
	for filter, want := range map[string][]int{
		"t: id>1":                                 {2},
		"public.T:ID != 2 and note is not null":   {1},
		"t: note IS NULL":                         {2},
		`t: note = 'it''s \'`:                     {1},
		"t: note = '''; DROP TABLE t; --'":        {},
		"t: name < 'a'":                           {2}, // by bytes, whatever the collation
		"t: name <> 'a   long'":                   {1, 2},
		"t: email = 'a@X'":                        {1},
		"t: code = 'abc'":                         {2},
		"t: m > 'sad'":                            {2},
		"t: at >= 'Jan 1 2021 09:00 +09'":         {2},
		"t: ok = TRUE":                            {1},
		`t: "Odd "":col" > 1.46`:                  {1},
		`t: "Odd "":col" <= -2e0 AND doc IS NULL`: {2},
	} {
		resolved, err := Resolve(t.Context(), conn, Spec{Filters: []string{filter}})
		require.NoError(t, err)
		stored, err := json.Marshal(resolved)
		require.NoError(t, err)
		var s Selection
		require.NoError(t, json.Unmarshal(stored, &s))
		require.Equal(t, resolved, s)

		f := s.Filter(oids)
		ids, err := pg.Column[int](t.Context(), conn,
			"SELECT key FROM (SELECT id AS key, "+pg.Idents(f.Columns())+" FROM public.t) AS t WHERE "+f.SQL()+" ORDER BY 1")
		require.NoError(t, err)
		require.Equal(t, want, ids, filter)
	}
}

func testPartitions(t *testing.T, conn *pgx.Conn) {
	lineage, err := pg.Column[uint32](t.Context(), conn, "SELECT relid::oid FROM pg_partition_ancestors('hidden.part')")
	require.NoError(t, err)
	s, err := Resolve(t.Context(), conn, Spec{
		Tables:         []string{"parts"},
		Filters:        []string{"parts: k > 1", "hidden.part: w < 5"},
		ExcludeColumns: []string{"parts.v", "public.parts.v"},
	})
	require.NoError(t, err)
	require.Equal(t, []string{"k", "w"}, s.Filter(lineage).Columns())
	require.Equal(t, "true", s.Filter([]uint32{1}).SQL())
	scope := s.Scope("id")
	require.ElementsMatch(t, lineage, scope.Full)
	require.Equal(t, map[uint32][]string{lineage[1]: {"v"}}, scope.Omit)
}

func testErrors(t *testing.T, conn *pgx.Conn) {
	tables := func(s ...string) Spec { return Spec{Tables: s} }
	filter := func(s ...string) Spec { return Spec{Filters: s} }
	omit := func(s ...string) Spec { return Spec{ExcludeColumns: s} }
	for _, c := range []struct {
		spec Spec
		want string
	}{
		{tables("t", "t3"), "matches no table in the search path (app, public)"},
		{tables("t_view"), "matches no table"},
		{tables("pg_catalog.*"), "matches no table"},
		{tables("t("), "invalid regular expression"},
		{tables("elsewhere.public.t"), "another database"},
		{Spec{ExcludeTables: []string{"absent"}}, "matches no table"},
		{Spec{ExcludeTables: []string{"*.*"}}, "no table is left"},
		{filter("absent: a = 1"), `no table "absent"`},
		{filter("t: absent = 1"), `no column "absent"`},
		{filter("t: id = 'x'"), "invalid input syntax"},
		{filter("t: id = 99999999999"), "out of range"},
		{filter("t: m = 'glad'"), "invalid input value for enum"},
		{filter("t: doc = '1'"), "operator does not exist"},
		{filter("t: rel = 'pg_class'"), "another answer on the target"},
		{filter("t: at > 'Today 10:00'"), "changes with time"},
		{filter("t: twice = 2"), "generated column"},
		{Spec{Tables: []string{"t2"}, Filters: []string{"t: id = 1"}}, "not among the selected"},
		{Spec{ExcludeColumns: []string{"t.note"}, Filters: []string{"t: note IS NULL"}}, "left out"},
		{Spec{ExcludeColumns: []string{"parts.v"}, Filters: []string{"hidden.part: v = 1"}}, "left out"},
		{omit("t.absent"), "no column"},
		{omit("t.id"), "part of a key"},
		{omit("parts.k"), "part of a key"},
		{omit("parts.w"), "part of a key"},
		{omit("hidden.part.v"), "is a partition"},
		{omit(`"Mixed.Case".only_one`), "no column of"},
	} {
		_, err := Resolve(t.Context(), conn, c.spec)
		var usage *fault.UsageError
		require.ErrorAs(t, err, &usage, "%+v", c.spec)
		require.ErrorContains(t, err, c.want)
	}
}

func TestSyntax(t *testing.T) {
	for _, filter := range []string{
		"", "t", "t:", "a = 1", "a.b.c: d = 1", "t: a", "t: a = ", "t: a = b", "t: a = NULL", "t: a == 1", "t: a = 'open",
		"t: a = 1 OR b = 2", "t: a = 1 AND", "t: a = 1and b = 2", "t: a = 1; SELECT 1", "t: f(a) = 1", "t: a = 1 -- x", "t: a = '\x00'",
	} {
		require.ErrorContains(t, Spec{Filters: []string{filter}}.Validate(), "invalid --filter", filter)
	}
	for _, pattern := range []string{"", "a.", ".a", `"a`, "a.b.c.d", "\xff"} {
		require.ErrorContains(t, Spec{Tables: []string{pattern}}.Validate(), "invalid --table", pattern)
	}
	for _, column := range []string{"", "a", "a.b.c.d", "a.b c", `a.""`} {
		require.ErrorContains(t, Spec{ExcludeColumns: []string{column}}.Validate(), "invalid --exclude-column", column)
	}
}

func TestEqualIgnoresOrder(t *testing.T) {
	require.True(t, Spec{Tables: []string{"a", "b"}}.Equal(Spec{Tables: []string{"b", "a", "b"}}))
	require.False(t, Spec{Tables: []string{"a"}}.Equal(Spec{ExcludeTables: []string{"a"}}))
	require.True(t, Spec{Filters: []string{}}.IsZero())
}

// No text panics a parser, and any text survives being quoted.
func FuzzParse(f *testing.F) {
	f.Add(`s."T": a >= -1.5e3 AND "b""" = 'it''s' AND c IS NOT NULL`)
	f.Fuzz(func(t *testing.T, text string) {
		o := option{text: text}
		_, _ = parsePattern(o)
		_, _ = parseColumn(o)
		_, _ = parseFilter(o)

		name := pg.Ident(text)
		p, err := Spec{
			Tables:  []string{name},
			Filters: []string{name + ": " + name + " = '" + strings.ReplaceAll(text, "'", "''") + "'"},
		}.parse()
		if text == "" || strings.ToValidUTF8(text, "") != text || strings.ContainsRune(text, 0) {
			require.Error(t, err)
			return
		}
		require.NoError(t, err)
		require.Regexp(t, p.include[0].parts[0], text)
		require.Equal(t, []string{text}, p.filters[0].table)
		require.Equal(t, Filter{{Column: text, Operator: "=", Value: text}}, p.filters[0].conditions)
	})
}
