package integration

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// What the debug log says of the route that a backlog takes.
const (
	loggedCall      = "read a part of the backlog"
	loggedFallback  = "reading through the walsender"
	loggedWrong     = "reading it again"
	loggedPlainPath = "replaying a table's changes in order"
)

// backlogRig has a stream that is caught up and stopped, and a table for bulk.
func backlogRig(t *testing.T, db *pgtest.DB) rig {
	t.Helper()
	r := newRig(t, pgtest.Pair{Source: db, Target: shared.Target(t).NewDB(t)})
	r.Source.Exec(t, "CREATE TABLE bulk (id int PRIMARY KEY, pad text)")
	r.catchUp()
	return r
}

// bulk inserts the nth range of ids. Its 20 MB are a backlog, and a large transaction, by themselves.
func bulk(n int) string {
	return fmt.Sprintf("INSERT INTO bulk SELECT %d + i, repeat('x', 1500) FROM generate_series(1, 13000) i;", n*100000)
}

// drain catches up in one attempt, and returns the debug log.
func (r rig) drain(flags ...string) string {
	r.t.Helper()
	flags = append(flags, "--until-caught-up", "--log-level", "debug", "--give-up-after", "1ms")
	log := r.start("sync", flags...).Wait(r.t).Require(r.t, 0).Stderr
	require.NotContains(r.t, log, "will try again")
	return log
}

// begin runs sql in a transaction on db, and leaves that open until end is called or the test ends.
func begin(t *testing.T, db *pgtest.DB, sql string) (end func(sql string)) {
	t.Helper()
	conn := db.Connect(t)
	end = func(sql string) {
		_, err := conn.Exec(t.Context(), sql)
		require.NoError(t, err)
	}
	end("BEGIN;" + sql)
	return end
}

// batches returns the number of changes in each commit that a debug log tells of.
func batches(log string) (sizes []int) {
	for _, match := range regexp.MustCompile(`"changes":([1-9]\d*).*"committed"`).FindAllStringSubmatch(log, -1) {
		size, _ := strconv.Atoi(match[1])
		sizes = append(sizes, size)
	}
	return sizes
}

// streamingSource is a cluster for tests that take turns: they hold transactions open.
// It has so little memory that a bulk is too large for the backlog route.
func streamingSource(t *testing.T) *pgtest.Cluster {
	t.Helper()
	if pgtest.SourceVersion(t) < 14 {
		t.Skip("a transaction is streamed before its commit only from version 14 on")
	}
	return ownDB(t, pgtest.SourceVersion(t), map[string]string{"logical_decoding_work_mem": "8MB"}).Cluster
}

func (r rig) awaitStreamed() {
	r.t.Helper()
	r.Source.Await(r.t, "SELECT stream_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = $1", r.slot())
}

