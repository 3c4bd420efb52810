package engine

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
)

func TestQueueKeepsALargerTablesWorkAhead(t *testing.T) {
	var ran []string
	named := func(name string) task {
		return func(context.Context, *pgx.Conn, *pgx.Conn) ([]task, error) {
			ran = append(ran, name)
			return nil, nil
		}
	}
	var q queue
	q.push(2, named("small"))
	q.push(0, named("large 1"), named("large 2"))
	q.push(1, named("medium 1"), named("medium 2"))
	q.push(0, named("large 0"))
	for len(q) > 0 {
		_, err := q.pop().run(t.Context(), nil, nil)
		require.NoError(t, err)
	}
	require.Equal(t, []string{"large 0", "large 1", "large 2", "medium 1", "medium 2", "small"}, ran)
}
