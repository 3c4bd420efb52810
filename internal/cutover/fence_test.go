package cutover_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cutover"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

type fixture struct {
	cutover.Fence
	t    *testing.T
	db   *pgtest.DB
	conn *pgx.Conn
}

func setUp(t *testing.T) fixture {
	cluster := shared.Cluster(t, "fenced", pgtest.Options{Version: pgtest.SourceVersion(t), Settings: map[string]string{"max_prepared_transactions": "4"}})
	f := newFixture(t, cluster)
	require.NoError(t, f.Prepare(t.Context(), f.conn))
	return f
}

func newFixture(t *testing.T, cluster *pgtest.Cluster) fixture {
	db := cluster.NewDB(t)
	db.Exec(t, `
		CREATE TABLE excluded (id int PRIMARY KEY); INSERT INTO excluded VALUES (1);
		CREATE TABLE t (id int, parent int REFERENCES excluded ON DELETE CASCADE); INSERT INTO t VALUES (0, 1);
		CREATE VIEW v AS SELECT * FROM t;
		CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE UNLOGGED TABLE "p 1" PARTITION OF p DEFAULT`)
	return fixture{
		cutover.Fence{StreamID: "ab12", Tables: []string{"public.t", "public.p", `public."p 1"`, "public.dropped"}},
		t, db, snapshottest.Connect(t, pg.Source, db.URL),
	}
}

func (f fixture) raise() error { return f.Raise(f.t.Context(), f.conn, pgtest.Patience) }

// raiseSoon starts to raise the fence, and returns once it has reached a level.
func (f fixture) raiseSoon(level int) <-chan error {
	raised := make(chan error, 1)
	go func() { raised <- f.raise() }()
	f.awaitLevel(level)
	return raised
}

func (f fixture) awaitLevel(level int) {
	f.db.Await(f.t, "SELECT last_value = $1 FROM pgratchet.pgratchet_fence_ab12", level)
}

// session opens an application's connection and runs sql on it.
func (f fixture) session(sql string) *pgx.Conn {
	conn := f.db.Connect(f.t)
	f.exec(conn, sql)
	return conn
}

func (f fixture) exec(conn *pgx.Conn, sql string) {
	f.t.Helper()
	require.NoError(f.t, pg.Exec(f.t.Context(), conn, sql), sql)
}

func (f fixture) requireState(want cutover.State) {
	f.t.Helper()
	state, err := f.State(f.t.Context(), f.conn)
	require.NoError(f.t, err)
	require.Equal(f.t, want, state)
}

func (f fixture) requireFenced(err error, what string) {
	f.t.Helper()
	require.Equal(f.t, pgerrcode.ReadOnlySQLTransaction, pg.State(err), "%s: %v", what, err)
}

