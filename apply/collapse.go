package apply

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/source"
)

// A row is the net change of one row over a batch.
type row struct {
	// old finds the row as the target has it. It is nil for a row that the batch made.
	old source.Tuple
	// new is the row's last version. It is nil for a row that the batch deleted.
	new source.Tuple
	// carried holds, for the Unchanged fields of new, what earlier versions in the batch had.
	carried []source.Value
	// key is the bytes that the row sorts by, and last the index of the row's last change.
	key  string
	last int32
	// twin is the next live row with the same identity, plus one. Only keyless tables have twins.
	twin int32
}

// values returns the row's last version. A field is Unchanged only if no change in the batch set it.
func (r *row) values(into []source.Value) []source.Value {
	into = r.new.Values(into)
	for i := range r.carried {
		if into[i].Form == source.Unchanged {
			into[i] = r.carried[i]
		}
	}
	return into
}

// A collapser reduces a table's changes to one for each row. It follows rows,
// not keys: a row keeps its unsent TOAST values through any number of key changes.
type collapser struct {
	rows []row
	// live maps an identity to the row that now has it, plus one.
	live map[string]int32
	// keys is the arena of live's keys.
	keys   strings.Builder
	values []source.Value
}

// collapse returns rows that are valid until its next call. identity lists the
// fields that tell rows apart.
func (c *collapser) collapse(changes []*source.Event, identity []*column) []row {
	clear(c.rows)
	// Nothing can refer to the inserts after the last update or delete.
	tracked := len(changes)
	for tracked > 0 && changes[tracked-1].Kind == source.Insert {
		tracked--
	}
	c.rows, c.live = slices.Grow(c.rows[:0], len(changes)), make(map[string]int32, tracked)
	for n, e := range changes {
		if e.Kind == source.Insert {
			if c.rows = append(c.rows, row{new: e.New}); n < tracked {
				c.push(c.key(e.New, identity), len(c.rows)-1)
			}
			continue
		}
		key := c.key(e.Identity(), identity)
		i := int(c.live[key]) - 1
		known := i >= 0
		if !known {
			i, c.rows = len(c.rows), append(c.rows, row{old: e.Identity(), key: key})
		}
		r := &c.rows[i]
		if e.Partial && r.new != nil {
			r.carried = r.values(nil)
		}
		r.new, r.last = e.New, int32(n)
		switch {
		case e.Old != nil:
			if known {
				c.live[key] = r.twin
			}
			if e.New != nil {
				c.push(c.key(e.New, identity), i)
			}
		case !known:
			c.live[key] = int32(i) + 1
		}
	}
	return c.rows
}

// steps cuts changes into the longest runs in which no identity comes twice.
func (c *collapser) steps(changes []*source.Event, identity []*column) (runs [][]*source.Event) {
	seen, first := map[string]bool{}, 0
	for i, e := range changes {
		was := c.key(e.Identity(), identity)
		is := was
		if e.Old != nil && e.New != nil {
			is = c.key(e.New, identity)
		}
		if seen[was] || seen[is] {
			runs, first = append(runs, changes[first:i]), i
			clear(seen)
		}
		seen[was], seen[is] = true, true
	}
	return append(runs, changes[first:])
}

func (c *collapser) push(key string, i int) {
	c.rows[i].twin, c.live[key] = c.live[key], int32(i)+1
}

// key returns the bytes of a tuple's identity: each value, then all their
// lengths and forms. So keys in binary form sort as their index does.
func (c *collapser) key(t source.Tuple, identity []*column) string {
	c.values = t.Values(c.values)
	size := 0
	for _, column := range identity {
		size += 6 + len(c.values[column.field].Data)
	}
	if size > c.keys.Cap()-c.keys.Len() { // growing would copy the keys that are there
		c.keys.Reset()
		c.keys.Grow(max(size, 64<<10))
	}
	start := c.keys.Len()
	for _, column := range identity {
		v := c.values[column.field]
		if v.Form == source.Text && column.integer() {
			c.keys.WriteByte(byte(len(v.Data))) // a longer number is a larger one
		}
		c.keys.Write(v.Data)
	}
	var tail [5]byte
	for _, column := range identity {
		v := c.values[column.field]
		tail[0] = byte(v.Form)
		binary.BigEndian.PutUint32(tail[1:], uint32(len(v.Data)))
		c.keys.Write(tail[:])
	}
	return c.keys.String()[start:]
}
