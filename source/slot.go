package source

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// NoFreeSlot refuses work that needs a replication slot when the source has none left.
const NoFreeSlot fault.Code = "no_free_slot"

//go:embed slot.sql
var slotSQL string

// SlotState is a slot, and the WAL around it, at one moment.
type SlotState struct {
	identity.Slot
	Restart identity.LSN
	// Plugin is empty for a physical slot, or one of another database.
	Plugin    string
	ActivePID int
	WALStatus string
	// SafeWALSize and Limit are nil when max_slot_wal_keep_size is unlimited.
	SafeWALSize, Limit *int64
	// WALEnd is the source's flush position at Now, on its clock.
	WALEnd identity.LSN
	Now    time.Time
	// Sent is how far the slot's walsender has read, and Received the last commit that its reader has.
	Sent, Received identity.LSN
	// WaitsForStandbys is whether synchronized_standby_slots is set.
	WaitsForStandbys bool
	// DecodingMemory is the bytes that a backlog's decoding may take on the source:
	// its setting, or in place of the default up to 256 MB on a machine that can spare them.
	DecodingMemory int64
}

// ReadSlot returns the state of a slot, which need not exist.
func ReadSlot(ctx context.Context, conn *pgconn.PgConn, name string) (SlotState, error) {
	return readSlotAfter(ctx, conn, "", name)
}

// readSlotAfter runs sql first, in the same round trip.
func readSlotAfter(ctx context.Context, conn *pgconn.PgConn, sql, name string) (SlotState, error) {
	var state SlotState
	row, err := query(ctx, conn, sql+";"+strings.Replace(slotSQL, "$1", pg.Literal(name), 1))
	if err != nil {
		return state, fmt.Errorf("read the slot: %w", err)
	}
	return state, json.Unmarshal([]byte(row[0]), &state)
}

// Free ends the session that holds a slot, and waits until it lets go. The
// caller holds the stream's lease, so that session is a dead or frozen process's.
func Free(ctx context.Context, conn *pgconn.PgConn, name string) error {
	for {
		row, err := query(ctx, conn, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE active AND slot_name = "+pg.Literal(name))
		if err != nil || row == nil {
			return err
		}
		if err := pg.Sleep(ctx, 10*time.Millisecond); err != nil {
			return err
		}
	}
}

// Drop removes a slot if it exists.
func Drop(ctx context.Context, conn *pgconn.PgConn, name string) error {
	if err := Free(ctx, conn, name); err != nil {
		return err
	}
	_, err := query(ctx, conn, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = "+pg.Literal(name))
	return err
}

// Advance moves an idle slot forward. Like Acknowledge, it takes only a durable position.
func Advance(ctx context.Context, conn *pgconn.PgConn, name string, to identity.LSN) error {
	_, err := query(ctx, conn, fmt.Sprintf(
		"SELECT pg_replication_slot_advance(slot_name, '%[2]s') FROM pg_replication_slots WHERE slot_name = %[1]s AND confirmed_flush_lsn < '%[2]s'",
		pg.Literal(name), to))
	return err
}

// Adopt makes the stream's slot as a copy of the user's, at an LSN.
func Adopt(ctx context.Context, conn *pgconn.PgConn, name, from string, at identity.LSN) error {
	sql := fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, false, 'pgoutput')", pg.Literal(from), pg.Literal(name))
	if pg.Major(conn) >= 17 {
		if _, err := query(ctx, conn, sql); err != nil {
			return explainFull(err)
		}
		sql = "ALTER_REPLICATION_SLOT " + name + " (FAILOVER true)"
	}
	if _, err := query(ctx, conn, sql); err != nil {
		return explainFull(err)
	}
	return Advance(ctx, conn, name, at)
}

// A Snapshot is a view of the source that holds exactly the commits before LSN.
// Other sessions can use it for as long as its connection stays open and idle.
type Snapshot struct {
	Name string
	LSN  identity.LSN
}

// Connect opens a replication connection to the pinned history.
func Connect(ctx context.Context, host pg.Host, pin identity.Pin, job string) (*pgconn.PgConn, error) {
	conn, err := host.ConnectReplication(ctx, job, nil, nil)
	if err != nil {
		return nil, err
	}
	server, err := identify(ctx, conn)
	if err == nil {
		err = checkPin(pin, server.Pin)
	}
	if err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

// CreateSlot makes the stream's slot, which standbys can take over from version
// 17 on. The publication must exist first. It waits for open transactions.
func CreateSlot(ctx context.Context, conn *pgconn.PgConn, name string) (Snapshot, error) {
	action := "EXPORT_SNAPSHOT"
	if pg.Major(conn) >= 17 {
		action = "(SNAPSHOT 'export', FAILOVER true)"
	}
	return create(ctx, conn, name, pglogrepl.CreateReplicationSlotOptions{SnapshotAction: action})
}

// TakeSnapshot gets a snapshot with a known LSN, through a slot that ends with
// conn. It waits for open transactions, so that one which wrote to a table
// before the table was published is wholly inside the snapshot.
func TakeSnapshot(ctx context.Context, conn *pgconn.PgConn, streamSlot string) (Snapshot, error) {
	return create(ctx, conn, temporaryName(streamSlot), pglogrepl.CreateReplicationSlotOptions{Temporary: true, SnapshotAction: "EXPORT_SNAPSHOT"})
}

func create(ctx context.Context, conn *pgconn.PgConn, name string, options pglogrepl.CreateReplicationSlotOptions) (Snapshot, error) {
	result, err := pglogrepl.CreateReplicationSlot(ctx, conn, name, "pgoutput", options)
	if err != nil {
		return Snapshot{}, fmt.Errorf("create a replication slot: %w", explainFull(err))
	}
	lsn, err := identity.ParseLSN(result.ConsistentPoint)
	return Snapshot{Name: result.SnapshotName, LSN: lsn}, err
}

// BeforeSnapshot returns an LSN that is sure to lie before the snapshot that
// the session pid is taking, or 0 if none is known: while that session waits
// for a transaction, its snapshot will come after that transaction's end.
func BeforeSnapshot(ctx context.Context, conn *pgconn.PgConn, pid uint32) (identity.LSN, error) {
	row, err := query(ctx, conn, fmt.Sprintf(`SELECT lsn FROM (SELECT pg_current_wal_flush_lsn() AS lsn OFFSET 0) now
		WHERE EXISTS (SELECT FROM pg_locks WHERE pid = %d AND locktype = 'transactionid' AND NOT granted AND lsn IS NOT NULL)`, pid))
	if err != nil || row == nil {
		return 0, err
	}
	return identity.ParseLSN(row[0])
}

// copySlotSQL makes a temporary copy of a slot.
func copySlotSQL(name, copied string) string {
	return fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)", pg.Literal(name), pg.Literal(copied))
}

func temporaryName(streamSlot string) string {
	return streamSlot + "_tmp_" + strings.ToLower(rand.Text()[:8])
}

func explainFull(err error) error {
	if pg.State(err) != pgerrcode.ConfigurationLimitExceeded {
		return err
	}
	return fault.Refuse(NoFreeSlot, "All of the source's replication slots are in use.").
		WithFix("drop an unused slot, or raise max_replication_slots and restart the source").Because(err)
}
