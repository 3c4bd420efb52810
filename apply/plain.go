package apply

import (
	"slices"

	"github.com/pgratchet/pgratchet/source"
)

// writePlain queues a table's changes in order, a statement each.
func (w *writer) writePlain(t *table, changes []*source.Event) {
	sc := &w.scratch
	for _, e := range changes {
		var s statement
		var find, set []*column
		if e.New != nil {
			sc.after = e.New.Values(sc.after)
		}
		if e.Kind != source.Insert {
			sc.before, find = e.Identity().Values(sc.before), t.finder()
		}
		switch {
		case e.Kind == source.Insert:
			s, set = t.insertOne, t.columns
		case t.lookup == nil:
			// The scan is the cost here, so the statement is not worth keeping.
			where := t.matchImage(withValues(slices.Clone(t.probes), sc.before))
			if s = t.deleteWhere(where); e.Kind == source.Update {
				set = w.shapeOf(t, sc.before, sc.after).changed
				s = t.updateWhere(where, set)
			}
		case e.Kind == source.Delete:
			s = t.deleteOne
		default:
			shape := w.shapeOf(t, sc.before, sc.after)
			s, set = shape.one, shape.changed
		}
		sc.params = appendData(appendData(sc.params[:0], find, sc.before), set, sc.after)
		w.pipe.exec(s, w.binary, sc.params, expectation{rows: 1, table: t, change: e})
	}
	clear(sc.params)
}

func appendData(params [][]byte, columns []*column, values []source.Value) [][]byte {
	for _, c := range columns {
		params = append(params, values[c.field].Data)
	}
	return params
}
