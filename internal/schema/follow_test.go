package schema_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/schema"
)

const oneRow = "CREATE TABLE t(id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a');"

func always(uint32) bool { return true }

func (r *rig) count(table string) int {
	return pgtest.Value[int](r.t, r.Target, "SELECT count(*) FROM "+table)
}

func TestOldRowsGetTheSourcesValue(t *testing.T) {
	r := newRig(t, oneRow+`CREATE TABLE p(id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
		INSERT INTO p VALUES (1); CREATE DOMAIN five AS int DEFAULT 5`).start()
	r.exec("SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -5; SET IntervalStyle = sql_standard; SET TimeZone = 'Asia/Tokyo'")
	r.run(`ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD pid int DEFAULT pg_backend_pid(), ADD f float8 DEFAULT 1 / 3::float8,
		ADD a text[] DEFAULT '{"x,y",NULL}', ADD i interval DEFAULT '-1 day -2 hours', ADD d date DEFAULT '2024-02-03',
		ADD empty text DEFAULT '', ADD five five, ADD unset five DEFAULT NULL, ALTER pid SET DEFAULT 0`)
	r.run("ALTER TABLE p ADD at timestamptz DEFAULT now()")
	require.Empty(t, r.recopied)
	r.RequireSameRows(t)
	r.finish()
}

func TestStaleRowsStayUnlessTheyAreInTheWay(t *testing.T) {
	r := newRig(t, oneRow+"CREATE TABLE c(t int REFERENCES t)").start()
	r.run("ALTER TABLE t ADD u uuid DEFAULT gen_random_uuid()")
	require.Equal(t, []string{"t"}, r.recopied)
	require.Equal(t, 1, r.count("t"))
	r.run("ALTER TABLE t ALTER v TYPE int USING length(v)")
	require.Zero(t, r.count("t"))
	r.finish()
}

func TestForeignKeysWaitForRows(t *testing.T) {
	r := newRig(t, oneRow+"CREATE TABLE c(t int); INSERT INTO c VALUES (1)").start()
	r.Target.Exec(t, "DELETE FROM t")
	stale := r.oid("t")
	r.state.Copying = func(oid uint32) bool { return oid == stale }
	r.run("ALTER TABLE c ADD CONSTRAINT fk FOREIGN KEY (t) REFERENCES t; COMMENT ON CONSTRAINT fk ON c IS 'x'; ALTER TABLE t RENAME TO u")
	require.Len(t, r.drift(), 1)
	r.Target.Exec(t, "INSERT INTO u VALUES (1, 'a')")
	r.finish()
	r.RequireSameRows(t)
}

func TestLoadingLeavesIndexesToTheDump(t *testing.T) {
	r := newRig(t, "CREATE TABLE t(id int NOT NULL, v text)")
	r.exec("CREATE INDEX old ON t(v); CREATE INDEX gone ON t(id)")
	r.start().state = schema.State{Loading: true, Copying: always}
	r.run(`ALTER INDEX old RENAME TO kept; DROP INDEX gone; CREATE UNIQUE INDEX u ON t(id);
		ALTER TABLE t ADD n int CHECK (n > 0), REPLICA IDENTITY USING INDEX u, CLUSTER ON u`)
	require.Equal(t, []catalog.Difference{
		{Object: "index public.kept", Detail: "is missing on the target"},
		{Object: "index public.u", Detail: "is missing on the target"},
		{Object: "table public.t", Detail: `clustering is "CLUSTER ON u" on the source and absent on the target`},
	}, r.drift())
}

func TestADamagedTableIsRefusedAndThenRebuilt(t *testing.T) {
	r := newRig(t, oneRow+"CREATE TABLE c(t int REFERENCES t); CREATE VIEW w AS SELECT id FROM t").start()
	r.Target.Exec(t, "ALTER TABLE t ADD n point; CREATE VIEW in_the_way AS SELECT n FROM t")
	r.exec("ALTER TABLE t ADD n int")
	err := r.follow()
	require.True(t, fault.Is(err, schema.CodeNotFollowed), err)
	require.ErrorContains(t, err, "pgratchet resync --table public.t")

	r.state.Rebuilding = always
	r.run("ALTER TABLE t ADD m int")
	r.reconcile(r.oid("t"))
	require.Equal(t, []string{"t"}, r.recopied)
	r.finish()
}

func TestReconcileKeepsRowsAndOtherTablesColumns(t *testing.T) {
	r := newRig(t, oneRow+"CREATE DOMAIN d AS int; CREATE TABLE other(id int PRIMARY KEY, n d); INSERT INTO other VALUES (1, 2)").start()
	r.Target.Exec(t, "ALTER TABLE t DROP CONSTRAINT t_pkey")
	r.exec("ALTER TABLE t RENAME v TO w; ALTER TABLE other ALTER n TYPE int; DROP DOMAIN d")
	r.reconcile(r.oid("t"))
	r.RequireSameRows(t)
}

