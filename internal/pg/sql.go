package pg

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Ident quotes a name, or a qualified name given in parts.
func Ident(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Idents quotes names and joins them with commas.
func Idents(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = Ident(name)
	}
	return strings.Join(quoted, ", ")
}

var literalEscaper = strings.NewReplacer(`'`, `''`, `\`, `\\`)

// Literal quotes text for a statement that takes no parameters. The result
// means the same under either value of standard_conforming_strings.
func Literal(text string) string { return "E'" + literalEscaper.Replace(text) + "'" }

// State returns the SQLSTATE in err, or "" if no server raised it.
func State(err error) string {
	if e, ok := errors.AsType[*pgconn.PgError](err); ok {
		return e.Code
	}
	return ""
}

// Major returns the server's major version, such as 18.
func Major(conn *pgconn.PgConn) int {
	major := 0
	for _, c := range conn.ParameterStatus("server_version") {
		if c < '0' || c > '9' {
			break
		}
		major = 10*major + int(c-'0')
	}
	return major
}

// quickly spares a statement the round trip that learns its parameters' types,
// when the text of each argument does not depend on them.
func quickly(args []any) []any {
	for _, arg := range args {
		switch arg.(type) {
		case string, bool, int, int32, int64, uint32, []string, []uint32:
		default:
			return args
		}
	}
	return append([]any{pgx.QueryExecModeExec}, args...)
}

// Row runs a query of one row.
func Row(ctx context.Context, conn *pgx.Conn, sql string, args ...any) pgx.Row {
	return conn.QueryRow(ctx, sql, quickly(args)...)
}

// Query runs a query. Any error comes back through the rows.
func Query(ctx context.Context, conn *pgx.Conn, sql string, args ...any) pgx.Rows {
	rows, _ := conn.Query(ctx, sql, quickly(args)...)
	return rows
}

// Collect runs a query and scans each row into a T, field by field in order.
func Collect[T any](ctx context.Context, conn *pgx.Conn, sql string, args ...any) ([]T, error) {
	return pgx.CollectRows(Query(ctx, conn, sql, args...), pgx.RowToStructByPos[T])
}

// Column runs a query of one column and returns its values.
func Column[T any](ctx context.Context, conn *pgx.Conn, sql string, args ...any) ([]T, error) {
	return pgx.CollectRows(Query(ctx, conn, sql, args...), pgx.RowTo[T])
}

// Value runs a query of one row and one column.
func Value[T any](ctx context.Context, conn *pgx.Conn, sql string, args ...any) (T, error) {
	var v T
	err := Row(ctx, conn, sql, args...).Scan(&v)
	return v, err
}

// Exec runs one statement with parameters, or any number without.
func Exec(ctx context.Context, conn *pgx.Conn, sql string, args ...any) error {
	if sql == "" {
		return nil
	}
	_, err := conn.Exec(ctx, sql, quickly(args)...)
	return err
}

// InTx runs fn in a transaction, which commits if fn returns nil.
func InTx(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	return pgx.BeginFunc(ctx, conn, func(pgx.Tx) error { return fn() })
}

// Attempt runs fn inside the open transaction, and undoes only fn's work if it fails.
func Attempt(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	if err := Exec(ctx, conn, "SAVEPOINT attempt"); err != nil {
		return err
	}
	failure := fn()
	if failure == nil {
		return Exec(ctx, conn, "RELEASE attempt")
	}
	if conn.IsClosed() {
		return failure
	}
	if err := Exec(ctx, conn, "ROLLBACK TO attempt; RELEASE attempt"); err != nil {
		return err
	}
	return failure
}

// ErrSnapshotGone reports that the session which exported a snapshot has ended.
var ErrSnapshotGone = errors.New("the snapshot is gone")

// InSnapshot runs fn in a read-only transaction that sees an exported snapshot.
func InSnapshot(ctx context.Context, conn *pgx.Conn, snapshot string, fn func() error) error {
	begin := "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT " + Literal(snapshot)
	began := false
	err := pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: begin}, func(pgx.Tx) error {
		began = true
		return fn()
	})
	if !began && State(err) != "" { // the SQLSTATE varies with the version and the moment
		return fmt.Errorf("%w: %w", ErrSnapshotGone, err)
	}
	return err
}

// Try runs sql inside the open transaction, and leaves that usable if it fails.
func Try(ctx context.Context, conn *pgx.Conn, sql string, args ...any) error {
	return Attempt(ctx, conn, func() error { return Exec(ctx, conn, sql, args...) })
}

// UseSearchPath returns SQL that sets search_path for the rest of the transaction, or until PinSearchPath.
func UseSearchPath(path string) string {
	return "SELECT set_config('search_path', " + Literal(path) + ", true)"
}

// PinSearchPath goes back to the path that every session of ours begins with.
const PinSearchPath = "SET LOCAL search_path = pg_catalog"
