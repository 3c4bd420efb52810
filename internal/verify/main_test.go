package verify_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
	"github.com/pgratchet/pgratchet/internal/verify"
)

var shared pgtest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

type fixture struct {
	pgtest.Pair
	t *testing.T
}

// setUp puts the oldest version on one side, since hashes must agree across versions.
func setUp(t *testing.T, sql string, targetOptions ...string) fixture {
	f := fixture{pgtest.Pair{
		Source: shared.Source(t).NewDB(t),
		Target: shared.Cluster(t, "oldest", pgtest.Options{Version: 13}).NewDB(t, targetOptions...),
	}, t}
	f.Source.Exec(t, sql)
	f.Target.Exec(t, sql)
	return f
}

func table(name string, key []string, columns ...string) snapshot.Table {
	return snapshot.Table{Schema: "public", Name: name, Key: key, Columns: columns}
}

func (f fixture) sides() (sides verify.Sides) {
	for range 2 {
		sides.Source = append(sides.Source, snapshottest.Snapshot(f.t, pg.Source, f.Source.URL))
		sides.Target = append(sides.Target, snapshottest.Snapshot(f.t, pg.Target, f.Target.URL))
	}
	return sides
}

func (f fixture) compare(o verify.Options, tables ...snapshot.Table) []verify.TableResult {
	sides := f.sides()
	results, err := verify.Compare(f.t.Context(), sides, tables, o)
	require.NoError(f.t, err)
	for _, conn := range append(sides.Source, sides.Target...) {
		require.NoError(f.t, conn.Close(f.t.Context()))
	}
	return results
}

// mend requires Compare and Repair to find these counts, and the table to be equal afterwards.
func (f fixture) mend(t snapshot.Table, missing, extra, changed int64) verify.TableResult {
	f.t.Helper()
	found := f.compare(verify.Options{}, t)[0]
	require.Equal(f.t, []int64{missing, extra, changed}, []int64{found.Missing, found.Extra, found.Changed}, t.Name)

	source, target := snapshottest.Snapshot(f.t, pg.Source, f.Source.URL), snapshottest.Connect(f.t, pg.Target, f.Target.URL)
	defer source.Close(f.t.Context())
	defer target.Close(f.t.Context())
	require.NoError(f.t, pg.InTx(f.t.Context(), target, func() error {
		mended, err := verify.Repair(f.t.Context(), source, target, t)
		require.NoError(f.t, err)
		require.Equal(f.t, found, mended)
		return nil
	}))
	require.True(f.t, f.compare(verify.Options{}, t)[0].Equal())
	return found
}