func TestOtherFailuresAreDrift(t *testing.T) {
	r := newRig(t, oneRow).start()
	r.Target.Exec(t, "INSERT INTO t VALUES (2, 'a')")
	r.exec("CREATE UNIQUE INDEX u ON t(v); CREATE TEXT SEARCH CONFIGURATION words (COPY = english)")
	require.NoError(t, r.follow())
	require.Contains(t, r.warnings.String(), "index public.u")
	require.Len(t, r.drift(), 2)
	require.Equal(t, 2, r.count("t"))
}

func TestCommandsThatCommitOutOfOrder(t *testing.T) {
	r := newRig(t, oneRow).start()
	r.exec("BEGIN; CREATE INDEX first ON t(v)")
	r.Source.Exec(t, "CREATE INDEX second ON t(v, id)")
	r.run("COMMIT")
	require.Empty(t, r.drift())

	r.exec("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	r.Source.Exec(t, "ALTER TABLE t ADD unseen int")
	r.exec("ALTER TABLE t ADD n int; COMMIT")
	require.True(t, fault.Is(r.follow(), schema.CodeNotFollowed))
}

func TestSelection(t *testing.T) {
	r := newRig(t, oneRow)
	r.exec("ALTER TABLE t ADD secret text; CREATE TABLE skip_a(id serial PRIMARY KEY)")
	r.scope.Exclude = []catalog.Pattern{{Schema: "^.*$", Name: "^skip_.*$"}}
	r.scope.Omit = map[uint32][]string{r.oid("t"): {"secret"}}
	r.start()
	r.run(`CREATE TABLE skip_b(id serial); CREATE VIEW over AS TABLE skip_b; CREATE INDEX ON t(secret); CREATE INDEX ON t(v);
		CREATE TABLE joins(a int REFERENCES skip_a); ALTER TABLE t RENAME TO skip_t; ALTER TABLE skip_t ADD n int;
		INSERT INTO skip_a VALUES (1); ALTER TABLE skip_a RENAME TO arrives`)
	require.Equal(t, []string{"joins"}, r.added)
	require.Equal(t, []string{"arrives"}, r.recopied)
	require.Empty(t, r.drift())

	r.run("ALTER TABLE skip_t RENAME secret TO hidden")
	r.must(func(f *schema.Follower) error {
		table, _ := f.Catalog().Table(r.oid("skip_t"))
		require.True(t, table.Columns[2].Omitted)
		return nil
	})
}

func TestMutedCodeDoesNotRun(t *testing.T) {
	r := newRig(t, `
		CREATE FUNCTION loud(int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
		CREATE FUNCTION loud() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
		CREATE DOMAIN d AS int CHECK (loud(VALUE));
		CREATE TABLE p(id int CONSTRAINT k CHECK (loud(id) OR id > 5), n d) PARTITION BY LIST (id);
		CREATE TABLE t PARTITION OF p DEFAULT;
		COMMENT ON CONSTRAINT k ON p IS 'kept';
		ALTER TABLE p ADD CONSTRAINT late CHECK (id > 1) NOT VALID;
		CREATE TRIGGER g BEFORE INSERT ON p FOR EACH ROW EXECUTE FUNCTION loud();
		CREATE RULE r AS ON INSERT TO t DO INSTEAD NOTHING;
		ALTER TABLE p ENABLE ALWAYS TRIGGER g; ALTER TABLE t ENABLE REPLICA RULE r`).start()
	insert := func() error { return pg.Exec(t.Context(), r.target, "INSERT INTO public.t VALUES (1, 1)") }
	require.ErrorContains(t, insert(), `"late"`)
	r.must(func(f *schema.Follower) error { return f.MuteUnvalidated(t.Context(), r.target, r.oid("t")) })
	require.NoError(t, insert())
	require.Equal(t, 1, r.count("t"))
	r.settle()
	require.ErrorContains(t, insert(), `"late"`)

	r.run("ALTER TABLE p RENAME id TO key; ALTER FUNCTION loud(int) RENAME TO noisy; ALTER TABLE p ADD CHECK (noisy(n))")
	r.finish()
	require.ErrorContains(t, r.Target.Try("INSERT INTO t VALUES (2)"), "ran")
}

func TestRestampForgivesATruncate(t *testing.T) {
	r := newRig(t, oneRow).start()
	r.exec("TRUNCATE t")
	r.must(func(f *schema.Follower) error { return f.Restamp(t.Context(), r.target, r.live()) })
	r.exec("ALTER TABLE t ALTER v SET DEFAULT 'x'")
	r.must(func(f *schema.Follower) error {
		require.Empty(t, catalog.Diverged(f.Catalog(), r.live()))
		return nil
	})
}

func TestRefreshViewsInDependencyOrder(t *testing.T) {
	r := newRig(t, oneRow+`CREATE VIEW between_them AS SELECT 0 AS id; CREATE MATERIALIZED VIEW top AS TABLE between_them WITH NO DATA;
		CREATE MATERIALIZED VIEW base AS TABLE t WITH NO DATA; CREATE OR REPLACE VIEW between_them AS SELECT id FROM base;
		CREATE MATERIALIZED VIEW unfilled AS TABLE t WITH NO DATA`)
	r.exec("REFRESH MATERIALIZED VIEW base; REFRESH MATERIALIZED VIEW top")
	require.NoError(t, pg.InTx(t.Context(), r.target, func() error {
		failed, err := schema.RefreshViews(t.Context(), r.target, r.live(), "public")
		require.Empty(t, failed)
		return err
	}))
	require.Equal(t, 1, r.count("top"))
	require.Error(t, r.Target.Try("TABLE unfilled"))
}

func TestMalformedEventsAreErrors(t *testing.T) {
	r := newRig(t, oneRow).start()
	for _, event := range []string{"", "[]", `{"objects": [null]}`, `{"xid": -1}`} {
		require.Error(t, r.with(func(f *schema.Follower) error {
			_, err := f.Apply(t.Context(), r.target, []byte(event), schema.State{})
			return err
		}), event)
	}
}

func TestAnUndescribedTableIsRefused(t *testing.T) {
	r := newRig(t, oneRow).start()
	r.exec("DROP FUNCTION pgratchet.describe_" + r.scope.StreamID + "; ALTER TABLE t ADD n int")
	err := r.follow()
	require.True(t, fault.Is(err, schema.CodeNotFollowed), err)
	require.ErrorContains(t, err, "--table public.t")
}

func TestATableThatLeftThePublicationIsCopiedAgain(t *testing.T) {
	r := newRig(t, oneRow).start()
	r.run("ALTER PUBLICATION " + r.scope.Publication() + " DROP TABLE t; DELETE FROM t; COMMENT ON TABLE t IS 'back'")
	require.Equal(t, []string{"t"}, r.recopied)
}

func TestFollowingWithoutSuperuser(t *testing.T) {
	r := newRig(t, "SELECT")
	role := r.Target.Name + "_follower"
	r.Target.Exec(t, fmt.Sprintf(`CREATE ROLE %[1]s CREATEROLE; GRANT CREATE ON DATABASE %[2]s TO %[1]s;
		GRANT USAGE ON SCHEMA pgratchet TO %[1]s; GRANT ALL ON ALL TABLES IN SCHEMA pgratchet TO %[1]s`, role, r.Target.Name))
	require.NoError(t, pg.Exec(t.Context(), r.target, "SET ROLE "+role))
	r.start().run(fmt.Sprintf(`CREATE ROLE %[1]s; CREATE SCHEMA app AUTHORIZATION %[1]s; SET ROLE %[1]s;
		CREATE FUNCTION app.ok(int) RETURNS bool LANGUAGE sql AS 'SELECT true';
		CREATE TABLE app.t(id serial CHECK (app.ok(id))); GRANT SELECT ON app.t TO PUBLIC`, r.Source.Name+"_app"))
	r.finish()
}

func TestEveryEmptiedTableIsCopiedAgain(t *testing.T) {
	r := newRig(t, `CREATE TABLE p(id int, n int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (1, NULL), (2, 2)`).start()
	r.state.Copying = always
	r.run("UPDATE p SET n = 1; ALTER TABLE p1 ALTER n SET NOT NULL")
	require.Zero(t, r.count("p"))
	require.Equal(t, []string{"p1", "p2"}, r.recopied)
}

func TestANewConstraintVoidsACopy(t *testing.T) {
	r := newRig(t, oneRow).start()
	for sql, changed := range map[string][]uint32{
		"CREATE INDEX ON t(v)":              nil,
		"CREATE UNIQUE INDEX ON t(v)":       {r.oid("t")},
		"ALTER TABLE t ADD CHECK (v <> '')": {r.oid("t")},
	} {
		r.exec(sql)
		r.must(func(f *schema.Follower) error {
			effect, err := f.Apply(t.Context(), r.target, r.events()[0], schema.State{Copying: always})
			require.Equal(t, schema.Effect{Changed: changed}, effect, sql)
			return err
		})
	}
}

func TestAttachAndDetachDescribeNoOtherPartition(t *testing.T) {
	r := newRig(t, `CREATE TABLE p(id int PRIMARY KEY) PARTITION BY LIST (id);
		CREATE TABLE bystander PARTITION OF p FOR VALUES IN (1); CREATE TABLE mover(id int NOT NULL)`).start()
	for _, sql := range []string{"ALTER TABLE p ATTACH PARTITION mover FOR VALUES IN (2)", "ALTER TABLE p DETACH PARTITION mover"} {
		r.exec(sql)
		event := string(bytes.Join(r.events(), nil))
		require.Contains(t, event, "mover")
		require.NotContains(t, event, "bystander")
	}
}
