package pgtest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestClustersHaveTheirOwnIdentifiers(t *testing.T) {
	seen := map[int64]bool{}
	for range 3 {
		db := pgtest.Start(t, pgtest.Options{}).NewDB(t)
		seen[pgtest.Value[int64](t, db, "SELECT system_identifier FROM pg_control_system()")] = true
	}
	require.Len(t, seen, 3)
}

func TestCrashKeepsCommittedRows(t *testing.T) {
	c := pgtest.Start(t, pgtest.Options{Version: 13, Settings: map[string]string{"cluster_name": "it's"}})
	db := c.NewDB(t)
	db.Exec(t, "CREATE TABLE t AS SELECT current_setting('cluster_name') AS name")
	c.Crash(t)
	require.Error(t, db.Try("SELECT"))
	c.Start(t)
	require.Equal(t, "it's", pgtest.Value[string](t, db, "SELECT name FROM t"))
	require.Contains(t, c.Log(t), "automatic recovery")
}

func TestPromotionForksTheHistory(t *testing.T) {
	primary := pgtest.Start(t, pgtest.Options{})
	db := primary.NewDB(t)
	standby := primary.Standby(t, nil)
	db.Exec(t, "CREATE TABLE t AS SELECT 1 AS n")
	standby.AwaitReplay(t)
	standby.Detach(t)
	db.Exec(t, "INSERT INTO t VALUES (2)")
	standby.Promote(t)

	fork := standby.DB(db.Name)
	fork.Exec(t, "INSERT INTO t VALUES (3)")
	require.Equal(t, []int{1, 3}, pgtest.Column[int](t, fork, "SELECT n FROM t ORDER BY n"))
	require.Equal(t, "00000002", pgtest.Value[string](t, fork, "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"))
}

func TestRestoreGoesBackInTime(t *testing.T) {
	c := pgtest.Start(t, pgtest.Options{})
	db := c.NewDB(t)
	db.Exec(t, "CREATE TABLE t AS SELECT 1 AS n")
	snapshot := c.Snapshot(t)
	db.Exec(t, "UPDATE t SET n = 2")
	c.Stop(t)
	snapshot.Restore(t)
	require.Equal(t, 1, pgtest.Value[int](t, db, "SELECT n FROM t"))
}

func TestSharedClusterForgetsATest(t *testing.T) {
	var shared pgtest.Shared
	defer func() { require.NoError(t, shared.Close()) }()
	t.Run("with a slot", func(t *testing.T) {
		shared.Source(t).NewDB(t).Exec(t, "SELECT pg_create_logical_replication_slot('s', 'pgoutput')")
	})
	require.Zero(t, pgtest.Value[int](t, shared.Source(t).DB("postgres"),
		"SELECT (SELECT count(*) FROM pg_replication_slots) + count(*) FROM pg_database WHERE datname LIKE 'test%'"))
}

func TestOnlyThePasswordGroupNeedsOne(t *testing.T) {
	db := pgtest.Start(t, pgtest.Options{}).NewDB(t)
	db.Exec(t, "CREATE ROLE "+pgtest.PasswordGroup+"; CREATE USER u PASSWORD 'right' IN ROLE "+pgtest.PasswordGroup)
	require.NoError(t, (&pgtest.DB{URL: db.URLAs("u", "right")}).Try("SELECT"))
	require.ErrorContains(t, (&pgtest.DB{URL: db.URLAs("u", "wrong")}).Try("SELECT"), "password authentication failed")
}
