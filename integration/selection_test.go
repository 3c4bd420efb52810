package integration

import (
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
