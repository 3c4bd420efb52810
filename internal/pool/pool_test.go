package pool_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/puddle/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/pool"
)

const size = 3

// Each worker holds one resource and asks for another. A simulated year passes.
func TestBarePoolDeadlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bare, err := puddle.NewPool(&puddle.Config[int]{
			MaxSize:     size,
			Constructor: func(context.Context) (int, error) { return 0, nil },
			Destructor:  func(int) {},
		})
		require.NoError(t, err)
		defer bare.Close()
		ctx, cancel := context.WithTimeout(t.Context(), 365*24*time.Hour)
		defer cancel()

		errs := make(chan error)
		for range size {
			held, err := bare.Acquire(ctx)
			require.NoError(t, err)
			defer held.Release()
		}
		for range size {
			go func() {
				_, err := bare.Acquire(ctx)
				errs <- err
			}()
		}
		for range size {
			require.ErrorIs(t, <-errs, context.DeadlineExceeded)
		}
	})
}

func newPool(t *testing.T, db *pgtest.DB, config pool.Config) *pool.Pool {
	t.Helper()
	e, err := pg.ParseEndpoint(pg.Source, db.URL)
	require.NoError(t, err)
	config.Name, config.Size, config.Connect = "source", size, e.Hosts()[0].Connect
	p, err := pool.New(config)
	require.NoError(t, err)
	t.Cleanup(p.Close)
	return p
}

func ping(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) }

func backend(t *testing.T, p *pool.Pool, job, sql string) (pid uint32) {
	t.Helper()
	require.NoError(t, p.With(t.Context(), job, func(ctx context.Context, conn *pgx.Conn) error {
		pid = conn.PgConn().PID()
		require.Equal(t, "pgratchet "+job, conn.PgConn().ParameterStatus("application_name"))
		return pg.Exec(ctx, conn, sql)
	}))
	return pid
}

type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestPool(t *testing.T) {
	db := pgtest.Start(t, pgtest.Options{}).NewDB(t)

	t.Run("the same nesting fails at once", func(t *testing.T) {
		p := newPool(t, db, pool.Config{})
		var holding sync.WaitGroup
		holding.Add(size)
		errs := make(chan error)
		for range size {
			go func() {
				errs <- p.With(t.Context(), "outer", func(ctx context.Context, _ *pgx.Conn) error {
					holding.Done()
					holding.Wait()
					return p.With(ctx, "inner", ping)
				})
			}()
		}
		for range size {
			err := <-errs
			require.ErrorIs(t, err, pool.ErrNested)
			require.Regexp(t, `"inner" at pool/pool_test.go:\d+ .* "outer" at pool/pool_test.go:\d+`, err.Error())
		}
	})

	t.Run("another pool, and a finished loan, are no nesting", func(t *testing.T) {
		p, other := newPool(t, db, pool.Config{}), newPool(t, db, pool.Config{})
		kept := make(chan context.Context, 1)
		require.NoError(t, p.With(t.Context(), "outer", func(ctx context.Context, _ *pgx.Conn) error {
			kept <- ctx
			return other.With(ctx, "middle", func(ctx context.Context, _ *pgx.Conn) error {
				require.ErrorIs(t, p.With(ctx, "inner", ping), pool.ErrNested)
				return nil
			})
		}))
		require.NoError(t, p.With(<-kept, "later", ping))
	})

	t.Run("reservations finish within the budget", func(t *testing.T) {
		p := newPool(t, db, pool.Config{})
		var pids sync.Map
		var opened atomic.Int32
		var g errgroup.Group
		for i := range 60 {
			g.Go(func() error {
				return p.WithN(t.Context(), fmt.Sprint("job ", i), 1+i%size, func(ctx context.Context, conns []*pgx.Conn) error {
					for _, conn := range conns {
						if _, seen := pids.LoadOrStore(conn.PgConn().PID(), true); !seen {
							opened.Add(1)
						}
					}
					return ping(ctx, conns[i%size])
				})
			})
		}
		require.NoError(t, g.Wait())
		require.EqualValues(t, size, opened.Load())
		require.ErrorContains(t, p.WithN(t.Context(), "greedy", size+1, nil), "needs 4 connections")
	})

	t.Run("only a clean connection is lent again", func(t *testing.T) {
		p := newPool(t, db, pool.Config{})
		first := backend(t, p, "first", "SELECT")
		require.Equal(t, first, backend(t, p, "it's second", "BEGIN"))
		second := backend(t, p, "third", "SELECT")
		require.NotEqual(t, first, second)

		db.Exec(t, "SELECT pg_terminate_backend($1, 60000)", second)
		time.Sleep(1100 * time.Millisecond) // long enough idle to be pinged
		require.NotEqual(t, second, backend(t, p, "third", "SELECT"))
	})

	t.Run("a slow wait is logged while it lasts, and counted", func(t *testing.T) {
		log, waits := make(lines, 1), make(chan time.Duration, 1)
		p := newPool(t, db, pool.Config{Log: zerolog.New(log), OnWait: func(d time.Duration) { waits <- d }})
		var g errgroup.Group
		require.NoError(t, p.WithN(t.Context(), "hog", size, func(context.Context, []*pgx.Conn) error {
			g.Go(func() error { return p.With(t.Context(), "patient", ping) })
			require.Contains(t, <-log, `"job":"patient"`)
			return nil
		}))
		require.NoError(t, g.Wait())
		require.Len(t, waits, 1)
	})
}
