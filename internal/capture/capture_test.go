package capture_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

var clusters pgtest.Shared

func TestMain(m *testing.M) { clusters.Main(m) }

// source returns a database, and a role of its name that may create things in it.
func source(t *testing.T, setup string) (*pgtest.DB, *pgx.Conn) {
	t.Helper()
	db := clusters.Source(t).NewDB(t)
	db.Exec(t, fmt.Sprintf("CREATE ROLE %[1]s LOGIN; GRANT CREATE ON DATABASE %[1]s TO %[1]s; GRANT ALL ON SCHEMA public TO %[1]s;", db.Name)+setup)
	return db, snapshottest.Connect(t, pg.Source, db.URL)
}

func install(t *testing.T, conn *pgx.Conn, scope catalog.Scope) capture.Installed {
	t.Helper()
	installed, err := capture.Install(t.Context(), conn, scope)
	require.NoError(t, err)
	return installed
}

func identities(t *testing.T, db *pgtest.DB) string {
	return pgtest.Value[string](t, db, `SELECT string_agg(relname || ':' || relreplident::text, ' ' ORDER BY relname)
		FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace`)
}

func published(t *testing.T, db *pgtest.DB) []string {
	return pgtest.Column[string](t, db, "SELECT tablename FROM pg_publication_tables WHERE schemaname = 'public' ORDER BY 1")
}

func TestIdentitiesAreForcedAndRestoredByTheLastStream(t *testing.T) {
	db, conn := source(t, `CREATE TABLE bare(n int); CREATE TABLE keyed(id int PRIMARY KEY);
		CREATE TABLE deferred(id int PRIMARY KEY DEFERRABLE); CREATE TABLE gen(n int, g int GENERATED ALWAYS AS (n) STORED PRIMARY KEY);
		CREATE TABLE indexed(n int NOT NULL UNIQUE); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_n_key`)
	before := identities(t, db)
	a := catalog.Scope{StreamID: "a", Full: pgtest.Column[uint32](t, db, "SELECT 'indexed'::regclass::oid")}
	require.Equal(t, capture.Installed{Follows: true, Forced: []string{"public.bare", "public.deferred", "public.gen", "public.indexed"}}, install(t, conn, a))
	install(t, conn, catalog.Scope{StreamID: "b"})
	keyless, err := capture.Keyless(t.Context(), conn, a)
	require.NoError(t, err)
	require.Equal(t, []string{"public.bare", "public.deferred", "public.gen"}, keyless)

	db.Exec(t, "CREATE TABLE late(id int); DELETE FROM late; ALTER TABLE late ADD PRIMARY KEY (id)")
	require.Equal(t, "bare:f deferred:f gen:f indexed:f keyed:d late:d", identities(t, db))
	db.Exec(t, "ALTER TABLE late DROP id; DELETE FROM late; DROP TABLE late")

	require.NoError(t, capture.Uninstall(t.Context(), conn, "a"))
	require.Equal(t, "bare:f deferred:f gen:f indexed:i keyed:d", identities(t, db))
	for range 2 {
		require.NoError(t, capture.Uninstall(t.Context(), conn, "b"))
	}
	require.Equal(t, before, identities(t, db))
	require.Zero(t, pgtest.Value[int](t, db, `SELECT (SELECT count(*) FROM pg_namespace WHERE nspname = 'pgratchet')
		+ (SELECT count(*) FROM pg_publication) + (SELECT count(*) FROM pg_event_trigger)`))
}

func TestARerunChangesOnlyWhatTheScopeChanged(t *testing.T) {
	db, conn := source(t, "CREATE TABLE a(n int); CREATE TABLE b(n int); CREATE TABLE c(n int)")
	scope := catalog.Scope{StreamID: "s", Include: []catalog.Pattern{{Schema: "^public$", Name: `^(a|b|'\$\$)$`}}}
	tables := func() []catalog.Table {
		c, err := catalog.Describe(t.Context(), conn, scope)
		require.NoError(t, err)
		return c.Tables()
	}
	install(t, conn, scope)
	db.Exec(t, "ALTER TABLE b RENAME TO renamed")
	before := tables()
	install(t, conn, scope)
	require.Equal(t, before, tables())
	require.Equal(t, []string{"a", "renamed"}, published(t, db))

	scope.Include[0].Name = "^(a|c)$"
	install(t, conn, scope)
	require.Equal(t, before[0], tables()[0])
	require.Equal(t, []string{"a", "c"}, published(t, db))
	require.Equal(t, "a:f c:f renamed:d", identities(t, db))
}

