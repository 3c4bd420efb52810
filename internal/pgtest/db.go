package pgtest

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/cluster"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A DB is one database. Its methods connect afresh, so it outlives a restart.
type DB struct {
	Cluster *Cluster
	Name    string
	// URL connects as the superuser. It has a query, so "&name=value" may be appended.
	URL string
}

// DB returns an existing database, such as "postgres" or one that a standby inherited.
func (c *Cluster) DB(name string) *DB {
	db := &DB{Cluster: c, Name: name}
	db.URL = db.url(url.User(cluster.Superuser), c.Addr())
	return db
}

// NewDB creates an empty database. Options are clauses of CREATE DATABASE, such as "ENCODING LATIN1".
func (c *Cluster) NewDB(t testing.TB, options ...string) *DB {
	t.Helper()
	db := c.DB(fmt.Sprintf("test%d", c.databases.Add(1)))
	c.DB("postgres").Exec(t, "CREATE DATABASE "+pg.Ident(db.Name)+" TEMPLATE template0 "+strings.Join(options, " "))
	if c.shared {
		t.Cleanup(func() { require.NoError(t, db.drop()) })
	}
	return db
}

func (db *DB) url(user *url.Userinfo, addrs ...string) string {
	u := url.URL{Scheme: "postgres", User: user, Host: strings.Join(addrs, ","), Path: "/" + db.Name}
	return u.String() + "?sslmode=disable"
}

// URLAs returns a URL for another role. See PasswordGroup.
func (db *DB) URLAs(role, password string) string {
	return db.url(url.UserPassword(role, password), db.Cluster.Addr())
}

// URLAt returns the superuser's URL at other addresses: a proxy's, or several to try in order.
func (db *DB) URLAt(addrs ...string) string { return db.url(url.User(cluster.Superuser), addrs...) }

func (db *DB) connect(ctx context.Context) (*pgx.Conn, error) {
	return pgx.Connect(ctx, db.URL+"&application_name=pgtest&client_encoding=UTF8")
}

// Connect opens a superuser's connection that is closed when the test ends.
func (db *DB) Connect(t testing.TB) *pgx.Conn {
	t.Helper()
	conn, err := db.connect(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// with runs fn on a connection of its own. It does not use the test's context,
// which has already ended when cleanups run.
func (db *DB) with(fn func(context.Context, *pgx.Conn) error) error {
	ctx := context.Background()
	conn, err := db.connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return fn(ctx, conn)
}

// Try runs one statement with parameters, or several as one transaction, and returns the error.
func (db *DB) Try(sql string, args ...any) error {
	return db.with(func(ctx context.Context, conn *pgx.Conn) error { return pg.Exec(ctx, conn, sql, args...) })
}

// Exec is Try for statements that must succeed.
func (db *DB) Exec(t testing.TB, sql string, args ...any) {
	t.Helper()
	require.NoError(t, db.Try(sql, args...), "%.500s", sql)
}

// Value returns the result of a query of one row and one column.
func Value[T any](t testing.TB, db *DB, sql string, args ...any) T {
	t.Helper()
	values := Column[T](t, db, sql, args...)
	require.Len(t, values, 1, sql)
	return values[0]
}

// Column returns the results of a query of one column.
func Column[T any](t testing.TB, db *DB, sql string, args ...any) []T {
	t.Helper()
	var values []T
	require.NoError(t, db.with(func(ctx context.Context, conn *pgx.Conn) (err error) {
		values, err = pg.Column[T](ctx, conn, sql, args...)
		return err
	}), sql)
	return values
}
