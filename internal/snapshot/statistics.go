package snapshot

import (
	"context"
	_ "embed"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

var (
	//go:embed statistics_read.sql
	readStatisticsSQL string
	//go:embed statistics_write.sql
	writeStatisticsSQL string
)

// CarryStatistics gives a table that has its rows and indexes the source's statistics
// for the planner, which costs far less than ANALYZE. Autovacuum still takes a sample
// of its own later. It reports false if they are stale, incomplete or about other rows,
// or the target cannot take them. source need not be in a snapshot.
func CarryStatistics(ctx context.Context, source, target *pgx.Conn, t Table) (carried bool, err error) {
	if pg.Major(target.PgConn()) < 18 || t.Where != "" || !t.Binary {
		return false, nil
	}
	statistics, err := pg.Value[*string](ctx, source, readStatisticsSQL, pgx.QueryExecModeCacheStatement, t.OID, t.Columns)
	if err == nil && statistics != nil {
		err = pg.Attempt(ctx, target, func() (err error) {
			carried, err = pg.Value[bool](ctx, target, writeStatisticsSQL, pgx.QueryExecModeCacheStatement, t.Schema, t.Name, *statistics)
			return err
		})
	}
	if pg.State(err) != "" { // a managed service may forbid either
		return false, nil
	}
	return carried, err
}
