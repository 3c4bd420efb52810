package apply

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/pgratchet/pgratchet/source"
)

const (
	// statementBytes bounds a statement's parameters, so that the target starts
	// on one while we encode the next.
	statementBytes = 256 << 10
	// maxArrays is the most columns that a select list is sure to take.
	maxArrays = 1600
)

// writeSet queues a table's changes on the set-based path. It reports false,
// and queues nothing, if they need the plain one.
func (w *writer) writeSet(t *table, changes []*source.Event) bool {
	var deletes, updates, inserts []*row
	rows := w.scratch.collapser.collapse(changes, t.identity)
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
	t.sweep(deletes)
	w.deleteSet(t, deletes)
	if t.secondUnique {
		// In the source's order a value is given up before it is taken again.
		slices.SortFunc(updates, func(x, y *row) int { return cmp.Compare(x.last, y.last) })
	} else {
		t.sweep(updates)
	}
	w.updateSet(t, updates)
	if t.lookup != nil { // random keys then visit each page of their index once
		for _, r := range inserts {
			r.key = w.scratch.collapser.key(r.new, t.lookup)
		}
		sortByKey(inserts)
	}
	w.copyRows(t, inserts)
	return true
}

// A sender gathers rows into the arrays of one statement, and runs it whenever they fill.
type sender struct {
	arrays
	statement statement
	// split is the number of leading columns that take a row's old values.
	split int
	// readAhead is whether it would pay for other connections to read the rows first, on a cold target.
	readAhead bool
}

func (w *writer) newSender(t *table, s statement, columns []*column, rows int) *sender {
	out := &sender{statement: s, split: len(t.finder()), readAhead: t.lookup != nil && rows >= readAheadFrom}
	out.reset(columns, w.binary)
	return out
}

// send adds the row in scratch. Without an index each statement is a scan, so there is only one.
func (w *writer) send(t *table, s *sender) {
	if s.add(s.split, w.scratch.before, w.scratch.after); s.size >= statementBytes && t.lookup != nil {
		w.flush(t, s)
	}
}

func (w *writer) flush(t *table, s *sender) {
	if s.rows == 0 {
		return
	}
	params := s.finish()
	if s.readAhead && w.isCold() {
		w.pipe.keepWithin(readAheadBy)
		w.offerReading(t, params)
	}
	w.pipe.exec(s.statement, w.binary, params, expectation{rows: s.rows, table: t})
	s.reset(s.columns, w.binary)
}

func (w *writer) deleteSet(t *table, rows []*row) {
	if len(rows) == 0 {
		return
	}
	out, probes := w.newSender(t, t.deleteSet, t.finder(), len(rows)), slices.Clone(t.probes)
	for r := range prefetched(rows) {
		w.scratch.before = r.old.Values(w.scratch.before)
		probes = withValues(probes, w.scratch.before)
		w.send(t, out)
	}
	if t.lookup == nil {
		out.statement = t.deleteByImage(probes)
	}
	w.flush(t, out)
}

// withValues removes from columns those that are NULL in values.
func withValues(columns []*column, values []source.Value) []*column {
	return slices.DeleteFunc(columns, func(c *column) bool { return values[c.field].Data == nil })
}

// updateSet runs one UPDATE for each set of changed columns. An unchanged
// TOAST value is left out of the statement, and so stays where it is.
func (w *writer) updateSet(t *table, rows []*row) {
	sc := &w.scratch
	var senders []*sender
	byShape := map[*shape]*sender{}
	for r := range prefetched(rows) {
		sc.before, sc.after = r.old.Values(sc.before), r.values(sc.after)
		shape := w.shapeOf(t, sc.before, sc.after)
		out := byShape[shape]
		if out == nil {
			out = w.newSender(t, shape.set, shape.params, len(rows))
			byShape[shape], senders = out, append(senders, out)
		}
		w.send(t, out)
	}
	for _, out := range senders {
		w.flush(t, out)
	}
}

// shapeOf returns the statements for an update from before to after.
func (w *writer) shapeOf(t *table, before, after []source.Value) *shape {
	mask := w.scratch.bytes[:0]
	for _, c := range t.columns {
		was, is := before[c.field], after[c.field]
		if is.Form == source.Unchanged || c.operator != "" && was.Form == is.Form && bytes.Equal(was.Data, is.Data) {
			mask = append(mask, 0)
		} else {
			mask = append(mask, 1)
		}
	}
	w.scratch.bytes = mask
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

func (w *writer) copyRows(t *table, rows []*row) {
	if len(rows) == 0 {
		return
	}
	sc := &w.scratch
	w.pipe.exec(t.copy, false, nil, expectation{rows: len(rows), table: t})
	data := sc.bytes[:0]
	if w.binary {
		data = append(data, source.CopyHeader...)
	}
	for r := range prefetched(rows) {
		sc.after = r.values(sc.after)
		if data = appendCopyRow(data, t.columns, sc.after, w.binary); len(data) >= flushAt || r == rows[len(rows)-1] {
			w.pipe.copyData(data)
			data = data[:0]
		}
	}
	w.pipe.copyDone()
	sc.bytes = data
}
