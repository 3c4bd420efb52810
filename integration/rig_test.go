package integration

import (
	"maps"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// A rig drives the binary over a counter and a keyless journal. Each write adds
// to both, so one that is lost or doubled shows.
type rig struct {
	pgtest.Pair
	t *testing.T
	// flags follow those of the pair, and so may replace them.
	flags []string
}

const rigWrite = "INSERT INTO journal VALUES ('entry'); UPDATE counter SET n = n + 1"

func newRig(t *testing.T, pair pgtest.Pair) rig {
	t.Helper()
	pair.Source.Exec(t, `CREATE TABLE counter (id int PRIMARY KEY, n int); INSERT INTO counter VALUES (1, 0);
		CREATE TABLE journal (note text);`+rigWrite)
	return rig{Pair: pair, t: t}
}

func sharedRig(t *testing.T) rig {
	t.Helper()
	return newRig(t, shared.Pair(t))
}

// ownSourceRig has a source cluster that the test may stop or change.
func ownSourceRig(t *testing.T, version int, settings map[string]string) rig {
	t.Helper()
	return newRig(t, pgtest.Pair{Source: ownDB(t, version, settings), Target: shared.Target(t).NewDB(t)})
}

// ownTargetRig has a target cluster that the test may stop or change.
func ownTargetRig(t *testing.T, settings map[string]string) rig {
	t.Helper()
	return newRig(t, pgtest.Pair{Source: shared.Source(t).NewDB(t), Target: ownDB(t, pgtest.TargetVersion(t), settings)})
}

func ownDB(t *testing.T, version int, settings map[string]string) *pgtest.DB {
	t.Helper()
	quiet := map[string]string{"autovacuum": "off"}
	maps.Copy(quiet, settings)
	return pgtest.Start(t, pgtest.Options{Version: version, Settings: quiet}).NewDB(t)
}

func (r rig) with(flags ...string) rig {
	r.flags = append(flags, r.flags...)
	return r
}

func (r rig) start(command string, flags ...string) *pgtest.Process {
	r.t.Helper()
	return binary.Start(r.t, r.Args(command, append(append(flags, "--json"), r.flags...)...)...)
}

// follow starts a sync, and waits until it streams.
func (r rig) follow(flags ...string) *pgtest.Process {
	r.t.Helper()
	return onceStreaming(r.t, r.start("sync", flags...))
}

// stop ends a sync as a service manager would.
func (r rig) stop(sync *pgtest.Process) {
	r.t.Helper()
	sync.Signal(r.t, syscall.SIGTERM)
	sync.Wait(r.t).Require(r.t, 0)
}

// catchUp runs a sync to its end, and requires that both sides then have the same rows.
func (r rig) catchUp(flags ...string) {
	r.t.Helper()
	r.start("sync", append(flags, "--until-caught-up")...).Wait(r.t).Require(r.t, 0)
	r.RequireSameRows(r.t)
}

// resync takes the way out that refusals name, and requires that the stream works afterwards.
func (r rig) resync() {
	r.t.Helper()
	r.start("resync").Wait(r.t).Require(r.t, 0)
	r.write()
	r.catchUp()
}

// write commits one transaction, and returns an LSN inside it.
func (r rig) write() identity.LSN {
	r.t.Helper()
	conn := r.Source.Connect(r.t)
	defer conn.Close(r.t.Context())
	results, err := conn.PgConn().Exec(r.t.Context(), rigWrite+"; SELECT pg_current_wal_insert_lsn()").ReadAll()
	require.NoError(r.t, err)
	lsn, err := identity.ParseLSN(string(results[2].Rows[0][0]))
	require.NoError(r.t, err)
	return lsn
}

// flows requires that a running sync delivers a new write.
func (r rig) flows(sync *pgtest.Process) {
	r.t.Helper()
	r.write()
	pgtest.Eventually(r.t, func() error {
		require.False(r.t, sync.Exited(), "sync ended:\n%s", sync.Stderr())
		return r.CompareRows()
	})
}

func (r rig) refused(process *pgtest.Process, code string) refusal {
	r.t.Helper()
	return refusalOf(r.t, process, code)
}

// refuses requires that sync refuses, and does so again, with the target's rows untouched.
func (r rig) refuses(code string) refusal {
	r.t.Helper()
	before := r.applied()
	r.refused(r.start("sync", "--until-caught-up"), code)
	again := r.refused(r.start("sync"), code)
	require.Equal(r.t, before, r.applied())
	return again
}

// applied returns how many writes the target holds, and requires that each is whole.
func (r rig) applied() int {
	r.t.Helper()
	return pgtest.Value[int](r.t, r.Target, "SELECT n FROM counter WHERE n = (SELECT count(*) FROM journal)")
}

func (r rig) position() identity.LSN {
	r.t.Helper()
	return pgtest.Value[identity.LSN](r.t, r.Target, "SELECT lsn FROM pgratchet.position")
}

// slot returns the name of the stream's slot and publication.
func (r rig) slot() string {
	r.t.Helper()
	return pgtest.Value[string](r.t, r.Target, "SELECT 'pgratchet_' || id FROM pgratchet.stream")
}

func (r rig) awaitSlot(condition string, args ...any) {
	r.t.Helper()
	r.Source.Await(r.t, "SELECT "+condition+" FROM pg_replication_slots WHERE slot_name = '"+r.slot()+"'", args...)
}

// onSlot calls a function on the slot, named slot_name, once nothing reads it.
func (r rig) onSlot(call string) {
	r.t.Helper()
	r.awaitSlot("NOT active")
	r.Source.Exec(r.t, "SELECT "+call+" FROM pg_replication_slots WHERE slot_name = $1", r.slot())
}

// block makes a write, and holds a running sync in the middle of applying it.
func (r rig) block() (lsn identity.LSN, release func()) {
	r.t.Helper()
	conn := r.Target.Connect(r.t)
	_, err := conn.Exec(r.t.Context(), "BEGIN; SELECT FROM counter FOR UPDATE")
	require.NoError(r.t, err)
	lsn = r.write()
	r.awaitWriter("wait_event_type = 'Lock'")
	return lsn, func() { require.NoError(r.t, conn.Close(r.t.Context())) }
}

func (r rig) awaitWriter(condition string) {
	r.t.Helper()
	r.Target.Await(r.t, "SELECT "+condition+" FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'pgratchet apply'")
}

// awaitFeedback waits until the source has heard from the stream several times more.
func (r rig) awaitFeedback() {
	r.t.Helper()
	for range 4 {
		now := pgtest.Value[string](r.t, r.Source, "SELECT now()::text")
		r.awaitSlot("(SELECT reply_time > $1::timestamptz FROM pg_stat_replication WHERE pid = active_pid)", now)
	}
}

// alterSystem changes a setting of db's cluster.
func alterSystem(t *testing.T, db *pgtest.DB, name, value string) {
	t.Helper()
	db.Exec(t, "ALTER SYSTEM SET "+name+" = '"+value+"'")
	db.Exec(t, "SELECT pg_reload_conf()")
	db.Await(t, "SELECT current_setting($1) = $2", name, value)
}

// writeElsewhere writes WAL in another database of db's cluster, and returns an LSN inside it.
func writeElsewhere(t *testing.T, db *pgtest.DB) identity.LSN {
	t.Helper()
	return pgtest.Value[identity.LSN](t, db.Cluster.DB("postgres"), "SELECT pg_logical_emit_message(true, 'test', repeat('x', 200000))")
}
