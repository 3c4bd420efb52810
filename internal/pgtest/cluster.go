package pgtest

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest/proxy"
)

const defaultVersion = 18

// PasswordGroup is a role that a test may create. Its members must give a
// password; every other role is trusted.
const PasswordGroup = "needs_password"

const hba = `
host all         +` + PasswordGroup + ` all scram-sha-256
host all         all all trust
host replication all all trust
`

// A crashed server loses nothing by fsync = off, since the kernel keeps running.
const baseSettings = `
wal_level = logical
fsync = off
shared_buffers = 64MB
max_connections = 200
max_replication_slots = 64
max_wal_senders = 64
max_prepared_transactions = 8
log_line_prefix = '%m [%p] %q%d %a '
`

// Options describe a cluster.
type Options struct {
	// Version is the major version. The default is 18.
	Version int
	// Settings go into postgresql.conf, over wal_level = logical, fsync = off
	// and room for 64 slots.
	Settings map[string]string
	// Extensions must be available. They choose among the local installs of the version.
	Extensions []string
}

// A Cluster is a running PostgreSQL server with a system identifier of its own.
type Cluster struct {
	// Version is the major version.
	Version int

	server    server
	primary   *Cluster     // nil unless this began as a standby
	shared    bool         // whether it outlives each test
	databases atomic.Int64 // how many NewDB has made
	standbys  atomic.Int64 // how many Standby has made
}

// Start starts a cluster that lasts as long as the test.
func Start(t testing.TB, opts Options) *Cluster {
	t.Helper()
	c, err := launch(t.Context(), opts)
	require.NoError(t, err)
	c.removeAfter(t)
	return c
}

func launch(ctx context.Context, opts Options) (*Cluster, error) {
	opts.Version = cmp.Or(opts.Version, defaultVersion)
	s, err := newServer(ctx, opts)
	if err != nil {
		return nil, err
	}
	if err := prepare(ctx, s, opts.Settings); err != nil {
		return nil, errors.Join(err, s.Remove())
	}
	return &Cluster{Version: opts.Version, server: s}, nil
}

func prepare(ctx context.Context, s server, settings map[string]string) error {
	if err := s.initdb(ctx); err != nil {
		return err
	}
	if err := s.Run(ctx, "rm", s.DataDir()+"/pg_hba.conf"); err != nil {
		return err
	}
	if err := s.Append(ctx, "pg_hba.conf", hba); err != nil {
		return err
	}
	if err := s.Append(ctx, "postgresql.conf", baseSettings+cluster.Conf(settings)); err != nil {
		return err
	}
	return s.Start(ctx)
}

func (c *Cluster) removeAfter(t testing.TB) {
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := c.server.Log(context.Background())
			t.Logf("the log of %s ends:\n%s", c.Addr(), tail(log))
		}
		require.NoError(t, c.server.Remove())
	})
}

// Addr returns the server's host and port, which stay the same across restarts.
func (c *Cluster) Addr() string { return c.server.Addr() }

// Proxy starts a proxy for the server that lasts as long as the test. See DB.URLAt.
func (c *Cluster) Proxy(t testing.TB) *proxy.Proxy {
	t.Helper()
	p, err := proxy.Listen(c.Addr(), 0)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

// Log returns all that the server has logged.
func (c *Cluster) Log(t testing.TB) string {
	t.Helper()
	log, err := c.server.Log(t.Context())
	require.NoError(t, err)
	return log
}

// Stop shuts the server down cleanly, in fast mode.
func (c *Cluster) Stop(t testing.TB) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	require.NoError(t, c.server.Stop(ctx))
}

// Crash ends the server with no checkpoint, losing the WAL it had not yet written.
func (c *Cluster) Crash(t testing.TB) {
	t.Helper()
	require.NoError(t, c.server.Crash(t.Context()))
}

// Start starts the server after Stop or Crash.
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	require.NoError(t, c.server.Start(t.Context()))
}
