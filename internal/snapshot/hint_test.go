package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

func TestHinterLeavesOnlyTheLastPartToALaterReader(t *testing.T) {
	const parts, pagesAPart = 20, 10
	f := setUp(t, "CREATE TABLE t (id int) WITH (autovacuum_enabled = off)", "INSERT INTO t SELECT generate_series(1, 45000)")
	f.Target.Exec(t, "CREATE EXTENSION pageinspect")
	table, source, target := f.table("t", "id"), f.snapshot(), f.target()
	require.NoError(t, pg.Exec(t.Context(), target, "SET synchronous_commit = off"))
	var hinter snapshot.Hinter
	for i := range int64(parts) {
		require.NoError(t, pg.InTx(t.Context(), target, func() error {
			return hinter.Around(t.Context(), target, table, func() error {
				_, err := snapshot.Copy(t.Context(), source, target, table, snapshot.Part{From: i * pagesAPart, To: (i + 1) * pagesAPart}, snapshot.Options{})
				return err
			})
		}))
	}
	unmarked := pgtest.Value[int](t, f.Target, `SELECT count(DISTINCT page)
		FROM generate_series(0, pg_relation_size('t') / 8192 - 1) page, heap_page_items(get_raw_page('t', page::int))
		WHERE t_infomask & 256 = 0`) // HEAP_XMIN_COMMITTED
	require.LessOrEqual(t, unmarked, 2*pagesAPart)
}
