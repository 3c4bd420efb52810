package apply

import (
	"encoding/binary"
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
	// key is the bytes of old's identity, and last the index of the row's last change.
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
	c.rows, c.live = c.rows[:0], make(map[string]int32, len(changes)/2)
	c.keys.Reset()
	// Nothing can refer to the inserts after the last update or delete.
	tracked := len(changes)
	for tracked > 0 && changes[tracked-1].Kind == source.Insert {
		tracked--
	}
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

func (c *collapser) push(key string, i int) {
	c.rows[i].twin, c.live[key] = c.live[key], int32(i)+1
}

// key returns the bytes of a tuple's identity. Lengths come first, so that
// numbers sort in their own order whether they are binary or text.
func (c *collapser) key(t source.Tuple, identity []*column) string {
	c.values = t.Values(c.values)
	start := c.keys.Len()
	var head [5]byte
	for _, column := range identity {
		v := c.values[column.field]
		head[0] = byte(v.Form)
		binary.BigEndian.PutUint32(head[1:], uint32(len(v.Data)))
		c.keys.Write(head[:])
		c.keys.Write(v.Data)
	}
	return c.keys.String()[start:]
}
