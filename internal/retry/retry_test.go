package retry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestPassing(t *testing.T) {
	state := func(code string) error { return &pgconn.PgError{Code: code} }
	for _, err := range []error{
		io.EOF, io.ErrUnexpectedEOF, context.DeadlineExceeded, os.ErrDeadlineExceeded, pgconn.ErrConnClosed,
		&net.OpError{Op: "read", Err: syscall.ECONNRESET}, &net.DNSError{}, Transient(state("42P01")),
		state("08006"), state("53300"), state("57P01"), state("57P03"), state("57014"),
		state("40001"), state("40P01"), state("55P03"), state("55006"), state("25006"),
	} {
		require.True(t, Passing(fmt.Errorf("wrapped: %w", err)), "%v", err)
	}
	for _, err := range []error{
		nil, Transient(nil), errors.New("unknown"), context.Canceled, &os.PathError{Err: syscall.ENOENT},
		state("23505"), state("42501"), state("55000"), state("08P01"), fault.Usage("--name", "bad"),
		fault.Refuse("code", "cause").Because(io.EOF), Transient(fault.Refuse("code", "cause")),
	} {
		require.False(t, Passing(err), "%v", err)
	}
}

func TestACrashPasses(t *testing.T) {
	c := pgtest.Start(t, pgtest.Options{})
	e, err := pg.ParseEndpoint(pg.Source, c.NewDB(t).URL)
	require.NoError(t, err)
	conn, err := e.Hosts()[0].Connect(t.Context(), "test")
	require.NoError(t, err)
	c.Crash(t)

	_, dialing := e.Hosts()[0].Connect(t.Context(), "test")
	broken := pg.Exec(t.Context(), conn, "SELECT")
	_, closed := pg.Value[int](t.Context(), conn, "SELECT $1::int", 1)
	for _, err := range []error{dialing, broken, closed} {
		require.True(t, Passing(err), "%v", err)
	}
}

// The remaining tests run on synctest's clock, so their times are exact.

func TestBackoffAndBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var delays []time.Duration
		var states []string
		policy := Policy{
			OnRetry:   func(_ error, d time.Duration) { delays = append(delays, d) },
			OnBreaker: func(s string) { states = append(states, s) },
		}
		const failures = 20
		permanent := errors.New("permanent")
		err := Run(t.Context(), policy, func(_ context.Context, healthy func()) error {
			switch len(delays) {
			case failures:
				healthy()
			case failures + 1:
				return permanent
			}
			return io.EOF
		})
		require.Same(t, permanent, err)
		require.Len(t, delays, failures+1)
		require.InEpsilon(t, firstDelay, delays[0], jitter)
		require.InEpsilon(t, maxDelay, delays[failures-1], jitter)
		require.InEpsilon(t, firstDelay, delays[failures], jitter, "progress resets the backoff")
		require.Equal(t, []string{"open", "half-open", "open"}, states[:3])
		require.Equal(t, []string{"half-open", "closed"}, states[len(states)-2:])
	})
}

func TestGivingUpCountsOneOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var lastFailure time.Time
		err := Run(t.Context(), Policy{GiveUpAfter: time.Minute}, func(_ context.Context, healthy func()) error {
			if time.Since(start) < 3*time.Hour {
				healthy()
				time.Sleep(time.Hour)
				lastFailure = time.Now()
			}
			return io.EOF
		})
		require.ErrorIs(t, err, io.EOF)
		require.ErrorContains(t, err, "gave up after 1m0s")
		require.Greater(t, time.Since(start), 3*time.Hour)
		require.InDelta(t, time.Minute, time.Since(lastFailure), float64(3*breakerRest))
	})
}

func TestTheBudgetSlowsAFlappingSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		sessions := 0
		err := Run(ctx, Policy{}, func(_ context.Context, healthy func()) error {
			sessions++
			healthy()
			return io.EOF
		})
		require.Error(t, err)
		require.InDelta(t, budgetBurst+int(10*time.Minute/budgetRefill), sessions, 2)
	})
}

func TestCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, cancel)
		require.ErrorIs(t, Run(ctx, Policy{}, func(context.Context, func()) error { return io.EOF }), context.Canceled)

		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Hour, cancel)
		failure := io.EOF
		require.NoError(t, Run(ctx, Policy{OnRetry: func(error, time.Duration) { failure = nil }}, func(ctx context.Context, _ func()) error {
			if failure == nil {
				<-ctx.Done()
			}
			return failure
		}), "a session that stops cleanly has the last word")
	})
}

func TestAHundredStreamsDoNotReturnInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		back := time.Now().Add(10 * time.Minute)
		arrivals := make(chan time.Duration, 100)
		var streams sync.WaitGroup
		for range cap(arrivals) {
			streams.Go(func() {
				_ = Run(t.Context(), Policy{}, func(context.Context, func()) error {
					if time.Now().Before(back) {
						return io.EOF
					}
					arrivals <- time.Since(back)
					return nil
				})
			})
		}
		streams.Wait()
		close(arrivals)
		require.Len(t, arrivals, cap(arrivals))
		perSecond := map[time.Duration]int{}
		for late := range arrivals {
			require.LessOrEqual(t, late, maxDelay*5/4)
			perSecond[late/time.Second]++
			require.Less(t, perSecond[late/time.Second], 25)
		}
	})
}
