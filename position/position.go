// Package position keeps all that a stream knows, on the target.
//
// The position lives beside the data so that one transaction moves both: a
// crash at any point leaves them in step, and there is no local state to lose.
// Functions here run on the caller's connection, inside its transaction if one
// is open.
package position

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Position says how much of the source's history the target holds.
type Position struct {
	// Epoch counts the times that a process took over the stream. Only the
	// holder of the latest epoch can move the position.
	Epoch int64
	// LSN is where to resume: the target has every commit that starts before it.
	LSN identity.LSN
	// Data is the last point from which the target took data; see identity.Claim.
	Data identity.LSN
	// Last is the last transaction received, or zero if none has been.
	Last identity.Commit
	// AsOf is the time on the source's clock at which LSN was current.
	AsOf time.Time
}

// ErrMoved reports that the stored position is not the one expected: another
// process took over the stream.
var ErrMoved = errors.New("another process moved the stream's position")

// Durably makes the open transaction's commit wait for the disk, and for any
// synchronous standby, whatever the role or the database says.
const Durably = `SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') <> 'remote_apply'`

// MoveSQL moves a position. It takes MoveArgs, and changes no row unless the
// stored position is the one expected.
const MoveSQL = `UPDATE pgratchet.position
SET lsn = $4, data_lsn = $5, commit_lsn = $6, commit_xid = $7, commit_time = $8, as_of = $9
WHERE stream_id = $1 AND epoch = $2 AND lsn = $3`

// MoveArgs returns the parameters of MoveSQL, as text.
func MoveArgs(streamID string, from, to Position) [][]byte {
	return [][]byte{
		[]byte(streamID), strconv.AppendInt(nil, from.Epoch, 10), []byte(from.LSN.String()),
		[]byte(to.LSN.String()), []byte(to.Data.String()),
		[]byte(to.Last.End.String()), strconv.AppendUint(nil, uint64(to.Last.XID), 10),
		to.Last.Time.UTC().AppendFormat(nil, time.RFC3339Nano), to.AsOf.UTC().AppendFormat(nil, time.RFC3339Nano),
	}
}

// Move replaces the position from with to.
func Move(ctx context.Context, conn *pgx.Conn, streamID string, from, to Position) error {
	tag, err := conn.PgConn().ExecParams(ctx, MoveSQL, MoveArgs(streamID, from, to), nil, nil, nil).Close()
	if err == nil && tag.RowsAffected() != 1 {
		return ErrMoved
	}
	return err
}

const positionColumns = "epoch, lsn, data_lsn, commit_lsn, commit_xid, commit_time, as_of"

func scanPosition(row pgx.Row) (Position, error) {
	var p Position
	err := row.Scan(&p.Epoch, &p.LSN, &p.Data, &p.Last.End, &p.Last.XID, &p.Last.Time, &p.AsOf)
	return p, err
}

// Read returns the stored position, without claiming it.
func Read(ctx context.Context, conn *pgx.Conn, streamID string) (Position, error) {
	return scanPosition(pg.Row(ctx, conn, "SELECT "+positionColumns+" FROM pgratchet.position WHERE stream_id = $1", streamID))
}

// Claim starts a new epoch and returns the position. It waits for the row's
// lock, so a commit whose reply was lost has either happened or never will.
func Claim(ctx context.Context, conn *pgx.Conn, streamID string) (Position, error) {
	return scanPosition(pg.Row(ctx, conn,
		"UPDATE pgratchet.position SET epoch = epoch + 1 WHERE stream_id = $1 RETURNING "+positionColumns, streamID))
}

// RecordSkip notes that the transaction with this commit LSN was left out on request.
func RecordSkip(ctx context.Context, conn *pgx.Conn, streamID string, lsn identity.LSN, c identity.Commit) error {
	return pg.Exec(ctx, conn, `INSERT INTO pgratchet.skipped (stream_id, commit_lsn, commit_xid, commit_time)
		VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, streamID, lsn, c.XID, c.Time)
}

// Skipped returns the commit LSNs of the transactions left out on request.
func Skipped(ctx context.Context, conn *pgx.Conn, streamID string) ([]identity.LSN, error) {
	return pg.Column[identity.LSN](ctx, conn, "SELECT commit_lsn FROM pgratchet.skipped WHERE stream_id = $1 ORDER BY 1", streamID)
}
