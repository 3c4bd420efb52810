package engine

import (
	"context"
	"regexp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
)

// A firstLoad is the loading of tables under one snapshot.
type firstLoad struct {
	*session
	snapshot string
	indexes  map[uint32][]dump.Entry
	progress *progress
	// missed is whether some table changed too much for the snapshot to read.
	missed atomic.Bool
	// running counts the steps under way.
	running atomic.Int64
}

// step wraps fn as a task that writes in one transaction, and then lets next begin.
func (c *firstLoad) step(fn func(context.Context, *haul) error, next func() []task) task {
	return func(ctx context.Context, source, target *pgx.Conn) ([]task, error) {
		c.running.Add(1)
		defer c.running.Add(-1)
		attempt := func() error {
			return c.haul(ctx, source, target, c.progress, func(h *haul) error { return fn(ctx, h) })
		}
		err := attempt()
		if pg.State(err) == pgerrcode.LockNotAvailable {
			c.log.Info().Err(err).Msg("waiting for a table that is locked")
		}
		// The lock may be gone in a moment, and the snapshot is worth keeping.
		for pg.State(err) == pgerrcode.LockNotAvailable && pg.Sleep(ctx, time.Second) == nil {
			err = attempt()
		}
		if err != nil {
			return nil, c.miss(err)
		}
		return next(), nil
	}
}

// miss leaves a table that changed to a later snapshot, if the copy can join one. Other errors pass through.
func (c *firstLoad) miss(err error) error {
	if !stale(err) || c.need.noSlot {
		return err
	}
	c.missed.Store(true)
	return nil
}

// then returns a function that gives next once it has been called n times.
func then(n int, next func() []task) func() []task {
	var left atomic.Int64
	left.Store(int64(n))
	return func() []task {
		if left.Add(-1) > 0 {
			return nil
		}
		return next()
	}
}

func none() []task { return nil }

// For a table below tinyBytes, a transaction of its own and new files to load
// frozen would cost more than the rows. Up to tinyTables share a transaction.
const (
	tinyBytes  = 128 << 10
	tinyTables = 16
)

func (c *firstLoad) copyTiny(loads []*load) task {
	return c.step(func(ctx context.Context, h *haul) error {
		var copied []*load
		var entries []dump.Entry
		err := pg.InSnapshot(ctx, h.source, c.snapshot, func() error {
			for _, l := range loads {
				err := c.copyRows(ctx, h, l, snapshot.Whole(), snapshot.Options{Replace: true})
				if err == nil {
					copied, entries = append(copied, l), append(entries, c.indexes[l.OID]...)
				} else if c.miss(err) != nil {
					return err
				}
			}
			return nil
		})
		if err == nil {
			err = c.restoreEntries(ctx, h.target, entries...)
		}
		if err != nil {
			return err
		}
		return c.ready(ctx, h, copied...)
	}, none)
}

// begin returns the task that copies a small table whole, or else readies a large one for its parts.
// all is the size of the tables that are left to copy.
func (c *firstLoad) begin(l *load, finished []position.Part, all int64) task {
	var done []snapshot.Part
	for _, p := range finished {
		if p.FileNode == l.size.FileNode && !l.unlogged {
			done = append(done, snapshot.Part{From: p.From, To: p.To})
		}
	}
	if plan := snapshot.Plan(l.size, nil, !l.size.Minor(all), c.sourceMajor); done == nil && len(plan) == 1 {
		return c.step(func(ctx context.Context, h *haul) error {
			if err := c.copyPart(ctx, h, c.snapshot, l, plan[0], snapshot.Options{Freeze: true}); err != nil {
				return err
			}
			if err := c.restoreEntries(ctx, h.target, c.indexes[l.OID]...); err != nil {
				return err
			}
			return c.ready(ctx, h, l)
		}, none)
	}
	return c.step(func(ctx context.Context, h *haul) error {
		if done != nil {
			kept, err := c.refresh(ctx, h, l, done)
			if err != nil {
				return err // done stays, for the next attempt
			}
			if done = kept; done != nil {
				return nil
			}
		}
		if err := position.ForgetCopies(ctx, h.target, c.stream.ID, l.OID); err != nil {
			return err
		}
		return c.copyPart(ctx, h, c.snapshot, l, snapshot.Part{}, snapshot.Options{Freeze: true}) // only empties the table
	}, func() []task { return c.partTasks(l, done) })
}

