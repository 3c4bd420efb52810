package apply

import (
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/source"
)

// The early changes go before the first half here, which is the most that they can overtake it.
func TestEarlyChangesCommuteWithTheFirstHalf(t *testing.T) {
	key := []*column{{field: 0}, {field: 1}}
	var d divider
	var c collapser
	waited := 0
	for seed := range uint64(1000) {
		from, to := model{width: len(key), random: rand.New(rand.NewPCG(seed, 0))}, model{width: len(key)}
		for range 10 {
			changes := make([]*source.Event, 2+from.random.IntN(12))
			for i := range changes {
				changes[i] = from.change()
			}
			first := changes[:len(changes)/2]
			early, late := d.divide(&table{lookup: key}, first, changes[len(first):])
			waited += len(late)
			for _, part := range [][]*source.Event{early, first, late} {
				to.apply(t, c.collapse(part, key))
			}
			require.ElementsMatch(t, from.rows, to.rows, "seed %d", seed)
		}
	}
	require.Greater(t, d.early, 1000)
	require.Greater(t, waited, 1000)
}

func TestFewDistinctKeysAreTakenForLate(t *testing.T) {
	changes := make([]*source.Event, 20000)
	for i := range changes {
		changes[i] = &source.Event{Kind: source.Update, New: modelRow{strconv.Itoa(i)}.tuple()}
	}
	_, late := new(divider).divide(&table{lookup: []*column{{}}}, changes[:10000], changes[10000:])
	require.Less(t, len(late), 200)
}
