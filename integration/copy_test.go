package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// wholeSQL has one of most things that a database can hold.
const wholeSQL = `
	CREATE ROLE keeper LOGIN CREATEDB;
	CREATE ROLE "Odd ""reader";
	CREATE EXTENSION citext;
	CREATE SCHEMA app AUTHORIZATION keeper;
	CREATE TYPE app.mood AS ENUM ('low', 'high');
	CREATE DOMAIN app.positive AS int CHECK (VALUE > 0);
	CREATE FUNCTION app.twice(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 * 2';
	CREATE TABLE app.people (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name citext UNIQUE, mood app.mood, age app.positive,
		doubled int GENERATED ALWAYS AS (app.twice(age)) STORED);
	INSERT INTO app.people (name, mood, age) VALUES ('Ann', 'high', 30), ('Bo', 'low', 4);
	ALTER TABLE app.people ADD CHECK (age > 10) NOT VALID, OWNER TO keeper, ENABLE ROW LEVEL SECURITY;
	CREATE POLICY adults ON app.people TO "Odd ""reader" USING (age > 17);
	GRANT SELECT (name) ON app.people TO "Odd ""reader";
	ALTER DEFAULT PRIVILEGES FOR ROLE keeper GRANT SELECT ON TABLES TO "Odd ""reader";
	COMMENT ON TABLE app.people IS 'it''s; -- a comment';
	CREATE TABLE app.events (at int PRIMARY KEY, who int REFERENCES app.people) PARTITION BY RANGE (at);
	CREATE TABLE app.early PARTITION OF app.events FOR VALUES FROM (0) TO (10);
	CREATE TABLE app.late PARTITION OF app.events DEFAULT;
	CREATE INDEX ON app.events (who);
	INSERT INTO app.events VALUES (1, 1), (11, 2);
	CREATE TABLE parent (n int); CREATE TABLE child () INHERITS (parent);
	INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2);
	CREATE UNLOGGED TABLE cache (k serial PRIMARY KEY); INSERT INTO cache DEFAULT VALUES;
	CREATE VIEW app.names AS SELECT name FROM app.people;
	CREATE MATERIALIZED VIEW app.z_counted AS SELECT count(*) AS n FROM app.names;
	CREATE MATERIALIZED VIEW app.a_doubled AS SELECT n * 2 AS n FROM app.z_counted;
	CREATE UNIQUE INDEX ON app.z_counted (n);
	CREATE MATERIALIZED VIEW app.empty AS SELECT 1 AS n WITH NO DATA;
	CREATE SEQUENCE app.tickets; SELECT setval('app.tickets', 41);
	SELECT lo_from_bytea(7001, 'a large object');
	ALTER LARGE OBJECT 7001 OWNER TO keeper;`

func (m migration) requireWhole() {
	m.t.Helper()
	m.RequireSame(m.t)
	const rest = `SELECT lo_get(7001), (SELECT lomowner::regrole FROM pg_largeobject_metadata), (TABLE app.a_doubled), (TABLE cache),
		(SELECT relispopulated FROM pg_class WHERE oid = 'app.empty'::regclass)`
	m.requireAlike(rest, rest)
}

func TestWholeDatabase(t *testing.T) {
	m := newLoneMigration(t, wholeSQL)
	require.Equal(t, []string{`Odd "reader`, "keeper"}, m.sync().RolesCreated)
	m.requireWhole()
	requireTrue(t, m.Target, "NOT (rolcanlogin OR rolcreatedb) FROM pg_roles WHERE rolname = 'keeper'")
	require.Len(t, m.status().NotStreamed, 5, "the unlogged table, three views and the large objects")
	m.verify(0)

	m.follow()
	m.Source.Exec(t, "SELECT setval('app.tickets', 99)")
	m.Target.Await(t, "SELECT last_value = 99 FROM app.tickets")
	m.cutover()
	m.verify(0)
	m.drop()
	m.RequireSameSchema(t)
	requireClean(t, m.Source, m.Target)
}

func TestNoOwnerAndPublications(t *testing.T) {
	m := newLoneMigration(t, wholeSQL+`
		CREATE PUBLICATION theirs FOR TABLE app.people;
		CREATE SUBSCRIPTION theirs CONNECTION '' PUBLICATION theirs WITH (connect = false, slot_name = NONE)`)
	require.Equal(t, []string{`Odd "reader`}, m.sync("--no-owner").RolesCreated, "a policy needs its role")
	m.RequireSameRows(t)
	requireTrue(t, m.Target, "pg_get_userbyid(relowner) = current_user AND relacl IS NULL FROM pg_class WHERE oid = 'app.people'::regclass")
	requireTrue(t, m.Target, "NOT EXISTS (SELECT FROM pg_publication UNION ALL SELECT FROM pg_subscription UNION ALL SELECT FROM pg_event_trigger)")
	m.verify(0)
	m.cutover()
}

