package preflight

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

func connect(t *testing.T, side pg.Side, url string) *pgx.Conn {
	t.Helper()
	if url == "" {
		return nil
	}
	e, err := pg.ParseEndpoint(side, url)
	require.NoError(t, err)
	conn, err := e.Hosts()[0].Connect(t.Context(), "check")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(t.Context()) })
	return conn
}

type findings []Finding

// check runs with a budget of 3 unless in has another. An empty URL is a side that is down.
func check(t *testing.T, sourceURL, targetURL string, in Input) findings {
	t.Helper()
	in.Source, in.Target = connect(t, pg.Source, sourceURL), connect(t, pg.Target, targetURL)
	in.Scope.StreamID, in.Budget = "0123abcd", max(in.Budget, 3)
	found, err := Run(t.Context(), in)
	require.NoError(t, err)
	for _, f := range found {
		require.NotEmpty(t, f.Fix)
		require.NotContains(t, f.Error(), "%!")
	}
	return found
}

func (list findings) codes(level report.Level) (codes []fault.Code) {
	for _, f := range list {
		if f.Level == level {
			codes = append(codes, f.Code)
		}
	}
	return codes
}

func (list findings) text(code fault.Code) string {
	var b strings.Builder
	for _, f := range list {
		if f.Code == code {
			b.WriteString(f.Error() + "\n")
		}
	}
	return b.String()
}

// mend runs the SQL that each blocker's fix ends with, as an operator would.
func (list findings) mend(t *testing.T, source, target *pgtest.DB) {
	t.Helper()
	for _, f := range list {
		if f.Level != report.Blocker {
			continue
		}
		db := source
		_, sql, ok := strings.Cut(f.Fix, "on the source: ")
		if f.Code == capture.CodeNotOwner {
			sql, ok = f.Fix, true
		} else if !ok {
			db = target
			_, sql, ok = strings.Cut(f.Fix, "on the target: ")
		}
		require.True(t, ok, f.Error())
		if prose := strings.Index(sql, "; or "); prose >= 0 {
			sql = sql[:prose]
		}
		sql, _, _ = strings.Cut(sql, "; on Amazon")
		sql, _, _ = strings.Cut(sql, "; and ")
		db.Exec(t, sql)
	}
}

func TestASoundPairHasNoBlocker(t *testing.T) {
	old, recent := pgtest.Start(t, pgtest.Options{Version: 13}), pgtest.Start(t, pgtest.Options{})
	for _, pair := range [][2]*pgtest.Cluster{{old, recent}, {recent, old}, {recent, recent}} {
		from, to := pair[0].NewDB(t), pair[1].NewDB(t)
		from.Exec(t, "CREATE TABLE keyed (id serial PRIMARY KEY); CREATE TABLE keyless (n int); CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY)")
		found := check(t, from.URL, to.URL, Input{})
		require.Empty(t, found.codes(report.Blocker))
		require.Subset(t, found.codes(report.Warning), []fault.Code{CodeWALUncapped, CodeFsyncOff, CodeUnlogged, CodeSetUnlogged})
		require.Subset(t, found.codes(report.Change), []fault.Code{CodeSourceSetUp, CodeTargetSetUp})
		require.Contains(t, found.text(CodeReplicaIdentity), "keyless")
		require.NotContains(t, found.text(CodeReplicaIdentity), "keyed")
		require.Empty(t, found.text(CodeNoEventTriggers))
		require.Equal(t, pair[1].Version < pair[0].Version, found.text(CodeTargetOlder) != "")

		require.Equal(t, []fault.Code{CodeWALUncapped, CodeFsyncOff}, check(t, from.URL, to.URL, Input{Mode: ExistingStream}).codes(report.Warning))
		require.Equal(t, []fault.Code{CodeTargetTableAbsent}, check(t, from.URL, to.URL, Input{Mode: AdoptSlot}).codes(report.Blocker))
		require.Equal(t, []fault.Code{CodeSameDatabase}, check(t, from.URL, from.URL, Input{}).codes(report.Blocker))
		require.Contains(t, check(t, from.URL, "", Input{}).codes(report.Warning), CodeUnlogged)
		require.Equal(t, []fault.Code{CodeFsyncOff}, check(t, "", to.URL, Input{}).codes(report.Warning))
	}
}

