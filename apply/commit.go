package apply

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// sliceEvents bounds a batch that may need the plain path. Updates of one row
// cost more the more of them a transaction holds, so that path commits often.
const sliceEvents = 1000

// commitBatch applies whole transactions. At a conflict it commits all those before it.
func (a *Applier) commitBatch(ctx context.Context, batch []source.Event) error {
	if firstSlice(batch) == len(batch) {
		return a.commit(ctx, batch, 0)
	}
	for again := !a.cfg.Plain; again; {
		next := a.after(batch)
		err := a.write(ctx, batch, nil, &next)
		if err == nil {
			return a.finish(ctx, next, countChanges(batch))
		}
		if !errors.As(err, new(*rejection)) && !errors.As(err, new(*stop)) {
			return err
		}
		again = a.goStepwise(err)
		if err := a.rollback(ctx); err != nil {
			return err
		}
	}
	for len(batch) > 0 {
		n := firstSlice(batch)
		if err := a.commit(ctx, batch[:n], 0); err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

// firstSlice returns the length of the shortest run of whole transactions that fills a slice.
func firstSlice(batch []source.Event) int {
	n := min(sliceEvents, len(batch))
	for !batch[n-1].Ends() {
		n++
	}
	return n
}

func countChanges(events []source.Event) (n int) {
	for i := range events {
		if !events[i].Ends() {
			n++
		}
	}
	return n
}

// commit writes events that end a transaction, and commits them with the
// earlier changes that the open transaction holds.
func (a *Applier) commit(ctx context.Context, events []source.Event, earlier int) error {
	next := a.after(events)
	err := a.writeChunk(ctx, events, &next)
	if err == nil {
		return a.finish(ctx, next, earlier+countChanges(events))
	}
	halt, stopped := errors.AsType[*stop](err)
	if err = a.explain(ctx, err); stopped && !a.open {
		// Tables are written one after another, so this may find an earlier conflict still.
		if n := slices.IndexFunc(events, func(e source.Event) bool { return e.LSN == halt.lsn && e.Kind != source.Progress }); n > 0 {
			if err := a.commit(ctx, events[:n], 0); err != nil {
				return err
			}
		}
	}
	return err
}

// after returns the position after events.
func (a *Applier) after(events []source.Event) position.Position {
	next, last := a.pos, &events[len(events)-1]
	next.LSN, next.AsOf = max(next.LSN, last.End), last.Time()
	for _, e := range slices.Backward(events) {
		if e.Kind == source.Commit {
			next.Last, next.Data = e.Commit(), e.End
			break
		}
	}
	return next
}

// writeChunk writes events, moving each table that the set-based path fails at
// to the plain one. What the plain path fails at is returned as a stop.
func (a *Applier) writeChunk(ctx context.Context, events []source.Event, next *position.Position) error {
	undo := a.rollback
	if a.open {
		a.pipe.command("SAVEPOINT chunk")
		undo = func(ctx context.Context) error { return a.undo(ctx, "ROLLBACK TO chunk") }
		defer func() {
			if a.open {
				a.pipe.command("RELEASE chunk")
			}
		}()
	}
	for plain := map[uint32]bool{}; ; {
		err := a.write(ctx, events, plain, next)
		r, ok := errors.AsType[*rejection](err)
		if !ok {
			return err
		}
		if r.change != nil {
			return &stop{lsn: r.change.LSN, early: r.change.Early, err: r}
		}
		if err := undo(ctx); err != nil {
			return err
		}
		a.cfg.Log.Debug().Str("table", r.table.ident).Str("sqlstate", pg.State(r.err)).Msg("replaying a table's changes in order")
		plain[r.table.relation.OID] = true
	}
}

func (a *Applier) begin() {
	if !a.open {
		a.open = true
		a.writer.begin()
	}
}

// move queues the step from the durable position to next.
func (a *Applier) move(next position.Position) {
	a.begin()
	a.writer.move(a.cfg.Stream.ID, a.pos, next)
}

// store commits a position that no change comes with.
func (a *Applier) store(ctx context.Context, next position.Position) error {
	a.move(next)
	if err := a.pipe.sync(ctx); err != nil {
		return err
	}
	return a.finish(ctx, next, 0)
}

// finish commits. All row counts have been checked by now: that is why COMMIT
// has a round trip of its own.
func (a *Applier) finish(ctx context.Context, next position.Position, changes int) error {
	if err := a.run(ctx, "COMMIT"); err != nil {
		return err
	}
	a.committed(next, changes)
	return nil
}

func (a *Applier) committed(next position.Position, changes int) {
	a.open, a.edited, a.pos, a.storedAt = false, false, next, time.Now()
	a.commits++
	a.dropReadings()
	a.cfg.OnCommit(next, changes)
}

func (a *Applier) rollback(ctx context.Context) error {
	if !a.open {
		return nil
	}
	err := a.undo(ctx, "ROLLBACK")
	a.open, a.edited = false, false
	return err
}

func (a *Applier) undo(ctx context.Context, sql string) error {
	_ = a.pipe.sync(ctx) // whatever is queued is undone as well
	if err := a.run(ctx, sql); err != nil || !a.edited {
		return err
	}
	return a.load(ctx)
}