func TestFenceStopsEveryWrite(t *testing.T) {
	f := setUp(t)
	writes := []string{
		"INSERT INTO t VALUES (1)", "UPDATE t SET id = 2", "UPDATE v SET id = 3", "WITH w AS (DELETE FROM t RETURNING *) SELECT FROM w",
		"INSERT INTO p VALUES (1)", `INSERT INTO "p 1" VALUES (1)`, "TRUNCATE p", "DELETE FROM excluded",
		"CREATE TABLE more ()", "ALTER TABLE t DISABLE TRIGGER ALL", "DROP TABLE p",
	}
	if f.db.Cluster.Version >= 15 {
		writes = append(writes, "MERGE INTO t USING (SELECT) s ON false WHEN NOT MATCHED THEN INSERT VALUES (1)")
	}
	superuser := f.session("SET default_transaction_read_only = off")
	for _, write := range writes {
		f.exec(superuser, "BEGIN;"+write+";ROLLBACK")
	}
	old := f.session("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
	f.requireState(cutover.Down)

	require.NoError(t, f.raise())
	f.requireState(cutover.Up)
	for _, write := range writes {
		f.requireFenced(pg.Exec(t.Context(), superuser, write), write)
	}
	_, err := superuser.PgConn().CopyFrom(t.Context(), strings.NewReader("1\n"), "COPY p FROM STDIN")
	f.requireFenced(err, "COPY")
	f.requireFenced(pg.Exec(t.Context(), old, "INSERT INTO t VALUES (1)"), "an old snapshot")
	f.exec(superuser, "SELECT FROM t; INSERT INTO excluded VALUES (2)")
	f.session("SET session_replication_role = replica; INSERT INTO t VALUES (1); CREATE TABLE replicated ()")

	f.Tables = append(f.Tables, "public.replicated")
	require.ErrorContains(t, f.raise(), "missing or disabled on 1 tables")
	require.NoError(t, f.Prepare(t.Context(), f.conn))
	f.requireState(cutover.Up)
	require.NoError(t, f.raise())

	require.NoError(t, f.Lower(t.Context(), f.conn))
	f.exec(superuser, "INSERT INTO t VALUES (1); ALTER TABLE t DISABLE TRIGGER ALL")
	require.NoError(t, f.Prepare(t.Context(), f.conn))
	require.NoError(t, f.raise())
	f.requireFenced(f.db.Try("DELETE FROM t"), "a trigger that was disabled")
}

func TestOpenWritersMayFinish(t *testing.T) {
	f := setUp(t)
	writer := f.session("BEGIN; INSERT INTO t VALUES (1)")
	raised := f.raiseSoon(1)
	f.requireFenced(f.db.Try("INSERT INTO t VALUES (2)"), "a new writer")
	late := f.session("BEGIN; SELECT pg_current_xact_id(); INSERT INTO t VALUES (3)")

	f.exec(writer, "INSERT INTO p VALUES (1); COMMIT")
	// The late writer is awaited in one phase or the other, also once it is prepared.
	f.exec(late, "PREPARE TRANSACTION 'late'")
	require.Never(t, func() bool { return len(raised) > 0 }, 100*time.Millisecond, 10*time.Millisecond)
	f.exec(late, "COMMIT PREPARED 'late'")
	require.NoError(t, <-raised)
	f.requireFenced(f.db.Try("SELECT pg_current_xact_id(); INSERT INTO t VALUES (4)"), "a writer with an xid")
	require.Equal(t, []int{0, 1, 3}, pgtest.Column[int](t, f.db, "SELECT id FROM t ORDER BY id"))
}

func TestTimeoutLiftsTheFenceAndNamesTheBlockers(t *testing.T) {
	f := setUp(t)
	writer := f.session("BEGIN; UPDATE t SET id = 1")
	ddl := f.session("BEGIN; CREATE SCHEMA more")
	reader := f.session("BEGIN; SELECT FROM t; INSERT INTO excluded VALUES (2)")
	f.session("BEGIN; INSERT INTO p VALUES (1); PREPARE TRANSACTION 'stuck'")
	defer f.db.Exec(t, "ROLLBACK PREPARED 'stuck'")

	err := f.Raise(t.Context(), f.conn, 50*time.Millisecond)
	require.True(t, fault.Is(err, cutover.CodeFenceTimeout), err)
	process := func(conn *pgx.Conn) string { return fmt.Sprintf("process %d ", conn.PgConn().PID()) }
	require.ErrorContains(t, err, process(writer))
	require.ErrorContains(t, err, process(ddl))
	require.ErrorContains(t, err, "prepared transaction 'stuck'")
	require.NotContains(t, err.Error(), process(reader))
	f.requireState(cutover.Down)

	ctx, cancel := context.WithCancel(t.Context())
	raised := make(chan error)
	go func() { raised <- f.Raise(ctx, f.conn, pgtest.Patience) }()
	f.awaitLevel(1)
	cancel()
	require.ErrorIs(t, <-raised, context.Canceled)
	f.requireState(cutover.Down)
}

func TestNothingCommitsAfterRaise(t *testing.T) {
	f := setUp(t)
	var committed atomic.Int64
	var clients sync.WaitGroup
	var stop atomic.Bool
	defer clients.Wait()
	defer stop.Store(true)
	for i := range 6 {
		conn := f.db.Connect(t)
		first := []string{"INSERT INTO p VALUES (1)", "SELECT pg_current_xact_id()"}[i%2]
		clients.Go(func() {
			for !stop.Load() {
				err := pg.InTx(t.Context(), conn, func() error {
					return pg.Exec(t.Context(), conn, first+"; INSERT INTO t VALUES (1); SELECT pg_sleep(0.002)")
				})
				if err == nil {
					committed.Add(1)
				} else if !assert.Equal(t, pgerrcode.ReadOnlySQLTransaction, pg.State(err), err) {
					return
				}
			}
		})
	}
	count := func() int64 {
		n, err := pg.Value[int64](t.Context(), f.conn, "SELECT count(*) FROM public.t WHERE id = 1")
		require.NoError(t, err)
		return n
	}
	var atFence int64
	for range 10 {
		require.NoError(t, f.Lower(t.Context(), f.conn))
		f.db.Await(t, "SELECT count(*) > $1 FROM t", atFence+20)
		start := time.Now()
		require.NoError(t, f.raise())
		t.Log("raised in", time.Since(start))
		atFence = count()
		time.Sleep(20 * time.Millisecond)
		require.Equal(t, atFence, count())
	}
	stop.Store(true)
	clients.Wait()
	require.Equal(t, atFence, committed.Load())
}

func TestFenceSurvivesACrash(t *testing.T) {
	cluster := pgtest.Start(t, pgtest.Options{
		Version:  pgtest.SourceVersion(t),
		Settings: map[string]string{"synchronous_commit": "off", "wal_writer_delay": "10s"},
	})
	f := newFixture(t, cluster)
	require.NoError(t, f.Prepare(t.Context(), f.conn))
	require.NoError(t, f.raise())
	cluster.Crash(t)
	cluster.Start(t)
	f.requireFenced(f.db.Try("SELECT pg_current_xact_id(); INSERT INTO t VALUES (1)"), "after the crash")
}

func TestFenceWithoutSuperuser(t *testing.T) {
	f := newFixture(t, shared.Source(t))
	f.db.Exec(t, `CREATE ROLE mover; CREATE ROLE writer; GRANT ALL ON t TO writer; GRANT CREATE ON DATABASE `+pg.Ident(f.db.Name)+` TO mover`)
	f.exec(f.conn, "SET ROLE mover")
	require.True(t, fault.Is(f.Prepare(t.Context(), f.conn), cutover.CodeFenceDenied))
	f.db.Exec(t, `GRANT TRIGGER ON t, p, "p 1" TO mover`)
	require.NoError(t, f.Prepare(t.Context(), f.conn))
	require.False(t, pgtest.Value[bool](t, f.db, "SELECT EXISTS (SELECT FROM pg_event_trigger)"), "the fence cannot cover DDL")

	app := f.session("SET ROLE writer; INSERT INTO t VALUES (1)")
	require.NoError(t, f.raise())
	f.requireFenced(pg.Exec(t.Context(), app, "INSERT INTO t VALUES (1)"), "a role with no rights in our schema")
	_, err := f.Remove(t.Context(), f.conn)
	require.NoError(t, err)
	f.exec(app, "INSERT INTO t VALUES (1)")
}

func TestRemoveLeavesNothingButOtherFences(t *testing.T) {
	f := setUp(t)
	other := f
	other.StreamID = "other"
	require.NoError(t, other.Prepare(t.Context(), f.conn))
	require.NoError(t, other.raise())

	remove := func(id string) bool {
		wasUp, err := cutover.Fence{StreamID: id}.Remove(t.Context(), f.conn)
		require.NoError(t, err)
		return wasUp
	}
	require.False(t, remove(f.StreamID))
	f.requireState(cutover.Absent)
	require.Error(t, f.raise())
	f.requireFenced(f.db.Try("INSERT INTO t VALUES (1)"), "the other fence")
	require.True(t, remove(other.StreamID))
	require.False(t, remove(other.StreamID))
	require.NoError(t, f.Lower(t.Context(), f.conn))
	require.Empty(t, pgtest.Column[string](t, f.db, `
		SELECT tgname FROM pg_trigger WHERE NOT tgisinternal UNION SELECT evtname FROM pg_event_trigger
		UNION SELECT nspname FROM pg_namespace WHERE nspname = 'pgratchet'`))

	f.StreamID = "a'b"
	require.ErrorContains(t, f.Prepare(t.Context(), f.conn), "cannot name a fence")
}
