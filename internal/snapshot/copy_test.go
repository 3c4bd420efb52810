package snapshot_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

func TestCopyInPartsSeesOnlyTheSnapshot(t *testing.T) {
	f := setUp(t, `CREATE TABLE "a ""b" (id int, "v;" text); CREATE TABLE child () INHERITS ("a ""b")`,
		`INSERT INTO "a ""b" SELECT i, repeat(E'\\.\n', 100) FROM generate_series(1, 30000) i; INSERT INTO child VALUES (0)`)
	table, source := f.table(`a "b`, "id", "v;"), f.snapshot()
	f.Source.Exec(t, `UPDATE "a ""b" SET id = -id WHERE id % 100 = 0`)

	sizes, err := snapshot.Measure(t.Context(), source, []uint32{table.OID, 1})
	require.NoError(t, err)
	require.Len(t, sizes, 1)
	parts := snapshot.Plan(sizes[table.OID], nil, true, f.Source.Cluster.Version)
	require.Greater(t, len(parts), 2)

	var rows, bytes int64
	for i, part := range parts {
		table.Binary = i%2 == 0
		n, err := f.copy(source, table, part, snapshot.Options{Progress: func(n int64) { bytes += n }})
		require.NoError(t, err)
		rows += n
	}
	require.EqualValues(t, 30000, rows)
	require.Greater(t, bytes, rows*300)
	require.Equal(t, 30000, pgtest.Value[int](t, f.Target, `SELECT count(DISTINCT id) FROM "a ""b" WHERE id > 0 AND "v;" = repeat(E'\\.\n', 100)`))
	require.Zero(t, pgtest.Value[int](t, f.Source, "SELECT count(*) FROM pg_locks WHERE relation = $1 AND pid = $2", table.OID, source.PgConn().PID()))
}

func TestCopyIntoAnotherShape(t *testing.T) {
	f := setUp(t, "", "CREATE TABLE t (id int, n float4, secret text); INSERT INTO t VALUES (1, 7, 's'), (2, 8, 's'), (3, 9, 's')")
	// An int would take the binary form of a float4 without complaint.
	f.Target.Exec(t, `CREATE TABLE t (extra text DEFAULT 'x', n int, id int DEFAULT 0) PARTITION BY HASH (id);
		CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO t DEFAULT VALUES`)
	table := f.table("t", "id", "n")
	table.Where = "id = 1 OR id = 3"
	_, err := f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{Freeze: true})
	require.NoError(t, err)
	require.Equal(t, []string{"(x,7,1)", "(x,9,3)"}, pgtest.Column[string](t, f.Target, "SELECT t::text FROM t ORDER BY id"))

	table.Columns = nil
	_, err = f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{Replace: true})
	require.NoError(t, err)
	require.Equal(t, []string{"(x,,0)", "(x,,0)"}, pgtest.Column[string](t, f.Target, "SELECT t::text FROM t"))

	_, err = f.copy(f.snapshot(), f.table("t", "secret"), snapshot.Whole(), snapshot.Options{})
	require.True(t, fault.Is(err, snapshot.CodeTargetDiffers), err)
}

func TestFreezeAndItsFallbacks(t *testing.T) {
	for name, c := range map[string]struct {
		target, role string
		truncated    bool
	}{
		"allowed":        {"", "", true},
		"self reference": {"ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES t", "", true},
		"referenced":     {"CREATE TABLE r (id int REFERENCES t)", "", false},
		"no privilege":   {"CREATE ROLE loader; GRANT INSERT, DELETE ON t TO loader", "SET ROLE loader", false},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
			f.Target.Exec(t, "INSERT INTO t VALUES (2), (3);"+c.target)
			const file = "SELECT pg_relation_filenode('t')"
			before, target := pgtest.Value[uint32](t, f.Target, file), f.target()
			require.NoError(t, pg.Exec(t.Context(), target, c.role))
			require.NoError(t, pg.InTx(t.Context(), target, func() error {
				_, err := snapshot.Copy(t.Context(), f.snapshot(), target, f.table("t", "id"), snapshot.Whole(), snapshot.Options{Freeze: true})
				return err
			}))
			require.Equal(t, []int{1, 2}, pgtest.Column[int](t, f.Target, "SELECT id FROM t ORDER BY id"))
			require.Equal(t, c.truncated, before != pgtest.Value[uint32](t, f.Target, file))
		})
	}
}

