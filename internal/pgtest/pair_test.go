package pgtest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/pgtest/compare"
)

func TestComparisonSeesEveryDifferenceAndNoOther(t *testing.T) {
	pair := pgtest.Pair{
		Source: pgtest.Start(t, pgtest.Options{Version: 13}).NewDB(t, "ENCODING LATIN1"),
		Target: pgtest.Start(t, pgtest.Options{}).NewDB(t),
	}
	const setup = `CREATE TABLE t(id serial, f float8, s text); CREATE VIEW v AS SELECT f FROM t; CREATE TABLE empty();
		INSERT INTO t(f, s) VALUES (0.3, 'é')`
	pair.Source.Exec(t, setup)
	pair.Target.Exec(t, setup)
	pair.Source.Exec(t, `ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION pgratchet_p FOR TABLE t;
		CREATE SCHEMA pgratchet; CREATE TABLE pgratchet.state();
		CREATE FUNCTION pgratchet.f() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
		CREATE EVENT TRIGGER pgratchet_e ON sql_drop EXECUTE FUNCTION pgratchet.f();
		ALTER DATABASE `+pair.Source.Name+` SET extra_float_digits = 0`)
	pair.RequireSame(t)

	for _, c := range []struct{ change, undo, report string }{
		{"UPDATE t SET f = 0.1::float8 + 0.2", "UPDATE t SET f = 0.3", "0.30000000000000004"},
		{"INSERT INTO t SELECT t.* FROM t, generate_series(1, 2)", "DELETE FROM t WHERE ctid <> (SELECT min(ctid) FROM t)", "2 more on the target"},
		{"INSERT INTO empty DEFAULT VALUES", "TRUNCATE empty", "public.empty"},
		{"CREATE TABLE extra()", "DROP TABLE extra", "only on the target"},
	} {
		pair.Target.Exec(t, c.change)
		require.ErrorContains(t, pair.CompareRows(), c.report)
		pair.Target.Exec(t, c.undo)
		pair.RequireSameRows(t)
	}

	pair.Source.Exec(t, "SELECT nextval('t_id_seq')")
	require.ErrorIs(t, compare.Sequences(t.Context(), pair.Source.URL, pair.Target.URL), compare.ErrDiffer)

	install, err := cluster.Find(t.Context(), 18)
	require.NoError(t, err)
	before, err := compare.Dump(t.Context(), install.Path("pg_dump"), pair.Target.URL)
	require.NoError(t, err)
	pair.Target.Exec(t, "CREATE INDEX ON t(f)")
	after, err := compare.Dump(t.Context(), install.Path("pg_dump"), pair.Target.URL)
	require.NoError(t, err)
	require.ErrorContains(t, compare.Schemas(before, after), "CREATE INDEX")
}
