package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// largeSQL makes a table of about 24 MB, which is copied in a dozen parts.
const largeSQL = `
	CREATE TABLE large (id int PRIMARY KEY, code int UNIQUE, pad text);
	INSERT INTO large SELECT n, n, repeat('x', 360) FROM generate_series(1, 60000) n;
	CREATE INDEX ON large (length(pad));
	CREATE TABLE small (id int PRIMARY KEY);
	INSERT INTO small VALUES (1);`

// killDuringCopy returns how many rows of large the target kept.
func (m migration) killDuringCopy(command string, rows int) int64 {
	m.t.Helper()
	p := m.start(command, "--rate-limit", "6MB")
	m.Target.Await(m.t, "SELECT count(*) >= $1 FROM large", rows)
	p.Kill(m.t)
	kept := pgtest.Value[int64](m.t, m.Target, "SELECT count(*) FROM large")
	require.Less(m.t, kept, int64(59000), "the kill came too late")
	return kept
}

func TestCopyResumesInsideATable(t *testing.T) {
	eachBudget(t, largeSQL, func(t *testing.T, m migration) {
		writes := startTraffic(t, m.Source, 1, `
			UPDATE large SET pad = 'changed' WHERE id = %[1]d * 7919 %% 60000;
			UPDATE large SET id = -id WHERE id = %[1]d * 104729::int8 %% 60000 AND %[1]d %% 5 = 0;
			WITH gone AS (DELETE FROM large WHERE id = %[1]d * 31 %% 60000 AND %[1]d %% 5 = 1 RETURNING code)
			INSERT INTO large SELECT 100000 + %[1]d, code, 'heir' FROM gone`)
		// Four workers finish their parts together, a third of the table at a time.
		kept := m.killDuringCopy("sync", 15000)
		writes.awaitMore(t)
		kept = max(kept, m.killDuringCopy("sync", 30000))
		writes.awaitMore(t)
		result := m.sync()
		writes.stop()
		require.Less(t, result.RowsCopied, 60000-kept+3*writes.acknowledged.Load())
		m.sync()
		m.RequireSame(t)
	})
}

func TestCopyResumesAfterAChange(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, between string }{
		"new column":  {"", "ALTER TABLE large ADD extra int DEFAULT 7; ALTER TABLE small ADD extra text DEFAULT 'e'"},
		"rewrite":     {"", "ALTER TABLE large ALTER code TYPE int USING code + 1"},
		"moved rows":  {"", "DELETE FROM large WHERE id % 3 = 0; CLUSTER large USING large_pkey"},
		"truncate":    {"", "TRUNCATE large; INSERT INTO large VALUES (1, 1, 'only')"},
		"tables":      {"", "ALTER TABLE large RENAME TO renamed; DROP TABLE small; CREATE TABLE fresh AS SELECT 1 AS id; CREATE INDEX ON fresh (id); CREATE VIEW v AS TABLE fresh"},
		"constraints": {"", "DROP INDEX large_length_idx; CREATE INDEX ON large (code, id); ALTER TABLE small ADD FOREIGN KEY (id) REFERENCES large"},
		"no key":      {"ALTER TABLE large DROP CONSTRAINT large_pkey, DROP CONSTRAINT large_code_key", "UPDATE large SET pad = 'y' WHERE id % 1000 = 0"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, largeSQL+c.before)
			m.killDuringCopy("sync", 1)
			m.Source.Exec(t, c.between)
			m.sync()
			m.RequireSame(t)
		})
	}
}

func TestCopyKeepsItsPartsThroughAGrant(t *testing.T) {
	m := newMigration(t, largeSQL)
	kept := m.killDuringCopy("sync", 10000)
	m.Source.Exec(t, `GRANT SELECT, UPDATE (pad) ON large TO PUBLIC; COMMENT ON TABLE large IS 'c';
		ALTER TABLE large SET (autovacuum_enabled = off), ALTER pad SET STATISTICS 5`)
	require.LessOrEqual(t, m.sync().RowsCopied, 60000-kept+1)
	m.RequireSame(t)
}

