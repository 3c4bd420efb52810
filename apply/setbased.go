package apply

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/source"
)

// scratch is space that one batch leaves for the next.
type scratch struct {
	collapser     collapser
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
	sortByKey(deletes)
	a.deleteSet(t, deletes)
	if t.secondUnique {
		// In the source's order a value is given up before it is taken again.
		slices.SortFunc(updates, func(x, y *row) int { return cmp.Compare(x.last, y.last) })
	} else {
		sortByKey(updates)
	}
	a.updateSet(t, updates)
	if t.lookup != nil { // random keys then visit each page of their index once
		for _, r := range inserts {
			r.key = a.scratch.collapser.key(r.new, t.lookup)
		}
		sortByKey(inserts)
	}
	a.copyRows(t, inserts)
	return true
}

// sortByKey puts rows in the order of their index, as far as bytes tell it.
func sortByKey(rows []*row) {
	// Most keys differ within eight bytes, which saves following two pointers for each comparison.
	type entry struct {
		prefix uint64
		row    *row
	}
	entries := make([]entry, len(rows))
	for i, r := range rows {
		var prefix [8]byte
		copy(prefix[:], r.key)
		entries[i] = entry{binary.BigEndian.Uint64(prefix[:]), r}
	}
	slices.SortFunc(entries, func(x, y entry) int {
		if x.prefix != y.prefix {
			return cmp.Compare(x.prefix, y.prefix)
		}
		return strings.Compare(x.row.key, y.row.key)
	})
	for i, e := range entries {
		rows[i] = e.row
	}
}

// A sender gathers rows into the arrays of one statement, and runs it whenever they fill.
type sender struct {
	arrays
	statement statement
	// split is the number of leading columns that take a row's old values.
	split int
	// readAhead is whether other connections should read the rows first.
	readAhead bool
}

func (a *Applier) newSender(t *table, s statement, columns []*column, rows int) *sender {
	out := &sender{statement: s, split: len(t.finder()), readAhead: t.lookup != nil && rows >= readAheadFrom && a.cfg.Cold != nil && a.cfg.Cold()}
	out.reset(columns, a.binary)
	return out
}

// send adds the row in scratch. Without an index each statement is a scan, so there is only one.
func (a *Applier) send(t *table, s *sender) {
	if s.add(s.split, a.scratch.before, a.scratch.after); s.size >= statementBytes && t.lookup != nil {
		a.flush(t, s)
	}
}

func (a *Applier) flush(t *table, s *sender) {
	if s.rows == 0 {
		return
	}
	params := s.finish()
	if s.readAhead {
		a.offerReading(t, params)
	}
	a.pipe.exec(s.statement, a.binary, params, expectation{rows: s.rows, table: t})
	s.reset(s.columns, a.binary)
}

func (a *Applier) deleteSet(t *table, rows []*row) {
	if len(rows) == 0 {
		return
	}
	out, probes := a.newSender(t, t.deleteSet, t.finder(), len(rows)), slices.Clone(t.probes)
	for _, r := range rows {
		a.scratch.before = r.old.Values(a.scratch.before)
		probes = withValues(probes, a.scratch.before)
		a.send(t, out)
	}
	if t.lookup == nil {
		out.statement = t.deleteByImage(probes)
	}
	a.flush(t, out)
}

// withValues removes from columns those that are NULL in values.
func withValues(columns []*column, values []source.Value) []*column {
	return slices.DeleteFunc(columns, func(c *column) bool { return values[c.field].Data == nil })
}

// updateSet runs one UPDATE for each set of changed columns. An unchanged
// TOAST value is left out of the statement, and so stays where it is.
func (a *Applier) updateSet(t *table, rows []*row) {
	sc := &a.scratch
	var senders []*sender
	byShape := map[*shape]*sender{}
	for _, r := range rows {
		sc.before, sc.after = r.old.Values(sc.before), r.values(sc.after)
		shape := a.shapeOf(t, sc.before, sc.after)
		out := byShape[shape]
		if out == nil {
			out = a.newSender(t, shape.set, shape.params, len(rows))
			byShape[shape], senders = out, append(senders, out)
		}
		a.send(t, out)
	}
	for _, out := range senders {
		a.flush(t, out)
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
