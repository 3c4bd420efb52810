package snapshot

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Hinter reads a table's rows on the target soon after their parts commit.
//
// A row's first reader marks it as committed. Left to an index build, that writes
// every page a second time, and after a checkpoint logs it a second time too.
// Done at once, it finds the page still in memory and dirty. A row can be marked
// only when its commit is on disk, so each part waits for that.
type Hinter struct {
	// next is the first page not yet read, plus one. It is zero before the first part.
	next atomic.Int64
}

// Around runs copyPart, and then reads the pages that the table had before it: by
// now the parts that wrote those have committed, or nearly all. Any goroutine may call it.
func (h *Hinter) Around(ctx context.Context, target *pgx.Conn, t Table, copyPart func() error) error {
	if pg.Major(target.PgConn()) < 14 { // it would read the whole table each time
		return copyPart()
	}
	pages, err := pg.Value[int64](ctx, target, `SELECT coalesce(pg_relation_size(to_regclass($1)), 0) / current_setting('block_size')::int
		FROM set_config('synchronous_commit', 'local', true)`, t.Ident())
	if err != nil {
		return err
	}
	h.next.CompareAndSwap(0, pages+1)
	if err := copyPart(); err != nil {
		return err
	}
	next := h.next.Load()
	if next > pages || !h.next.CompareAndSwap(next, pages+1) {
		return nil
	}
	return pg.Exec(ctx, target, "SET LOCAL enable_seqscan = off; SELECT count(*) FROM ONLY "+t.Ident()+" WHERE "+Part{next - 1, pages}.Condition())
}
