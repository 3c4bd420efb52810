package engine

import (
	"context"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// A task is work for one pair of connections. It may return tasks that can now begin.
type task func(ctx context.Context, source, target *pgx.Conn) ([]task, error)

// A queued task has the rank of the one that it descends from.
type queued struct {
	run  task
	rank int
}

// A queue holds tasks by falling rank, with the next one last.
type queue []queued

// push puts tasks, in their order, before all others of their rank.
func (q *queue) push(rank int, tasks ...task) {
	at := len(*q)
	for at > 0 && (*q)[at-1].rank < rank {
		at--
	}
	added := make(queue, len(tasks))
	for i, t := range tasks {
		added[len(tasks)-1-i] = queued{t, rank}
	}
	*q = slices.Insert(*q, at, added...)
}

func (q *queue) pop() (next queued) {
	next, *q = (*q)[len(*q)-1], (*q)[:len(*q)-1]
	return next
}

// runTasks runs tasks in parallel, and starts them in order. Those that a task returns take its place.
func (s *session) runTasks(ctx context.Context, first []task) error {
	var (
		tasks   queue
		mu      sync.Mutex
		changed = sync.NewCond(&mu)
		running int
	)
	group, ctx := errgroup.WithContext(ctx)
	s.background.Go(func() { s.wakeWALWriter(ctx, func() bool { return true }) })
	defer context.AfterFunc(ctx, func() {
		mu.Lock()
		defer mu.Unlock()
		changed.Broadcast()
	})()
	for rank, t := range slices.Backward(first) {
		tasks.push(rank, t)
	}
	for range s.workers() {
		group.Go(func() error {
			mu.Lock()
			defer mu.Unlock()
			for ctx.Err() == nil && len(tasks)+running > 0 {
				if len(tasks) == 0 {
					changed.Wait()
					continue
				}
				next := tasks.pop()
				running++
				mu.Unlock()
				var more []task
				err := s.onBoth(ctx, "copy", func(ctx context.Context, source, target *pgx.Conn) (err error) {
					more, err = next.run(ctx, source, target)
					return err
				})
				mu.Lock()
				if err != nil {
					return err
				}
				tasks.push(next.rank, more...)
				running--
				changed.Broadcast()
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}
