package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// echoSQL has a trigger that would fire a second time on the target, were it not muted there.
const echoSQL = booksSQL + `
	CREATE TABLE echoes (n int);
	CREATE FUNCTION echo() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.echoes VALUES (NEW.n); RETURN NULL; END';
	CREATE TRIGGER echo AFTER INSERT ON entries FOR EACH ROW EXECUTE FUNCTION echo();
	ALTER TABLE entries ENABLE ALWAYS TRIGGER echo;`

const oneWrite = "INSERT INTO entries (account, n) VALUES (1, 0)"

func requireFenced(t *testing.T, db *pgtest.DB, statements ...string) {
	t.Helper()
	for _, sql := range append(statements, oneWrite) {
		err := db.Try(sql)
		require.True(t, isFenced(err), "%s: %v", sql, err)
	}
}

func TestCutoverUnderLoad(t *testing.T) {
	eachBudget(t, echoSQL+`
		CREATE TABLE parted (n int PRIMARY KEY) PARTITION BY LIST (n); CREATE TABLE part PARTITION OF parted DEFAULT;
		CREATE UNLOGGED TABLE cache (n int);
		CREATE MATERIALIZED VIEW total AS SELECT sum(balance) FROM accounts`, func(t *testing.T, m migration) {
		stream := m.follow()
		old := m.Source.Connect(t)
		writes := startTraffic(t, m.Source, 3, booksWrite+"; INSERT INTO cache VALUES (%[1]d); SELECT lo_create(0) WHERE %[1]d %% 50 = 0")
		result := m.cutover()
		writes.stop()
		require.Equal(t, report.Finished, result.Outcome)
		require.Positive(t, result.PauseSeconds)
		require.Empty(t, result.LateWrites)
		require.Equal(t, writes.acknowledged.Load(), pgtest.Value[int64](t, m.Target, "SELECT count(*) FROM entries"))
		m.RequireSameRows(t)
		requireTrue(t, m.Target, "sum > 0 FROM total")
		m.verify(0)
		stream.Wait(t).Require(t, 0)

		require.True(t, isFenced(pg.Exec(t.Context(), old, "SET default_transaction_read_only = off; DELETE FROM notes")))
		requireFenced(t, m.Source, "INSERT INTO part VALUES (1)", "INSERT INTO parted VALUES (1)", "TRUNCATE cache", "CREATE TABLE late ()")
		m.Target.Exec(t, oneWrite)
		requireTrue(t, m.Target, "count(*) = 1 FROM echoes WHERE n = 0")

		for _, stray := range [][]string{{"sync"}, {"resync"}, {"cutover", "--abort"}} {
			m.refused("stream_finished", stray[0], stray[1:]...)
		}
		require.Equal(t, report.Finished, m.cutover().Outcome)
		requireTrue(t, m.Source, "NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())")
		require.True(t, m.drop().FenceLifted)
		m.RequireSameSchema(t)
		requireClean(t, m.Source, m.Target)
	})
}

func TestCutoverRefusesAndAdvises(t *testing.T) {
	m := newLoneMigration(t, booksSQL+"CREATE ROLE shop LOGIN; GRANT SELECT ON accounts TO shop; ALTER ROLE shop SET work_mem = '7MB'")
	m.refused("stream_missing", "cutover", "--yes")
	m.sync()
	before := traces(t, m.Source)

	m.Source.Exec(t, "INSERT INTO notes SELECT generate_series(1, 5000)")
	m.refused("lag_too_high", "cutover", "--yes", "--max-lag", "10kB")
	m.Target.Exec(t, "ALTER TABLE entries ALTER n DROP NOT NULL")
	m.refused("schemas_differ", "cutover", "--yes")
	m.Target.Exec(t, "ALTER TABLE entries ALTER n SET NOT NULL")
	plan := outcome[struct{ Plan report.Plan }](t, m.start("cutover"), 2).Plan
	require.NotEmpty(t, plan.Steps)
	require.Equal(t, before, traces(t, m.Source))
	require.Equal(t, "streaming", m.status().Phase)

	require.Len(t, plan.Advice, 2)
	for _, advice := range plan.Advice {
		m.Target.Exec(t, advice.SQL)
	}
	require.Empty(t, m.cutover().Advice)
}

