package cluster_test

import (
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pg"
)

func TestLaunchedClusterNeedsItsPasswordAndLeavesNothing(t *testing.T) {
	ctx := t.Context()
	install, err := cluster.Find(ctx, 0)
	require.NoError(t, err)
	c, err := cluster.Launch(ctx, install, map[string]string{"cluster_name": `it's \`})
	require.NoError(t, err)
	defer func() {
		require.NoError(t, c.Remove())
		require.NoDirExists(t, c.DataDir())
	}()

	conn, err := pgx.Connect(ctx, c.URL("postgres"))
	require.NoError(t, err)
	defer conn.Close(ctx)
	settings, err := pg.Value[string](ctx, conn, "SELECT current_setting('wal_level') || ' ' || current_setting('cluster_name')")
	require.NoError(t, err)
	require.Equal(t, `logical it's \`, settings)

	_, err = pgx.Connect(ctx, c.URL("postgres")+"&password=wrong")
	require.Equal(t, pgerrcode.InvalidPassword, pg.State(err))
}

func TestLaunchSaysWhyTheServerDidNotStart(t *testing.T) {
	install, err := cluster.Find(t.Context(), 0)
	require.NoError(t, err)
	_, err = cluster.Launch(t.Context(), install, map[string]string{"no_such_setting": "1"})
	require.ErrorContains(t, err, "no_such_setting")
}

func TestFindSaysWhatIsMissing(t *testing.T) {
	_, err := cluster.Find(t.Context(), 18, "no_such_extension")
	require.ErrorContains(t, err, "PostgreSQL 18 (with no_such_extension)")
}
