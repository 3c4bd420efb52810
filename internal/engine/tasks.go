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
