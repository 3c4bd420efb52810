package apply

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/source"
)

// A modelRow is a row of a model. The first two fields are its key, if it has one.
type modelRow [4]string

const (
	null      = "null"
	unchanged = "unchanged"
)

// So few values make keys collide, and these run together if their lengths are lost.
var modelValues = []string{"", "a", "aa", null}

func (im modelRow) tuple() source.Tuple {
	var values []source.Value
	for _, field := range im {
		switch field {
		case null:
			values = append(values, source.Value{Form: source.Null})
		case unchanged:
			values = append(values, source.Value{Form: source.Unchanged})
		default:
			values = append(values, source.Value{Form: source.Text, Data: []byte(field)})
		}
	}
	return source.NewTuple(values)
}

// with returns im after an update to values.
func (im modelRow) with(values []source.Value) modelRow {
	for i, v := range values {
		if v.Form == source.Null {
			im[i] = null
		} else if v.Form != source.Unchanged {
			im[i] = string(v.Data)
		}
	}
	return im
}

// A model is a table that reports its changes as pgoutput does.
type model struct {
	rows []modelRow
	// width is how many fields the replica identity has.
	width  int
	random *rand.Rand
}

func (m *model) full() bool { return m.width == len(modelRow{}) }

func (m *model) find(im modelRow) int {
	return slices.IndexFunc(m.rows, func(row modelRow) bool { return slices.Equal(row[:m.width], im[:m.width]) })
}

func (m *model) identity(im modelRow) source.Tuple {
	for i := m.width; i < len(im); i++ {
		im[i] = null
	}
	return im.tuple()
}

// change makes one random change.
func (m *model) change() *source.Event {
	var next modelRow
	for i := range next {
		next[i] = modelValues[m.random.IntN(len(modelValues))]
	}
	if m.full() { // for many duplicates
		next[2], next[3] = "", ""
	}
	holder := m.find(next)
	taken := holder >= 0 && !m.full()
	if len(m.rows) == 0 || !taken && m.random.IntN(3) == 0 {
		m.rows = append(m.rows, next)
		return &source.Event{Kind: source.Insert, New: next.tuple()}
	}
	i := m.random.IntN(len(m.rows))
	if m.random.IntN(4) == 0 {
		e := &source.Event{Kind: source.Delete, Old: m.identity(m.rows[i])}
		m.rows = slices.Delete(m.rows, i, i+1)
		return e
	}
	if taken {
		i = holder
	}
	e := &source.Event{Kind: source.Update}
	if !taken || m.random.IntN(4) == 0 { // a TOASTed key is sent even if it stays
		e.Old = m.identity(m.rows[i])
	}
	for field := m.width; field < len(next); field++ {
		if m.random.IntN(2) == 0 {
			next[field], e.Partial = unchanged, true
		}
	}
	e.New = next.tuple()
	m.rows[i] = m.rows[i].with(e.New.Values(nil))
	return e
}

// apply writes net changes all at once, as one statement would.
func (m *model) apply(t *testing.T, rows []row) {
	t.Helper()
	var written []modelRow
	for _, r := range rows {
		was := modelRow{unchanged, unchanged, unchanged, unchanged}
		if r.old != nil {
			i := m.find(modelRow{}.with(r.old.Values(nil)))
			require.NotEqual(t, -1, i, "a net change names a row that the target lacks")
			was = m.rows[i]
			m.rows = slices.Delete(m.rows, i, i+1)
		}
		if r.new != nil {
			written = append(written, was.with(r.values(nil)))
		}
	}
	m.rows = append(m.rows, written...)
}

func TestCollapseEqualsApplyingInOrder(t *testing.T) {
	for name, width := range map[string]int{"keyed": 2, "keyless": 4} {
		t.Run(name, func(t *testing.T) {
			var identity []*column
			for field := range width {
				identity = append(identity, &column{field: field})
			}
			var c collapser
			for seed := range uint64(300) {
				from, to := model{width: width, random: rand.New(rand.NewPCG(seed, 0))}, model{width: width}
				for range 10 {
					changes := make([]*source.Event, 1+from.random.IntN(40))
					for i := range changes {
						changes[i] = from.change()
					}
					to.apply(t, c.collapse(changes, identity))
					require.ElementsMatch(t, from.rows, to.rows, "seed %d", seed)
				}
			}
		})
	}
}

func TestCollapseWritesAHotRowOnce(t *testing.T) {
	changes := make([]*source.Event, 100)
	for i := range changes {
		changes[i] = &source.Event{Kind: source.Update, New: modelRow{"key", "", modelValues[i%3]}.tuple()}
	}
	require.Len(t, new(collapser).collapse(changes, []*column{{}}), 1)
}