func TestMissingTablespace(t *testing.T) {
	t.Parallel()
	source := pgtest.Start(t, pgtest.Options{Settings: map[string]string{"allow_in_place_tablespaces": "on"}}).NewDB(t)
	source.Exec(t, "CREATE TABLESPACE fast LOCATION ''")
	m := migrationOn(t, pgtest.Pair{Source: source, Target: shared.Target(t).NewDB(t)},
		"CREATE TABLE t (id int PRIMARY KEY USING INDEX TABLESPACE fast) TABLESPACE fast; INSERT INTO t VALUES (1)")
	require.Equal(t, []string{"fast"}, m.sync().TablespacesMissing)
	m.RequireSameRows(t)
	m.verify(0)
}

func TestCopyWithoutASlot(t *testing.T) {
	t.Parallel()
	primary := pgtest.Start(t, pgtest.Options{Version: pgtest.SourceVersion(t), Settings: map[string]string{"wal_level": "replica"}})
	target := pgtest.Start(t, pgtest.Options{Version: pgtest.TargetVersion(t)})
	m := migrationOn(t, pgtest.Pair{Source: primary.NewDB(t), Target: target.NewDB(t)}, wholeSQL+booksSQL)
	m.refused("wal_level", "sync")
	m.copied("copy")
	m.requireWhole()
	m.verify(0)
	requireClean(t, m.Source, m.Target)
	m.refused("target_not_empty", "copy")

	standby := primary.Standby(t, nil).DB(m.Source.Name)
	startTraffic(t, m.Source, 1, booksWrite)
	standby.Await(t, "SELECT count(*) > 0 FROM entries")
	m.Target = target.NewDB(t)
	m.from, m.to = standby.URL, m.Target.URL
	require.Equal(t, []string{`"public"."cache"`}, m.copied("copy").TablesLeftEmpty)
	m.RequireSameSchema(t)
	requireTrue(t, m.Target, "sum(balance) > 0 AND sum(balance) = (SELECT count(*) FROM entries) FROM accounts")
	requireClean(t, m.Target)
	standby.Await(t, "SELECT count(*) > $1 FROM entries", pgtest.Value[int](t, m.Target, "SELECT count(*) FROM entries"))
	require.Empty(t, m.verify(4).Schema, "only the rows written since differ")
}

func TestKilledCopyStartsOver(t *testing.T) {
	m := newMigration(t, wholeSQL+largeSQL+"CREATE VIEW v AS SELECT 1 AS n; GRANT SELECT ON small TO PUBLIC")
	m.killDuringCopy("copy", 1)
	m.Source.Exec(t, `UPDATE large SET pad = 'new' WHERE id < 100; ALTER TABLE small ADD extra int DEFAULT 1; CREATE TABLE fresh (id int PRIMARY KEY);
		CREATE OR REPLACE VIEW v AS SELECT 2 AS n; REVOKE SELECT ON small FROM PUBLIC; ALTER TABLE large ALTER pad SET DEFAULT 'd'`)
	require.Contains(t, m.start("check").Wait(t).Require(t, 3).Stdout, "copy_unfinished")
	m.refused("copy_unfinished", "copy", "--table", "small")
	m.refused("copy_unfinished", "sync")
	require.NotContains(t, m.start("copy").Wait(t).Require(t, 0).Stderr, "not followed")
	m.RequireSame(t)
	requireClean(t, m.Source, m.Target)
}

// A table of a few pages is copied after a large one, unlike a tiny one.
const stagingSQL = largeSQL + "CREATE TABLE staging AS SELECT n FROM generate_series(1, 9000) n;"

func TestCopyWaitsOutALock(t *testing.T) {
	m := newLoneMigration(t, stagingSQL)
	p := m.start("copy", "--rate-limit", "12MB")
	m.Target.Await(t, "SELECT count(*) > 0 FROM large")
	release := begin(t, m.Source, "LOCK staging")
	p.AwaitLog(t, "waiting for a table that is locked")
	release("COMMIT")
	require.NotContains(t, p.Wait(t).Require(t, 0).Stderr, "will try again")
	m.RequireSame(t)
}