func TestEverySettingIsReportedInOneRun(t *testing.T) {
	from := pgtest.Start(t, pgtest.Options{Settings: map[string]string{
		"wal_level": "replica", "max_replication_slots": "0", "max_wal_senders": "0", "max_connections": "10",
		"idle_replication_slot_timeout": "1h",
	}}).NewDB(t)
	to := pgtest.Start(t, pgtest.Options{}).NewDB(t, "ENCODING LATIN1")
	from.Exec(t, `CREATE TABLE t (id int PRIMARY KEY, extra text); CREATE TABLE empty (id int PRIMARY KEY); CREATE TABLE p (id int PRIMARY KEY)`)
	to.Exec(t, `CREATE TABLE t AS SELECT 1 AS id; CREATE TABLE empty (id int);
		CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1)`)

	found := check(t, from.URL, to.URL, Input{Budget: 11})
	require.ElementsMatch(t, []fault.Code{
		CodeWALLevel, source.NoFreeSlot, CodeNoFreeSender, CodeConnectionBudget, CodeTargetNotEmpty,
		snapshot.CodeTargetDiffers, snapshot.CodeTargetDiffers, // a column is missing, and a table partitioned
	}, found.codes(report.Blocker))
	require.Equal(t, report.Blocker, found[0].Level)
	require.Subset(t, found.codes(report.Warning), []fault.Code{CodeEncoding, CodeSlotTimeout})
	require.Contains(t, found.text(CodeTargetNotEmpty), `TRUNCATE "public"."p", ONLY "public"."t";`)

	onlyEmpty := catalog.Scope{Include: []catalog.Pattern{{Schema: "^public$", Name: "^empty$"}}}
	require.Empty(t, check(t, from.URL, to.URL, Input{Mode: CopyOnly, Scope: onlyEmpty}).codes(report.Blocker))
}

func TestTheFixesMendThePrivileges(t *testing.T) {
	from, to := pgtest.Start(t, pgtest.Options{}).NewDB(t), pgtest.Start(t, pgtest.Options{}).NewDB(t)
	from.Exec(t, `
		CREATE ROLE "Mover" LOGIN CONNECTION LIMIT 2; CREATE ROLE app; CREATE ROLE reader;
		CREATE EXTENSION dblink;
		CREATE SCHEMA "odd %s" AUTHORIZATION app;
		GRANT CREATE ON SCHEMA public TO app;
		SET ROLE app;
		CREATE TABLE "odd %s".t (id serial PRIMARY KEY);
		CREATE TABLE guarded (id int PRIMARY KEY);
		ALTER TABLE guarded ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
		GRANT SELECT ON guarded TO reader;
		CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT 2 * $1';
		CREATE INDEX ON guarded (twice(id));
		SELECT lo_from_bytea(0, 'x')`)
	to.Exec(t, `CREATE ROLE "Mover" LOGIN; CREATE ROLE app; REVOKE TEMP ON DATABASE `+pg.Ident(to.Name)+` FROM PUBLIC`)
	run := func(in Input) findings { return check(t, from.URLAs("Mover", ""), to.URLAs("Mover", ""), in) }

	found := run(Input{})
	require.Subset(t, found.codes(report.Blocker), []fault.Code{CodeConnectionBudget, CodeRowSecurity, snapshot.CodeLargeObjectDenied})
	for _, fix := range []string{
		`"Mover" REPLICATION`, `GRANT USAGE ON SCHEMA "odd %s"`, `"odd %s".t_id_seq`, "session_replication_role", "GRANT CREATE ON DATABASE",
		"GRANT TEMPORARY", "GRANT ALL ON SCHEMA public", "CREATE EXTENSION dblink", "CREATEROLE", `GRANT app TO "Mover"`,
	} {
		require.Contains(t, found.text(CodePrivilege), fix)
	}

	require.Subset(t, found.codes(report.Warning), []fault.Code{CodeNoEventTriggers, CodeUserCode})
	require.Equal(t, 1, strings.Count(found.text(capture.CodeNotOwner), "Fix:"))
	require.Contains(t, found.text(capture.CodeNotOwner), "1 more")

	found.mend(t, from, to)
	found = run(Input{})
	require.Empty(t, found.codes(report.Blocker), "%v", found)
	require.Contains(t, found.text(CodeRolesCreated), "reader")
	require.Empty(t, run(Input{NoOwner: true}).text(CodeRolesCreated))
	require.False(t, pgtest.Value[bool](t, to, "SELECT to_regrole('reader') IS NOT NULL"), "a trial leaves nothing behind")
}

