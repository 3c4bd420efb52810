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
