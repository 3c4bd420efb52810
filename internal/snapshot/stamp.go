package snapshot

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Stamp returns a token that changes whenever the rows of t do. It serves
// unlogged tables, whose changes leave no WAL to follow. It reads only where
// each row lies and which transaction wrote it.
func Stamp(ctx context.Context, source *pgx.Conn, t Table) (stamp string, err error) {
	err = Read(ctx, source, t, func(l Layout) error {
		stamp, err = pg.Value[string](ctx, source, fmt.Sprintf(
			"SELECT concat_ws('/', pg_relation_filenode(%d), count(*), sum(hashtidextended(ctid, hashoidextended(xmin::text::oid, 0)))) FROM %s",
			l.OID, l.From))
		return err
	})
	return stamp, err
}
