package engine

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// describeTable says what to copy of a table.
func (s *session) describeTable(t catalog.Table) snapshot.Table {
	table := snapshot.Table{OID: t.OID, Schema: t.Schema, Name: t.Name, Key: t.Key, Binary: s.portable(t)}
	for _, c := range t.Columns {
		if !c.Generated && !c.Omitted {
			table.Columns = append(table.Columns, c.Name)
		}
	}
	if filter := s.stream.Settings.Selection.Filter(t.Lineage); len(filter) > 0 {
		table.Where = filter.SQL()
	}
	return table
}

// A load is one table to copy from a snapshot.
type load struct {
	snapshot.Table
	size snapshot.Size
	// runsCode is whether writing a row may call a user's function.
	runsCode bool
	unlogged bool
}

// measure returns the tables with these OIDs, largest first.
func (s *session) measure(ctx context.Context, snapshotName string, c catalog.Catalog, oids []uint32) (loads []*load, err error) {
	err = s.sources.With(ctx, "copy", func(ctx context.Context, conn *pgx.Conn) error {
		return pg.InSnapshot(ctx, conn, snapshotName, func() error {
			sizes, err := snapshot.Measure(ctx, conn, oids)
			for _, oid := range oids {
				if t, ok := c.Table(oid); ok {
					loads = append(loads, &load{Table: s.describeTable(t), size: sizes[oid], unlogged: t.Unlogged,
						runsCode: s.stream.Phase != position.Copying || slices.Contains(s.stream.Settings.UserTables, oid) ||
							slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return c.Generated })})
				}
			}
			return err
		})
	})
	slices.SortStableFunc(loads, func(a, b *load) int { return cmp.Compare(b.size.Bytes, a.size.Bytes) })
	return loads, err
}

// A task is work for one pair of connections. It may return tasks that can now begin.
type task func(ctx context.Context, source, target *pgx.Conn) ([]task, error)

// runTasks runs tasks in order, in parallel. Those that a task returns go first.
func (s *session) runTasks(ctx context.Context, tasks []task) error {
	var (
		mu      sync.Mutex
		changed = sync.NewCond(&mu)
		running int
	)
	group, ctx := errgroup.WithContext(ctx)
	defer context.AfterFunc(ctx, func() {
		mu.Lock()
		defer mu.Unlock()
		changed.Broadcast()
	})()
	slices.Reverse(tasks) // a stack
	for range s.workers() {
		group.Go(func() error {
			mu.Lock()
			defer mu.Unlock()
			for ctx.Err() == nil && len(tasks)+running > 0 {
				if len(tasks) == 0 {
					changed.Wait()
					continue
				}
				next := tasks[len(tasks)-1]
				tasks, running = tasks[:len(tasks)-1], running+1
				mu.Unlock()
				var more []task
				err := s.onBoth(ctx, "copy", func(ctx context.Context, source, target *pgx.Conn) (err error) {
					more, err = next(ctx, source, target)
					return err
				})
				mu.Lock()
				if err != nil {
					return err
				}
				tasks, running = append(tasks, more...), running-1
				changed.Broadcast()
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}

// copyPart copies one part inside the target's open transaction.
func (s *session) copyPart(ctx context.Context, source, target *pgx.Conn, snapshotName string, l *load, part snapshot.Part, o snapshot.Options, p *progress) error {
	return pg.InSnapshot(ctx, source, snapshotName, func() error { return s.copyRows(ctx, source, target, l, part, o, p) })
}

// copyRows is copyPart for a source that is inside the snapshot.
func (s *session) copyRows(ctx context.Context, source, target *pgx.Conn, l *load, part snapshot.Part, o snapshot.Options, p *progress) error {
	if l.unlogged && s.onStandby() {
		s.log.Warn().Stringer("table", l).Msg("a standby has no rows of an unlogged table; leaving it empty")
		return nil
	}
	if l.runsCode {
		o.SearchPath = s.searchPath
	}
	// Progress is in the table's bytes on disk, which its rows may fall short of or exceed.
	share := l.share(part)
	o.Limit, o.Progress = s.limiter, func(n int64) {
		n = min(n, share)
		share -= n
		p.add(n)
	}
	rows, err := snapshot.Copy(ctx, source, target, l.Table, part, o)
	if err == nil && l.runsCode {
		err = pg.Exec(ctx, target, "SET LOCAL search_path = pg_catalog")
	}
	if err == nil {
		p.add(share)
		s.healthy()
		s.tally(func(r *report.Sync) { r.RowsCopied += rows })
	}
	return err
}

func (s *session) onStandby() bool { return s.pin.Timeline == 0 }

// share returns the bytes of the table that lie in a part.
func (l *load) share(part snapshot.Part) int64 {
	end := l.size.Pages
	if part.To != snapshot.Open {
		end = min(end, part.To)
	}
	return int64(float64(l.size.Bytes) * float64(max(0, end-part.From)) / float64(max(1, l.size.Pages)))
}

// stale reports whether only a newer snapshot can copy the table.
func stale(err error) bool { return errors.Is(err, snapshot.ErrChanged) }

// A progress reports how far a task is, until it is finished.
type progress struct {
	done, total atomic.Int64
	finish      func()
}

func (p *progress) add(bytes int64) { p.done.Add(bytes) }

const progressLogEvery = 10 * time.Second

func (s *session) startProgress(name report.Task, total int64) *progress {
	p := &progress{}
	p.total.Store(total)
	stop, stopped := make(chan struct{}), make(chan struct{})
	p.finish = func() {
		close(stop)
		<-stopped
	}
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(200 * time.Millisecond)
		defer ticker.Stop()
		for began, logged, finished := time.Now(), time.Now(), false; !finished; {
			select {
			case <-ticker.C:
			case <-stop:
				finished = true
			}
			done, total := p.done.Load(), p.total.Load()
			s.watched.copied.Store(math.Float64bits(float64(done) / float64(max(1, total))))
			s.emit(report.Progress{Task: name, Done: done, Total: total, Finished: finished})
			if rate := float64(done) / time.Since(began).Seconds(); time.Since(logged) >= progressLogEvery && done > 0 {
				logged = time.Now()
				s.log.Info().Str("task", string(name)).Int64("bytes", done).Int64("total", total).Int64("bytes_per_second", int64(rate)).
					Stringer("time_left", time.Duration(float64(total-done)/rate)*time.Second).Msg("progress")
			}
		}
	}()
	return p
}
