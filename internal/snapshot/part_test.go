package snapshot_test

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/snapshot"
)

func TestPlanSizes(t *testing.T) {
	parts := func(megabytes int64, split bool, major int) int {
		return len(snapshot.Plan(snapshot.Size{Pages: megabytes << 7, Bytes: megabytes << 20}, nil, split, major))
	}
	require.Equal(t, 1, parts(0, true, 18))
	require.Equal(t, 1, parts(7, true, 18))
	require.Equal(t, 32, parts(256, true, 18))
	require.Equal(t, 1024, parts(32<<10, true, 18))
	require.Equal(t, 10, parts(32<<10, true, 13))
	require.Equal(t, 1, parts(32<<10, false, 18))
	require.Len(t, snapshot.Plan(snapshot.Size{Pages: 4, Bytes: 1 << 30}, nil, true, 18), 4, "all in TOAST")
}

func TestPlanCompletesAnyEarlierPlan(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var done, all []snapshot.Part
		for range 3 { // the table grows or shrinks between attempts
			pages := random.Int64N(20000)
			size := snapshot.Size{Pages: pages, Bytes: pages<<13 + random.Int64N(2)<<28}
			all = slices.Concat(done, snapshot.Plan(size, done, random.IntN(4) > 0, 13+random.IntN(2)))
			done = slices.DeleteFunc(slices.Clone(all), func(snapshot.Part) bool { return random.IntN(3) == 0 })

			slices.SortFunc(all, func(a, b snapshot.Part) int { return cmp.Compare(a.From, b.From) })
			var next int64
			for _, p := range all {
				require.Equal(t, next, p.From)
				require.NotEqual(t, p.From, p.To)
				next = p.To
			}
			require.EqualValues(t, snapshot.Open, next)
		}
	}
}

func TestMinorTables(t *testing.T) {
	require.True(t, snapshot.Size{Bytes: 20 << 20}.Minor(1<<30))
	require.False(t, snapshot.Size{Bytes: 20 << 20}.Minor(100<<20), "a kill would lose much of the copy")
	require.False(t, snapshot.Size{Bytes: 1 << 30}.Minor(1<<40), "the source's table would be locked for long")
}