func (c *firstLoad) partTasks(l *load, done []snapshot.Part) (tasks []task) {
	for _, part := range done {
		c.progress.total.Add(-l.share(part))
	}
	plan := snapshot.Plan(l.size, done, true, c.sourceMajor)
	next := then(len(plan), func() []task { return c.indexTasks(l) })
	if len(plan) == 0 {
		return next()
	}
	var hinter snapshot.Hinter
	for _, part := range plan {
		tasks = append(tasks, c.step(func(ctx context.Context, h *haul) error {
			err := hinter.Around(ctx, h.target, l.Table, func() error {
				return c.copyPart(ctx, h, c.snapshot, l, part, snapshot.Options{})
			})
			if err != nil {
				return err
			}
			return position.SavePart(ctx, h.target, c.stream.ID, position.Part{OID: l.OID, From: part.From, To: part.To, FileNode: l.size.FileNode})
		}, next))
	}
	return tasks
}

// indexTasks builds a table's constraints, which lock it, and then its other indexes side by side.
func (c *firstLoad) indexTasks(l *load) []task {
	build := func(next func() []task, e dump.Entry) task {
		return c.step(func(ctx context.Context, h *haul) error { return c.buildIndex(ctx, h.target, l, e) }, next)
	}
	next := func() []task {
		return []task{c.step(func(ctx context.Context, h *haul) error { return c.ready(ctx, h, l) }, none)}
	}
	plain := slices.DeleteFunc(slices.Clone(c.indexes[l.OID]), func(e dump.Entry) bool { return e.Kind != "INDEX" })
	if len(plain) > 0 {
		last := then(len(plain), next)
		next = func() (tasks []task) {
			for _, e := range plain {
				tasks = append(tasks, build(last, e))
			}
			return tasks
		}
	}
	for _, e := range c.indexes[l.OID] {
		if after := next; e.Kind != "INDEX" {
			next = func() []task { return []task{build(after, e)} }
		}
	}
	return next()
}

// A B-tree is built with the least work by one process, in sorted runs that fit
// the processor's cache. That is the way while other steps keep the target busy,
// up to a table for which so little memory would mean merging again and again.
const leanSortUpTo = 1 << 30

var sortsBTree = regexp.MustCompile(` USING btree \(| PRIMARY KEY \(| UNIQUE (NULLS NOT DISTINCT )?\(`)

func (c *firstLoad) buildIndex(ctx context.Context, target *pgx.Conn, l *load, e dump.Entry) error {
	if c.running.Load() > 1 && l.size.Bytes <= leanSortUpTo && sortsBTree.MatchString(e.SQL) {
		if err := pg.Exec(ctx, target, "SET LOCAL maintenance_work_mem = '8MB'"); err != nil {
			return err
		}
	}
	return c.restoreEntries(ctx, target, e)
}

// analyzeBelow is the size of a table that is as quickly analyzed as given the source's statistics.
const analyzeBelow = 512 << 10

func (c *firstLoad) ready(ctx context.Context, h *haul, loads ...*load) error {
	h.tables += int64(len(loads))
	var analyses []dump.Entry
	oids, tables := make([]uint32, len(loads)), make([]position.Table, len(loads))
	for i, l := range loads {
		oids[i], tables[i] = l.OID, position.Table{OID: l.OID, Name: l.Ident(), State: position.TableReady}
		if l.size.Bytes >= analyzeBelow {
			if carried, err := snapshot.CarryStatistics(ctx, h.source, h.target, l.Table); err != nil {
				return err
			} else if carried {
				continue
			}
		}
		analyses = append(analyses, analysis(l.Schema, l.Name))
	}
	if err := c.restoreEntries(ctx, h.target, analyses...); err != nil {
		return err
	}
	if err := position.ForgetCopies(ctx, h.target, c.stream.ID, oids...); err != nil {
		return err
	}
	return position.SaveTables(ctx, h.target, c.stream.ID, tables...)
}
