package verify

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/pg"
)

const (
	// buckets is a power of two, small enough for the servers to group in memory.
	buckets = 1 << 14
	// pageSize bounds the rows fetched, and the mismatches reported, at a time.
	pageSize = 5000
)

// A pair reads one table, which the caller has locked, on both sides.
type pair struct{ source, target reader }

// A bucketSet has a bit for each bucket, laid out as get_bit reads it.
type bucketSet [buckets / 8]byte

func (q query) bucketSQL() string { return fmt.Sprintf("(%s & %d)::int", q.keyHash, buckets-1) }

// suspects returns the buckets that differ, and the number of rows on the source.
func (p pair) suspects(ctx context.Context) (set *bucketSet, rows int64, err error) {
	var source, target []digest
	var group errgroup.Group
	group.Go(func() (err error) { source, err = p.source.buckets(ctx); return err })
	group.Go(func() (err error) { target, err = p.target.buckets(ctx); return err })
	if err := group.Wait(); err != nil {
		return nil, 0, fmt.Errorf("hash %s: %w", p.source.table, err)
	}
	set = new(bucketSet)
	for i, d := range source {
		if rows += d.rows; d != target[i] {
			set[i/8] |= 1 << (i % 8)
		}
	}
	return set, rows, nil
}

func (r reader) buckets(ctx context.Context) ([]digest, error) {
	var (
		digests = make([]digest, buckets)
		bucket  int
		d       digest
	)
	// The planner cannot know that the groups are few, and might sort the table.
	if err := pg.Exec(ctx, r.conn, "SET LOCAL enable_sort = off"); err != nil {
		return nil, err
	}
	rows, _ := r.conn.Query(ctx, "SELECT "+r.bucketSQL()+", "+r.digestSQL()+" "+r.rows()+" GROUP BY 1") // the error comes back through rows
	if _, err := pgx.ForEachRow(rows, []any{&bucket, &d.rows, &d.sum}, func() error {
		digests[bucket] = d
		return nil
	}); err != nil {
		return nil, err
	}
	return digests, pg.Exec(ctx, r.conn, "SET LOCAL enable_sort TO DEFAULT")
}

// A row is what we learn of one row in a suspect bucket.
type row struct {
	KeyHash, RowHash int64
	Key              []*string
	// Partition and TID say where the row lies, which tells duplicates apart.
	Partition uint32
	TID       string
}

// A mismatch is a row that differs. The side that lacks it is nil.
type mismatch struct{ source, target *row }

func (m mismatch) either() *row { return cmp.Or(m.source, m.target) }

func (m mismatch) kind() string {
	switch {
	case m.target == nil:
		return Missing
	case m.source == nil:
		return Extra
	}
	return Changed
}

// merge reports the rows that differ within the suspect buckets, a page at a
// time. report may use the connections; its writes do not affect this merge.
func (p pair) merge(ctx context.Context, suspects *bucketSet, report func([]mismatch) error) error {
	if *suspects == (bucketSet{}) {
		return nil
	}
	source, target := cursor{reader: p.source}, cursor{reader: p.target}
	var group errgroup.Group
	group.Go(func() error { return source.open(ctx, suspects) })
	group.Go(func() error { return target.open(ctx, suspects) })
	if err := group.Wait(); err != nil {
		return err
	}

	var page []mismatch
	for source.head != nil || target.head != nil {
		m := mismatch{source.head, target.head}
		if m.source != nil && m.target != nil {
			if m.source.KeyHash < m.target.KeyHash {
				m.target = nil
			} else if m.source.KeyHash > m.target.KeyHash {
				m.source = nil
			}
		}
		if m.kind() != Changed || m.source.RowHash != m.target.RowHash {
			page = append(page, m)
		}
		if err := cmp.Or(source.pass(ctx, m.source), target.pass(ctx, m.target)); err != nil {
			return err
		}
		if last := source.head == nil && target.head == nil; len(page) == pageSize || last && len(page) > 0 {
			if err := report(page); err != nil {
				return err
			}
			page = nil
		}
	}
	return nil
}

// A cursor walks the rows of some buckets in the order of their hashes.
type cursor struct {
	reader
	head *row // nil at the end
	rest []row
}

func (c *cursor) open(ctx context.Context, set *bucketSet) error {
	key := make([]string, len(c.table.Key))
	for i, name := range c.table.Key {
		key[i] = text(pg.Ident(name)) + ` COLLATE "C"`
	}
	if err := pg.Exec(ctx, c.conn, fmt.Sprintf(
		`DECLARE pgratchet_rows NO SCROLL CURSOR FOR SELECT %s, %s, ARRAY[%s]::text[], tableoid, ctid::text %s AND get_bit(decode('%x', 'hex'), %s) = 1 ORDER BY 1, 2`,
		c.keyHash, c.rowHash, strings.Join(key, ", "), c.rows(), set[:], c.bucketSQL())); err != nil {
		return fmt.Errorf("list rows of %s: %w", c.table, err)
	}
	return c.advance(ctx)
}

// pass moves on if the merge has used the head.
func (c *cursor) pass(ctx context.Context, used *row) error {
	if used == nil {
		return nil
	}
	return c.advance(ctx)
}

func (c *cursor) advance(ctx context.Context) (err error) {
	if len(c.rest) == 0 {
		if c.rest, err = pg.Collect[row](ctx, c.conn, fmt.Sprintf("FETCH %d FROM pgratchet_rows", pageSize)); err != nil {
			return fmt.Errorf("list rows of %s: %w", c.table, err)
		}
	}
	if len(c.rest) == 0 {
		c.head = nil
		return pg.Exec(ctx, c.conn, "CLOSE pgratchet_rows")
	}
	c.head, c.rest = &c.rest[0], c.rest[1:]
	return nil
}
