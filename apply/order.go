package apply

import (
	"encoding/binary"
	"iter"
	"math/bits"
	"runtime"
	"slices"
)

// sortByKey puts rows in the order of their index, as far as bytes tell it. Only speed depends on that.
//
// It sorts plain words: the first bits in which the keys differ, and then the
// row's place. Comparing the keys themselves would wait for memory at every step.
func sortByKey(rows []*row) {
	if len(rows) < 2 {
		return
	}
	common := rows[0].key
	for _, r := range rows {
		n := 0
		for n < min(len(common), len(r.key)) && common[n] == r.key[n] {
			n++
		}
		common = common[:n]
	}
	place := uint64(1)<<bits.Len(uint(len(rows))) - 1
	words := make([]uint64, len(rows))
	for i, r := range rows {
		var prefix [8]byte
		copy(prefix[:], r.key[len(common):])
		words[i] = binary.BigEndian.Uint64(prefix[:])&^place | uint64(i)
	}
	if slices.Sort(words); words[0]^words[len(words)-1] <= place {
		return // the keys are alike
	}
	unsorted, start := slices.Clone(rows), 0
	for i, word := range words {
		if rows[i] = unsorted[word&place]; i+1 == len(words) || word^words[i+1] > place {
			sortByKey(rows[start : i+1])
			start = i + 1
		}
	}
}

// sweep sorts rows for a pass over their table. Passes take turns in direction, so
// that each begins among the pages that the last left in the cache. Going one
// way, a table that is a little too large for the cache would miss it every time.
func (t *table) sweep(rows []*row) {
	if sortByKey(rows); len(rows) < 2*stretch {
		return
	}
	if t.backward = !t.backward; t.backward {
		slices.Reverse(rows)
		for few := range slices.Chunk(rows, stretch) {
			slices.Reverse(few)
		}
	}
}

// stretch is the number of rows that even a backward pass takes in order, for the sake of the kernel's read-ahead.
const stretch = 1024

// prefetched yields rows. Sorted ones lie all over memory, so it first touches a
// few at once: the processor then waits for them side by side.
func prefetched(rows []*row) iter.Seq[*row] {
	return func(yield func(*row) bool) {
		for few := range slices.Chunk(rows, 32) {
			var touched byte
			for _, r := range few {
				if r.old != nil {
					touched ^= r.old[0]
				}
				if r.new != nil {
					touched ^= r.new[0] ^ r.new[len(r.new)-1]
				}
			}
			runtime.KeepAlive(touched)
			for _, r := range few {
				if !yield(r) {
					return
				}
			}
		}
	}
}