func TestWhatTheTargetLacks(t *testing.T) {
	from := pgtest.Start(t, pgtest.Options{Version: 13, Settings: map[string]string{"allow_in_place_tablespaces": "on"}}).NewDB(t)
	to := pgtest.Start(t, pgtest.Options{}).NewDB(t, "LOCALE_PROVIDER builtin BUILTIN_LOCALE 'C.UTF-8'")
	from.Exec(t, "CREATE TABLESPACE fast LOCATION ''")
	from.Exec(t, "CREATE EXTENSION adminpack; CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY) TABLESPACE fast")

	found := check(t, from.URL, to.URL, Input{Mode: CopyOnly})
	require.Equal(t, []fault.Code{CodeExtensionMissing}, found.codes(report.Blocker))
	require.Contains(t, found.text(CodeExtensionMissing), "adminpack")
	require.Contains(t, found.text(CodeExtensionVersion), "citext")
	require.Contains(t, found.text(CodeTablespace), "fast")
	require.Contains(t, found.codes(report.Warning), CodeLocale)
}

func TestWALCap(t *testing.T) {
	for _, version := range []int{13, 18} {
		from := pgtest.Start(t, pgtest.Options{Version: version, Settings: map[string]string{"max_slot_wal_keep_size": "1TB"}}).NewDB(t)
		from.Exec(t, "CREATE TABLE t AS SELECT generate_series(1, 10000) AS id")
		require.Empty(t, check(t, from.URL, "", Input{}).text(CodeWALCapLow))

		from.Exec(t, "ALTER SYSTEM SET max_slot_wal_keep_size = 0")
		from.Exec(t, "SELECT pg_reload_conf()")
		from.Await(t, "SELECT current_setting('max_slot_wal_keep_size') = '0'")
		require.Regexp(t, `max_slot_wal_keep_size = '\d+MB'`, check(t, from.URL, "", Input{}).text(CodeWALCapLow))
	}
}

func TestStandbys(t *testing.T) {
	primary := pgtest.Start(t, pgtest.Options{})
	db := primary.NewDB(t)
	standby := primary.Standby(t, nil)
	replica := standby.DB(db.Name)
	db.Await(t, "SELECT bool_or(active) FROM pg_replication_slots")

	found := check(t, db.URL, replica.URL, Input{})
	require.Equal(t, []fault.Code{CodeInRecovery}, found.codes(report.Blocker))
	require.Contains(t, found.text(CodeFailover), fmt.Sprintf("synchronized_standby_slots = '%s'", pgtest.StandbySlot))
	other := primary.NewDB(t)
	require.Contains(t, check(t, "", other.URL, Input{}).text(CodeFailover), "asynchronous")
	require.Equal(t, []fault.Code{CodeInRecovery}, check(t, replica.URL, other.URL, Input{}).codes(report.Blocker))
	require.Empty(t, check(t, replica.URL, other.URL, Input{Mode: CopyOnly}).codes(report.Blocker))

	db.Exec(t, "ALTER SYSTEM SET synchronized_standby_slots = "+pgtest.StandbySlot)
	db.Exec(t, "SELECT pg_reload_conf()")
	db.Await(t, "SELECT current_setting('synchronized_standby_slots') <> ''")
	require.Equal(t, []fault.Code{CodeWALUncapped}, check(t, db.URL, "", Input{Mode: ExistingStream}).codes(report.Warning))

	standby.Promote(t)
	db.Await(t, "SELECT NOT bool_or(active) FROM pg_replication_slots")
	found = check(t, db.URL, replica.URL, Input{})
	require.Empty(t, found.codes(report.Blocker), "a promoted copy shares the system identifier, but is another database")
	require.Contains(t, found.codes(report.Warning), CodeStandbyAwaited)
}

func TestHashOfTextAcrossEncodings(t *testing.T) {
	servers := pgtest.Start(t, pgtest.Options{})
	from, to := servers.NewDB(t, "ENCODING LATIN1"), servers.NewDB(t)
	from.Exec(t, "CREATE TABLE words (k text) PARTITION BY HASH (k); CREATE TABLE numbers (k int) PARTITION BY HASH (k)")
	require.Contains(t, check(t, from.URL, to.URL, Input{}).text(CodeEncoding), "the work: public.words.")
}
