package pgtest

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
)

// StandbySlot is the physical slot, and the application_name, of a cluster's first standby.
const StandbySlot = "standby1"

// Standby starts a streaming physical standby with the primary's settings and
// these over them. It meets what synchronizing failover slots needs: a slot of
// its own, hot_standby_feedback and a dbname. Its databases are reached with DB.
func (c *Cluster) Standby(t testing.TB, settings map[string]string) *Cluster {
	t.Helper()
	s, err := c.server.sibling()
	require.NoError(t, err)
	standby := &Cluster{Version: c.Version, server: s, primary: c}
	standby.removeAfter(t)

	slot := "standby" + strconv.FormatInt(c.standbys.Add(1), 10)
	primary := fmt.Sprintf("host=127.0.0.1 port=%d user=%s dbname=postgres", c.server.Port(), cluster.Superuser)
	require.NoError(t, s.Run(t.Context(), "pg_basebackup", "--dbname", primary, "--pgdata", s.DataDir(),
		"--checkpoint=fast", "--no-sync", "--create-slot", "--slot", slot))
	require.NoError(t, s.Append(t.Context(), "standby.signal", ""))
	require.NoError(t, s.Append(t.Context(), "postgresql.conf", cluster.Conf(map[string]string{
		"primary_conninfo":     primary + " application_name=" + slot,
		"primary_slot_name":    slot,
		"hot_standby_feedback": "on",
	})+cluster.Conf(settings)))
	standby.databases.Store(c.databases.Load())
	standby.Start(t)
	return standby
}

// AwaitReplay waits until a standby has replayed all that its primary has flushed.
func (c *Cluster) AwaitReplay(t testing.TB) {
	t.Helper()
	lsn := Value[string](t, c.primary.DB("postgres"), "SELECT pg_current_wal_flush_lsn()::text")
	c.DB("postgres").Await(t, "SELECT pg_last_wal_replay_lsn() >= $1::pg_lsn", lsn)
}

// Detach stops a standby from receiving WAL, so that a later Promote forks the history here.
func (c *Cluster) Detach(t testing.TB) {
	t.Helper()
	admin := c.DB("postgres")
	admin.Exec(t, "ALTER SYSTEM SET primary_conninfo = ''")
	admin.Exec(t, "SELECT pg_reload_conf()")
	admin.Await(t, "SELECT current_setting('primary_conninfo') = '' AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote ends a standby's recovery, which starts a new timeline.
func (c *Cluster) Promote(t testing.TB) {
	t.Helper()
	require.True(t, Value[bool](t, c.DB("postgres"), "SELECT pg_promote()"))
}

// A Snapshot is an image of a cluster's disk, slots included.
type Snapshot struct {
	cluster *Cluster
	dir     string
}

// Snapshot takes an image of the disk. It crashes and restarts the server, which
// gives what a storage snapshot of a running one would hold.
func (c *Cluster) Snapshot(t testing.TB) Snapshot {
	t.Helper()
	dir := c.server.DataDir() + "." + strings.ToLower(rand.Text())
	c.Crash(t)
	require.NoError(t, c.server.Run(t.Context(), "cp", "-a", c.server.DataDir(), dir))
	c.Start(t)
	return Snapshot{cluster: c, dir: dir}
}

// Restore takes the cluster back in time: its address, system identifier and timeline do not change.
func (s Snapshot) Restore(t testing.TB) {
	t.Helper()
	server := s.cluster.server
	s.cluster.Crash(t)
	require.NoError(t, server.Run(t.Context(), "rm", "-r", server.DataDir()))
	require.NoError(t, server.Run(t.Context(), "cp", "-a", s.dir, server.DataDir()))
	s.cluster.Start(t)
}
