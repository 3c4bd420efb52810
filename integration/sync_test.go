package integration

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestSyncCopiesStreamsAndDrops(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	sync := r.follow()
	require.Contains(t, sync.Stderr(), "REPLICA IDENTITY FULL")
	r.flows(sync)
	r.refused(r.start("drop", "--yes"), "stream_active")
	r.stop(sync)

	r.write()
	r.catchUp()
	r.start("drop", "--yes").Wait(t).Require(t, 0)
	r.RequireSame(t)
	requireNoTrace(t, r.Source)
	requireNoTrace(t, r.Target)
}

// requireNoTrace fails if a database has anything that a stream sets up.
func requireNoTrace(t *testing.T, db *pgtest.DB) {
	t.Helper()
	require.Empty(t, pgtest.Column[string](t, db, `SELECT nspname FROM pg_namespace WHERE nspname = 'pgratchet'
		UNION ALL SELECT pubname FROM pg_publication
		UNION ALL SELECT evtname FROM pg_event_trigger
		UNION ALL SELECT relname FROM pg_class WHERE relreplident = 'f'
		UNION ALL SELECT slot_name FROM pg_replication_slots WHERE database = current_database()`))
}

func TestKillBeforeCommit(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	sync := r.follow()
	lsn, release := r.block()
	r.awaitFeedback()
	r.awaitSlot("confirmed_flush_lsn <= $1", lsn)
	sync.Kill(t)
	release()
	require.Equal(t, 1, r.applied())
	r.catchUp()
}

// A commit that waits for an absent standby has happened, and sync has not heard of it.
func TestKillAfterCommit(t *testing.T) {
	t.Parallel()
	r := ownTargetRig(t, map[string]string{"synchronous_commit": "off"})
	sync := r.follow()
	lsn, release := r.block()
	alterSystem(t, r.Target, "synchronous_standby_names", "absent")
	r.Target.Exec(t, "CHECKPOINT") // it is the checkpointer that puts the setting into effect
	release()
	r.awaitWriter("wait_event = 'SyncRep'")
	r.awaitFeedback()
	r.awaitSlot("confirmed_flush_lsn <= $1", lsn)

	sync.Kill(t)
	alterSystem(t, r.Target, "synchronous_standby_names", "")
	r.Target.Await(t, "SELECT n = 2 FROM counter")
	r.catchUp()
}

func TestCommitReplyIsLost(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	proxy := r.Target.Cluster.Proxy(t)
	sync := r.follow("--target", r.Target.URLAt(proxy.Addr()))
	_, release := r.block()
	dropped := proxy.DropCommitReply("pgratchet apply")
	release()
	<-dropped
	r.flows(sync)
	require.Equal(t, 3, r.applied())
}

func TestTargetCrashUnderAsynchronousCommit(t *testing.T) {
	t.Parallel()
	r := ownTargetRig(t, map[string]string{"wal_writer_delay": "10s", "wal_writer_flush_after": "1GB"})
	r.Target.Exec(t, "CREATE ROLE hasty LOGIN SUPERUSER; ALTER ROLE hasty SET synchronous_commit = off")
	sync := r.follow("--target", r.Target.URLAs("hasty", ""))
	for range 2 {
		r.awaitSlot("confirmed_flush_lsn > $1", r.write())
		r.Target.Cluster.Crash(t)
		r.Target.Cluster.Start(t)
		r.RequireSameRows(t)
		r.flows(sync)
	}
}

func TestSIGTERMFinishesTheBatch(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	sync := r.follow()
	lsn, release := r.block()
	sync.Signal(t, syscall.SIGTERM)
	r.awaitFeedback()
	release()
	sync.Wait(t).Require(t, 0)
	require.Equal(t, 2, r.applied())
	r.awaitSlot("NOT active AND confirmed_flush_lsn > $1", lsn)
}

func TestSixtyTablesOnThreeConnections(t *testing.T) {
	t.Parallel()
	r := sharedRig(t).with("--max-connections", "3")
	eachTable := func(sql string) {
		r.Source.Exec(t, "DO $$ BEGIN FOR i IN 1..60 LOOP EXECUTE format('"+sql+"', 't' || i); END LOOP; END $$")
	}
	eachTable("CREATE TABLE %1$I (id serial PRIMARY KEY, n int UNIQUE); INSERT INTO %1$I (n) SELECT generate_series(1, 100)")
	r.requireWithinBudget(r.start("sync", "--until-caught-up"), 3)
	eachTable("UPDATE %I SET n = -n")
	r.requireWithinBudget(r.start("sync", "--until-caught-up"), 3)
	r.RequireSame(t)
}

// requireWithinBudget counts each side's ordinary connections until a process succeeds.
func (r rig) requireWithinBudget(process *pgtest.Process, budget int) {
	r.t.Helper()
	// A backend outlives its client for a moment, so only those seen twice running count.
	const sessions = `SELECT pid || ' ' || application_name FROM pg_stat_activity
		WHERE datname = current_database() AND backend_type = 'client backend' AND application_name NOT IN ('pgtest', '')`
	var before [2][]string
	var peak [2]int
	for !process.Exited() {
		for side, db := range []*pgtest.DB{r.Source, r.Target} {
			now := pgtest.Column[string](r.t, db, sessions)
			open := slices.DeleteFunc(before[side], func(session string) bool { return !slices.Contains(now, session) })
			require.LessOrEqual(r.t, len(open), budget, "%q", open)
			require.False(r.t, slices.ContainsFunc(open, func(session string) bool { return !strings.Contains(session, " pgratchet ") }), "%q", open)
			before[side], peak[side] = now, max(peak[side], len(open))
		}
	}
	process.Wait(r.t).Require(r.t, 0)
	require.NotContains(r.t, peak, 0)
}

// Slot names are cluster-wide, and stream names are not.
func TestStreamsOfOneNameShareASource(t *testing.T) {
	t.Parallel()
	first := sharedRig(t)
	second := first
	second.Target = shared.Target(t).NewDB(t)
	first.catchUp()
	second.catchUp()
	first.write()
	first.catchUp()
	first.start("drop", "--yes").Wait(t).Require(t, 0)
	second.write()
	second.catchUp()
}

// The rows of the transaction that commits last come first in the WAL.
func TestResumeBetweenInterleavedTransactions(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	r.catchUp()
	slow := r.Source.Connect(t)
	_, err := slow.Exec(t.Context(), "BEGIN; INSERT INTO journal VALUES ('slow')")
	require.NoError(t, err)
	r.write()
	r.catchUp()
	_, err = slow.Exec(t.Context(), "COMMIT")
	require.NoError(t, err)
	r.catchUp()
}
