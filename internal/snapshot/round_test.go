package snapshot_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/snapshot"
)

func TestRounds(t *testing.T) {
	f := setUp(t, "CREATE DOMAIN cents AS numeric(9,2)", "")
	target := f.target()
	for rounds, pairs := range map[bool][][2]string{
		true: {
			{"numeric(9,4)", "numeric(9,2)"}, {"numeric", "cents"}, {"numeric[]", "numeric(9,2)[]"}, {"float8", "numeric(30,10)"},
			{"float8", "float4"}, {"int", "float4"}, {"bigint", "float8"}, {"numeric", "float8"}, {"cents", "money"}, {"text", "name"},
			{"timestamptz", "timestamptz(0)"}, {"timestamp", "date"}, {"timestamp", "time"}, {"timetz", "time"}, {"time(4)", "time(3)"},
			{"interval", "interval day"}, {"interval", "interval(2)"}, {"interval minute", "interval year"},
		},
		false: {
			{"cents", "numeric(4,2)"}, {"cents", "numeric(12,4)"}, {"float8", "numeric"}, {"bigint", "cents"}, {"bigint", "int"},
			{"float4", "float8"}, {"int[]", "float8[]"}, {"text", "varchar(1)"}, {"timestamp", "text"},
			{"timestamp", "timestamp(6)"}, {"timestamp(3)", "timestamptz"}, {"date", "timestamp(0)"}, {"interval day", "interval"},
		},
	} {
		for _, types := range pairs {
			f.Target.Exec(t, fmt.Sprintf("DROP TABLE IF EXISTS t; CREATE TABLE t (a %s, b %s)", types[0], types[1]))
			layout, err := snapshot.Describe(t.Context(), target, snapshot.Table{Schema: "public", Name: "t"})
			require.NoError(t, err)
			assert.Equal(t, rounds, layout.Columns["b"].Rounds(layout.Columns["a"]), types)
		}
	}
}