func TestLargeTransactionIsAppliedAheadOfItsCommit(t *testing.T) {
	t.Parallel()
	cluster := streamingSource(t)
	for _, c := range []struct {
		name string
		// first and last are the halves of a transaction. Without last, it stays open.
		first, last string
		// interleaved commits another between them, and wrong is whether the guess must be undone.
		interleaved, wrong bool
	}{
		{name: "two in a row", first: bulk(1) + rigWrite, last: "COMMIT; BEGIN;" + bulk(2) + rigWrite + "; COMMIT"},
		{name: "released savepoint", first: rigWrite + "; SAVEPOINT s;" + bulk(1), last: "RELEASE s; COMMIT"},
		{name: "schema change", first: bulk(1) + "ALTER TABLE bulk ADD n int DEFAULT 7; CREATE TABLE late AS SELECT 1 AS id",
			last: "UPDATE bulk SET n = id WHERE id % 100 = 0; TRUNCATE late; INSERT INTO late VALUES (2); COMMIT"},
		{name: "aborted savepoint", first: "INSERT INTO bulk VALUES (0, 'kept'); SAVEPOINT s;" + bulk(1), last: "ROLLBACK TO s;" + rigWrite + "; COMMIT", wrong: true},
		{name: "another commit first", first: bulk(1), interleaved: true, last: rigWrite + "; COMMIT", wrong: true},
		{name: "schema change, and another commit first", first: "ALTER TABLE bulk ADD n int;" + bulk(1), interleaved: true, last: "COMMIT", wrong: true},
		{name: "still open", first: bulk(1), wrong: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := backlogRig(t, cluster.NewDB(t))
			r.write()
			end := begin(t, r.Source, c.first)
			if c.interleaved {
				r.write()
			}
			if c.last != "" {
				end(c.last)
				r.write()
			}
			log := r.drain()
			r.RequireSameRows(t)
			require.Equal(t, c.wrong, strings.Contains(log, loggedWrong), log)
			if !c.wrong {
				r.awaitStreamed()
			}
			if c.last == "" {
				end("COMMIT")
				r.catchUp()
			}
		})
	}

	t.Run("aborted while the target applies it", func(t *testing.T) {
		r := backlogRig(t, cluster.NewDB(t))
		release := begin(t, r.Target, "INSERT INTO bulk VALUES (105000)")
		end := begin(t, r.Source, bulk(1))
		writeElsewhere(t, r.Source) // only flushed WAL counts as a backlog
		sync := r.start("sync", "--log-level", "debug")
		r.awaitWriter("wait_event_type = 'Lock'")
		end("ROLLBACK")
		release("ROLLBACK")
		r.flows(sync)
		require.Contains(t, sync.Stderr(), loggedWrong)
	})

	t.Run("killed", func(t *testing.T) {
		r := backlogRig(t, cluster.NewDB(t))
		release := begin(t, r.Target, "SELECT FROM counter FOR UPDATE")
		r.Source.Exec(t, bulk(1)+rigWrite)
		sync := r.start("sync")
		r.awaitWriter("wait_event_type = 'Lock'")
		r.awaitStreamed()
		sync.Kill(t)
		release("ROLLBACK")
		require.Equal(t, 1, r.applied())
		require.Zero(t, pgtest.Value[int](t, r.Target, "SELECT count(*) FROM bulk"))
		r.catchUp()
	})

	t.Run("conflict, then skipped", func(t *testing.T) {
		r := backlogRig(t, cluster.NewDB(t))
		r.Target.Exec(t, "INSERT INTO bulk VALUES (105000)")
		r.write()
		r.Source.Exec(t, "INSERT INTO journal VALUES ('skipped');"+bulk(1))
		r.write()
		sync := r.start("sync", "--log-level", "debug")
		conflict := r.refused(sync, "row_duplicate")
		require.Contains(t, sync.Stderr(), loggedWrong, "only a second reading tells the commit LSN")
		require.Equal(t, 2, r.applied())

		r.drain("--skip-lsn", commitLSN(t, conflict))
		require.Equal(t, 3, r.applied())
		require.Equal(t, 1, pgtest.Value[int](t, r.Target, "SELECT count(*) FROM bulk"))
	})

	t.Run("no room for rows that were rolled back", func(t *testing.T) {
		r := backlogRig(t, cluster.NewDB(t))
		// The index stands in for a full disk. A trigger or a check would be muted.
		r.Target.Exec(t, `CREATE FUNCTION fits(id int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN IF id > 101000 THEN RAISE disk_full; END IF; RETURN true; END';
			CREATE INDEX ON bulk (fits(id))`)
		begin(t, r.Source, "INSERT INTO bulk VALUES (0, 'kept'); SAVEPOINT s;"+bulk(1))("ROLLBACK TO s; COMMIT")
		require.Contains(t, r.drain(), loggedWrong)
		r.RequireSameRows(t)
	})
}

