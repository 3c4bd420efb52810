// Package snapshottest opens the connections that tests of code running under a snapshot need.
package snapshottest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Connect opens a connection with the product's settings, until the test ends.
func Connect(t testing.TB, side pg.Side, url string) *pgx.Conn {
	t.Helper()
	endpoint, err := pg.ParseEndpoint(side, url)
	require.NoError(t, err)
	conn, err := endpoint.Hosts()[0].Connect(t.Context(), "test")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Snapshot is Connect, inside a read-only transaction that sees the database as it is now.
func Snapshot(t testing.TB, side pg.Side, url string) *pgx.Conn {
	t.Helper()
	conn := Connect(t, side, url)
	require.NoError(t, pg.Exec(t.Context(), conn, "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT"))
	return conn
}