// typedSQL has user-defined types in the key, and inside other types.
const typedSQL = `
	CREATE TYPE side AS ENUM ('left', 'right');
	CREATE TYPE pair AS (x int, y int, sides side[]);
	CREATE DOMAIN spot AS pair;
	CREATE TABLE large (side side, id int, at spot, pad text, PRIMARY KEY (side, id));
	INSERT INTO large SELECT (enum_range(NULL::side))[n % 2 + 1], n, ROW(n, 0, '{left}')::pair, repeat('x', 300) FROM generate_series(1, 60000) n;`

func TestCopyWhileATypeChanges(t *testing.T) {
	t.Parallel()
	const write = "UPDATE large SET pad = 'new' WHERE id < 100; DELETE FROM large WHERE id BETWEEN 200 AND 300;"
	for name, alter := range map[string]string{
		"labels swap": "ALTER TYPE side RENAME VALUE 'left' TO 'x'; ALTER TYPE side RENAME VALUE 'right' TO 'left'; ALTER TYPE side RENAME VALUE 'x' TO 'right'",
		"attributes":  "ALTER TYPE pair DROP ATTRIBUTE x, ADD ATTRIBUTE z int",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, typedSQL)
			p := m.start("sync", "--until-caught-up", "--rate-limit", "16MB")
			m.Target.Await(t, "SELECT count(*) > 0 FROM large")
			m.Source.Exec(t, write+alter)
			p.Wait(t).Require(t, 0)
			m.RequireSame(t)
		})
		t.Run(name+" in a resync", func(t *testing.T) {
			m := newLoneMigration(t, typedSQL)
			m.sync()
			p := m.start("resync", "--table", "large", "--rate-limit", "16MB")
			m.Source.Await(t, "SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'COPY %large%' AND state = 'active'")
			m.Source.Exec(t, write+alter)
			p.Wait(t).Require(t, 0)
			m.sync()
			m.RequireSame(t)
		})
	}
}

func TestCopySurvivesALostConnectionAndATruncate(t *testing.T) {
	m := newMigration(t, largeSQL)
	link := m.Source.Cluster.Proxy(t)
	m.from = m.Source.URLAt(link.Addr())
	p := m.start("sync", "--until-caught-up", "--rate-limit", "12MB")
	m.Target.Await(t, "SELECT count(*) > 0 FROM large")
	link.Cut()
	m.Target.Await(t, "SELECT count(*) > 20000 FROM large")
	m.Source.Exec(t, "TRUNCATE small; INSERT INTO small VALUES (2)")
	p.Wait(t).Require(t, 0)
	m.RequireSame(t)
}

func TestCopyKilledAtEachCommit(t *testing.T) {
	t.Parallel()
	for side, stride := range map[pg.Side]int{pg.Target: 1, pg.Source: 3} {
		t.Run(string(side), func(t *testing.T) {
			t.Parallel()
			killed := true
			for n := 1; killed && !t.Failed(); n += stride {
				killed = false
				t.Run("", func(t *testing.T) {
					m := migrationOn(t, shared.Pair(t), booksSQL+"CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM accounts;")
					killed = m.killAt(side, n, "sync", "--until-caught-up")
					m.Source.Exec(t, "UPDATE accounts SET balance = 1 WHERE id < 5; INSERT INTO entries (account, n) VALUES (1, 1); UPDATE notes SET n = 1")
					m.sync()
					m.RequireSame(t)
				})
			}
		})
	}
}

func TestResumedCopyKeepsItsPartsThroughALock(t *testing.T) {
	m := newLoneMigration(t, largeSQL)
	m.budget = 3 // one worker, which comes to large second
	kept := m.killDuringCopy("sync", 10000)
	m.Source.Exec(t, `UPDATE large SET pad = 'new' WHERE id = 1;
		CREATE TABLE larger (id int PRIMARY KEY, pad text)`)
	m.Source.Exec(t, "INSERT INTO larger SELECT n, repeat('x', 360) FROM generate_series(1, 90000) n")
	p := m.start("sync", "--until-caught-up", "--rate-limit", "16MB")
	p.AwaitLog(t, `"message":"copying"`)
	release := begin(t, m.Source, "LOCK large")
	p.AwaitLog(t, "waiting for a table that is locked")
	release("COMMIT")
	require.Less(t, outcome[report.Sync](t, p, 0).RowsCopied, 90000+60000-kept+10)
	m.RequireSame(t)
}
