package apply

import (
	"bytes"
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// One transaction reads its pages one at a time, and so waits for the disk once
// a row. Other sessions can read the same rows a little ahead, side by side, and
// leave their pages in the cache. Nothing depends on that they do.

// A Reading is rows that a batch is about to change.
type Reading struct {
	statement statement
	formats   []int16
	keys      [][]byte
}

const (
	// readAheadFrom is the least rows of one table in a batch for which it pays.
	readAheadFrom = 2000
	// readAheadBy is the readers' lead, in statements. Further ahead they would evict what is yet to be used.
	readAheadBy = 4
)

// Readings delivers what other connections to the target should Read.
func (a *Applier) Readings() <-chan Reading { return a.readings }

func (w *writer) isCold() bool { return w.cold != nil && w.cold() }

// offerReading passes on the keys of a statement, unless the readers are behind.
func (w *writer) offerReading(t *table, params [][]byte) {
	r := Reading{formats: w.formats(), statement: overArrays(fmt.Sprintf(
		"SELECT pg_catalog.count((SELECT x.ctid FROM ONLY %s x WHERE %s)) FROM %s", t.ident, t.matchKey("x", field), unnest(t.lookup)), t.lookup)}
	for _, keys := range params[:len(t.lookup)] {
		r.keys = append(r.keys, bytes.Clone(keys))
	}
	select {
	case w.readings <- r:
	default:
	}
}

// dropReadings forgets those that nobody got to in time.
func (a *Applier) dropReadings() {
	for {
		select {
		case <-a.readings:
		default:
			return
		}
	}
}

// Read reads the rows. It gives way at once to any lock, the batch's own included.
func (r Reading) Read(ctx context.Context, conn *pgx.Conn) error {
	settings := pgx.TxOptions{BeginQuery: "BEGIN READ ONLY; SET LOCAL lock_timeout = 1; SET LOCAL enable_seqscan = off"}
	err := pgx.BeginTxFunc(ctx, conn, settings, func(pgx.Tx) error {
		_, err := conn.PgConn().ExecParams(ctx, r.statement.sql, r.keys, r.statement.types, r.formats, nil).Close()
		return err
	})
	if pg.State(err) != "" {
		return nil // the batch may be changing the table
	}
	return err
}
