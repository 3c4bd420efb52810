package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// newPlainMigration runs as a role with exactly the grants that docs/source.md lists.
// The servers are 15 or later, since before that only a superuser may act as a replica.
func newPlainMigration(t *testing.T, setup string) migration {
	t.Helper()
	t.Parallel()
	pair := pgtest.Pair{
		Source: pgtest.Start(t, pgtest.Options{Version: max(15, pgtest.SourceVersion(t))}).NewDB(t),
		Target: pgtest.Start(t, pgtest.Options{Version: max(15, pgtest.TargetVersion(t))}).NewDB(t),
	}
	for _, db := range []*pgtest.DB{pair.Source, pair.Target} {
		db.Exec(t, fmt.Sprintf(`CREATE ROLE app; ALTER DATABASE %[1]s OWNER TO app;
			CREATE ROLE mover LOGIN IN ROLE app; GRANT CREATE, TEMPORARY ON DATABASE %[1]s TO mover`, db.Name))
	}
	pair.Source.Exec(t, "ALTER ROLE mover REPLICATION")
	pair.Target.Exec(t, "GRANT SET ON PARAMETER session_replication_role TO mover")
	m := migrationOn(t, pair, "SET ROLE app;"+setup)
	m.from, m.to = pair.Source.URLAs("mover", ""), pair.Target.URLAs("mover", "")
	return m
}

func TestMigrationWithoutASuperuser(t *testing.T) {
	m := newPlainMigration(t, booksSQL+`
		CREATE EXTENSION citext;
		CREATE SCHEMA own; CREATE UNLOGGED TABLE own.cache (k citext); INSERT INTO own.cache VALUES ('k');
		CREATE MATERIALIZED VIEW total AS SELECT sum(balance) FROM accounts;
		SELECT lo_from_bytea(7001, 'object')`)
	m.start("check").Wait(t).Require(t, 0)
	writes := startTraffic(t, m.Source, 1, booksWrite)
	stream := m.follow()
	require.False(t, m.status().FollowsSchema)
	m.Target.Exec(t, "INSERT INTO accounts VALUES (1000, 0)")
	m.verify(4)
	m.verify(0, "--repair")
	m.copied("resync", "--table", "entries")
	m.cutover()
	stream.Wait(t).Require(t, 0)
	writes.stop()
	require.Equal(t, writes.acknowledged.Load(), pgtest.Value[int64](t, m.Target, "SELECT count(*) FROM entries"))
	m.verify(0)
	require.True(t, m.drop().FenceLifted)
	m.RequireSameSchema(t)
	m.RequireSameRows(t)
	requireClean(t, m.Source, m.Target)
}

func TestAppendOnlyTableWithoutASuperuser(t *testing.T) {
	m := newPlainMigration(t, "CREATE TABLE audit (id serial PRIMARY KEY); INSERT INTO audit DEFAULT VALUES; REVOKE UPDATE, DELETE, TRUNCATE ON audit FROM app")
	m.sync()
	m.Source.Exec(t, "INSERT INTO audit DEFAULT VALUES")
	m.sync()
	m.RequireSameRows(t)
	require.Contains(t, m.refused("missing_privilege", "resync", "--table", "audit"), "GRANT ALL")
	m.Target.Exec(t, "GRANT ALL ON audit TO mover")
	m.sync()
	m.RequireSameRows(t)
}

func TestSequenceThatMayNotBeSetIsRefused(t *testing.T) {
	m := newPlainMigration(t, "CREATE TABLE t (id serial PRIMARY KEY)")
	m.Target.Exec(t, "CREATE SEQUENCE theirs; CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval('theirs')); ALTER TABLE t OWNER TO app")
	require.Contains(t, m.refused("missing_privilege", "sync"), "GRANT ALL ON public.theirs")
	requireClean(t, m.Source, m.Target)
}