func TestBacklogIsReadThroughSQLWhereTheSourceAllows(t *testing.T) {
	t.Parallel()
	// Each transaction writes 100 kB.
	const small = `DO $$ BEGIN FOR k IN 1..400 LOOP
		INSERT INTO bulk SELECT -100 * k - i, repeat('x', 1500) FROM generate_series(1, 65) i;` + rigWrite + `; COMMIT; END LOOP; END $$`
	for _, c := range []struct {
		// meanwhile runs in a transaction that is open until the stream has given up on SQL.
		name, before, after, meanwhile string
		fallback                       bool
	}{
		{name: "small transactions", after: rigWrite},
		{name: "a large one after them", after: bulk(1) + rigWrite},
		{name: "no spare slot", before: "SELECT pg_create_physical_replication_slot('other')", after: rigWrite, fallback: true},
		{name: "little temporary space", before: "ALTER ROLE ALL SET temp_file_limit = '1MB'", after: rigWrite, fallback: true},
		{name: "a call that takes too long", after: rigWrite, meanwhile: "LOCK pg_publication_rel", fallback: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := backlogRig(t, ownDB(t, pgtest.SourceVersion(t), map[string]string{"max_replication_slots": "2"}))
			if c.before != "" {
				r.Source.Exec(t, c.before)
			}
			r.Source.Exec(t, small)
			r.Source.Exec(t, c.after)
			goal := r.write()

			release := begin(t, r.Source, c.meanwhile)
			sync := r.start("sync", "--log-level", "debug")
			if c.meanwhile != "" {
				sync.AwaitLog(t, loggedFallback)
			}
			release("ROLLBACK")
			r.awaitSlot("confirmed_flush_lsn > $1", goal)
			r.flows(sync)
			require.Equal(t, c.fallback, strings.Contains(sync.Stderr(), loggedFallback), sync.Stderr())
			require.Equal(t, !c.fallback, strings.Contains(sync.Stderr(), loggedCall), sync.Stderr())
			require.Zero(t, pgtest.Value[int](t, r.Source, "SELECT count(*) FROM pg_replication_slots WHERE temporary"))
			r.stop(sync)
		})
	}
}

// behind runs sql, and then writes enough other WAL that the stream reads it as a backlog, all at once.
func (r rig) behind(sql string) {
	r.t.Helper()
	r.Source.Exec(r.t, sql)
	r.Source.Cluster.DB("postgres").Exec(r.t, "SELECT pg_logical_emit_message(true, 'test', repeat('x', 17 << 20))")
}

func TestUniqueValuesChangeHandsWithinABatch(t *testing.T) {
	t.Parallel()
	cluster := ownDB(t, pgtest.SourceVersion(t), nil).Cluster
	// Each pair of rows swaps its values by way of their negatives.
	swap := func(rows int) string {
		return fmt.Sprintf("UPDATE seat SET place = -place WHERE id <= %[1]d; UPDATE seat SET place = ((-place - 1) # 1) + 1 WHERE id <= %[1]d; COMMIT;", rows)
	}
	for _, c := range []struct {
		name, sql string
		plain     bool
	}{
		{"many rows go step by step", swap(1000), false},
		{"with keys that change, rows that come and go", swap(1000) +
			"UPDATE seat SET id = -id WHERE id > 900; DELETE FROM seat WHERE id <= 100 AND id > 0; INSERT INTO seat SELECT 900 + i, i FROM generate_series(1, 100) i; COMMIT;", false},
		{"hot rows go in order", "FOR n IN 0..300 LOOP " + swap(2) + " END LOOP;", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, pgtest.Pair{Source: cluster.NewDB(t), Target: shared.Target(t).NewDB(t)})
			r.Source.Exec(t, "CREATE TABLE seat (id int PRIMARY KEY, place int UNIQUE); INSERT INTO seat SELECT i, i FROM generate_series(1, 1000) i")
			r.catchUp()
			r.behind("DO $$ BEGIN " + c.sql + rigWrite + "; END $$")
			log := r.drain()
			r.RequireSameRows(t)
			require.Equal(t, c.plain, strings.Contains(log, loggedPlainPath), log)
			require.Regexp(t, r.Target.Name+` pgratchet apply ERROR: .*"seat_place_key"`, r.Target.Cluster.Log(t), "the net changes collide")
		})
	}
}

