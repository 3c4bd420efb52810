package apply

import (
	"context"
	"slices"

	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// A writer turns row changes into statements on one connection.
type writer struct {
	pipe    pipeline
	scratch scratch
	// binary is whether values arrive in binary form.
	binary bool

	cold     func() bool
	readings chan Reading
}

// scratch is space that one batch leaves for the next.
type scratch struct {
	collapser     collapser
	before, after []source.Value
	params        [][]byte
	bytes         []byte
}

// A share is the changes of one table, in order, and the way to write them.
type share struct {
	table           *table
	changes         []*source.Event
	plain, stepwise bool
}

// hugeRow is the size from which a row is not worth copying into an array.
const hugeRow = 4 << 20

// A batch's plans must not depend on statistics: a table that was empty when a
// statement was planned would be scanned for ever. DDL and the checks behind it
// deserve the planner's own judgement.
const (
	fixedPlans = `SELECT pg_catalog.set_config('enable_seqscan', 'off', true), pg_catalog.set_config('enable_bitmapscan', 'off', true),
		pg_catalog.set_config('plan_cache_mode', 'force_generic_plan', true), pg_catalog.set_config('work_mem', '32MB', true)`
	freePlans = "SET LOCAL enable_seqscan = on; SET LOCAL enable_bitmapscan = on; SET LOCAL plan_cache_mode = auto"
)

func (w *writer) begin() {
	w.pipe.command("BEGIN")
	w.pipe.command(position.Durably)
	w.pipe.command(fixedPlans)
}

func (w *writer) move(streamID string, from, to position.Position) {
	w.pipe.exec(statement{sql: position.MoveSQL}, false, position.MoveArgs(streamID, from, to), expectation{rows: 1, otherwise: position.ErrMoved})
}

// run waits for one command, and all that was queued before it.
func (w *writer) run(ctx context.Context, sql string) error {
	w.pipe.command(sql)
	return w.pipe.sync(ctx)
}

func (w *writer) writeShares(shares []share) {
	for _, s := range shares {
		if s.table.enter != "" {
			w.pipe.command(s.table.enter)
		}
		w.writeShare(s)
		if s.table.enter != "" {
			w.pipe.command(leaveSQL)
		}
	}
}

// writeShare queues a table's changes on the path that suits each run of them.
func (w *writer) writeShare(s share) {
	runs := [][]*source.Event{s.changes}
	if !s.plain && s.stepwise {
		// Short runs mean hot rows, whose versions must not pile up in one transaction.
		if steps := w.scratch.collapser.steps(s.changes, s.table.identity); len(steps) <= len(s.changes)/16 {
			runs = steps
		}
	}
	for _, rest := range runs {
		for len(rest) > 0 {
			n := slices.IndexFunc(rest, func(e *source.Event) bool { return e.Size() > hugeRow })
			if n < 0 {
				n = len(rest)
			}
			run := rest[:max(n, 1)]
			if n == 0 || s.plain || !w.writeSet(s.table, run) {
				w.writePlain(s.table, run)
			}
			rest = rest[len(run):]
		}
	}
}

// formats returns the protocol's format codes for the stream's values.
func (w *writer) formats() []int16 {
	if w.binary {
		return []int16{1}
	}
	return nil
}
