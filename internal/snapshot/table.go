package snapshot

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// ErrChanged reports that a table was rewritten, truncated, renamed, dropped or
// given other columns after the snapshot, or that a type in it was altered. Only a newer snapshot can read it.
var ErrChanged = errors.New("the table changed after the snapshot was taken")

// A Table says which of a source table's data belongs on the target. The
// target's table has the same name, and its columns are matched by name.
type Table struct {
	// OID is the table's on the source. Zero accepts any table of that name.
	OID          uint32
	Schema, Name string
	// Columns are those that are copied. There may be none.
	Columns []string
	// Key identifies a row. It is nil if nothing does.
	Key []string
	// Where is trusted SQL over bare column names, or "" for all rows.
	Where string
	// Binary is set if the binary form of every column is portable.
	Binary bool
	// SearchPath, unless empty, is the target's while rows are written, for the users' functions that this calls.
	SearchPath string
}

// Ident returns the table's quoted, qualified name.
func (t Table) Ident() string { return pg.Ident(t.Schema, t.Name) }

// String returns the table's name for messages.
func (t Table) String() string { return t.Schema + "." + t.Name }

// Filter returns the condition that t's rows meet on the source.
func (t Table) Filter() string {
	if t.Where == "" {
		return "true"
	}
	return "(" + t.Where + ")"
}

// A Layout is a table as one server's catalog has it.
type Layout struct {
	// OID is zero if there is no such table.
	OID uint32
	// From names the table's own rows in a statement: those of its partitions,
	// but not those of its inheritance children.
	From    string
	Columns map[string]Column

	current   bool // the name and the file are still those that the snapshot sees
	freezable bool // we may TRUNCATE it and then COPY FREEZE
	deletable bool // we may DELETE from it
}

// A Column describes the values of a column. Domains are looked through.
type Column struct {
	Num      int16
	Type     uint32
	Modifier int32
	// Element is Type, or the type of its elements if it is an array.
	Element uint32
	// Cast is the type as SQL, less any modifier that would cut a value short.
	Cast string
}

// SameType reports whether c and other, which may be on different servers, hold the same values.
func (c Column) SameType(other Column) bool {
	return c.Cast == other.Cast && c.Modifier == other.Modifier
}

//go:embed layout.sql
var layoutSQL string

// Describe looks t up by name, on either side. It takes no lock.
func Describe(ctx context.Context, conn *pgx.Conn, t Table) (Layout, error) {
	// Planning costs more than running, and this runs for every table.
	if _, err := conn.Prepare(ctx, layoutSQL, layoutSQL); err != nil {
		return Layout{}, err
	}
	var (
		l           = Layout{From: "ONLY " + t.Ident(), Columns: map[string]Column{}}
		partitioned bool
		name        string
		c           Column
	)
	rows, _ := conn.Query(ctx, layoutSQL, t.Schema, t.Name) // the error comes back through rows
	_, err := pgx.ForEachRow(rows, []any{&l.OID, &partitioned, &l.current, &l.freezable, &l.deletable, &name, &c.Num, &c.Type, &c.Modifier, &c.Element, &c.Cast}, func() error {
		if name != "" {
			l.Columns[name] = c
		}
		return nil
	})
	if partitioned {
		l.From = t.Ident()
	}
	return l, err
}

// Lock keeps t as it is until the open transaction ends, and returns ErrChanged
// if it is no longer what the transaction's snapshot sees. It leaves the
// transaction with a short lock_timeout.
func Lock(ctx context.Context, conn *pgx.Conn, t Table) (Layout, error) {
	return lock(ctx, conn, t, "")
}

// Read runs fn with t locked as by Lock, and then undoes the lock and all else
// that happened. The transaction survives an error, and can go on to read
// thousands of tables without filling the server's lock table.
func Read(ctx context.Context, conn *pgx.Conn, t Table, fn func(Layout) error) error {
	begin, end := "SAVEPOINT reading;", "ROLLBACK TO reading; RELEASE reading"
	if conn.PgConn().TxStatus() == 'I' {
		begin, end = "BEGIN READ ONLY;", "ROLLBACK"
	}
	layout, err := lock(ctx, conn, t, begin)
	if err == nil {
		err = fn(layout)
	}
	if err == nil { // the lock does not hold the types still
		if err = layout.checkTypes(ctx, conn); err != nil {
			err = fmt.Errorf("read %s: %w", t, err)
		}
	}
	if ended := pg.Exec(ctx, conn, end); err == nil {
		return ended
	}
	return err
}

func lock(ctx context.Context, conn *pgx.Conn, t Table, begin string) (Layout, error) {
	// Parallel workers would overrun the caller's budget, and ignore client_encoding.
	results := conn.PgConn().Exec(ctx, begin+`
		SET LOCAL lock_timeout = '500ms';
		SET LOCAL max_parallel_workers_per_gather = 0;
		LOCK ONLY `+t.Ident()+` IN ACCESS SHARE MODE;
		SELECT * FROM ONLY `+t.Ident()+` LIMIT 0`)
	// The parser reads the live catalog, whatever the snapshot.
	var live []pgconn.FieldDescription
	for results.NextResult() {
		live = slices.Clone(results.ResultReader().FieldDescriptions())
		_, _ = results.ResultReader().Close() // the error comes back through results
	}
	err := results.Close()
	if state := pg.State(err); state == pgerrcode.UndefinedTable || state == pgerrcode.InvalidSchemaName {
		err = ErrChanged
	}
	var layout Layout
	if err == nil {
		layout, err = Describe(ctx, conn, t)
	}
	if err == nil && !layout.matches(t, live) {
		err = ErrChanged
	}
	if err == nil {
		err = layout.checkTypes(ctx, conn)
	}
	if err != nil {
		return Layout{}, fmt.Errorf("lock %s: %w", t, err)
	}
	return layout, nil
}

// matches reports whether l describes t, and a table that now has the live columns.
func (l Layout) matches(t Table, live []pgconn.FieldDescription) bool {
	if !l.current || t.OID != 0 && t.OID != l.OID || len(live) != len(l.Columns) || len(l.Lacks(t.Columns)) > 0 {
		return false
	}
	return !slices.ContainsFunc(live, func(f pgconn.FieldDescription) bool {
		c := l.Columns[f.Name]
		return c.Num != int16(f.TableAttributeNumber) || c.Type != f.DataTypeOID || c.Modifier != f.TypeModifier
	})
}

//go:embed types.sql
var typesSQL string

// checkTypes returns ErrChanged if the columns' values would no longer be written as the snapshot knows them.
func (l Layout) checkTypes(ctx context.Context, conn *pgx.Conn) error {
	var types []uint32
	for _, c := range l.Columns {
		if c.Type >= catalog.FirstUserOID {
			types = append(types, c.Type)
		}
	}
	if types == nil {
		return nil
	}
	if _, err := conn.Prepare(ctx, typesSQL, typesSQL); err != nil {
		return err
	}
	changed, err := pg.Value[bool](ctx, conn, typesSQL, types)
	if changed {
		return ErrChanged
	}
	return err
}

// Lacks returns those of the named columns that the table does not have.
func (l Layout) Lacks(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return l.Columns[name].Num != 0 })
}