func TestBatchesShrinkToFitTheLockTable(t *testing.T) {
	t.Parallel()
	const tables = 120
	each := func(sql string) string {
		return fmt.Sprintf("DO $$ BEGIN FOR n IN 1..%d LOOP EXECUTE format('%s', n); COMMIT; END LOOP; END $$", tables, sql)
	}
	r := newRig(t, pgtest.StartPair(t, map[string]string{"max_locks_per_transaction": "10", "autovacuum": "off"}))
	r.Source.Exec(t, each("CREATE TABLE t%1$s (id int PRIMARY KEY, n int); INSERT INTO t%1$s VALUES (1, 0)"))
	r.catchUp()
	// This leaves room for 100 locks, and an update takes two.
	_, err := r.Target.Connect(t).Exec(t.Context(), `DO $$ BEGIN
		BEGIN PERFORM pg_advisory_lock(i) FROM generate_series(1, 1000000) i; EXCEPTION WHEN out_of_memory THEN END;
		PERFORM pg_advisory_unlock(i) FROM generate_series(1, 100) i; END $$`)
	require.NoError(t, err)
	r.behind(each("UPDATE t%s SET n = n + 1"))

	sizes, total := batches(r.drain()), 0
	for _, size := range sizes {
		total += size
	}
	require.Equal(t, tables, total, "each change once, in %v", sizes)
	require.Contains(t, r.Target.Cluster.Log(t), "pgratchet apply ERROR:  out of shared memory")
	r.RequireSameRows(t)
}

// applyWith applies a stream's changes up to goal with an Applier of the test's own.
func (r rig) applyWith(cfg apply.Config, goal identity.LSN, made func(*apply.Applier)) {
	r.t.Helper()
	t, ctx, conn := r.t, r.t.Context(), r.Target.Connect(r.t)
	defer conn.Close(ctx)
	var err error
	cfg.Stream, err = position.Find(ctx, conn, "default")
	require.NoError(t, err)
	pos, err := position.Read(ctx, conn, cfg.Stream.ID)
	require.NoError(t, err)
	cfg.ChunkBytes, cfg.OnCommit = 32<<20, func(position.Position, int) {}
	applier, err := apply.New(ctx, conn, pos, cfg)
	require.NoError(t, err)
	made(applier)

	endpoint, err := pg.ParseEndpoint(pg.Source, r.Source.URL)
	require.NoError(t, err)
	link, err := source.Dial(ctx, endpoint.Hosts()[0], time.Minute)
	require.NoError(t, err)
	r.awaitSlot("NOT active")
	slot, control := r.slot(), r.Source.Connect(t).PgConn()
	stream, err := source.Open(ctx, link, source.Config{
		Pin: cfg.Stream.Pin, Slot: slot, Publications: []string{slot}, From: pos.LSN, Last: pos.Last, Cautious: true, QueueBytes: 32 << 20,
		ReadSlot: func(ctx context.Context) (source.SlotState, error) { return source.ReadSlot(ctx, control, slot) },
	})
	require.NoError(t, err)
	defer stream.Close()
	for applier.Position().LSN < goal {
		require.NoError(t, applier.Step(ctx, stream, goal))
	}
}

func TestReadAhead(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.Source.Exec(t, "CREATE TABLE far (a int, b text, n int, PRIMARY KEY (b, a)); INSERT INTO far SELECT i, i, 0 FROM generate_series(1, 3000) i")
	r.catchUp()
	update := func() identity.LSN {
		r.Source.Exec(t, "UPDATE far SET n = n + 1")
		return pgtest.Value[identity.LSN](t, r.Source, "SELECT pg_current_wal_flush_lsn()")
	}

	// Cold is optional.
	r.applyWith(apply.Config{}, update(), func(*apply.Applier) {})
	r.RequireSameRows(t)

	// The batch waits for a row, so that its reading is not dropped before it is taken.
	blocker, reader, read := r.Target.Connect(t), r.Target.Connect(t), make(chan error, 1)
	require.NoError(t, pg.Exec(t.Context(), blocker, "BEGIN; SELECT FROM far LIMIT 1 FOR UPDATE"))
	r.applyWith(apply.Config{Cold: func() bool { return true }}, update(), func(applier *apply.Applier) {
		go func() {
			defer blocker.Close(t.Context())
			select {
			case reading := <-applier.Readings():
				read <- reading.Read(t.Context(), reader)
			case <-time.After(pgtest.Patience):
				read <- errors.New("no reading was offered")
			}
		}()
	})
	require.NoError(t, <-read)
	r.RequireSameRows(t)
	// Read hides the server's errors, so count what it fetched. A session reports that when it ends.
	require.NoError(t, reader.Close(t.Context()))
	r.Target.Await(t, "SELECT idx_scan >= 3 * 3000 FROM pg_stat_user_tables WHERE relname = 'far'")
}
