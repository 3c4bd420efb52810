package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// TestRandomHistories replays random schemas, transactions and schema changes.
// The source stands still while each batch is applied, so the target must equal
// it at every cut. PGRATCHET_TEST_HISTORIES says how many histories to run, and
// PGRATCHET_TEST_SEED the seed of the first.
func TestRandomHistories(t *testing.T) {
	first := pgtest.EnvInt(t, "PGRATCHET_TEST_SEED", 1)
	for i := range pgtest.EnvInt(t, "PGRATCHET_TEST_HISTORIES", 10) {
		t.Run(fmt.Sprint("seed=", first+i), func(t *testing.T) {
			t.Parallel()
			pair := shared.Pair(t)
			conn := pair.Source.Connect(t)
			var transcript []string
			defer func() {
				if t.Failed() {
					t.Log("\n" + strings.Join(transcript, "\n"))
				}
			}()
			for _, batch := range rapid.Custom(drawHistory).Example(first + i) {
				for _, statement := range batch.statements {
					if tryStatement(t, conn, statement) {
						transcript = append(transcript, statement+";")
					}
				}
				transcript = append(transcript, fmt.Sprintf("-- sync with %+v", batch.knobs))
				tunedStream{pair, batch.knobs}.catchUp(t)
				pair.RequireSameRows(t)
			}
			pair.RequireSame(t)
		})
	}
}

// tryStatement reports whether a statement took effect. A random write may hit
// a unique index, which undoes that write alone. No other failure is allowed.
func tryStatement(t *testing.T, conn *pgx.Conn, statement string) bool {
	t.Helper()
	run := func() error { return pg.Exec(t.Context(), conn, statement) }
	var err error
	if strings.HasPrefix(statement, "INSERT") || strings.HasPrefix(statement, "UPDATE") {
		err = pg.Attempt(t.Context(), conn, run)
	} else {
		err = run()
	}
	if pg.State(err) == pgerrcode.UniqueViolation {
		return false
	}
	require.NoError(t, err, statement)
	return true
}
