package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// slowSQL makes a table that takes a few seconds at 1 MB a second.
const slowSQL = `
	CREATE TABLE slow (id int PRIMARY KEY, pad text);
	INSERT INTO slow SELECT n, repeat('x', 400) FROM generate_series(1, 10000) n;`

const (
	slowWrite    = "; UPDATE slow SET pad = '%[1]d' WHERE id = 2 + %[1]d %% 50"
	copyingSlow  = `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'active' AND query ~ 'COPY "public"."slow"' AND pid <> pg_backend_pid())`
	slowIsSpoilt = "count(*) = 10000 AND count(*) FILTER (WHERE pad = 'spoilt') = 1 FROM slow"
)

func TestResyncTableBesideTheStream(t *testing.T) {
	eachBudget(t, booksSQL+slowSQL, func(t *testing.T, m migration) {
		stream := m.follow()
		writes := startTraffic(t, m.Source, 1, booksWrite+slowWrite)
		m.Target.Exec(t, "UPDATE slow SET pad = 'spoilt' WHERE id = 1")
		resync := m.start("resync", "--table", "slow", "--rate-limit", "1MB")
		m.Target.Await(t, copyingSlow)
		m.Target.Await(t, "SELECT count(*) > $1 FROM entries", writes.acknowledged.Load())
		requireTrue(t, m.Target, slowIsSpoilt)
		require.Contains(t, m.status().Tables, report.Table{Name: `"public"."slow"`, State: "copying"})

		require.EqualValues(t, 10000, outcome[report.Sync](t, resync, 0).RowsCopied)
		writes.awaitMore(t)
		writes.stop()
		m.AwaitSameRows(t)
		require.False(t, stream.Exited())
	})
}

func TestKilledResyncIsFinishedBySync(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"table": {"--table", "slow"}, "all": nil} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, booksSQL+slowSQL)
			m.sync()
			m.Target.Exec(t, "UPDATE slow SET pad = 'spoilt' WHERE id = 1")
			writes := startTraffic(t, m.Source, 1, booksWrite+slowWrite)
			resync := m.start("resync", append(flags, "--rate-limit", "500kB")...)
			m.Target.Await(t, copyingSlow)
			resync.Kill(t)
			requireTrue(t, m.Target, slowIsSpoilt)
			m.refused("not_ready", "cutover", "--yes")
			m.sync()
			writes.stop()
			m.sync()
			m.RequireSame(t)
		})
	}
}

func TestResyncAllAfterTheSlotIsLost(t *testing.T) {
	m := newMigration(t, booksSQL+"CREATE UNLOGGED TABLE cache (n int); CREATE MATERIALIZED VIEW total AS SELECT sum(balance) FROM accounts")
	m.refused("stream_missing", "resync")
	m.sync()
	m.start("resync", "--table", "absent").Wait(t).Require(t, 2)
	m.Source.Exec(t, "SELECT pg_drop_replication_slot($1)", m.status().Slot.Name)
	m.Source.Exec(t, `UPDATE accounts SET balance = 2; INSERT INTO cache VALUES (1); SELECT lo_from_bytea(7001, 'new');
		DROP TABLE notes; CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE fresh (id serial PRIMARY KEY, m mood); INSERT INTO fresh (m) VALUES ('ok');
		ALTER TABLE entries ADD extra int; REFRESH MATERIALIZED VIEW total`)
	m.refused("slot_missing", "sync", "--until-caught-up")
	m.copied("resync")
	m.RequireSame(t)
	require.Equal(t, "200 new", pgtest.Value[string](t, m.Target, "SELECT sum || ' ' || encode(lo_get(7001), 'escape') FROM total"))
}
