package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// addSRID gives PostGIS a reference system of the user's own.
func addSRID(srid string) string {
	return "INSERT INTO spatial_ref_sys SELECT " + srid + ", 'own', 1, srtext, proj4text FROM spatial_ref_sys WHERE srid = 4326;"
}

func TestRowsInTablesOfExtensions(t *testing.T) {
	t.Parallel()
	install, err := cluster.Find(t.Context(), 0, "postgis")
	require.NoError(t, err)
	opts := pgtest.Options{Version: install.Major, Extensions: []string{"postgis"}}
	source, target := pgtest.Start(t, opts), pgtest.Start(t, opts)
	newPair := func(t *testing.T, setup string) migration {
		return migrationOn(t, pgtest.Pair{Source: source.NewDB(t), Target: target.NewDB(t)}, "CREATE EXTENSION postgis;"+setup)
	}

	t.Run("through a migration", func(t *testing.T) {
		m := newPair(t, addSRID("990001")+`CREATE EXTENSION postgis_topology; SELECT topology.CreateTopology('roads', 4326);
			CREATE TABLE places AS SELECT 'SRID=990001;POINT(1 2)'::geography AS at`)
		stream := m.follow()
		m.RequireSameRows(t)
		require.Contains(t, m.status().NotStreamed, "extension's table public.spatial_ref_sys")
		m.Source.Exec(t, addSRID("990002"))
		m.AwaitSameRows(t)
		m.Source.Exec(t, addSRID("990005")+"INSERT INTO places VALUES ('SRID=990005;POINT(1 2)')")
		m.AwaitSameRows(t)
		stream.Kill(t)

		m.Source.Exec(t, "DELETE FROM spatial_ref_sys WHERE srid = 990002")
		m.sync()
		m.RequireSameRows(t)
		m.Source.Exec(t, addSRID("990003"))
		m.cutover("--reverse")
		m.RequireSameRows(t)
		requireTrue(t, m.Target, "nextval('topology.topology_id_seq') > 1")
		m.Target.Exec(t, "UPDATE spatial_ref_sys SET auth_srid = 2 WHERE srid = 990003")
		m.swapped().sync()
		m.RequireSameRows(t)
	})

	t.Run("the target's own are kept", func(t *testing.T) {
		m := newPair(t, addSRID("990001")+"CREATE TABLE t (id int)")
		m.Target.Exec(t, "CREATE EXTENSION postgis;"+addSRID("990002"))
		m.sync()
		requireTrue(t, m.Target, "array_agg(srid ORDER BY srid) = '{990001,990002}' FROM spatial_ref_sys WHERE srid > 990000")
		m.Source.Exec(t, "DELETE FROM spatial_ref_sys WHERE srid = 990001")
		m.sync()
		requireTrue(t, m.Target, "array_agg(srid) = '{990002}' FROM spatial_ref_sys WHERE srid > 990000")
		m.Source.Exec(t, "INSERT INTO spatial_ref_sys (srid) VALUES (990002)")
		require.Contains(t, m.refused("copy_rejected", "sync", "--until-caught-up"), "spatial_ref_sys")
		m.drop()
		require.Contains(t, m.verify(4).Other[0], "spatial_ref_sys")
	})

	t.Run("filtered", func(t *testing.T) {
		m := newPair(t, addSRID("990001")+addSRID("990002"))
		m.copied("copy", "--filter", "spatial_ref_sys: srid > 990001", "--exclude-column", "spatial_ref_sys.auth_name")
		requireTrue(t, m.Target, "array_agg(srid) = '{990002}' AND count(auth_name) = 0 FROM spatial_ref_sys WHERE srid > 990000")
		requireTrue(t, m.Target, "count(*) = 1 FROM spatial_ref_sys WHERE srid = 4326")
	})

	t.Run("without a superuser", func(t *testing.T) {
		m := newPair(t, "CREATE EXTENSION postgis_topology; CREATE ROLE reader LOGIN")
		m.Target.Exec(t, "CREATE EXTENSION postgis; CREATE EXTENSION postgis_topology; CREATE ROLE writer LOGIN; GRANT SET ON PARAMETER session_replication_role TO writer;"+
			"ALTER DATABASE "+m.Target.Name+" OWNER TO writer")
		m.from, m.to = m.Source.URLAs("reader", ""), m.Target.URLAs("writer", "")
		m.copied("copy", "--no-owner") // with no rows to write, that takes no grant
		m.Source.Exec(t, addSRID("990001"))
		require.Contains(t, m.refused("missing_privilege", "copy", "--no-owner"), "GRANT ALL ON \"public\".\"spatial_ref_sys\"")
		m.Target.Exec(t, "GRANT ALL ON spatial_ref_sys TO writer")
		m.copied("copy", "--no-owner")
		m.RequireSameRows(t)
	})
}
