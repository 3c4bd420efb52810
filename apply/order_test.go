package apply

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSweepsTakeTurns(t *testing.T) {
	rows := make([]*row, 3*stretch)
	for i := range rows {
		rows[i] = &row{key: fmt.Sprintf("%05d", i)}
	}
	var table table
	table.sweep(rows)
	require.Equal(t, []string{"02048", "02049", "01023"}, []string{rows[0].key, rows[1].key, rows[len(rows)-1].key})
	table.sweep(rows)
	require.True(t, slices.IsSortedFunc(rows, func(x, y *row) int { return strings.Compare(x.key, y.key) }))
}

func TestSortByKey(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		rows := make([]*row, random.IntN(300))
		for i := range rows {
			// Long runs that many keys share, with the differences between them.
			rows[i] = &row{key: "tenant/" + strings.Repeat(strconv.Itoa(random.IntN(3)), 12) + strconv.Itoa(random.IntN(500))}
		}
		want := slices.Clone(rows)
		slices.SortStableFunc(want, func(x, y *row) int { return strings.Compare(x.key, y.key) })
		sortByKey(rows)
		require.True(t, slices.Equal(want, rows))
	}
}
