package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// One backend bounds how fast a backlog drains, so a large batch is cut in two.
// Each half is a batch in its own right, which commits with its own position,
// and the second does so only after the first. They merely overlap: while the
// first is written, another connection writes the changes of the second that do
// not depend on it.
//
// The first half cannot see what the second has written, so it is exact as
// ever. The second may meet a dependence that keys do not show, through another
// unique index for one. That shows as an error or a wait, never as a wrong row,
// and what has not committed is then undone and written whole.

// halves is a batch that is ready to overlap.
type halves struct {
	batch []source.Event
	// cut is the length of the first half.
	cut                int
	first, early, late []share
	// middle and end are the positions after each half.
	middle, end position.Position
}

const (
	// overlapFrom is the size from which a batch is worth two commits.
	overlapFrom = 1 << 20
	// wholeCommits is how long batches stay whole after an overlap failed.
	wholeCommits = 32
)

// halve returns nil for a batch that cannot overlap, or would gain little.
func (a *Applier) halve(ctx context.Context, batch []source.Event) (*halves, error) {
	if a.cfg.Borrow == nil || len(a.spooling) > 0 || a.commits < a.wholeUntil {
		return nil, nil
	}
	// A cold target does better with one pass over its rows, and readers ahead of that.
	if !a.cfg.AlwaysOverlap && (a.cfg.Plain || a.pendingBytes < overlapFrom || a.isCold() && !mostlyInserts(batch)) {
		return nil, nil
	}
	cut := (len(batch) + 1) / 2
	cut += slices.IndexFunc(batch[cut-1:], func(e source.Event) bool { return e.Ends() })
	list := a.rowsOnly(batch)
	if list == nil || cut == len(batch) {
		return nil, nil
	}
	shares, err := a.share(ctx, list, nil)
	if errors.As(err, new(*stop)) {
		return nil, nil // the whole batch will meet it again, and commit what comes before it
	} else if err != nil {
		return nil, err
	}
	h := &halves{batch: batch, cut: cut, middle: a.after(batch[:cut]), end: a.after(batch)}
	var d divider
	for _, s := range shares {
		n := sort.Search(len(s.changes), func(i int) bool { return s.changes[i].LSN >= h.middle.LSN })
		early, late := d.divide(s.table, s.changes[:n], s.changes[n:])
		h.first = append(h.first, s.with(s.table, s.changes[:n]))
		twin := s.table.twin()
		h.early, h.late = append(h.early, s.with(twin, early)), append(h.late, s.with(twin, late))
	}
	// A late row is written twice, where the whole batch would collapse it, and with nothing beside it.
	if !a.cfg.AlwaysOverlap && d.late >= d.early/2 {
		return nil, nil
	}
	return h, nil
}

func mostlyInserts(batch []source.Event) bool {
	inserts := 0
	for i := range batch {
		if batch[i].Kind == source.Insert {
			inserts++
		}
	}
	return 2*inserts > countChanges(batch)
}

func (s share) with(t *table, changes []*source.Event) share {
	s.table, s.changes = t, changes
	return s
}

// rowsOnly groups a batch, or returns nil if it does more than change rows.
func (a *Applier) rowsOnly(batch []source.Event) []*group {
	var rows groups
	for i := range batch {
		if e := &batch[i]; e.LSN == a.cfg.SkipLSN || !e.Ends() && (e.Kind == source.Truncate || isOurs(e.Relation) || !rows.add(e)) {
			return nil
		}
	}
	return rows.list
}

// An undone is the failure of a half that has been rolled back.
type undone struct{ error }

func (u undone) Unwrap() error { return u.error }

var errInTheWay = errors.New("the first half is waiting for a lock")

// commitHalves returns the number of events that it committed. The rest stay for the next batch.
func (a *Applier) commitHalves(ctx context.Context, h *halves) (int, error) {
	ctx, abandon := context.WithCancel(ctx)
	defer abandon()
	// The pool may be in the hands of work that is waiting for this very batch.
	asking, stopAsking := context.WithCancel(ctx)
	verdict, outcome := make(chan bool, 1), make(chan error, 1)
	go func() {
		result := errNotBegun
		_ = a.cfg.Borrow(asking, func(_ context.Context, conn *pgx.Conn) error {
			result = a.commitSecond(ctx, conn, h, verdict)
			return nil
		})
		outcome <- result
	}()
	err := a.commitFirst(ctx, h)
	if verdict <- err == nil; err != nil && !errors.As(err, new(undone)) {
		abandon()
	}
	stopAsking()
	second, done := <-outcome, 0
	if err == nil {
		done = h.cut
	}
	if err == nil && second == nil {
		a.committed(h.end, countChanges(h.batch[h.cut:]))
		a.cfg.Log.Debug().Msg("the halves of a batch overlapped")
		return len(h.batch), nil
	}
	for _, failure := range []error{err, second} {
		if failure != nil && !errors.As(failure, new(undone)) {
			return done, failure
		}
	}
	if err = cmp.Or(err, second); !errors.Is(err, errNotBegun) && !a.goStepwise(err) {
		a.cfg.Log.Debug().Err(err).Msg("the halves of a batch could not overlap")
		a.wholeUntil = a.commits + wholeCommits
	}
	return done, nil
}

var errNotBegun error = undone{errors.New("no connection was free")}

func (a *Applier) commitFirst(ctx context.Context, h *halves) error {
	defer a.pipe.watch(ctx)()
	a.begin()
	a.writeShares(h.first)
	a.move(h.middle)
	if err := a.pipe.sync(ctx); err != nil {
		if a.rollback(ctx) != nil {
			return err
		}
		return undone{err}
	}
	return a.finish(ctx, h.middle, countChanges(h.batch[:h.cut]))
}

// commitSecond runs beside commitFirst, and changes nothing of the Applier but its second writer.
func (a *Applier) commitSecond(ctx context.Context, conn *pgx.Conn, h *halves, verdict <-chan bool) error {
	// Through pgx, which must forget what the connection's other users have prepared.
	clearing, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if conn.DeallocateAll(clearing) != nil {
		return errNotBegun
	}
	w := &a.second
	w.pipe.attach(conn.PgConn())
	defer w.pipe.watch(ctx)()
	w.begin()
	// Below the default deadlock_timeout, so that this half is the one to give way.
	w.pipe.command("SET LOCAL lock_timeout = '500ms'")
	w.writeShares(h.early)
	err := a.awaitFirst(ctx, verdict)
	if err == nil {
		w.writeShares(h.late)
		w.move(a.cfg.Stream.ID, h.middle, h.end)
		err = w.pipe.sync(ctx)
	}
	if err == nil {
		return w.run(ctx, "COMMIT")
	}
	// A backend that cannot be reached may still hold its locks. Only a new session ends it.
	return cmp.Or(w.run(ctx, "ROLLBACK"), error(undone{err}))
}

// awaitFirst returns once the first half has committed. The server cannot see
// this wait, and so no deadlock through it: we give way if that half is blocked.
func (a *Applier) awaitFirst(ctx context.Context, verdict <-chan bool) error {
	unblocked := statement{sql: fmt.Sprintf("SELECT WHERE pg_catalog.cardinality(pg_catalog.pg_blocking_pids(%d)) = 0", a.pipe.pid.Load())}
	for {
		if err := a.second.pipe.sync(ctx); err != nil {
			return err
		}
		select {
		case committed := <-verdict:
			if !committed {
				return errors.New("the first half failed")
			}
			return nil
		case <-time.After(200 * time.Millisecond):
			a.second.pipe.exec(unblocked, false, nil, expectation{rows: 1, otherwise: errInTheWay})
		}
	}
}
