package verify

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

// Repair mends the rows of t that differ, and returns what it found. source is
// inside a snapshot; target is inside a transaction that the caller commits,
// with the stream held at that snapshot's position.
//
// A changed row is deleted and copied again, so columns that only the target has
// take their defaults. Every delete precedes every insert: a wrong row may hold a
// unique value that a right one needs.
func Repair(ctx context.Context, source, target *pgx.Conn, t snapshot.Table) (TableResult, error) {
	result := TableResult{Table: t.String()}
	to, err := snapshot.DescribeTarget(ctx, target, t, t.Columns)
	if err != nil {
		return result, err
	}
	err = snapshot.Read(ctx, source, t, func(from snapshot.Layout) error {
		p := pair{source: reader{conn: source}, target: reader{conn: target}}
		p.source.query, p.target.query = queries(t, from, to)
		if _, err := snapshot.Lock(ctx, target, p.target.table); err != nil {
			return err
		}
		suspects, rows, err := p.suspects(ctx)
		if err != nil {
			return err
		}
		result.Rows = rows
		if err := p.merge(ctx, suspects, func(page []mismatch) error {
			result.add(p.source.table.Key, page)
			return p.deleteWrong(ctx, page)
		}); err != nil || result.Missing+result.Changed == 0 {
			return err
		}
		return p.merge(ctx, suspects, func(page []mismatch) error { return p.copyMissing(ctx, page) })
	})
	return result, err
}

func (p pair) deleteWrong(ctx context.Context, page []mismatch) error {
	tids := map[uint32][]string{}
	for _, m := range page {
		if m.target != nil {
			tids[m.target.Partition] = append(tids[m.target.Partition], m.target.TID)
		}
	}
	for partition, list := range tids {
		tag, err := p.target.conn.Exec(ctx, fmt.Sprintf("DELETE FROM %s WHERE tableoid = %d AND %s", p.target.from, partition, at(list)))
		if err != nil {
			return fmt.Errorf("repair %s: %w", p.target.table, err)
		}
		if tag.RowsAffected() != int64(len(list)) {
			return p.disturbed()
		}
	}
	return nil
}

func (p pair) copyMissing(ctx context.Context, page []mismatch) error {
	tids := make([]string, len(page))
	for i, m := range page {
		if m.kind() != Missing {
			return p.disturbed()
		}
		tids[i] = m.source.TID
	}
	t := p.source.table
	t.Where = at(tids)
	_, err := snapshot.Copy(ctx, p.source.conn, p.target.conn, t, snapshot.Whole(), snapshot.Options{})
	return err
}

func (p pair) disturbed() error {
	return fmt.Errorf("repair %s: something else is writing to the table on the target", p.target.table)
}

// at returns the condition that selects rows by where they lie.
func at(tids []string) string {
	return "ctid = ANY (" + pg.Literal(`{"`+strings.Join(tids, `","`)+`"}`) + "::tid[])"
}
