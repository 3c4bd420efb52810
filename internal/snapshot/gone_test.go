package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
)

func TestALostSnapshotIsTriedAgain(t *testing.T) {
	db := shared.Source(t).NewDB(t)
	exporter := db.Connect(t)
	name, err := pg.Value[string](t.Context(), exporter, "SELECT pg_export_snapshot()") // its transaction ends at once
	require.NoError(t, err)
	err = pg.InSnapshot(t.Context(), db.Connect(t), name, func() error { return nil })
	require.ErrorIs(t, err, pg.ErrSnapshotGone)
	require.True(t, retry.Passing(err))
}
