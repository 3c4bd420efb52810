package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// quietSQL adds rows that booksWrite leaves alone, so the stream never trips over them.
const quietSQL = booksSQL + "INSERT INTO accounts SELECT generate_series(1000, 1999), 0; INSERT INTO notes VALUES (9), (9), (9);"

func TestVerifyUnderLoad(t *testing.T) {
	eachBudget(t, quietSQL, func(t *testing.T, m migration) {
		m.sync()
		writes := startTraffic(t, m.Source, 2, booksWrite)
		m.verify(0)
		stream := m.follow()
		for range 3 {
			require.Equal(t, 3, m.verify(0).TablesCompared)
		}

		m.Target.Exec(t, `DELETE FROM accounts WHERE id = 1001; UPDATE accounts SET balance = 1 WHERE id = 1002; INSERT INTO accounts VALUES (2000, 0);
			DELETE FROM notes WHERE ctid = (SELECT min(ctid) FROM notes WHERE n = 9)`)
		found := m.verify(4).Tables
		require.Len(t, found, 2)
		require.ElementsMatch(t, []report.RowDifference{
			{Kind: "missing", Key: "(id)=(1001)"}, {Kind: "changed", Key: "(id)=(1002)"}, {Kind: "extra", Key: "(id)=(2000)"},
		}, found[0].Rows)
		require.EqualValues(t, 1, found[1].Missing)

		const untouched = "SELECT xmin::text FROM accounts WHERE id = 1500"
		before := pgtest.Value[string](t, m.Target, untouched)
		require.Len(t, m.verify(0, "--repair").Tables, 2)
		require.Equal(t, before, pgtest.Value[string](t, m.Target, untouched))
		require.Empty(t, m.verify(0).Tables)
		writes.stop()
		m.AwaitSameRows(t)
		require.False(t, stream.Exited())
	})
}

func TestVerifyWaitsForALongTransactionAndMayDie(t *testing.T) {
	m := newLoneMigration(t, quietSQL)
	stream := m.follow()
	writes := startTraffic(t, m.Source, 1, booksWrite)
	awaitStream := func() {
		writes.awaitMore(t)
		m.Target.Await(t, "SELECT count(*) >= $1 FROM entries", writes.acknowledged.Load())
	}
	end := openTransaction(t, m.Source, "UPDATE accounts SET balance = 7 WHERE id = 1000")

	doomed := m.start("verify")
	stream.AwaitLog(t, "stepping aside")
	awaitStream()
	doomed.Kill(t)
	awaitStream()

	patient := m.start("verify")
	awaitStream()
	end("COMMIT")
	require.True(t, outcome[report.Verify](t, patient, 0).Equal)
	awaitStream()
}

func TestRepairFreesAStuckStream(t *testing.T) {
	m := newMigration(t, quietSQL)
	m.sync()
	m.Target.Exec(t, "DELETE FROM accounts WHERE id = 1001; INSERT INTO entries VALUES (1, 1, -1); DELETE FROM notes WHERE n = 9")
	m.Source.Exec(t, "UPDATE accounts SET balance = 5 WHERE id = 1001")
	writes := startTraffic(t, m.Source, 1, booksWrite)
	m.start("sync", "--until-caught-up").Wait(t).Require(t, 3)
	require.Len(t, m.verify(0, "--repair").Tables, 3)
	writes.stop()
	require.Zero(t, m.sync().RowsCopied)
	m.RequireSame(t)
}

func TestRepairKilledAtEachCommit(t *testing.T) {
	m := newMigration(t, quietSQL)
	m.sync()
	for n, killed := 1, true; killed; n += 3 {
		m.Target.Exec(t, "DELETE FROM accounts WHERE id IN (1001, 1002)")
		m.Source.Exec(t, "UPDATE accounts SET balance = balance + 1 WHERE id IN (1, 1001)")
		killed = m.killAt(pg.Target, n, "verify", "--repair")
		m.verify(0, "--repair")
		m.RequireSameRows(t)
	}
}

func TestVerifyComparesSchemaAndLaterTheRest(t *testing.T) {
	m := newMigration(t, booksSQL+"CREATE UNLOGGED TABLE cache (n int); CREATE INDEX by_n ON entries (n)")
	m.sync()
	m.Source.Exec(t, "INSERT INTO cache VALUES (1); SELECT nextval('entries_id_seq'), lo_from_bytea(7001, 'new')")
	m.verify(0)

	m.Target.Exec(t, "DROP INDEX by_n")
	require.Contains(t, m.verify(4, "--repair").Schema[0].Object, "by_n")
	m.Target.Exec(t, "CREATE INDEX by_n ON entries (n)")

	m.cutover()
	m.verify(0)
	m.Target.Exec(t, "DELETE FROM cache; SELECT setval('entries_id_seq', 1, false), lo_unlink(7001)")
	found := m.verify(4)
	require.Len(t, found.Tables, 1)
	require.Len(t, found.Other, 2)
	m.refused("stream_finished", "verify", "--repair")
}