func TestReplaceShowsOldRowsUntilCommit(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")
	f.Target.Exec(t, "INSERT INTO t VALUES (9)")
	target := f.target()
	require.NoError(t, pg.InTx(t.Context(), target, func() error {
		_, err := snapshot.Copy(t.Context(), f.snapshot(), target, f.table("t", "id"), snapshot.Whole(), snapshot.Options{Replace: true, Freeze: true})
		require.Equal(t, []int{9}, pgtest.Column[int](t, f.Target, "SELECT id FROM t"))
		return err
	}))
	f.RequireSameRows(t)
}

func TestCopyNoticesDDLAfterTheSnapshot(t *testing.T) {
	const create = "DROP TABLE IF EXISTS t, u; CREATE TABLE t (a int, b varchar(5), c dom); INSERT INTO t VALUES (1, 'x', 2)"
	f := setUp(t, "CREATE DOMAIN inner_dom AS numeric(5, 1); CREATE DOMAIN dom AS inner_dom;"+create, "")
	for ddl, changed := range map[string]bool{
		"TRUNCATE t":                               true,
		"ALTER TABLE t ALTER a TYPE int8":          true,
		"ALTER TABLE t ALTER b TYPE varchar(9)":    true,
		"ALTER TABLE t RENAME TO u":                true,
		"DROP TABLE t":                             true,
		create:                                     true,
		"ALTER TABLE t ADD d int":                  true,
		"ALTER TABLE t DROP b, ADD b varchar(5)":   true,
		"ALTER TABLE t RENAME a TO z":              true,
		"ALTER TABLE t ALTER a SET STATISTICS 100": false,
		"CREATE INDEX ON t (a); ANALYZE t":         false,
	} {
		f.Source.Exec(t, create)
		table, source := f.table("t", "a", "b", "c"), f.snapshot()
		f.Source.Exec(t, ddl)
		_, err := f.copy(source, table, snapshot.Whole(), snapshot.Options{})
		if changed {
			require.ErrorIs(t, err, snapshot.ErrChanged, ddl)
		} else {
			require.NoError(t, err, ddl)
		}
		require.NoError(t, pg.Exec(t.Context(), source, "SELECT; COMMIT"), "the snapshot is still usable")
	}
}

func TestCopyGivesUpALockAndCanTryAgain(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int)", "INSERT INTO t VALUES (1)")
	table, source, app := f.table("t", "id"), f.snapshot(), f.Source.Connect(t)
	require.NoError(t, pg.InTx(t.Context(), app, func() error {
		require.NoError(t, pg.Exec(t.Context(), app, "LOCK t"))
		_, err := f.copy(source, table, snapshot.Whole(), snapshot.Options{})
		require.Equal(t, pgerrcode.LockNotAvailable, pg.State(err))
		return nil
	}))
	_, err := f.copy(source, table, snapshot.Whole(), snapshot.Options{})
	require.NoError(t, err)
	f.RequireSameRows(t)
}

func TestCopyFailures(t *testing.T) {
	f := setUp(t, "", "CREATE TABLE t (v text); INSERT INTO t SELECT 'private' || i FROM generate_series(1, 200000) i")
	table := f.table("t", "v")
	for _, schema := range []string{
		"CREATE TABLE t (v varchar(3))",
		"CREATE TABLE t (v text CHECK (v <> 'private199999'))",
		`CREATE TABLE t (v text); CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
		 CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION skip(); ALTER TABLE t ENABLE ALWAYS TRIGGER skip`,
	} {
		f.Target.Exec(t, "DROP TABLE IF EXISTS t;"+schema)
		_, err := f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{})
		require.True(t, fault.Is(err, snapshot.CodeRowRejected), err)
		require.ErrorContains(t, err, "public.t")
		require.NotContains(t, err.Error(), "private")
	}

	f.Target.Exec(t, "DROP TABLE t; CREATE TABLE t (v text)")
	table.Where = "1 / (length(v) - 13) < 9" // fails half way
	_, err := f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{})
	require.Equal(t, pgerrcode.DivisionByZero, pg.State(err))
	require.False(t, fault.Is(err, snapshot.CodeRowRejected), "the source failed, not the target")
	require.Zero(t, pgtest.Value[int](t, f.Target, "SELECT count(*) FROM t"))
}

