package pg

import (
	"context"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
)

// Politely runs fn in a transaction that gives up any lock it cannot get at
// once, and tries again until ctx ends. A statement that waits for a lock makes
// the application queue behind it, so DDL on the source goes through here.
// The timeout is below the default deadlock_timeout: we always give way first.
func Politely(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	for {
		err := InTx(ctx, conn, func() error {
			if err := Exec(ctx, conn, "SET LOCAL lock_timeout = '100ms'"); err != nil {
				return err
			}
			return fn()
		})
		if state := State(err); state != pgerrcode.LockNotAvailable && state != pgerrcode.DeadlockDetected {
			return err
		}
		if err := Sleep(ctx, 400*time.Millisecond); err != nil {
			return err
		}
	}
}

// Sleep waits for d, or returns the reason that ctx ended.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
