package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

const shopSQL = `
	CREATE SCHEMA audit;
	CREATE TABLE audit.log (n int);
	CREATE TABLE customers (id serial PRIMARY KEY, name text, secret text NOT NULL DEFAULT 's');
	CREATE INDEX ON customers (secret);
	CREATE TABLE orders (id int PRIMARY KEY, customer int REFERENCES customers, region text, body text);
	ALTER TABLE orders ALTER body SET STORAGE EXTERNAL;
	CREATE TABLE "Order Notes" (n int);
	CREATE VIEW logged AS TABLE audit.log;
	INSERT INTO customers (name) VALUES ('a'), ('b');
	INSERT INTO orders SELECT n, 1, (ARRAY['eu', 'us', NULL])[n % 3 + 1], repeat(n::text, 9000) FROM generate_series(1, 9) n;
	INSERT INTO audit.log VALUES (1);
	INSERT INTO "Order Notes" VALUES (1);`

func userTables(t *testing.T, db *pgtest.DB) []string {
	t.Helper()
	return pgtest.Column[string](t, db, "SELECT relname::text FROM pg_stat_user_tables WHERE schemaname <> 'pgratchet' ORDER BY relname")
}

func TestPatterns(t *testing.T) {
	m := newMigration(t, shopSQL+"SELECT lo_create(0)")
	for _, flags := range [][]string{
		{"--table", "nothing*"},
		{"--exclude-table", "order notes"},
		{"--filter", "orders: id = 1; DROP TABLE orders"},
		{"--filter", "orders: absent = 1"},
		{"--exclude-column", "orders.id"},
	} {
		m.start("sync", flags...).Wait(t).Require(t, 2)
	}
	requireClean(t, m.Source, m.Target)

	m.Source.Exec(t, "CREATE TABLE orders_old (n int)")
	m.sync("--table", "ORD*", "--table", `"Order "*`, "--exclude-table", "*.*_old")
	m.Source.Exec(t, `CREATE TABLE orders_new AS SELECT 1 AS n; CREATE TABLE unrelated (n int); UPDATE orders SET region = 'x'; INSERT INTO audit.log VALUES (2)`)
	m.sync()
	require.Equal(t, []string{"Order Notes", "orders", "orders_new"}, userTables(t, m.Target))
	m.requireAlike("TABLE orders", "TABLE orders")
	requireTrue(t, m.Source, "relreplident = 'd' FROM pg_class WHERE oid = 'audit.log'::regclass")
	requireTrue(t, m.Target, "NOT EXISTS (SELECT FROM pg_largeobject_metadata)")
	m.verify(0)

	m.cutover()
	m.verify(0)
	m.Source.Exec(t, "INSERT INTO audit.log VALUES (3)") // the fence covers only the selection
}

func TestFilterAndOmittedColumn(t *testing.T) {
	m := newMigration(t, shopSQL)
	check := func() {
		t.Helper()
		m.requireAlike("SELECT * FROM orders WHERE region = 'eu' AND id < 100", "TABLE orders")
		m.requireAlike("SELECT id, name FROM customers", "TABLE customers")
		m.verify(0)
	}
	m.sync("--filter", "orders: region = 'eu' AND id < 100", "--exclude-column", "customers.secret")
	check()
	m.Source.Exec(t, `
		UPDATE orders SET region = 'eu' WHERE id IN (1, 2); -- in, with a TOAST value that the change leaves as it is
		UPDATE orders SET region = NULL WHERE id = 3;
		UPDATE orders SET id = 600 WHERE id = 6;
		UPDATE orders SET customer = 2;
		DELETE FROM orders WHERE id = 4;
		INSERT INTO orders VALUES (10, 1, 'eu', 'in'), (11, 1, 'us', 'out');
		INSERT INTO customers (name, secret) VALUES ('c', 'hidden');
		UPDATE customers SET secret = 'other'`)
	m.sync()
	check()
	m.copied("resync", "--table", "customers", "--table", "orders")
	check()
	m.refused("cannot_reverse", "cutover", "--reverse", "--yes")
	m.cutover()
	check()
	m.drop()
	requireClean(t, m.Source, m.Target)
}

