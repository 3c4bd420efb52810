package snapshot_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

func TestSequences(t *testing.T) {
	f := setUp(t, `CREATE SEQUENCE "U p" INCREMENT 5; CREATE SEQUENCE down INCREMENT -1; CREATE SEQUENCE unused;
		CREATE SEQUENCE tight MAXVALUE 21; CREATE SEQUENCE huge`,
		`CREATE SEQUENCE only_here; SELECT nextval('"U p"'), nextval('down'), nextval('tight'), setval('unused', 7, false), setval('huge', 9223372036854775806)`)
	names := []snapshot.Name{{Schema: "gone", Name: "too"}}
	for _, name := range []string{"U p", "dropped", "down", "unused", "tight", "huge", "only_here"} {
		names = append(names, snapshot.Name{Schema: "public", Name: name})
	}
	sequences, err := snapshot.ReadSequences(t.Context(), snapshottest.Connect(t, pg.Source, f.Source.URL), names)
	require.NoError(t, err)
	require.Len(t, sequences, 6)

	target := f.target()
	const next = `SELECT ARRAY[nextval('"U p"'), nextval('down'), nextval('unused'), nextval('tight'), nextval('huge')]`
	require.NoError(t, snapshot.WriteSequences(t.Context(), target, sequences, 0))
	require.Equal(t, []int64{6, -2, 7, 2, 1<<63 - 1}, pgtest.Value[[]int64](t, f.Target, next))
	require.NoError(t, snapshot.WriteSequences(t.Context(), target, sequences, 100))
	require.Equal(t, []int64{506, -102, 7, 12, 1<<63 - 1}, pgtest.Value[[]int64](t, f.Target, next))

	err = snapshot.WriteSequences(t.Context(), target, []snapshot.Sequence{{Schema: "public", Name: "tight", LastValue: 99, IsCalled: true}}, 100)
	require.True(t, fault.Is(err, snapshot.CodeSequenceRejected), err)
}
