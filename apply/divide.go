package apply

import (
	"hash/maphash"
	"math/bits"
	"slices"

	"github.com/pgratchet/pgratchet/source"
)

// A divider finds the changes in the second half of a batch that need not wait
// for the first half: those to rows that neither it nor a waiting change touches.
// They are early, and the others late. Each row's changes stay in order.
//
// Keys are compared by a hash. A collision only makes a change late.
type divider struct {
	// taken has the keys for which a change must wait, and counted those of the second half.
	taken, counted keySet
	values         []source.Value
	// early and late count the distinct keys of each part, and late the other costs too.
	early, late int
}

// A keySet is a Bloom filter with one bit a key.
type keySet []uint64

// clearFor empties the set, and sizes it so that n keys seldom collide.
func (s *keySet) clearFor(n int) {
	*s = slices.Grow((*s)[:0], n+1)[:n+1]
	clear(*s)
}

func (s keySet) bit(hash uint64) (word *uint64, mask uint64) {
	i, _ := bits.Mul64(hash, uint64(len(s)))
	return &s[i], 1 << (hash % 64)
}

func (s keySet) has(hash uint64) bool {
	word, mask := s.bit(hash)
	return *word&mask != 0
}

func (s keySet) add(hash uint64) {
	word, mask := s.bit(hash)
	*word |= mask
}

var keySeed = maphash.MakeSeed()

// divide parts one table's changes in the second half, and adds to the counts.
func (d *divider) divide(t *table, first, second []*source.Event) (early, late []*source.Event) {
	if d.late += tableCost; t.lookup == nil {
		return d.divideKeyless(first, second)
	}
	d.taken.clearFor(len(first) + len(second))
	d.counted.clearFor(len(second) / 4)
	for _, e := range first {
		was, is := d.hashes(t, e)
		d.taken.add(was)
		d.taken.add(is)
	}
	early = make([]*source.Event, 0, len(second))
	for _, e := range second {
		was, is := d.hashes(t, e)
		part, count := &early, &d.early
		// Under a second unique index, a row may take a value that its transaction freed in another.
		if d.taken.has(was) || d.taken.has(is) || t.secondUnique && len(late) > 0 && late[len(late)-1].LSN == e.LSN {
			part, count = &late, &d.late
			d.taken.add(was)
			d.taken.add(is)
		}
		if *part = append(*part, e); !d.counted.has(was) {
			d.counted.add(was)
			*count++
		}
	}
	return early, late
}

// divideKeyless lets inserts go early, up to the first change that must find a row.
func (d *divider) divideKeyless(first, second []*source.Event) (early, late []*source.Event) {
	scans := func(e *source.Event) bool { return e.Kind != source.Insert }
	n := slices.IndexFunc(second, scans)
	if n < 0 {
		n = len(second)
	} else if slices.ContainsFunc(first, scans) {
		d.late += scanCost
	}
	d.early, d.late = d.early+n, d.late+len(second)-n
	return second[:n], second[n:]
}

// What halving costs besides, in rows: a second session must open each table and
// plan its statements, and a second scan of one outweighs any batch.
const (
	tableCost = 50
	scanCost  = 1 << 20
)

// hashes returns those of the row's key before and after a change.
func (d *divider) hashes(t *table, e *source.Event) (was, is uint64) {
	if was = d.hash(t, e.Identity()); e.Old == nil || e.New == nil {
		return was, was
	}
	return was, d.hash(t, e.New)
}

func (d *divider) hash(t *table, tuple source.Tuple) (sum uint64) {
	d.values = tuple.Values(d.values)
	for _, c := range t.lookup {
		sum = 31*sum + maphash.Bytes(keySeed, d.values[c.field].Data)
	}
	return sum
}