func TestChangingTheSelection(t *testing.T) {
	m := newMigration(t, shopSQL)
	m.sync("--table", "customers", "--table", "audit.log")
	m.Source.Exec(t, "INSERT INTO customers (name) VALUES ('c')")

	require.EqualValues(t, 1, m.sync("--table", "customers", "--table", "orders", "--filter", "orders: id < 4").TablesCopied)
	m.Source.Exec(t, "UPDATE orders SET customer = 3; INSERT INTO audit.log VALUES (2)")
	m.sync()
	m.requireAlike("SELECT * FROM orders WHERE id < 4", "TABLE orders")
	m.requireAlike("TABLE customers", "TABLE customers")
	m.requireAlike("SELECT 1", "TABLE audit.log") // it left the stream, and stays as it was
	m.verify(0)

	m.refused("target_not_empty", "sync", "--table", "*.*")
	m.Target.Exec(t, "TRUNCATE audit.log")
	m.sync("--exclude-column", "customers.secret")
	m.requireAlike("SELECT id, name FROM customers", "TABLE customers")
	m.sync("--table", "*.*")
	m.RequireSame(t)
	m.verify(0)
}

func TestWhatGoesWithASelection(t *testing.T) {
	m := newMigration(t, shopSQL+`SELECT lo_from_bytea(7, 'object');
		ALTER TABLE customers ADD hint text GENERATED ALWAYS AS (left(secret, 1)) STORED;
		CREATE POLICY unlogged ON orders AS RESTRICTIVE USING (id NOT IN (SELECT n FROM audit.log));
		CREATE TABLE parent (n int, m int); CREATE TABLE child () INHERITS (parent); INSERT INTO child VALUES (1), (9)`)
	require.Contains(t, m.refused("selection_incomplete", "sync", "--exclude-table", "audit.log"), "unlogged")
	m.start("sync", "--exclude-column", "parent.m").Wait(t).Require(t, 2)

	flags := []string{"--table", "*.*", "--exclude-column", "customers.secret", "--filter", "parent: n > 5"}
	require.Contains(t, m.start("check", flags...).Wait(t).Require(t, 0).Stdout, "customers_secret_idx")
	m.sync(flags...)
	m.Source.Exec(t, "INSERT INTO child VALUES (2), (8); SELECT lo_put(7, 0, 'changed')")
	m.refused("selection_incomplete", "sync", "--exclude-table", "audit.log")
	m.cutover()
	m.requireAlike("SELECT * FROM parent WHERE n > 5", "TABLE parent")
	m.requireAlike("SELECT id, name, lo_get(7) FROM customers", "SELECT *, lo_get(7) FROM customers")
}

func TestLaterRestrictivePolicyFailsClosed(t *testing.T) {
	m := newMigration(t, shopSQL+"CREATE POLICY late ON orders AS RESTRICTIVE USING (id > 0)")
	const condition = "SELECT pg_get_expr(polqual, polrelid) FROM pg_policy"
	m.sync("--exclude-table", "audit.log")
	m.Source.Exec(t, "ALTER POLICY late ON orders USING (id NOT IN (SELECT n FROM audit.log))")
	m.sync()
	m.requireAlike("SELECT 'false'", condition)
	m.verify(4)
	m.refused("schemas_differ", "cutover", "--yes")

	m.sync("--table", "*.*")
	m.copied("resync", "--table", "orders")
	m.requireAlike(condition, condition)

	m.Source.Exec(t, "CREATE TABLE apart (n int)")
	m.sync("--exclude-table", "apart")
	m.Source.Exec(t, "CREATE POLICY brief ON orders AS RESTRICTIVE USING (id NOT IN (SELECT n FROM apart))")
	m.Source.Exec(t, "DROP POLICY brief ON orders")
	m.sync()
	m.requireAlike(condition, condition)
}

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

func TestTwoStreamsOnOnePair(t *testing.T) {
	m := newMigration(t, shopSQL)
	first := m.follow("--name", "first", "--table", "customers", "--table", "orders")
	m.sync("--name", "second", "--table", "audit.*", "--table", `"Order Notes"`)
	m.Source.Exec(t, "ALTER TABLE orders ADD extra int DEFAULT 1; ALTER TABLE audit.log ADD extra int; UPDATE audit.log SET n = 2; DELETE FROM orders WHERE id = 1")
	m.sync("--name", "second")
	m.AwaitSameRows(t)
	m.verify(0, "--name", "first")
	m.verify(0, "--name", "second")

	m.drop("--name", "second")
	m.Source.Exec(t, "ALTER TABLE customers ADD extra int DEFAULT 2; UPDATE orders SET extra = 3")
	m.AwaitSameRows(t)
	first.Kill(t)
	m.drop("--name", "first")
	requireClean(t, m.Source, m.Target)
}
