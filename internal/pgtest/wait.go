package pgtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Patience bounds every wait. It is long enough that only a hang exceeds it.
const Patience = 2 * time.Minute

// Eventually waits until check returns nil, and fails the test with its last error otherwise.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	require.NoError(t, poll(check), "still so after %s", Patience)
}

func poll(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(pause*3/2, 250*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// Await waits until a query returns true. Errors count as false, since the
// server may be starting or a table not yet there.
func (db *DB) Await(t testing.TB, sql string, args ...any) {
	t.Helper()
	Eventually(t, func() error {
		return db.with(func(ctx context.Context, conn *pgx.Conn) error {
			ok, err := pg.Value[bool](ctx, conn, sql, args...)
			if err == nil && !ok {
				return errors.New("not true: " + sql)
			}
			return err
		})
	})
}
