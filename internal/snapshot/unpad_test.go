package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

func TestPaddedValuesArriveExactly(t *testing.T) {
	f := setUp(t, `CREATE DOMAIN code AS char(20) CHECK (octet_length(VALUE) >= 20);
		CREATE TABLE t (a char(20), bare bpchar, b code, v varchar(20), list char(20)[], c char, wide char(70000), rest text);
		CREATE TABLE empty (a char(5))`,
		`INSERT INTO t SELECT s, s, s, s, ARRAY[s], left(s, 1), s, s
		FROM unnest(ARRAY[NULL, '', 'x', ' x', E'x\t', 'é', '日 本', U&'\00A0', repeat('x', 11)]) AS stem,
			generate_series(0, 9) AS spaces, LATERAL (SELECT stem || repeat(' ', spaces)) AS padded (s)`)
	for _, table := range []snapshot.Table{f.table("t", "a", "bare", "b", "v", "list", "c", "wide", "rest"), f.table("empty", "a")} {
		_, err := f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{})
		require.NoError(t, err)
	}
	const rows = "SELECT md5(record_send(t)::text) FROM (SELECT a, bare, b::bpchar, v, list, c, wide, rest FROM t) t"
	require.Equal(t, pgtest.Column[string](t, f.Source, rows), pgtest.Column[string](t, f.Target, rows))
}

func TestPaddingIsReadButNotSent(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int, filler char(1000))", "INSERT INTO t SELECT generate_series(1, 1000), ''")
	f.Target.Exec(t, `CREATE TABLE received (bytes int8);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO public.received SELECT bytes_processed FROM pg_stat_progress_copy WHERE pid = pg_backend_pid();
			RETURN NULL;
		END $$;
		CREATE TRIGGER note AFTER INSERT ON t EXECUTE FUNCTION note()`)
	var read int64
	_, err := f.copy(f.snapshot(), f.table("t", "id", "filler"), snapshot.Whole(), snapshot.Options{Progress: func(n int64) { read += n }})
	require.NoError(t, err)
	require.Greater(t, read, int64(1000*1000), "the rate limit is there for the source")
	require.Less(t, pgtest.Value[int](t, f.Target, "TABLE received"), 20*1000)
}
