//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/pg"
)

const (
	commitsPerSecond = 2000
	latencySeconds   = 15
	// writers is enough to keep the rate while each waits for its commit to be flushed.
	writers = 8
)

// A timeline holds one instant for each commit, by writer and in order.
type timeline [writers][]time.Time

// latency gives the 99th percentile from a commit's return on the source to its
// row being seen on the target. Polling adds up to a millisecond for everyone.
func (l *lab) latency(ctx context.Context) ([]sample, error) {
	replicators, err := l.joinAll(ctx)
	if err != nil {
		return nil, err
	}
	each := max(10, int(l.scale*latencySeconds*commitsPerSecond/writers))
	turn := 0
	return inTurn(ctx, l, replicators, func(r replicator) (sample, error) {
		turn++
		var committed, seen timeline
		s, err := r.stream(ctx, func(ctx context.Context) error {
			if err := errors.Join(l.source.exec(ctx, "TRUNCATE beats"), l.mark(ctx, turn), r.target().awaitMark(ctx, turn)); err != nil {
				return err
			}
			clients, ctx := errgroup.WithContext(ctx)
			began := time.Now().Add(200 * time.Millisecond) // once all have connected
			for w := range writers {
				clients.Go(func() error { return committed.write(ctx, l.source, w, each, began) })
			}
			clients.Go(func() error { return seen.watch(ctx, r.target(), each) })
			return clients.Wait()
		})
		if err != nil {
			return s, err
		}
		var delays []time.Duration
		for w := range writers {
			for n := range each {
				delays = append(delays, seen[w][n].Sub(committed[w][n]))
			}
		}
		slices.Sort(delays)
		s.elapsed = delays[len(delays)*99/100]
		all := slices.SortedFunc(slices.Values(slices.Concat(committed[:]...)), time.Time.Compare)
		s.note = fmt.Sprintf("p99 at %.0f commits/s; p50 %s",
			float64(len(all))/all[len(all)-1].Sub(all[0]).Seconds(), formatTime(delays[len(delays)/2]))
		return s, nil
	})
}

// write commits on a fixed schedule, so that a stall is followed by a burst and not by less load.
func (t *timeline) write(ctx context.Context, source database, writer, commits int, began time.Time) error {
	return source.with(ctx, func(conn *pgx.Conn) error {
		for n := range commits {
			time.Sleep(time.Until(began.Add(time.Duration(n*writers+writer) * time.Second / commitsPerSecond)))
			if err := pg.Exec(ctx, conn, "INSERT INTO beats VALUES ($1, $2)", writer, n+1); err != nil {
				return err
			}
			t[writer] = append(t[writer], time.Now())
		}
		return nil
	})
}

func (t *timeline) watch(ctx context.Context, target database, commits int) error {
	return target.with(ctx, func(conn *pgx.Conn) error {
		// The table is empty when the query is planned.
		if err := pg.Exec(ctx, conn, "SET enable_seqscan = off; SET enable_bitmapscan = off"); err != nil {
			return err
		}
		for pending := writers * commits; pending > 0; time.Sleep(time.Millisecond) {
			latest, err := pg.Column[int](ctx, conn,
				"SELECT (SELECT coalesce(max(n), 0) FROM beats WHERE writer = w) FROM generate_series(0, $1::int) w", writers-1)
			if err != nil {
				return err
			}
			now := time.Now()
			for w, n := range latest {
				for ; len(t[w]) < n; pending-- {
					t[w] = append(t[w], now)
				}
			}
		}
		return nil
	})
}