func TestWithoutSuperuser(t *testing.T) {
	db, _ := source(t, "CREATE TABLE theirs(n int)")
	conn := snapshottest.Connect(t, pg.Source, db.URLAs(db.Name, ""))
	require.NoError(t, pg.Exec(t.Context(), conn, "CREATE TABLE public.mine(n int)"))
	scope := catalog.Scope{StreamID: "s"}
	_, err := capture.Install(t.Context(), conn, scope)
	require.True(t, fault.Is(err, capture.CodeNotOwner), err)

	scope.Exclude = []catalog.Pattern{{Schema: "^.*$", Name: "^theirs$"}}
	require.Equal(t, capture.Installed{Forced: []string{"public.mine"}}, install(t, conn, scope))
	require.NoError(t, capture.Uninstall(t.Context(), conn, "s"))
	require.Equal(t, "mine:d theirs:d", identities(t, db))
}

func TestOnlyTheTriggerWritesEvents(t *testing.T) {
	db, conn := source(t, "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON SCHEMAS TO PUBLIC")
	install(t, conn, catalog.Scope{StreamID: "s"})
	user := snapshottest.Connect(t, pg.Source, db.URLAs(db.Name, ""))
	const insert = "INSERT INTO pgratchet.event_s (event) VALUES ('{}')"
	for _, sql := range []string{insert, "SELECT pgratchet.log_s('{}')", "CREATE FUNCTION pgratchet.log_s(text) RETURNS void LANGUAGE sql AS ''"} {
		require.Equal(t, pgerrcode.InsufficientPrivilege, pg.State(pg.Exec(t.Context(), user, sql)), sql)
	}
	if db.Cluster.Version >= 14 {
		db.Exec(t, "GRANT pg_write_all_data TO "+db.Name)
		require.Equal(t, pgerrcode.CheckViolation, pg.State(pg.Exec(t.Context(), user, insert)))
	}
	require.NoError(t, pg.Exec(t.Context(), user, "CREATE TABLE public.t(n int); DELETE FROM public.t"))
	require.Equal(t, []string{"t"}, published(t, db))
}

func TestABrokenTriggerFailsNoStatement(t *testing.T) {
	db, conn := source(t, "CREATE TABLE t(id int PRIMARY KEY)")
	install(t, conn, catalog.Scope{StreamID: "s"})
	db.Exec(t, "DROP FUNCTION pgratchet.describe_s")
	db.Exec(t, "ALTER TABLE t DROP CONSTRAINT t_pkey; DELETE FROM t")
	db.Exec(t, "DROP TABLE pgratchet.event_s")
	db.Exec(t, "CREATE TABLE u(n int); DELETE FROM u")
}

func TestProblems(t *testing.T) {
	db, conn := source(t, "CREATE TABLE parent(n int); CREATE TABLE heir() INHERITS (parent)")
	db.Exec(t, "CREATE SCHEMA pgratchet AUTHORIZATION "+db.Name)
	want := []fault.Code{capture.CodeForeignSchema, capture.CodeIncomplete}
	if db.Cluster.Version >= 18 {
		db.Exec(t, "CREATE TABLE v(n int, g int GENERATED ALWAYS AS (n) VIRTUAL)")
		want = append(want, capture.CodeUnpublishable)
	}
	scope := catalog.Scope{StreamID: "s", Exclude: []catalog.Pattern{{Schema: "^.*$", Name: "^parent$"}}}
	described, err := catalog.Describe(t.Context(), conn, scope)
	require.NoError(t, err)
	problems, err := capture.Problems(t.Context(), conn, scope, described)
	require.NoError(t, err)
	var codes []fault.Code
	for _, p := range problems {
		codes = append(codes, p.Code)
	}
	require.ElementsMatch(t, want, codes)
}

func TestCodeOwners(t *testing.T) {
	db, conn := source(t, "CREATE TABLE t(n int); CREATE FUNCTION f(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 1'")
	db.Exec(t, "ALTER FUNCTION f OWNER TO "+db.Name+"; ALTER TABLE t ADD CHECK (f(n) > 0)")
	owners := func() []string {
		described, err := catalog.Describe(t.Context(), conn, catalog.Scope{})
		require.NoError(t, err)
		found, err := capture.CodeOwners(t.Context(), conn, described)
		require.NoError(t, err)
		return found
	}
	require.Empty(t, owners())
	db.Exec(t, "CREATE INDEX ON t(f(n))")
	require.Equal(t, []string{db.Name}, owners())
}
