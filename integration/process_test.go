package integration

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// outcome requires an exit status of a process, and returns what it printed.
func outcome[T any](t *testing.T, p *pgtest.Process, status int) (result T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(p.Wait(t).Require(t, status).Stdout), &result))
	return result
}

// A refusal is the error that --json prints.
type refusal struct{ Code, Cause, Fix string }

// refusalOf waits for a process to refuse with this code, a cause and a fix.
func refusalOf(t *testing.T, p *pgtest.Process, code string) refusal {
	t.Helper()
	printed := outcome[struct{ Error refusal }](t, p, 3).Error
	require.Equal(t, code, printed.Code, printed.Cause)
	require.NotEmpty(t, printed.Cause)
	require.NotEmpty(t, printed.Fix)
	return printed
}

// onceStreaming returns a sync once it streams.
func onceStreaming(t *testing.T, sync *pgtest.Process) *pgtest.Process {
	t.Helper()
	sync.AwaitLog(t, `"streaming"`)
	return sync
}