func TestCopyCountsRowsOnceThroughALock(t *testing.T) {
	m := newLoneMigration(t, largeSQL+"CREATE TABLE tiny AS SELECT 1 AS n")
	m.budget = 3 // one worker, which comes to the tiny tables last
	p := m.start("sync", "--until-caught-up", "--rate-limit", "12MB")
	m.Target.Await(t, "SELECT count(*) > 0 FROM large")
	release := begin(t, m.Source, "LOCK tiny")
	p.AwaitLog(t, "waiting for a table that is locked")
	release("COMMIT")
	result := outcome[report.Sync](t, p, 0)
	require.EqualValues(t, 60002, result.RowsCopied)
	require.EqualValues(t, 3, result.TablesCopied)
}

func TestCopyGivesUpOnATableThatKeepsChanging(t *testing.T) {
	m := newMigration(t, stagingSQL)
	writes := startTraffic(t, m.Source, 1, "TRUNCATE staging; INSERT INTO staging SELECT %d FROM generate_series(1, 9000); COMMIT; SELECT pg_sleep(0.2)")
	require.Contains(t, m.refused("table_keeps_changing", "copy", "--rate-limit", "24MB"), "staging")
	writes.stop()
	m.copied("copy")
	m.RequireSame(t)
}

func TestTableThatLeavesAnUnfinishedCopyIsEmptied(t *testing.T) {
	m := newMigration(t, largeSQL)
	m.killDuringCopy("sync", 1)
	m.sync("--exclude-table", "large")
	requireTrue(t, m.Target, "count(*) = 0 FROM large")
	m.sync("--table", "*.*")
	m.RequireSame(t)
}

// Version 17 stopped lending the session's search_path to indexes and views, so an upgrade meets these.
func TestFunctionsThatRelyOnTheSearchPath(t *testing.T) {
	t.Parallel()
	source := pgtest.Start(t, pgtest.Options{Version: 16}).NewDB(t)
	source.Exec(t, "ALTER DATABASE "+source.Name+" SET search_path = app")
	m := migrationOn(t, pgtest.Pair{Source: source, Target: shared.Target(t).NewDB(t)}, `CREATE SCHEMA app; SET search_path = app;
		CREATE FUNCTION inner_half(n int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT n / 2';
		CREATE FUNCTION half(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN inner_half(n); END';
		CREATE TABLE t (id int PRIMARY KEY, halved int GENERATED ALWAYS AS (half(id)) STORED); CREATE INDEX ON t (half(id));
		INSERT INTO t VALUES (2), (4);
		CREATE MATERIALIZED VIEW total AS SELECT sum(half(id)) FROM t`)
	require.Empty(t, m.sync().ViewsNotRefreshed)
	m.requireAlike("TABLE app.total", "TABLE app.total")
	m.Target.Exec(t, "DELETE FROM app.t WHERE id = 2")
	m.start("verify", "--repair").Wait(t)
	m.verify(0)
	m.copied("resync", "--table", "app.t")
	m.cutover()
	m.verify(0)
	requireTrue(t, m.Target, "bool_and(proconfig IS NULL) FROM pg_proc WHERE proname LIKE '%half'")
}

func TestViewThatCannotBeRefreshed(t *testing.T) {
	m := newMigration(t, `CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
		CREATE MATERIALIZED VIEW inverse AS SELECT 1 / id FROM t; CREATE MATERIALIZED VIEW sound AS TABLE t; INSERT INTO t VALUES (0)`)
	require.Equal(t, []string{`"public"."inverse"`}, m.sync().ViewsNotRefreshed)
	m.requireAlike("TABLE t", "TABLE sound")
	require.Contains(t, m.refused("view_not_refreshed", "cutover", "--yes"), "division by zero")
	m.Source.Exec(t, "DELETE FROM t WHERE id = 0")
	m.cutover()
	m.requireAlike("TABLE inverse", "TABLE inverse")
}

func TestViewOverAServerOutOfReachDoesNotHoldTheStreamUp(t *testing.T) {
	m := newMigration(t, `CREATE FUNCTION far() RETURNS int LANGUAGE plpgsql AS $$ BEGIN
			IF to_regclass('pgratchet.position') IS NOT NULL THEN RAISE sqlclient_unable_to_establish_sqlconnection; END IF; RETURN 1; END $$;
		CREATE MATERIALIZED VIEW near AS SELECT far()`)
	require.Len(t, m.sync().ViewsNotRefreshed, 1)
	m.Source.Exec(t, "REFRESH MATERIALIZED VIEW near")
	m.sync("--give-up-after", "1ms")
}
