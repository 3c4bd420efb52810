package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

const (
	loggedOverlap = "the halves of a batch overlapped"
	loggedWhole   = "the halves of a batch could not overlap"
	// overlapWrites make a batch that is worth halving.
	overlapWrites = 2000
	// dawdleSQL makes a row of slow take the target a second, so that a second half gets ahead of the first.
	dawdleSQL = `CREATE FUNCTION dawdle(id int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1); RETURN id; END';
		CREATE INDEX ON slow (dawdle(id))`
)

// overlapRig has a backlog of rig writes, each with a new row of item, between the statements first and last.
func overlapRig(t *testing.T, cluster *pgtest.Cluster, first, last string) rig {
	t.Helper()
	r := newRig(t, pgtest.Pair{Source: cluster.NewDB(t), Target: shared.Target(t).NewDB(t)})
	r.Source.Exec(t, "CREATE TABLE slow (id int PRIMARY KEY); CREATE TABLE item (id numeric PRIMARY KEY, pad text)")
	r.catchUp()
	r.Target.Exec(t, dawdleSQL)
	r.behind(fmt.Sprintf(`DO $$ BEGIN SET synchronous_commit = off; INSERT INTO slow VALUES (1); %s;
		FOR i IN 1..%d LOOP
			IF i = %[2]d THEN %s; END IF;
			INSERT INTO item VALUES (i, repeat('x', 500)); %s; COMMIT;
		END LOOP; END $$`, first, overlapWrites, last, rigWrite))
	return r
}

// With one pooled connection, the copies before and after the overlap use the one that it borrowed.
func TestOverlapLeavesItsConnectionUsable(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	r.Source.Exec(t, "CREATE TABLE slow (id int PRIMARY KEY); CREATE TABLE item (id int PRIMARY KEY, pad text)")
	sync := r.follow("--max-connections", "3", "--log-level", "debug")
	r.Target.Exec(t, dawdleSQL)
	_, release := r.block()
	r.Source.Exec(t, "INSERT INTO slow VALUES (1)")
	r.Source.Exec(t, "DO $$ BEGIN FOR n IN 0..19 LOOP INSERT INTO item SELECT 1000 * n + i, repeat('x', 200) FROM generate_series(1, 1000) i; COMMIT; END LOOP; END $$")
	r.awaitSlot("(SELECT write_lsn > $1 FROM pg_stat_replication WHERE pid = active_pid)", r.write())
	release()
	r.flows(sync)
	require.Contains(t, sync.Stderr(), loggedOverlap)
	r.Source.Exec(t, "ALTER TABLE item ADD luck float8 DEFAULT random()")
	r.flows(sync)
}

func TestHalvesOfABatchOverlap(t *testing.T) {
	t.Parallel()
	cluster := ownDB(t, pgtest.SourceVersion(t), nil).Cluster
	const nothing = "NULL"

	t.Run("within the least budget", func(t *testing.T) {
		r := overlapRig(t, cluster, nothing, "DELETE FROM item WHERE id = 1")
		log := r.drain("--max-connections", "3")
		require.Contains(t, log, loggedOverlap)
		require.Len(t, batches(log), 2)
		r.RequireSameRows(t)
	})

	t.Run("the second gives way if the first needs its key", func(t *testing.T) {
		r := overlapRig(t, cluster, "INSERT INTO item VALUES (0.5)", "DELETE FROM item WHERE id = 0.5; INSERT INTO item VALUES (0.50)")
		require.Contains(t, r.drain(), loggedWhole)
		r.RequireSameRows(t)
	})

	t.Run("the second does not commit before the first", func(t *testing.T) {
		r := overlapRig(t, cluster, nothing, nothing)
		release := begin(t, r.Target, "INSERT INTO item VALUES (1)")
		sync := r.start("sync", "--log-level", "debug")
		r.awaitWriter("wait_event_type = 'Lock'")
		r.Target.Await(t, "SELECT query = 'ROLLBACK' FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgratchet overlap'")
		require.Zero(t, pgtest.Value[int](t, r.Target, "SELECT count(*) FROM item"))
		release("ROLLBACK")
		r.flows(sync)
	})

	t.Run("a conflict in the second stops at its own transaction", func(t *testing.T) {
		r := overlapRig(t, cluster, nothing, nothing)
		r.Target.Exec(t, "INSERT INTO item VALUES (1500)")
		require.Contains(t, r.refused(r.start("sync"), "row_duplicate").Cause, "(id)=(1500)")
		require.Equal(t, 1500, r.applied())
	})

	t.Run("killed between the commits", func(t *testing.T) {
		r := overlapRig(t, cluster, nothing, "UPDATE slow SET id = 2")
		sync := r.start("sync")
		r.Target.Await(t, "SELECT n > 1 FROM counter")
		sync.Kill(t)
		require.InDelta(t, overlapWrites/2, r.applied(), 10)
		r.catchUp()
	})

	t.Run("the reply to the second commit is lost", func(t *testing.T) {
		r := overlapRig(t, cluster, nothing, nothing)
		link := r.Target.Cluster.Proxy(t)
		dropped := link.DropCommitReply("pgratchet overlap")
		r.with("--target", r.Target.URLAt(link.Addr())).catchUp()
		select {
		case <-dropped:
		default:
			t.Error("the second half did not commit")
		}
	})
}
