package snapshot_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

func TestEvictAndFetchByKey(t *testing.T) {
	f := setUp(t, `CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE TYPE mood AS ENUM ('a', 'b');
		CREATE DOMAIN dom AS mood; CREATE TYPE duo AS (a int, b text)`, "")
	for _, c := range []struct{ source, target, key, other string }{
		{"int", "int8", "1", "2"},
		{"text", "varchar(20)", `it's \ "x"`, "NULL"},
		{"int[]", "int8[]", "{1,NULL}", "{1}"},
		{"citext", "citext", "Ab", "c"},
		{"ltree", "ltree", "a.b", "a"},
		{"dom", "dom", "a", "b"},
		{"dom", "text", "a", "b"},
		{"duo", "duo", "(1,)", "(1,x)"},
		{"char(3)", "char(5)", "ab ", "a"},
		{"bit(2)", "bit(2)", "10", "11"},
		{"numeric(5,1)", "numeric(9,2)", "1.5", "2"},
		{"bool", "text", "t", "f"},
		{"date", "timestamp", "2020-01-02", "infinity"},
	} {
		for _, index := range []string{"", "PRIMARY KEY"} {
			label := fmt.Sprint(c, index)
			f.Source.Exec(t, fmt.Sprintf("DROP TABLE IF EXISTS t; CREATE TABLE t (k %s %s, n int); INSERT INTO t VALUES (%s, 1), (%s, 2)",
				c.source, index, pg.Literal(c.key), pg.Literal(c.other)))
			f.Target.Exec(t, fmt.Sprintf("DROP TABLE IF EXISTS t; CREATE TABLE t (n int, k %s %s)", c.target, index))
			table, source, target := f.table("t", "k", "n"), f.snapshot(), f.target()
			_, err := f.copy(source, table, snapshot.Whole(), snapshot.Options{})
			require.NoError(t, err, label)

			keys := snapshot.Keys{Columns: []string{"k"}, Rows: [][]*string{{&c.key}, {&c.key}}}
			require.NoError(t, snapshot.Evict(t.Context(), target, table, keys), label)
			require.Equal(t, []int{2}, pgtest.Column[int](t, f.Target, "SELECT n FROM t"), label)
			_, err = snapshot.Fetch(t.Context(), source, target, table, keys, nil, nil)
			require.NoError(t, err, label)
			require.Equal(t, []int{1, 2}, pgtest.Column[int](t, f.Target, "SELECT n FROM t ORDER BY n"), label)
			require.NoError(t, source.Close(t.Context()))
			require.NoError(t, target.Close(t.Context()))
		}
	}
}

func TestEvictIsExact(t *testing.T) {
	f := setUp(t, `CREATE EXTENSION citext; CREATE TABLE t (c citext, n numeric, v varchar(2), j json, id int);
		INSERT INTO t VALUES ('a', 1.0, 'xy', NULL, 1), ('A', 1.0, 'xy', NULL, 2), ('a', 1.00, 'xy', NULL, 3), ('a', 1.0, 'xy', '{}', 4)`, "")
	require.NoError(t, snapshot.Evict(t.Context(), f.target(), f.table("t"), snapshot.Keys{
		Columns: []string{"c", "n", "v", "j"},
		Rows:    [][]*string{{new("a"), new("1.0"), new("xy"), nil}, {new("A"), new("1.0"), new("xyz"), nil}},
	}))
	require.Equal(t, []int{2, 3, 4}, pgtest.Column[int](t, f.Target, "SELECT id FROM t ORDER BY id"))
}

func TestFetchKeepsToPartsAndUsesTheIndex(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (a int, b text, PRIMARY KEY (b, a))", "INSERT INTO t SELECT i, 'x' FROM generate_series(1, 100000) i")
	table, source, target := f.table("t", "a", "b"), f.snapshot(), f.target()
	table.Where = "a <> 2"
	keys := snapshot.Keys{Columns: []string{"a", "b"}}
	for _, a := range []string{"1", "2", "50000", "100000", "100001"} {
		keys.Rows = append(keys.Rows, []*string{&a, new("x")})
	}
	rows, err := snapshot.Fetch(t.Context(), source, target, table, keys, []snapshot.Part{}, nil)
	require.NoError(t, err)
	require.Zero(t, rows)
	_, err = snapshot.Fetch(t.Context(), source, target, table, keys, []snapshot.Part{{From: 400, To: snapshot.Open}, {From: 0, To: 1}}, nil)
	require.NoError(t, err)
	require.Equal(t, []int{1, 100000}, pgtest.Column[int](t, f.Target, "SELECT a FROM t ORDER BY a"))

	read, err := pg.Value[int](t.Context(), source, "SELECT pg_stat_get_xact_tuples_returned($1) + pg_stat_get_xact_tuples_returned('public.t_pkey'::regclass)", table.OID)
	require.NoError(t, err)
	require.Less(t, read, 20)
}
