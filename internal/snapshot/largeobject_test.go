package snapshot_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

func largeObjects(t *testing.T, db *pgtest.DB) []string {
	return pgtest.Column[string](t, db, `
		SELECT concat_ws(' ', oid, md5(lo_get(oid)), lomowner::regrole, obj_description(oid, 'pg_largeobject'),
			(SELECT array_agg(a::text ORDER BY a::text) FROM unnest(lomacl) a))
		FROM pg_largeobject_metadata ORDER BY oid`)
}

func TestSyncLargeObjects(t *testing.T) {
	setUp(t, `CREATE ROLE "lo owner"; CREATE ROLE lo_reader; CREATE ROLE lo_mover IN ROLE "lo owner"`, "")
	for _, role := range []string{"NONE", "lo_mover"} { // a superuser, and one who cannot read pg_largeobject
		t.Run(role, func(t *testing.T) {
			f := setUp(t, "", `SET ROLE "lo owner";
				SELECT lo_from_bytea(1, ''), lo_from_bytea(2, convert_to(repeat('ab', 1048576), 'UTF8')), lo_put(2, 3000000, 'end');
				SELECT lo_from_bytea(i, 'small') FROM generate_series(3, 450) i;
				COMMENT ON LARGE OBJECT 3 IS 'it''s'; GRANT SELECT ON LARGE OBJECT 3 TO PUBLIC; GRANT ALL ON LARGE OBJECT 3 TO lo_reader WITH GRANT OPTION`)
			var known map[uint32]string
			sync := func() (written int) {
				source, target := snapshottest.Snapshot(t, pg.Source, f.Source.URL), f.target()
				require.NoError(t, errors.Join(pg.Exec(t.Context(), source, "SET ROLE "+role), pg.Exec(t.Context(), target, "SET ROLE "+role)))
				var err error
				known, err = snapshot.SyncLargeObjects(t.Context(), source, target, snapshot.LargeObjectOptions{
					Known:  known,
					Record: func(_ context.Context, changes map[uint32]string) error { written += len(changes); return nil },
				})
				require.NoError(t, err)
				require.Equal(t, largeObjects(t, f.Source), largeObjects(t, f.Target))
				return written
			}
			require.Equal(t, 450, sync())
			require.Zero(t, sync())
			f.Source.Exec(t, `SET ROLE "lo owner"; SELECT lo_put(2, 1500000, 'x'), lo_truncate(lo_open(4, 131072), 2), lo_unlink(5), lo_create(999);
				COMMENT ON LARGE OBJECT 3 IS NULL; GRANT SELECT ON LARGE OBJECT 6 TO lo_reader`)
			require.Equal(t, 6, sync())
			require.NotContains(t, known, uint32(5))
			known = nil // as after a kill
			require.Equal(t, 450, sync())
		})
	}
}

func TestSyncLargeObjectsSparesTheTargetsOwn(t *testing.T) {
	f := setUp(t, "", "CREATE ROLE lo_stranger; SELECT lo_from_bytea(1, 'source'); ALTER LARGE OBJECT 1 OWNER TO lo_stranger")
	f.Target.Exec(t, "SELECT lo_from_bytea(1, 'target'), lo_from_bytea(2, 'kept')")
	sync := func(noOwner bool) error {
		_, err := snapshot.SyncLargeObjects(t.Context(), f.snapshot(), f.target(), snapshot.LargeObjectOptions{NoOwner: noOwner})
		return err
	}
	const contents = "SELECT encode(lo_get(oid), 'escape') FROM pg_largeobject_metadata ORDER BY oid"
	require.True(t, fault.Is(sync(true), snapshot.CodeLargeObjectExists))
	require.Equal(t, []string{"target", "kept"}, pgtest.Column[string](t, f.Target, contents))

	f.Target.Exec(t, "SELECT lo_unlink(1)")
	require.True(t, fault.Is(sync(false), snapshot.CodeLargeObjectDenied))
	require.NoError(t, sync(true))
	require.Equal(t, []string{"source", "kept"}, pgtest.Column[string](t, f.Target, contents))
}
