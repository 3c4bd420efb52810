package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

func TestStatisticsAreCarriedOnlyWhereTheyHold(t *testing.T) {
	const index = "CREATE INDEX ON t (id);"
	for name, c := range map[string]struct {
		source, target, where string
		carried               bool
	}{
		"fresh":            {"ANALYZE t", index, "", true},
		"never taken":      {"", index, "", false},
		"filtered":         {"ANALYZE t", index, "id > 5", false},
		"rows not counted": {"ANALYZE t", "", "", false},
		"another column":   {"ANALYZE t", index + "ALTER TABLE t ADD extra int", "", false},
		"expression":       {"ANALYZE t", "CREATE INDEX ON t ((id + 1))", "", false},
		"extended":         {"ANALYZE t", index + `CREATE STATISTICS s ON id, "v ""1" FROM t`, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t, `CREATE TABLE t (id int, "v ""1" text, tags int[], none json)`, "")
			// The counts of changes reach the server's statistics before the sample is taken.
			source := snapshottest.Connect(t, pg.Source, f.Source.URL)
			require.NoError(t, pg.Exec(t.Context(), source, `INSERT INTO public.t SELECT n, E'"{,\\' || n % 3, ARRAY[n % 5] FROM generate_series(1, 40) n; SELECT pg_stat_force_next_flush()`))
			f.Source.Exec(t, c.source)
			table := f.table("t", "id", `v "1`, "tags", "none")
			table.Where = c.where
			_, err := f.copy(f.snapshot(), table, snapshot.Whole(), snapshot.Options{})
			require.NoError(t, err)
			f.Target.Exec(t, c.target)

			target := f.target()
			require.NoError(t, pg.InTx(t.Context(), target, func() error {
				carried, err := snapshot.CarryStatistics(t.Context(), source, target, table)
				require.Equal(t, c.carried, carried)
				return err
			}))
			if c.carried {
				const all = "SELECT s::text FROM pg_stats s WHERE tablename = 't' ORDER BY attname"
				require.Equal(t, pgtest.Column[string](t, f.Source, all), pgtest.Column[string](t, f.Target, all))

				require.NoError(t, pg.Exec(t.Context(), source, "DELETE FROM public.t WHERE id > 20; SELECT pg_stat_force_next_flush()"))
				require.NoError(t, pg.InTx(t.Context(), target, func() error {
					carried, err := snapshot.CarryStatistics(t.Context(), source, target, table)
					require.False(t, carried, "they are stale")
					return err
				}))
			}
		})
	}
}
