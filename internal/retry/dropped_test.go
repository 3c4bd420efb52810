package retry

import (
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

func TestOnlyAnInternalErrorFromConcurrentDDLPasses(t *testing.T) {
	require.True(t, Passing(&pgconn.PgError{Code: pgerrcode.InternalError, Message: "cache lookup failed for attribute 1 of relation 155648"}))
	require.False(t, Passing(&pgconn.PgError{Code: pgerrcode.InternalError, Message: "unexpected chunk number"}))
}