func TestReverseWithoutASuperuser(t *testing.T) {
	m := newPlainMigration(t, booksSQL)
	m.sync()
	m.refused("cannot_reverse", "cutover", "--reverse", "--yes")
	m.Source.Exec(t, "GRANT SET ON PARAMETER session_replication_role TO mover")
	m.Target.Exec(t, "ALTER ROLE mover REPLICATION")
	m.cutover("--reverse")
	m.Target.Exec(t, fmt.Sprintf(booksWrite, 1)+"; UPDATE notes SET n = 9")
	m.swapped().cutover()
	m.RequireSameRows(t)
	m.refused("stream_finished", "cutover", "--yes") // its target is no longer the primary
	m.swapped().drop()
	requireClean(t, m.Source, m.Target)
}

func TestSchemaChangesWithoutEventTriggers(t *testing.T) {
	m := newPlainMigration(t, booksSQL)
	m.sync()
	for i, c := range []struct{ change, table string }{
		{"ALTER TABLE accounts ADD extra int DEFAULT 5", "accounts"},
		{"ALTER TABLE accounts ALTER balance TYPE int USING balance + 100", "accounts"},
		{"ALTER TABLE accounts DROP extra; ALTER TABLE accounts ADD extra int", "accounts"},
		{"CREATE TABLE fresh (id serial, n int); INSERT INTO fresh (n) VALUES (1)", "fresh"},
		{"ALTER TABLE fresh RENAME TO renamed", "renamed"},
		{"DROP TABLE renamed", `"public"."renamed"`},
	} {
		m.Source.Exec(t, "SET ROLE app;"+c.change)
		if i%2 == 0 { // the others leave no trace in the stream
			m.Source.Exec(t, fmt.Sprintf(booksWrite, i))
		}
		require.Contains(t, m.refused("schema_changed", "sync", "--until-caught-up"), "resync --table", c.change)
		m.copied("resync", "--table", c.table)
		m.Source.Exec(t, fmt.Sprintf(booksWrite, i))
		m.sync()
		m.RequireSame(t)
	}

	stream := m.follow()
	m.Source.Exec(t, "ALTER TABLE accounts ALTER balance TYPE int USING -balance")
	require.Contains(t, stream.Wait(t).Require(t, 3).Stdout, "accounts")
	m.refused("schema_changed", "cutover", "--yes")
	m.copied("resync", "--table", "accounts")

	m.Source.Exec(t, "CREATE INDEX ON entries (n)")
	m.sync()
	require.Len(t, m.status().Drift, 1)
	m.refused("schemas_differ", "cutover", "--yes")
}

func TestCopyByAReaderWhoMayCreateRoles(t *testing.T) {
	m := newPlainMigration(t, booksSQL+`RESET ROLE; CREATE ROLE keeper; CREATE SCHEMA kept AUTHORIZATION keeper;
		CREATE TABLE kept.t AS SELECT 1 AS n; ALTER TABLE kept.t OWNER TO keeper;
		ALTER ROLE mover NOREPLICATION; REVOKE app FROM mover; GRANT pg_read_all_data TO mover`)
	m.refused("missing_privilege", "copy")
	m.Target.Exec(t, "ALTER ROLE mover CREATEROLE")
	require.Equal(t, []string{"keeper"}, m.copied("copy").RolesCreated)
	m.RequireSame(t)
}

func TestMissingGrantsAreRefused(t *testing.T) {
	m := newPlainMigration(t, booksSQL+"ALTER TABLE accounts ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")
	m.refused("row_security", "sync")
	for _, db := range []*pgtest.DB{m.Source, m.Target} {
		db.Exec(t, "ALTER ROLE mover BYPASSRLS")
	}
	for _, c := range []struct {
		db            *pgtest.DB
		revoke, grant string
	}{
		{m.Source, "ALTER ROLE mover NOREPLICATION", "ALTER ROLE mover REPLICATION"},
		{m.Source, "REVOKE app FROM mover; GRANT SELECT ON accounts, entries, notes, entries_id_seq TO mover", "GRANT app TO mover"},
		{m.Target, "REVOKE SET ON PARAMETER session_replication_role FROM mover", "GRANT SET ON PARAMETER session_replication_role TO mover"},
		{m.Target, "REVOKE app FROM mover", "GRANT app TO mover"},
	} {
		c.db.Exec(t, c.revoke)
		m.start("sync", "--until-caught-up").Wait(t).Require(t, 3)
		requireClean(t, m.Source, m.Target)
		c.db.Exec(t, c.grant)
	}
	m.sync()
	m.RequireSame(t)
}
