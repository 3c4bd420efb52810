package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

// Sides holds equally many connections to each side, all inside that side's snapshot.
type Sides struct{ Source, Target []*pgx.Conn }

// Options tune Compare.
type Options struct {
	// Progress, unless nil, receives the bytes hashed so far on both sides. Calls do not overlap.
	Progress func(done, total int64)
}

// Compare returns a result for each table, in order. It returns
// snapshot.ErrChanged if either side's snapshot can no longer read one.
func Compare(ctx context.Context, sides Sides, tables []snapshot.Table, o Options) ([]TableResult, error) {
	workers := len(sides.Source)
	if workers == 0 || workers != len(sides.Target) {
		return nil, errors.New("verify needs the same number of connections on each side")
	}
	source := side{conns: sides.Source, queries: make([]query, len(tables))}
	target := side{conns: sides.Target, queries: make([]query, len(tables))}
	if err := spread(ctx, workers, len(tables), func(w, i int) error {
		from, err := snapshot.Describe(ctx, source.conns[w], tables[i])
		if err != nil {
			return err
		}
		if from.OID == 0 {
			return fmt.Errorf("%s: %w", tables[i], snapshot.ErrChanged)
		}
		to, err := snapshot.Describe(ctx, target.conns[w], tables[i])
		source.queries[i], target.queries[i] = queries(tables[i], from, to)
		return err
	}); err != nil {
		return nil, fmt.Errorf("describe tables: %w", err)
	}
	if err := hashBoth(ctx, &source, &target, o.Progress); err != nil {
		return nil, err
	}

	results := make([]TableResult, len(tables))
	if err := spread(ctx, workers, len(tables), func(w, i int) error {
		results[i] = TableResult{Table: tables[i].String(), Rows: source.digests[i].rows}
		switch {
		case source.digests[i] == target.digests[i]:
			return nil
		case target.queries[i].table.OID == 0:
			results[i].Missing = results[i].Rows
			return nil
		}
		return narrow(ctx, pair{reader{source.conns[w], source.queries[i]}, reader{target.conns[w], target.queries[i]}}, &results[i])
	}); err != nil {
		return nil, err
	}
	return results, nil
}

// narrow finds the rows that differ in one table.
func narrow(ctx context.Context, p pair, result *TableResult) error {
	return snapshot.Read(ctx, p.source.conn, p.source.table, func(snapshot.Layout) error {
		return snapshot.Read(ctx, p.target.conn, p.target.table, func(snapshot.Layout) error {
			suspects, _, err := p.suspects(ctx)
			if err != nil {
				return err
			}
			return p.merge(ctx, suspects, func(page []mismatch) error {
				result.add(p.source.table.Key, page)
				return nil
			})
		})
	})
}

// A digest stands for a set of rows: their number, and the sum of their hashes modulo 2^64.
type digest struct {
	rows int64
	sum  uint64
}

// digestSQL returns the two columns of a digest.
func (q query) digestSQL() string {
	return fmt.Sprintf("count(*), mod(coalesce(sum(%s), 0) + count(*) * %[2]s, %[2]s)", q.rowHash, "18446744073709551616")
}

// A side is one server's share of the work. queries and digests are indexed by table.
type side struct {
	conns   []*pgx.Conn
	queries []query
	digests []digest
	tasks   []task
}

type task struct {
	table int
	part  snapshot.Part
	bytes int64
}

// plan cuts the tables into tasks, largest first, and returns their total size.
func (s *side) plan(ctx context.Context) (total int64, err error) {
	oids := make([]uint32, len(s.queries))
	for i, q := range s.queries {
		oids[i] = q.table.OID
	}
	sizes, err := snapshot.Measure(ctx, s.conns[0], oids)
	if err != nil {
		return 0, err
	}
	major := pg.Major(s.conns[0].PgConn())
	for i, oid := range oids {
		if oid == 0 { // the target lacks the table
			continue
		}
		// On 13 each part would cost a scan of the whole table.
		parts := snapshot.Plan(sizes[oid], nil, major >= 14, major)
		for _, part := range parts {
			bytes := 1 + sizes[oid].Bytes/int64(len(parts))
			s.tasks, total = append(s.tasks, task{i, part, bytes}), total+bytes
		}
	}
	slices.SortStableFunc(s.tasks, func(a, b task) int { return cmp.Compare(b.bytes, a.bytes) })
	s.digests = make([]digest, len(s.queries))
	return total, nil
}

// hashBoth fills in the digests of both sides.
func hashBoth(ctx context.Context, source, target *side, progress func(done, total int64)) error {
	var mu sync.Mutex
	var done, total int64
	for _, s := range []*side{source, target} {
		bytes, err := s.plan(ctx)
		if err != nil {
			return err
		}
		total += bytes
	}
	// A failure stops the other side between tasks: cancelling a query would close its connection.
	group, running := errgroup.WithContext(ctx)
	for _, s := range []*side{source, target} {
		group.Go(func() error {
			return spread(running, len(s.conns), len(s.tasks), func(w, i int) error {
				task := s.tasks[i]
				d, err := reader{s.conns[w], s.queries[task.table]}.digest(ctx, task.part)
				if err != nil {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
				s.digests[task.table].rows += d.rows
				s.digests[task.table].sum += d.sum
				if done += task.bytes; progress != nil {
					progress(done, total)
				}
				return nil
			})
		})
	}
	return group.Wait()
}

// A reader reads one table on one side.
type reader struct {
	conn *pgx.Conn
	query
}

func (r reader) digest(ctx context.Context, part snapshot.Part) (d digest, err error) {
	err = snapshot.Read(ctx, r.conn, r.table, func(snapshot.Layout) error {
		sql := "SELECT " + r.digestSQL() + " " + r.rows() + " AND " + part.Condition()
		if err := r.conn.QueryRow(ctx, sql, pgx.QueryExecModeExec).Scan(&d.rows, &d.sum); err != nil {
			return fmt.Errorf("hash %s: %w", r.table, err)
		}
		return nil
	})
	return d, err
}

// spread calls fn for each of n items, on several workers. It starts no item
// after an error or the end of ctx.
func spread(ctx context.Context, workers, n int, fn func(worker, item int) error) error {
	var next atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for worker := range workers {
		group.Go(func() error {
			for ctx.Err() == nil {
				item := int(next.Add(1)) - 1
				if item >= n {
					return nil
				}
				if err := fn(worker, item); err != nil {
					return err
				}
			}
			return context.Cause(ctx)
		})
	}
	return group.Wait()
}
