package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

func TestSchemaMadeByTheUser(t *testing.T) {
	m := newMigration(t, `
		CREATE TABLE items (id int PRIMARY KEY, name varchar(10), price numeric(6,2), at timestamp(3), ratio real);
		INSERT INTO items VALUES (1, 'one', 1.25, '2020-01-01 10:00:00.123', 0.1), (2, 'two', 2.5, NULL, NULL);
		CREATE TABLE other (id int PRIMARY KEY, item int REFERENCES items);
		CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM items;`)
	m.Target.Exec(t, `CREATE TABLE items (note text NOT NULL DEFAULT 'mine', ratio float8, at timestamp, price numeric(12,4), name text, id bigint PRIMARY KEY)`)
	m.sync()
	m.Target.Exec(t, "UPDATE items SET note = 'edited' WHERE id = 1")
	m.Source.Exec(t, "UPDATE items SET price = 9.99 WHERE id = 1; DELETE FROM items WHERE id = 2; INSERT INTO items VALUES (3, 'three', 3, now(), 0.3)")
	m.sync()
	m.requireAlike("SELECT id, name, price::numeric(12,4), at, ratio::text, CASE id WHEN 1 THEN 'edited' ELSE 'mine' END FROM items",
		"SELECT id, name, price, at, ratio::text, note FROM items")
	m.verify(0)
	m.copied("resync", "--table", "items")
	m.requireAlike("SELECT id, name, 'mine', 'bigint' FROM items", "SELECT id, name, note, pg_typeof(id) FROM items")
	m.cutover()
	requireTrue(t, m.Target, "count = 2 FROM counted")
}

func TestWayBackFromWiderColumns(t *testing.T) {
	m := newMigration(t, "CREATE TABLE t (id int PRIMARY KEY, name varchar(5)); INSERT INTO t VALUES (1, 'one')")
	m.Target.Exec(t, "CREATE TABLE t (name text, id bigint PRIMARY KEY)")
	m.sync()
	m.cutover("--reverse")
	m.Target.Exec(t, "INSERT INTO t VALUES ('two', 2); UPDATE t SET name = 'uno' WHERE id = 1")
	m.swapped().cutover()
	m.requireAlike("TABLE t", "SELECT id, name FROM t")
}

func TestColumnsThatWouldRoundAreRefused(t *testing.T) {
	m := newMigration(t, "CREATE DOMAIN cents AS numeric(9,2)")
	m.Target.Exec(t, "CREATE DOMAIN cents AS numeric(9,2)")
	pairs := [][2]string{
		{"numeric(9,4)", "numeric(9,2)"}, {"numeric", "cents"}, {"numeric[]", "numeric(9,2)[]"}, {"float8", "float4"}, {"bigint", "float8"},
		{"timestamptz", "timestamptz(0)"}, {"timestamp", "date"}, {"time(4)", "time(3)"}, {"interval", "interval day"}, {"text", "name"},
	}
	for i, types := range pairs {
		m.Source.Exec(t, fmt.Sprintf("CREATE TABLE t%d (c %s)", i, types[0]))
		m.Target.Exec(t, fmt.Sprintf("CREATE TABLE t%d (c %s)", i, types[1]))
	}
	refusal := m.refused("target_would_round", "sync")
	for i := range pairs {
		require.Contains(t, refusal, fmt.Sprintf(`"t%d"`, i))
	}
	m.refused("target_would_round", "copy")
	requireClean(t, m.Source, m.Target)

	// A column that is narrowed later must not fool verify.
	m.Target.Exec(t, "ALTER TABLE t0 ALTER c TYPE numeric(12,4)")
	m.Source.Exec(t, "INSERT INTO t0 VALUES (1.2345)")
	m.sync("--table", "t0")
	m.Target.Exec(t, "ALTER TABLE t0 ALTER c TYPE numeric(9,2)")
	require.Len(t, m.verify(4).Tables, 1)
}

func TestValueThatDoesNotFitIsRefused(t *testing.T) {
	m := newMigration(t, "CREATE TABLE t (id int PRIMARY KEY, c text); INSERT INTO t VALUES (1, 'too long')")
	m.Target.Exec(t, "CREATE TABLE t (id int PRIMARY KEY, c varchar(3))")
	m.refused("copy_rejected", "sync")
	m.Target.Exec(t, "ALTER TABLE t ALTER c TYPE int USING 0")
	require.NotContains(t, m.refused("copy_rejected", "sync"), "too long", "no value but a key may reach a log")
	m.Target.Exec(t, "ALTER TABLE t ALTER c TYPE text")
	m.sync()
	m.RequireSameRows(t)
}

