package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/source"
)

// filter applies a table's row filter. An update that moves a row into the
// filter becomes an insert, and one that moves it out a delete. A filtered table
// has REPLICA IDENTITY FULL, so both versions of the row are whole.
//
// The target evaluates the filter, in the SQL that the copy used on the source.
func (a *Applier) filter(ctx context.Context, t *table, changes []*source.Event) ([]*source.Event, error) {
	if len(t.filter) == 0 {
		return changes, nil
	}
	passes, err := a.evaluate(ctx, t, changes)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && pgerrcode.IsDataException(e.Code) {
		return nil, fault.Refuse(RowRejected, "Cannot filter the rows of table %s: %s.", t.ident, pg.WithoutValues(e)).
			WithFix("give the filter's columns the source's types on the target")
	}
	if err != nil {
		return nil, fmt.Errorf("filter the rows of %s: %w", t.ident, err)
	}
	next := func(version source.Tuple) (pass bool) {
		if version != nil {
			pass, passes = passes[0], passes[1:]
		}
		return pass
	}
	var kept []*source.Event
	for _, e := range changes {
		was, is := next(e.Old), next(e.New)
		if e.Kind == source.Update && was != is {
			moved := *e
			if e = &moved; is {
				e.Kind, e.Old = source.Insert, nil
			} else {
				e.Kind, e.New = source.Delete, nil
			}
		}
		if was || is {
			kept = append(kept, e)
		}
	}
	return kept, nil
}

// evaluate returns the filter's verdict on each old and new tuple, in order.
func (a *Applier) evaluate(ctx context.Context, t *table, changes []*source.Event) ([]bool, error) {
	columns := slices.DeleteFunc(slices.Clone(t.columns), func(c *column) bool { return !slices.Contains(t.filter.Columns(), c.Name) })
	sc := &a.scratch
	var in arrays
	in.reset(columns, a.binary)
	for _, e := range changes {
		for _, version := range [...]source.Tuple{e.Old, e.New} {
			if version != nil {
				sc.after = version.Values(sc.after)
				in.add(0, nil, sc.after)
			}
		}
	}
	s := overArrays(fmt.Sprintf("SELECT (%s) IS TRUE FROM %s (%s)", t.filter.SQL(), unnest(columns), names(columns, "")), columns)
	if err := a.pipe.sync(ctx); err != nil {
		return nil, err
	}
	passes := make([]bool, 0, in.rows)
	result := a.conn.PgConn().ExecParams(ctx, s.sql, in.finish(), s.types, a.formats(), nil)
	for result.NextRow() {
		passes = append(passes, result.Values()[0][0] == 't')
	}
	_, err := result.Close()
	return passes, err
}
