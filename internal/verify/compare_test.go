package verify_test

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/verify"
)

var id = []string{"id"}

func TestValueImages(t *testing.T) {
	f := setUp(t, `CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE TYPE duo AS (a int, b text);
		CREATE DOMAIN dom AS int; CREATE TYPE mood AS ENUM ('a', 'b')`, "ENCODING LATIN1 LOCALE 'C'")
	// A copy of value must compare equal, and near must not.
	cases := []struct{ source, target, value, near string }{
		{"numeric", "numeric", "1.0", "1.00"},
		{"numeric", "numeric", "'NaN'", "0"},
		{"float8", "float8", "0", "'-0'"},
		{"float8", "float8", "'inf'::float8 - 'inf'", "NULL"},
		{"float4", "float4", "0.1", "0.10000001"},
		{"text", `text COLLATE "C"`, "''", "NULL"},
		{"text", "varchar(9)", "'é'", "'e'"},
		{"bpchar", "bpchar", "'a '", "'a'"},
		{"char(2)", "char(4)", "'a'", "' a'"},
		{"char(2)", "text", "'a'", "'a'"},
		{"citext", "citext", "'é'", "'É'"},
		{"text", "citext", "'a'", "'A'"},
		{"bytea", "bytea", "''", `'\x00'`},
		{"int8", "int8", "1", "4294967296"},
		{"int2", "int8", "-1", "65535"},
		{"dom", "int", "0", "NULL"},
		{"int", "numeric(9,2)", "1", "1.01"},
		{"float4", "float8", "0.1", "0.1::float4"},
		{"bool", "bool", "false", "NULL"},
		{"bool", "text", "true", "'true'"},
		{"date", "date", "'infinity'", "'2000-01-01'"},
		{"date", "timestamptz", "'2020-01-01'", "'2020-01-01 00:00:01+00'"},
		{"time", "time", "'24:00'", "'00:00'"},
		{"timestamp", "timestamp", "'2020-01-01'", "'2020-01-01 00:00:00.000001'"},
		{"interval", "interval", "'1 day'", "'24 hours'"},
		{"uuid", "uuid", "gen_random_uuid()", "gen_random_uuid()"},
		{"json", "json", `'{"a": 1}'`, `'{"a":1}'`},
		{"jsonb", "jsonb", `'["é", 1.0]'`, `'["é", 1]'`},
		{"json", "jsonb", `'{"a":1}'`, "'null'"},
		{"xml", "xml", `'<?xml version="1.0"?><a/>'`, "'<a></a>'"},
		{"int[]", "int8[]", "'[0:1]={1,2}'", "'{1,2}'"},
		{"duo", "duo", "'(,)'", "NULL"},
		{"mood", "mood", "'a'", "'b'"},
		{"hstore", "hstore", "'a=>NULL'", `'a=>""'`},
		{"point", "point", "'(0.1,2)'", "'(0.1000001,2)'"},
	}
	var tables []snapshot.Table
	for i, c := range cases {
		name := "t" + strconv.Itoa(i)
		f.Source.Exec(t, fmt.Sprintf("CREATE TABLE %s (id int, v %s); INSERT INTO %[1]s VALUES (1, %[3]s)", name, c.source, c.value))
		f.Target.Exec(t, fmt.Sprintf("CREATE TABLE %s (v %s, extra int, id int); INSERT INTO %[1]s VALUES (%[3]s, 0, 1)", name, c.target, c.near))
		tables = append(tables, table(name, id, "id", "v"))
	}
	for i, result := range f.compare(verify.Options{}, tables...) {
		require.Equal(t, []verify.Sample{{Kind: verify.Changed, Key: "(id)=(1)"}}, result.Samples, cases[i])
	}
	sides := f.sides()
	require.NoError(t, pg.Exec(t.Context(), sides.Target[0], "COMMIT; BEGIN"))
	for i, table := range tables {
		_, err := verify.Repair(t.Context(), sides.Source[0], sides.Target[0], table)
		require.NoError(t, err, cases[i])
	}
	require.NoError(t, pg.Exec(t.Context(), sides.Target[0], "COMMIT"))
	for i, result := range f.compare(verify.Options{}, tables...) {
		require.True(t, result.Equal(), cases[i])
	}
}

func TestMovedValuesAreFound(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int PRIMARY KEY, a text, b text, u int UNIQUE)")
	f.Source.Exec(t, "INSERT INTO t VALUES (1, 'x', 'y', 1), (2, 'x', 'y', 2)")
	f.Target.Exec(t, "INSERT INTO t VALUES (1, 'x', 'y', 2), (2, 'x', 'y', 1)")
	f.mend(table("t", id, "id", "a", "b", "u"), 0, 0, 2)
	f.Target.Exec(t, "UPDATE t SET a = b, b = a WHERE id = 1; UPDATE t SET a = 'xy', b = '' WHERE id = 2")
	f.mend(table("t", id, "id", "a", "b", "u"), 0, 0, 2)
	f.RequireSameRows(t)
}

func TestKeylessDuplicates(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (v text); CREATE TABLE bare (); CREATE TABLE child () INHERITS (t)")
	f.Source.Exec(t, "INSERT INTO t VALUES ('private'), ('private'), ('private'), ('b'), (NULL); INSERT INTO bare SELECT FROM generate_series(1, 3)")
	f.Target.Exec(t, "INSERT INTO t VALUES ('private'), ('b'), ('b'), ('b'), (NULL); INSERT INTO bare DEFAULT VALUES; INSERT INTO child VALUES ('c')")
	result := f.mend(table("t", nil, "v"), 2, 2, 0)
	require.NotContains(t, fmt.Sprint(result.Samples), "private")
	f.mend(table("bare", nil), 2, 0, 0)
	f.mend(table("child", nil, "v"), 0, 1, 0)
	f.RequireSameRows(t)
}

