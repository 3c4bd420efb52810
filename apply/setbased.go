package apply

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/source"
)

// scratch is space that one batch leaves for the next.
type scratch struct {
	collapser     collapser
	arrays        arrays
	before, after []source.Value
	params        [][]byte
	bytes         []byte
}

const (
	// statementBytes bounds a statement's parameters, so that the target starts
	// on one while we encode the next.
	statementBytes = 256 << 10
	// maxArrays is the most columns that a select list is sure to take.
	maxArrays = 1600
)

// writeSet queues a table's changes on the set-based path. It reports false,
// and queues nothing, if they need the plain one.
func (a *Applier) writeSet(t *table, changes []*source.Event) bool {
	var deletes, updates, inserts []*row
	rows := a.scratch.collapser.collapse(changes, t.identity)
	for i := range rows {
		switch r := &rows[i]; {
		case r.old == nil && r.new == nil:
		case r.old == nil:
			inserts = append(inserts, r)
		case r.new == nil:
			deletes = append(deletes, r)
		case t.lookup != nil:
			updates = append(updates, r)
		case t.replaceable:
			deletes, inserts = append(deletes, r), append(inserts, r)
		default:
			return false
		}
	}
	if len(updates) > 0 && len(t.lookup)+len(t.columns) > maxArrays || len(deletes) > 0 && len(t.identity) == 0 {
		return false
	}
	byKey := func(x, y *row) int { return strings.Compare(x.key, y.key) }
	if t.lookup == nil {
		a.deleteByImage(t, deletes)
	} else {
		slices.SortFunc(deletes, byKey)
		a.sendRows(t, deletes, t.deleteSet, t.lookup, len(t.lookup))
	}
	if t.secondUnique {
		// In the source's order a value is given up before it is taken again.
		slices.SortFunc(updates, func(x, y *row) int { return cmp.Compare(x.last, y.last) })
	} else {
		slices.SortFunc(updates, byKey)
	}
	a.updateSet(t, updates)
	a.copyRows(t, inserts)
	return true
}

// sendRows runs s over rows, a bounded number at a time. The first split columns take old values.
func (a *Applier) sendRows(t *table, rows []*row, s statement, columns []*column, split int) {
	sc := &a.scratch
	sc.arrays.reset(columns, a.binary)
	for i, r := range rows {
		sc.before = r.old.Values(sc.before)
		if split < len(columns) {
			sc.after = r.values(sc.after)
		}
		sc.arrays.add(split, sc.before, sc.after)
		// Without an index each statement is a scan, so there is only one.
		if i == len(rows)-1 || sc.arrays.size >= statementBytes && t.lookup != nil {
			a.pipe.exec(s, a.binary, sc.arrays.finish(), expectation{rows: sc.arrays.rows, table: t})
			sc.arrays.reset(columns, a.binary)
		}
	}
}

func (a *Applier) deleteByImage(t *table, rows []*row) {
	if len(rows) == 0 {
		return
	}
	probes := slices.Clone(t.probes)
	for _, r := range rows {
		a.scratch.before = r.old.Values(a.scratch.before)
		probes = withValues(probes, a.scratch.before)
	}
	a.sendRows(t, rows, t.deleteByImage(probes), t.identity, len(t.identity))
}

// withValues removes from columns those that are NULL in values.
func withValues(columns []*column, values []source.Value) []*column {
	return slices.DeleteFunc(columns, func(c *column) bool { return values[c.field].Data == nil })
}

// updateSet runs one UPDATE for each set of changed columns. An unchanged
// TOAST value is left out of the statement, and so stays where it is.
func (a *Applier) updateSet(t *table, rows []*row) {
	sc := &a.scratch
	var shapes []*shape
	byShape := map[*shape][]*row{}
	for _, r := range rows {
		sc.before, sc.after = r.old.Values(sc.before), r.values(sc.after)
		s := a.shapeOf(t, sc.before, sc.after)
		if byShape[s] == nil {
			shapes = append(shapes, s)
		}
		byShape[s] = append(byShape[s], r)
	}
	for _, s := range shapes {
		a.sendRows(t, byShape[s], s.set, s.params, len(t.lookup))
	}
}

// shapeOf returns the statements for an update from before to after.
func (a *Applier) shapeOf(t *table, before, after []source.Value) *shape {
	mask := a.scratch.bytes[:0]
	for _, c := range t.columns {
		was, is := before[c.field], after[c.field]
		if is.Form == source.Unchanged || c.operator != "" && was.Form == is.Form && bytes.Equal(was.Data, is.Data) {
			mask = append(mask, 0)
		} else {
			mask = append(mask, 1)
		}
	}
	a.scratch.bytes = mask
	s := t.shapes[string(mask)]
	if s == nil {
		if len(t.shapes) >= maxShapes {
			clear(t.shapes)
		}
		s = t.newShape(mask)
		t.shapes[string(mask)] = s
	}
	return s
}

const maxShapes = 256

func (a *Applier) copyRows(t *table, rows []*row) {
	if len(rows) == 0 {
		return
	}
	sc := &a.scratch
	a.pipe.exec(t.copy, false, nil, expectation{rows: len(rows), table: t})
	data := sc.bytes[:0]
	if a.binary {
		data = append(data, source.CopyHeader...)
	}
	for i, r := range rows {
		sc.after = r.values(sc.after)
		if data = appendCopyRow(data, t.columns, sc.after, a.binary); len(data) >= flushAt || i == len(rows)-1 {
			a.pipe.copyData(data)
			data = data[:0]
		}
	}
	a.pipe.copyDone()
	sc.bytes = data
}