func TestCopyNoticesATypeChangedAfterTheSnapshot(t *testing.T) {
	const create = `DROP TABLE IF EXISTS t, inner_row; DROP TYPE IF EXISTS c, e, other CASCADE; CREATE TYPE e AS ENUM ('a'); CREATE TYPE other AS ENUM ('a');
		CREATE TYPE span AS RANGE (subtype = e); CREATE TYPE c AS (s span);
		CREATE TABLE inner_row (c c, n int); CREATE TABLE t (v inner_row[]); INSERT INTO t VALUES ('{}')`
	f := setUp(t, create, "")
	for ddl, changed := range map[string]bool{
		"ALTER TYPE e RENAME VALUE 'a' TO 'b'":                  true,
		"ALTER TABLE inner_row DROP n":                          true,
		"TRUNCATE inner_row":                                    false,
		"ALTER TYPE c ADD ATTRIBUTE m int":                      true,
		"ALTER TYPE e ADD VALUE 'b'":                            false,
		"ALTER TYPE other RENAME VALUE 'a' TO 'b'":              false,
		"BEGIN; ALTER TYPE e RENAME VALUE 'a' TO 'b'; ROLLBACK": false,
	} {
		for _, midway := range []bool{false, true} {
			f.Source.Exec(t, create)
			source := f.snapshot()
			if !midway {
				f.Source.Exec(t, ddl)
			}
			err := snapshot.Read(t.Context(), source, f.table("t", "v"), func(snapshot.Layout) error {
				if midway {
					f.Source.Exec(t, ddl)
				}
				return nil
			})
			require.Equal(t, changed, errors.Is(err, snapshot.ErrChanged), "%s: %v", ddl, err)
			require.Equal(t, changed, err != nil, ddl)
		}
	}
}

func TestLimitHoldsEveryReadBack(t *testing.T) {
	f := setUp(t, "CREATE TABLE t (id int, v text)", "INSERT INTO t VALUES (1, repeat('x', 1000)); SELECT lo_from_bytea(0, repeat('x', 1000)::bytea)")
	table, one := f.table("t", "id", "v"), "1"
	for name, read := range map[string]func(context.Context, *rate.Limiter) error{
		"rows": func(ctx context.Context, limit *rate.Limiter) error {
			_, err := snapshot.Copy(ctx, f.snapshot(), f.target(), table, snapshot.Whole(), snapshot.Options{Limit: limit})
			return err
		},
		"keys": func(ctx context.Context, limit *rate.Limiter) error {
			_, err := snapshot.Fetch(ctx, f.snapshot(), f.target(), table, snapshot.Keys{Columns: []string{"id"}, Rows: [][]*string{{&one}}}, nil, limit)
			return err
		},
		"large objects": func(ctx context.Context, limit *rate.Limiter) error {
			_, err := snapshot.SyncLargeObjects(ctx, f.snapshot(), f.target(), snapshot.LargeObjectOptions{Limit: limit})
			return err
		},
	} {
		// The limiter gives up at once on a wait that would outlast the context.
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		require.ErrorContains(t, read(ctx, rate.NewLimiter(0.001, 100)), "would exceed context deadline", name)
		require.NoError(t, read(ctx, rate.NewLimiter(1e9, 100)), name)
		cancel()
	}
}

func TestStampFollowsRows(t *testing.T) {
	f := setUp(t, "", "CREATE UNLOGGED TABLE t (id int)")
	source, table := snapshottest.Connect(t, pg.Source, f.Source.URL), f.table("t", "id")
	stamp := func() string {
		s, err := snapshot.Stamp(t.Context(), source, table)
		require.NoError(t, err)
		return s
	}
	last := stamp()
	for _, write := range []string{"INSERT INTO t VALUES (1), (2)", "UPDATE t SET id = 3 WHERE id = 1", "DELETE FROM t WHERE id = 2", "TRUNCATE t"} {
		require.Equal(t, last, stamp())
		f.Source.Exec(t, write)
		require.NotEqual(t, last, stamp(), write)
		last = stamp()
	}
}
