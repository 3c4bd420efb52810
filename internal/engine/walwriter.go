package engine

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// The target's WAL writer sleeps for 200 ms at a time, in which a bulk write fills
// the WAL buffers many times over. Our backends then write them out themselves, a
// page a call, and all stand still for each flush. But it wakes for an asynchronous
// commit with a megabyte of WAL before it, and an empty transaction makes one.

// wakeSQL makes such a commit if it is due, and returns how many megabytes wait to be written.
const wakeSQL = `SELECT div(waiting, 1048576)::int
	FROM pg_wal_lsn_diff(pg_current_wal_insert_lsn(), pg_current_wal_lsn()) AS waiting
	WHERE CASE WHEN waiting >= 1048576 THEN pg_current_xact_id() IS NOT NULL ELSE true END`

const minWakePause, maxWakePause = 2 * time.Millisecond, 20 * time.Millisecond

// wakeWALWriter keeps the WAL writer up with our writes, whenever busy says that there are some.
func (s *session) wakeWALWriter(ctx context.Context, busy func() bool) {
	for pause := maxWakePause / 2; pg.Sleep(ctx, pause) == nil; {
		if !busy() {
			pause = maxWakePause / 2
			continue
		}
		var megabytes int
		err := s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			megabytes, err = pg.Value[int](ctx, conn, wakeSQL, pgx.QueryExecModeCacheStatement)
			return err
		})
		switch {
		case err != nil: // it costs only speed, and a lost connection will show again
			s.log.Debug().Err(err).Msg("cannot wake the target's WAL writer")
			return
		case megabytes == 0:
			pause = min(pause*5/4, maxWakePause)
		case megabytes > 1:
			pause = max(pause/2, minWakePause)
		}
	}
}
