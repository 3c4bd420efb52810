package snapshot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// The refusals of a copy.
const (
	CodeRowRejected   fault.Code = "copy_rejected"
	CodeTargetDiffers fault.Code = "target_table_differs"
	CodePrivilege     fault.Code = "missing_privilege"
)

// Options tune one Copy. With neither Freeze nor Replace it adds to the rows
// that the target has.
type Options struct {
	// Freeze truncates the table and loads it frozen, which spares the target a
	// second write of every page. Where that is not allowed it acts as Replace.
	Freeze bool
	// Replace deletes all old rows, which readers see until the commit. It overrides Freeze.
	Replace bool
	// Limit bounds the bytes a second. It may be nil.
	Limit *rate.Limiter
	// Progress, unless nil, receives the number of bytes passed since its last call.
	Progress func(bytes int64)
}

// Copy copies one part of t and returns the number of rows. It returns
// ErrChanged if the snapshot can no longer read t. A failure on the target may
// close the source connection: nothing else stops a COPY TO.
func Copy(ctx context.Context, source, target *pgx.Conn, t Table, p Part, o Options) (rows int64, err error) {
	err = Read(ctx, source, t, func(from Layout) error {
		rows, err = transfer(ctx, source, target, t, from, p.Condition(), o)
		return err
	})
	return rows, err
}

// transfer copies the rows of a locked table that meet condition.
func transfer(ctx context.Context, source, target *pgx.Conn, t Table, from Layout, condition string, o Options) (_ int64, err error) {
	to, err := DescribeTarget(ctx, target, t, t.Columns)
	if err != nil {
		return 0, err
	}
	if fixes := Rounding(t, from, to); fixes != nil {
		return 0, RefuseRounding(fixes)
	}
	p, format := pipe{source: source.PgConn(), target: target.PgConn()}, "FORMAT text"
	if t.Binary && !slices.ContainsFunc(t.Columns, func(name string) bool { return !from.Columns[name].SameType(to.Columns[name]) }) {
		p.padded, format = to.paddedColumns(t.Columns), "FORMAT binary"
	}
	var empty, freeze string
	if o.Freeze && !o.Replace && to.freezable {
		empty, freeze = "TRUNCATE "+to.From+";", ", FREEZE"
	} else if o.Freeze || o.Replace {
		if empty, err = to.deleteAll(ctx, target); err != nil {
			return 0, rejected(t, err)
		}
	}
	if t.SearchPath != "" {
		empty += pg.UseSearchPath(t.SearchPath) + ";"
		defer func() {
			if err == nil {
				err = pg.Exec(ctx, target, pg.PinSearchPath)
			}
		}()
	}
	selected := fmt.Sprintf("FROM %s WHERE %s AND %s", from.From, t.Filter(), condition)

	if len(t.Columns) == 0 { // COPY has no way to name no columns
		rows, err := pg.Value[int64](ctx, source, "SELECT count(*) "+selected)
		if err != nil {
			return 0, fmt.Errorf("read %s: %w", t, err)
		}
		return rows, rejected(t, pg.Exec(ctx, target, fmt.Sprintf("%s INSERT INTO %s SELECT FROM generate_series(1, %d)", empty, t.Ident(), rows)))
	}

	columns := pg.Idents(t.Columns)
	table := t.Ident() + " (" + columns + ")"
	read := table // faster than a query, and never includes children
	if t.Where != "" || condition != Whole().Condition() {
		read = "(SELECT " + columns + " " + selected + ")"
	}
	p.read = fmt.Sprintf("COPY %s TO STDOUT (%s)", read, format)
	p.write = fmt.Sprintf("%s COPY %s FROM STDIN (%s%s)", empty, table, format, freeze)
	return p.run(ctx, t, o)
}

// deleteAll returns SQL that empties the table. An append-only one denies that even to its owner, and needs none while it is empty.
func (l Layout) deleteAll(ctx context.Context, target *pgx.Conn) (string, error) {
	if !l.deletable {
		if filled, err := pg.Value[bool](ctx, target, "SELECT EXISTS (SELECT FROM "+l.From+")"); !filled {
			return "", err
		}
	}
	return "DELETE FROM " + l.From + ";", nil
}

// DescribeTarget is Describe, but refuses unless the target has t with the named columns.
func DescribeTarget(ctx context.Context, target *pgx.Conn, t Table, columns []string) (Layout, error) {
	layout, err := Describe(ctx, target, t)
	if err != nil {
		return Layout{}, fmt.Errorf("describe %s on the target: %w", t, err)
	}
	if layout.OID == 0 {
		return Layout{}, fault.Refuse(CodeTargetDiffers, "The target has no table %s.", t).
			WithFix("create it on the target, or leave it out with --exclude-table")
	}
	if lacking := layout.Lacks(columns); len(lacking) > 0 {
		return Layout{}, fault.Refuse(CodeTargetDiffers, "On the target, table %s has no column %s.", t, pg.Idents(lacking)).
			WithFix("add it on the target with ALTER TABLE %s ADD COLUMN", t.Ident())
	}
	return layout, nil
}

// rejected explains an error from writing t, as a refusal if the data is at fault.
func rejected(t Table, err error) error {
	if err == nil {
		return nil
	}
	e, ok := errors.AsType[*pgconn.PgError](err)
	if ok && e.Code == pgerrcode.InsufficientPrivilege {
		return fault.Refuse(CodePrivilege, "The target does not let us write %s: %s.", t, e.Message).
			WithFix("on the target: GRANT ALL ON %s TO the role in --target", t.Ident()).Because(err)
	} else if !ok || !blamesData(e.Code) {
		return fmt.Errorf("write %s: %w", t, err)
	}
	// The context names the column, and after a colon quotes the user's data.
	where, _, _ := strings.Cut(e.Where, ": ")
	if where != "" {
		where = " (" + where + ")"
	}
	return fault.Refuse(CodeRowRejected, "The target rejects a row of %s: %s%s.", t, pg.WithoutValues(e), where).
		WithFix("change the column or constraint on the target so that the row fits, or mend the row on the source").Because(err)
}

// blamesData reports whether a type, a constraint, an index or a trigger turned a row down.
func blamesData(state string) bool {
	return pgerrcode.IsDataException(state) || pgerrcode.IsIntegrityConstraintViolation(state) ||
		pgerrcode.IsProgramLimitExceeded(state) || pgerrcode.IsPLpgSQLError(state)
}
