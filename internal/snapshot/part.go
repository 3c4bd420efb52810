package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
)

// A Size is how much room a table takes.
type Size struct {
	// Pages counts the heap. Bytes includes TOAST too.
	Pages, Bytes int64
	// IndexBytes is the planner's estimate, which takes no lock to read.
	IndexBytes int64
	// FileNode changes when the table is rewritten, which voids its Parts.
	FileNode uint32
}

// Measure returns the sizes of the tables that the snapshot sees.
func Measure(ctx context.Context, source *pgx.Conn, oids []uint32) (map[uint32]Size, error) {
	rows, _ := source.Query(ctx, `
		SELECT oid, heap / block, heap + coalesce(pg_relation_size(reltoastrelid), 0), relfilenode,
		       block * (SELECT coalesce(sum(i.relpages), 0) FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = t.oid)
		FROM pg_class t, coalesce(pg_relation_size(oid), 0) AS heap, int8(current_setting('block_size')) AS block
		WHERE oid IN (SELECT unnest($1::oid[]))`, oids) // the error comes back through rows
	var (
		sizes = make(map[uint32]Size, len(oids))
		oid   uint32
		size  Size
	)
	if _, err := pgx.ForEachRow(rows, []any{&oid, &size.Pages, &size.Bytes, &size.FileNode, &size.IndexBytes}, func() error {
		sizes[oid] = size
		return nil
	}); err != nil {
		return nil, fmt.Errorf("measure tables: %w", err)
	}
	return sizes, nil
}

// A Part is the rows in the heap pages from From up to, but not including, To.
type Part struct{ From, To int64 }

// Open is the To of a part that runs to the table's end, wherever that is.
const Open = -1

// Whole returns the part that holds every row.
func Whole() Part { return Part{0, Open} }

// Condition returns SQL that selects the rows of p.
func (p Part) Condition() string {
	switch {
	case p == Whole():
		return "true"
	case p.To == Open:
		return fmt.Sprintf("ctid >= '(%d,0)'", p.From)
	}
	return fmt.Sprintf("ctid >= '(%d,0)' AND ctid < '(%d,0)'", p.From, p.To)
}

const (
	// A smaller table is not worth splitting.
	splitBytes = 8 << 20
	// A table is cut into this many parts, so that a kill loses little of it,
	// unless they would be outside these bounds.
	wantedParts                = 32
	minPartBytes, maxPartBytes = 2 << 20, 32 << 20
	// PostgreSQL 13 reads the whole table to find a part.
	partsWithoutRangeScan = 10
)

// Minor reports whether a table is no more than one part of a copy of so many
// bytes would be. Such a table is best copied whole, which lets it load frozen.
func (s Size) Minor(all int64) bool { return s.Bytes <= min(all/wantedParts, maxPartBytes) }

// Plan returns the parts that, with done, hold each row of a table once. Unless
// split is set they are as few as possible. major is the source's version.
func Plan(size Size, done []Part, split bool, major int) []Part {
	missing := gaps(done)
	if !split || size.Bytes < splitBytes {
		return missing
	}
	partBytes := min(max(size.Bytes/wantedParts, minPartBytes), maxPartBytes)
	count := size.Bytes / partBytes
	if major < 14 {
		count = min(count, partsWithoutRangeScan)
	}
	step := max((size.Pages+count-1)/count, 1)

	var parts []Part
	for _, gap := range missing {
		end := size.Pages
		if gap.To != Open {
			end = min(end, gap.To)
		}
		for ; gap.From+step < end; gap.From += step {
			parts = append(parts, Part{gap.From, gap.From + step})
		}
		parts = append(parts, gap)
	}
	return parts
}

// gaps returns, in order and as few as possible, the parts that are not in parts.
func gaps(parts []Part) []Part {
	var missing []Part
	var next int64
	for _, p := range slices.SortedFunc(slices.Values(parts), func(a, b Part) int { return cmp.Compare(a.From, b.From) }) {
		if p.From > next {
			missing = append(missing, Part{next, p.From})
		}
		if p.To == Open {
			return missing
		}
		next = max(next, p.To)
	}
	return append(missing, Part{next, Open})
}