func TestFromSlot(t *testing.T) {
	m := newMigration(t, booksSQL+"ALTER TABLE notes REPLICA IDENTITY FULL")
	m.Target.Exec(t, booksSQL+"ALTER TABLE notes REPLICA IDENTITY FULL; SELECT lo_from_bytea(7001, 'as backed up')")
	m.Source.Exec(t, "SELECT lo_from_bytea(7001, 'changed since')")
	slot := "seed_" + m.Source.Name
	m.refused("slot_unusable", "sync", "--from-slot", slot)
	require.Contains(t, m.start("check", "--from-slot", slot).Wait(t).Require(t, 3).Stdout, "slot_unusable")
	m.Source.Exec(t, "CREATE PUBLICATION theirs FOR TABLE accounts, entries, notes")
	m.Source.Exec(t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)

	// The backup is newer than the slot.
	for _, db := range []*pgtest.DB{m.Source, m.Target} {
		db.Exec(t, fmt.Sprintf(booksWrite, 1))
	}
	seeded := pgtest.Value[string](t, m.Source, "SELECT pg_current_wal_insert_lsn()::text")
	writes := startTraffic(t, m.Source, 1, booksWrite)
	run := m.start("sync", "--until-caught-up", "--from-slot", slot, "--from-lsn", seeded).Wait(t).Require(t, 0)
	require.Contains(t, run.Stderr, "pinned the source")
	writes.stop()
	m.sync()

	m.Source.Exec(t, "SELECT pg_drop_replication_slot($1)", slot)
	m.Source.Exec(t, "DROP PUBLICATION theirs")
	m.Source.Exec(t, fmt.Sprintf(booksWrite, 2))
	require.Zero(t, m.sync().RowsCopied)
	m.RequireSame(t)
	m.cutover()
	m.verify(0)
}

func TestFromSlotWithAFilter(t *testing.T) {
	const seed = "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 0), (3, 0);"
	m := newMigration(t, seed+"CREATE PUBLICATION theirs FOR TABLE t")
	m.Target.Exec(t, seed)
	slot := "seed_" + m.Source.Name
	m.Source.Exec(t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", slot)
	m.Source.Exec(t, "UPDATE t SET v = 5 WHERE id = 1")
	m.sync("--from-slot", slot, "--filter", "t: v > 0")
	m.Source.Exec(t, "SELECT pg_drop_replication_slot($1)", slot)
	m.Source.Exec(t, "UPDATE t SET v = 1 WHERE id = 2")
	m.sync()
	m.requireAlike("SELECT * FROM t WHERE v > 0", "TABLE t")
}

func TestUnfitObjectsOnTheTargetAreRefused(t *testing.T) {
	t.Parallel()
	const (
		plain     = "CREATE TABLE t (a int, b int)"
		generated = "CREATE TABLE t (a int, b int GENERATED ALWAYS AS (a + 1) STORED)"
		parted    = plain + " PARTITION BY LIST (a); CREATE TABLE t1 PARTITION OF t DEFAULT"
	)
	for name, c := range map[string]struct{ source, target, code, names string }{
		"generated on the source":   {generated, plain, "target_table_differs", `"t"."b"`},
		"generated on the target":   {plain, generated, "target_table_differs", `"t"."b"`},
		"partitioned on the source": {parted, plain, "target_table_differs", "table public.t"},
		"partitioned on the target": {plain, parted, "target_table_differs", `"public"."t"`},
		"composite that rounds":     {"CREATE TYPE c AS (n numeric(9, 4))", "CREATE TYPE c AS (n numeric(9, 1))", "target_table_differs", "type public.c"},
		"composite in other order":  {"CREATE TYPE c AS (x int, y int)", "CREATE TYPE c AS (y int, x int)", "target_table_differs", "type public.c"},
		"constraint's name":         {plain + "; ALTER TABLE t ADD CONSTRAINT u UNIQUE (a)", "CREATE TABLE old (a int CONSTRAINT u UNIQUE)", "name_taken", "constraint u"},
		"index's name":              {plain + "; CREATE UNIQUE INDEX i ON t (a)", "CREATE TABLE old (a int); CREATE INDEX i ON old (a)", "name_taken", "index public.i"},
		"table's name":              {plain, "CREATE VIEW t AS SELECT 1 AS a", "name_taken", "table public.t"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMigration(t, c.source)
			m.Target.Exec(t, c.target)
			require.Contains(t, m.refused(c.code, "sync"), c.names)
			requireClean(t, m.Source, m.Target)
		})
	}
}

func TestObjectsThatTheTargetKeepsAreListed(t *testing.T) {
	const same = "CREATE FUNCTION same() RETURNS int LANGUAGE sql AS 'SELECT 1';"
	m := newMigration(t, same+"CREATE TYPE mood AS ENUM ('low')")
	m.Target.Exec(t, same+"CREATE TYPE mood AS ENUM ('low', 'high')")
	require.Contains(t, m.start("copy").Wait(t).Require(t, 0).Stderr, "keeps its own: type public.mood.")
}

func TestSequencesOfTheUsersTablesGoByTheirColumns(t *testing.T) {
	m := newMigration(t, `CREATE TABLE old (id serial PRIMARY KEY); ALTER TABLE old RENAME TO t; INSERT INTO t SELECT FROM generate_series(1, 5);
		CREATE TABLE many (id serial); INSERT INTO many SELECT FROM generate_series(1, 5000);
		CREATE TABLE few (id int GENERATED BY DEFAULT AS IDENTITY); INSERT INTO few DEFAULT VALUES`)
	m.Target.Exec(t, `CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
		CREATE SEQUENCE shared; CREATE TABLE many (id int DEFAULT nextval('shared')); CREATE TABLE few (id int DEFAULT nextval('shared'))`)
	m.sync()
	requireTrue(t, m.Target, "(SELECT last_value FROM t_id_seq) = 5 AND (SELECT last_value FROM shared) = 5000")
	m.Source.Exec(t, "INSERT INTO t DEFAULT VALUES")
	m.cutover()
	requireTrue(t, m.Target, "nextval('t_id_seq') > 6 AND nextval('shared') > 5000")
	require.Empty(t, m.verify(4).Other, "only the schemas differ")
}