func TestCutoverWaitsForTransactions(t *testing.T) {
	m := newLoneMigration(t, booksSQL)
	m.sync()
	before := traces(t, m.Source)
	requireUnchanged := func() {
		t.Helper()
		m.Source.Exec(t, oneWrite)
		require.Equal(t, "streaming", m.status().Phase)
	}

	end := openTransaction(t, m.Source, oneWrite)
	require.Contains(t, m.refused("fence_timeout", "cutover", "--yes", "--fence-timeout", "300ms"), "process")
	requireUnchanged()
	end("PREPARE TRANSACTION 'pending'")
	require.Contains(t, m.refused("fence_timeout", "cutover", "--yes", "--fence-timeout", "300ms"), "pending")
	requireUnchanged()
	m.Source.Exec(t, "COMMIT PREPARED 'pending'")
	m.cutover("--abort")
	require.Equal(t, before, traces(t, m.Source))

	// The opposite stream's slot waits for the target's transactions, under the fence.
	end = openTransaction(t, m.Target, "SELECT pg_current_xact_id()")
	m.refused("fence_timeout", "cutover", "--yes", "--reverse", "--fence-timeout", "300ms")
	requireUnchanged()
	end("ROLLBACK")

	end = openTransaction(t, m.Source, oneWrite)
	cutover := m.start("cutover", "--yes", "--fence-timeout", "1m")
	m.Target.Await(t, "SELECT phase = 'cutting_over' FROM pgratchet.stream")
	end("COMMIT")
	cutover.Wait(t).Require(t, 0)
	m.RequireSameRows(t)
}

func TestCutoverReportsLateWrites(t *testing.T) {
	m := newMigration(t, booksSQL+"CREATE SEQUENCE tickets")
	m.sync()
	link := m.Target.Cluster.Proxy(t)
	m.to = m.Target.URLAt(link.Addr())
	stalled, cutover := link.StallAtCommit(1), m.start("cutover", "--yes")
	for !cutover.Exited() { // write past the fence between any two of its steps
		select {
		case <-stalled:
			m.Source.Exec(t, "SELECT nextval('tickets'), lo_create(0); SET session_replication_role = replica; INSERT INTO notes VALUES (1)")
			stalled = link.StallAtCommit(1)
			link.Resume()
		case <-time.After(5 * time.Millisecond):
		}
	}
	late := strings.Join(outcome[report.Cutover](t, cutover, 0).LateWrites, "; ")
	for _, what := range []string{"row changes", "large objects", "tickets"} {
		require.Contains(t, late, what)
	}
	const next = "SELECT nextval('tickets')"
	require.Greater(t, pgtest.Value[int64](t, m.Target, next), pgtest.Value[int64](t, m.Source, next))
}

func TestCutoverKilledAtEachCommit(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		side   pg.Side
		stride int
		abort  bool
	}{{pg.Target, 1, true}, {pg.Target, 2, false}, {pg.Source, 4, true}, {pg.Source, 5, false}} {
		t.Run(fmt.Sprintf("%s-abort=%t", c.side, c.abort), func(t *testing.T) {
			m := newMigration(t, echoSQL)
			m.sync()
			before := [][]string{traces(t, m.Source), traces(t, m.Target)}
			var acknowledged int64
			for n := 1; m.killAt(c.side, n, "cutover", "--yes", "--reverse") && m.status().Phase != "finished"; n += c.stride {
				if c.abort {
					require.Equal(t, report.Aborted, m.cutover("--abort").Outcome)
					require.Equal(t, before, [][]string{traces(t, m.Source), traces(t, m.Target)}, "killed at %d", n)
				}
				if err := m.Source.Try(oneWrite); c.abort || !isFenced(err) {
					require.NoError(t, err, "killed at %d", n)
					acknowledged++
				}
			}
			require.True(t, m.cutover("--reverse").Reversed)
			requireFenced(t, m.Source)
			require.Equal(t, acknowledged, pgtest.Value[int64](t, m.Target, "SELECT count(*) FROM entries"))
			m.Target.Exec(t, oneWrite)
			m.swapped().sync()
			m.RequireSameRows(t)
			requireTrue(t, m.Source, "count(*) = (SELECT count(*) FROM entries) FROM echoes")
		})
	}
}

func TestReverseAndBackAgain(t *testing.T) {
	eachBudget(t, echoSQL+"SELECT lo_from_bytea(7001, 'first'), lo_from_bytea(7002, 'doomed')", func(t *testing.T, m migration) {
		var acknowledged int64
		for round, now := range []migration{m, m.swapped(), m} {
			stream := now.follow()
			writes := startTraffic(t, now.Source, 2, booksWrite)
			now.Source.Exec(t, fmt.Sprintf("ALTER TABLE accounts ADD c%[1]d int DEFAULT 1; SELECT lo_put(7001, 0, '%[1]d'), lo_unlink(7002) WHERE %[1]d = 1", round))
			now.verify(0)
			require.True(t, now.cutover("--reverse").Reversed)
			stream.Wait(t).Require(t, 0)
			writes.stop()
			acknowledged += writes.acknowledged.Load()
			require.Equal(t, acknowledged, pgtest.Value[int64](t, now.Target, "SELECT count(*) FROM entries"))
			requireFenced(t, now.Source)
			now.verify(0)
			now.refused("stream_finished", "sync")
			require.Zero(t, now.swapped().sync().RowsCopied)
			m.RequireSameRows(t)
		}
		m.swapped().drop()
		m.RequireSameSchema(t)
		requireClean(t, m.Source, m.Target)
	})
}
