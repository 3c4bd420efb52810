package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// refusesToBegin requires a refusal that leaves both sides as they were.
func (r rig) refusesToBegin(code string) refusal {
	r.t.Helper()
	const relations = "SELECT count(*) FROM pg_class"
	before := pgtest.Value[int](r.t, r.Target, relations)
	got := r.refused(r.start("sync"), code)
	requireNoTrace(r.t, r.Source)
	requireNoTrace(r.t, r.Target)
	require.Equal(r.t, before, pgtest.Value[int](r.t, r.Target, relations))
	return got
}

func TestUnfitSourceIsRefused(t *testing.T) {
	t.Parallel()
	for code, settings := range map[string]map[string]string{
		"wal_level":    {"wal_level": "replica"},
		"no_free_slot": {"max_replication_slots": "1"},
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			r := ownSourceRig(t, pgtest.SourceVersion(t), settings)
			r.Source.Exec(t, "SELECT pg_create_physical_replication_slot('taken')")
			r.refusesToBegin(code)
		})
	}
}

func TestUnfitRoleIsRefused(t *testing.T) {
	t.Parallel()
	db := ownDB(t, pgtest.SourceVersion(t), nil)
	r := newRig(t, pgtest.Pair{Source: db, Target: db.Cluster.NewDB(t)})
	db.Exec(t, `CREATE ROLE powerless LOGIN; CREATE ROLE `+pgtest.PasswordGroup+`;
		CREATE ROLE guarded LOGIN PASSWORD 'right' IN ROLE `+pgtest.PasswordGroup)
	for flag, side := range map[string]*pgtest.DB{"--source": r.Source, "--target": r.Target} {
		r.with(flag, side.URLAs("powerless", "")).refusesToBegin("missing_privilege")

		guarded := r.with(flag, side.URLAs("guarded", "s3cret"))
		guarded.refusesToBegin("login_failed")
		result := guarded.start("sync").Wait(t)
		require.NotContains(t, result.Stdout+result.Stderr, "s3cret")
	}
	r.with("--max-connections", "5000").refusesToBegin("connection_budget")
}

func TestTargetWithRowsIsRefused(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.Target.Exec(t, "CREATE TABLE journal (note text); INSERT INTO journal VALUES ('mine')")
	require.Contains(t, r.refusesToBegin("target_not_empty").Cause, "journal")
	require.Equal(t, []string{"mine"}, pgtest.Column[string](t, r.Target, "SELECT note FROM journal"))
}

func TestHashOfAnEnumIsRefused(t *testing.T) {
	m := newMigration(t, `CREATE TYPE e AS ENUM ('a'); CREATE TABLE hashed (a e) PARTITION BY HASH (a);
		CREATE TABLE listed (a e) PARTITION BY LIST (a)`)
	require.NotContains(t, m.refused("hashed_enum", "sync"), "listed")
	m.sync("--exclude-table", "hashed")
}

func TestSourceAsTargetIsRefused(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.Target = r.Source
	r.with("--target", r.Source.URLAt(r.Source.Cluster.Proxy(t).Addr())).refusesToBegin("source_is_target")
}

func TestWrongUsageChangesNothing(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	for _, flags := range [][]string{
		{"--name", "a'; DROP TABLE journal; --"}, {"--name", ""}, {"--max-connections", "2"},
		{"--skip-lsn", "17"}, {"--on-slot-loss", "ignore"},
	} {
		require.Contains(t, r.start("sync", flags...).Wait(t).Require(t, 2).Stderr, flags[0])
	}
	requireNoTrace(t, r.Source)
	requireNoTrace(t, r.Target)
}

func TestSwappedSourceIsRefused(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	proxy := r.Source.Cluster.Proxy(t)
	sync := r.follow("--source", r.Source.URLAt(proxy.Addr()))

	// The same address and database name now lead to another cluster.
	stranger := ownDB(t, pgtest.SourceVersion(t), nil)
	if stranger.Name != r.Source.Name {
		stranger.Exec(t, "CREATE DATABASE "+r.Source.Name)
	}
	proxy.Retarget(stranger.Cluster.Addr())
	r.refused(sync, "source_identity_changed")
	requireNoTrace(t, stranger.Cluster.DB(r.Source.Name))

	neighbour := sharedRig(t).Source
	r.with("--source", neighbour.URL).refuses("source_identity_changed")
	requireNoTrace(t, neighbour)

	r.write()
	r.catchUp()
}

func TestAlteredPinIsRefused(t *testing.T) {
	t.Parallel()
	for change, code := range map[string]string{
		"system_id = '1'":  "source_identity_changed",
		"database_oid = 1": "source_identity_changed",
		"timeline = 2":     "source_timeline_changed",
	} {
		t.Run(change, func(t *testing.T) {
			t.Parallel()
			r := sharedRig(t)
			r.catchUp()
			r.write()
			r.Target.Exec(t, "UPDATE pgratchet.stream SET "+change)
			const state = "SELECT s::text || p::text FROM pgratchet.stream s, pgratchet.position p"
			before := pgtest.Value[string](t, r.Target, state)
			r.refuses(code)
			require.Equal(t, before, pgtest.Value[string](t, r.Target, state))
		})
	}
}

func TestStateOfALaterReleaseIsRefused(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.catchUp()
	r.write()
	r.Target.Exec(t, "UPDATE pgratchet.format SET version = version + 1")
	r.refuses("state_too_new")
}
