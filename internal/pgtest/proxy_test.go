package pgtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestProxy(t *testing.T) {
	pair := pgtest.StartPair(t, nil)
	pair.Source.Exec(t, "CREATE TABLE t(n int)")
	proxy := pair.Source.Cluster.Proxy(t)
	proxied := &pgtest.DB{URL: pair.Source.URLAt(proxy.Addr())}

	t.Run("cut", func(t *testing.T) {
		conn := proxied.Connect(t)
		proxy.Cut()
		require.Error(t, conn.Ping(t.Context()))
		proxied.Exec(t, "SELECT")
	})
	t.Run("refuse", func(t *testing.T) {
		proxy.Refuse()
		require.Error(t, proxied.Try("SELECT"))
		proxy.Resume()
		proxied.Exec(t, "SELECT")
	})
	t.Run("stall", func(t *testing.T) {
		conn := proxied.Connect(t)
		proxy.Stall()
		defer proxy.Resume()
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, conn.Ping(ctx), context.DeadlineExceeded)
	})
	t.Run("drop the reply to COMMIT", func(t *testing.T) {
		dropped := proxy.DropCommitReply("pgtest")
		require.Error(t, proxied.Try("BEGIN; INSERT INTO t VALUES (1); COMMIT"))
		<-dropped
		require.Equal(t, 1, pgtest.Value[int](t, proxied, "SELECT n FROM t"))
	})
	t.Run("retarget", func(t *testing.T) {
		proxy.Retarget(pair.Target.Cluster.Addr())
		require.True(t, pgtest.Value[bool](t, proxied, "SELECT to_regclass('t') IS NULL"))
	})
}
