package snapshot

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Keys picks out rows by the values of some columns. They go into one
// statement, so a caller with very many passes them a page at a time.
type Keys struct {
	Columns []string
	// Rows hold a value for each column, in text form. Nil is NULL.
	Rows [][]*string
}

// Evict deletes the target's rows with these keys. Without an index it scans the table once.
func Evict(ctx context.Context, target *pgx.Conn, t Table, keys Keys) error {
	if len(keys.Rows) == 0 {
		return nil
	}
	layout, err := DescribeTarget(ctx, target, t, keys.Columns)
	if err != nil {
		return err
	}
	condition, avoid, err := keys.match(ctx, target, t, layout)
	if err != nil {
		return err
	}
	return rejected(t, pg.Exec(ctx, target, fmt.Sprintf(
		"SET LOCAL %[1]s = off; DELETE FROM %[2]s WHERE %[3]s; SET LOCAL %[1]s TO DEFAULT", avoid, layout.From, condition)))
}

// Fetch copies the source's rows with these keys, and returns their number. It
// takes only those that lie within some parts, or all if within is nil. limit may be nil.
func Fetch(ctx context.Context, source, target *pgx.Conn, t Table, keys Keys, within []Part, limit *rate.Limiter) (rows int64, err error) {
	if len(keys.Rows) == 0 {
		return 0, nil
	}
	err = Read(ctx, source, t, func(from Layout) error {
		if len(from.Lacks(keys.Columns)) > 0 {
			return fmt.Errorf("read %s: %w", t, ErrChanged)
		}
		condition, avoid, err := keys.match(ctx, source, t, from)
		if err != nil {
			return err
		}
		if within != nil {
			for _, gap := range gaps(within) {
				condition += " AND (" + gap.Condition() + ") IS FALSE"
			}
		}
		if err := pg.Exec(ctx, source, "SET LOCAL "+avoid+" = off"); err != nil {
			return err
		}
		rows, err = transfer(ctx, source, target, t, from, condition, Options{Limit: limit})
		return err
	})
	return rows, err
}

//go:embed index.sql
var indexSQL string

// match returns the condition that selects k's rows, and the planner setting to
// turn off so that stale statistics cannot make the statement quadratic.
//
// A type's own equality is too loose (citext ignores case, numeric scale), or
// missing (json), or outside our search_path. So a key is read as the column's
// type and both are compared as text. An index's operators are added only to
// let the planner use it.
func (k Keys) match(ctx context.Context, conn *pgx.Conn, t Table, layout Layout) (condition, avoid string, err error) {
	var arrays, aliases, stored, wanted []string
	var neverNull []int16
	for i, name := range k.Columns {
		values := make([]string, len(k.Rows))
		for j, row := range k.Rows {
			if values[j] = "NULL"; row[i] != nil {
				values[j] = pg.Literal(*row[i])
			}
		}
		column := layout.Columns[name]
		if !slices.Contains(values, "NULL") {
			neverNull = append(neverNull, column.Num)
		}
		arrays = append(arrays, "ARRAY["+strings.Join(values, ",")+"]::text[]")
		aliases = append(aliases, pg.Ident(name))
		stored = append(stored, pg.Ident(t.Schema, t.Name, name)+`::text COLLATE "C"`)
		wanted = append(wanted, fmt.Sprintf("pgratchet_key.%s::%s::text", pg.Ident(name), column.Cast))
	}
	// Arrays, unlike rows, are equal where both hold NULL, and can still be hashed.
	equal := []string{fmt.Sprintf("ARRAY[%s] = ARRAY[%s]", strings.Join(stored, ", "), strings.Join(wanted, ", "))}

	indexed, err := pg.Collect[struct{ Name, Operator string }](ctx, conn, indexSQL, layout.OID, neverNull)
	if err != nil {
		return "", "", fmt.Errorf("find an index of %s: %w", t, err)
	}
	avoid = "enable_nestloop"
	for _, c := range indexed {
		avoid = "enable_seqscan"
		equal = append(equal, fmt.Sprintf("%[1]s::%[2]s %[3]s pgratchet_key.%[4]s::%[2]s",
			pg.Ident(t.Schema, t.Name, c.Name), layout.Columns[c.Name].Cast, c.Operator, pg.Ident(c.Name)))
	}
	return fmt.Sprintf("EXISTS (SELECT FROM unnest(%s) AS pgratchet_key (%s) WHERE %s)",
		strings.Join(arrays, ", "), strings.Join(aliases, ", "), strings.Join(equal, " AND ")), avoid, nil
}