func TestFilterAndPartitionedTarget(t *testing.T) {
	f := setUp(t, "")
	f.Source.Exec(t, "CREATE TABLE t (id int, omitted int); INSERT INTO t SELECT i, i FROM generate_series(1, 6) i")
	f.Target.Exec(t, `CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t FOR VALUES IN (1);
		CREATE TABLE b PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (5), (2)`)
	filtered := table("t", id, "id")
	filtered.Where = "omitted <= 3"
	result := f.mend(filtered, 1, 1, 0)
	require.ElementsMatch(t, []verify.Sample{{Kind: verify.Missing, Key: "(id)=(3)"}, {Kind: verify.Extra, Key: "(id)=(5)"}}, result.Samples)
	require.Equal(t, []int{1, 2, 3}, pgtest.Column[int](t, f.Target, "SELECT id FROM t ORDER BY id"))
}

func TestManyDifferencesInALargeTable(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT i, repeat('x', 300) FROM generate_series(1, 40000) i")
	f.Target.Exec(t, `DELETE FROM t WHERE id <= 6000; UPDATE t SET v = 'y' WHERE id > 33000; INSERT INTO t VALUES (0)`)
	untouched := pgtest.Value[string](t, f.Target, "SELECT xmin::text FROM t WHERE id = 20000")

	var done, total int64
	f.compare(verify.Options{Progress: func(d, t int64) { done, total = d, t }}, table("t", id, "id", "v"))
	require.Equal(t, total, done)

	result := f.mend(table("t", id, "id", "v"), 6000, 1, 7000)
	require.Len(t, result.Samples, 100)
	require.EqualValues(t, 40000, result.Rows)
	require.Equal(t, untouched, pgtest.Value[string](t, f.Target, "SELECT xmin::text FROM t WHERE id = 20000"))
	f.RequireSameRows(t)
}

func TestWhatTheTargetLacksIsADifference(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int, v int); CREATE TABLE u (id int); INSERT INTO t VALUES (1); INSERT INTO u VALUES (1)")
	f.Target.Exec(t, "ALTER TABLE t DROP v; DROP TABLE u")
	results := f.compare(verify.Options{}, table("t", id, "id", "v"), table("u", id, "id"))
	require.EqualValues(t, 1, results[0].Changed)
	require.EqualValues(t, 1, results[1].Missing)

	_, err := verify.Compare(t.Context(), f.sides(), []snapshot.Table{table("nowhere", nil)}, verify.Options{})
	require.ErrorIs(t, err, snapshot.ErrChanged)
}

func TestLaterWritesRaiseNoAlarm(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
	sides, tables := f.sides(), []snapshot.Table{table("t", id, "id")}
	f.Source.Exec(t, "UPDATE t SET id = 2")
	results, err := verify.Compare(t.Context(), sides, tables, verify.Options{})
	require.NoError(t, err)
	require.True(t, results[0].Equal())

	f.Target.Exec(t, "TRUNCATE t")
	_, err = verify.Compare(t.Context(), sides, tables, verify.Options{})
	require.ErrorIs(t, err, snapshot.ErrChanged)
}

func TestSequences(t *testing.T) {
	f := setUp(t, "CREATE SEQUENCE same; CREATE SEQUENCE ahead; CREATE SEQUENCE uncalled; CREATE SEQUENCE down INCREMENT -1")
	f.Source.Exec(t, "CREATE SEQUENCE lost; SELECT nextval('uncalled'), setval('down', -5)")
	f.Target.Exec(t, "SELECT setval('ahead', 9), setval('down', -2)")
	var names []snapshot.Name
	for _, name := range []string{"same", "ahead", "uncalled", "down", "lost"} {
		names = append(names, snapshot.Name{Schema: "public", Name: name})
	}
	differences, err := verify.Sequences(t.Context(), f.Source.Connect(t), f.Target.Connect(t), names)
	require.NoError(t, err)
	require.Equal(t, []string{
		"sequence public.uncalled is behind on the target: before 1 there, at 1 on the source",
		"sequence public.down is behind on the target: at -2 there, at -5 on the source",
		"sequence public.lost is missing on the target",
	}, differences)
}

func TestLargeObjects(t *testing.T) {
	f := setUp(t, "SELECT lo_from_bytea(i, 'abc') FROM generate_series(1, 4) i")
	f.Target.Exec(t, "SELECT lo_unlink(2), lo_put(3, 1, 'x'), lo_create(5); GRANT SELECT ON LARGE OBJECT 4 TO PUBLIC")
	sides := f.sides()
	differences, err := verify.LargeObjects(t.Context(), sides.Source[0], sides.Target[0], false)
	require.NoError(t, err)
	require.Equal(t, []string{
		"large object 2 is missing on the target",
		"large object 3 has other contents on the target",
		"large object 4 has another owner, grants or comment on the target",
		"large object 5 is only on the target",
	}, differences)
	differences, err = verify.LargeObjects(t.Context(), sides.Source[0], sides.Target[0], true)
	require.NoError(t, err)
	require.Len(t, differences, 3)
}
