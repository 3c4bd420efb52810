package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

// A caseMode is one way to run a case.
type caseMode struct {
	name string
	// live streams each commit by itself. Otherwise all of them wait in one backlog.
	live  bool
	knobs tuning.Knobs
}

// The first four of caseModes meet every pair of choices, in half the runs that every combination would take.
var caseModes = []caseMode{
	{"one-set-sql", false, tuning.Knobs{Route: tuning.RouteSQL}},
	{"one-plain-walsender", false, tuning.Knobs{Plain: true, Route: tuning.RouteWalsender}},
	{"many-set-walsender", true, tuning.Knobs{Route: tuning.RouteWalsender}},
	{"many-plain-sql", true, tuning.Knobs{Plain: true, Route: tuning.RouteSQL}},
	{"one-overlap-sql", false, tuning.Knobs{Overlap: true, Route: tuning.RouteSQL}},
}

func TestCases(t *testing.T) {
	files, err := filepath.Glob("testdata/cases/*.sql")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	source, target := shared.Source(t), shared.Target(t)
	for _, file := range files {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".sql"), func(t *testing.T) {
			for _, c := range readCases(t, file) {
				if c.since <= min(source.Version, target.Version) {
					c.runModes(t, source, target)
				}
			}
		})
	}
}

func TestExtensionCases(t *testing.T) {
	for _, c := range readCases(t, "testdata/extensions.sql") {
		install, err := cluster.Find(t.Context(), 0, c.extension)
		require.NoError(t, err)
		opts := pgtest.Options{Version: install.Major, Extensions: []string{c.extension}}
		c.runModes(t, pgtest.Start(t, opts), pgtest.Start(t, opts))
	}
}

func (c sqlCase) runModes(t *testing.T, source, target *pgtest.Cluster) {
	for _, mode := range caseModes {
		t.Run(c.name+"/"+mode.name, func(t *testing.T) {
			t.Parallel()
			pair := pgtest.Pair{Source: source.NewDB(t, c.sourceDatabase), Target: target.NewDB(t, c.targetDatabase)}
			stream := tunedStream{pair, mode.knobs}
			runStatements(t, pair.Source, c.setup, func() {})
			runStatements(t, pair.Target, c.target, func() {})
			stream.catchUp(t)
			pair.RequireSameRows(t)

			if mode.live {
				stream.during(t, func(settle func()) { runStatements(t, pair.Source, c.stream, settle) })
			} else {
				runStatements(t, pair.Source, c.stream, func() {})
			}
			stream.catchUp(t)
			if c.muted {
				stream.drop(t)
			}
			pair.RequireSame(t)
		})
	}
}

// runStatements runs statements in one session, and calls committed whenever no transaction is left open.
func runStatements(t *testing.T, db *pgtest.DB, statements []string, committed func()) {
	t.Helper()
	if len(statements) == 0 {
		return
	}
	conn := db.Connect(t).PgConn()
	defer conn.Close(t.Context())
	for _, statement := range statements {
		require.NoError(t, conn.Exec(t.Context(), statement).Close(), statement)
		if conn.TxStatus() == 'I' {
			committed()
		}
	}
}
