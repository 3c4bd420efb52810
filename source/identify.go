package source

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/retry"
)

// ErrStandby reports a host that is in recovery. It may yet be promoted.
var ErrStandby = errors.New("the server is a standby")

// errRepointed reports that a host leads to another history than it did a moment
// ago. The next attempt starts with a full proof, and says what that means.
var errRepointed = retry.Transient(errors.New("the source's identity changed between two connections"))

// query runs SQL by the simple protocol, the only one that a replication
// connection takes, and returns the first row of the last result, if any.
func query(ctx context.Context, conn *pgconn.PgConn, sql string) ([]string, error) {
	results, err := conn.Exec(ctx, sql).ReadAll()
	if err != nil || len(results) == 0 || len(results[len(results)-1].Rows) == 0 {
		return nil, err
	}
	var row []string
	for _, value := range results[len(results)-1].Rows[0] {
		row = append(row, string(value))
	}
	return row, nil
}

// identify asks a replication connection which history it serves, and how far
// that goes. The result has no Slot.
func identify(ctx context.Context, conn *pgconn.PgConn) (identity.Server, error) {
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	if err != nil {
		return identity.Server{}, fmt.Errorf("identify the source: %w", err)
	}
	pin := identity.Pin{SystemID: system.SystemID, Database: system.DBName, Timeline: uint32(system.Timeline)}
	row, err := query(ctx, conn, "SELECT oid, pg_is_in_recovery() FROM pg_database WHERE datname = current_database()")
	if err != nil {
		return identity.Server{}, err
	}
	if row[1] == "t" {
		return identity.Server{}, retry.Transient(ErrStandby)
	}
	oid, err := strconv.ParseUint(row[0], 10, 32)
	pin.DatabaseOID = uint32(oid)
	if err == nil && pin.Timeline > 1 {
		var file pglogrepl.TimelineHistoryResult
		if file, err = pglogrepl.TimelineHistory(ctx, conn, system.Timeline); err == nil {
			pin.History, err = identity.ParseHistory(string(file.Content))
		} else if e, ok := errors.AsType[*pgconn.PgError](err); ok && e.Code == "58P01" {
			err = nil // without its history file a timeline can be pinned, but has no provable ancestors
		}
	}
	return identity.Server{Pin: pin, Flushed: identity.LSN(system.XLogPos)}, err
}

// checkPin checks what a replication connection serves against the pin.
func checkPin(pin, served identity.Pin) error {
	if pin.SameDatabase(served) != nil || pin.Timeline != served.Timeline || !slices.Equal(pin.History, served.History) {
		return errRepointed
	}
	return nil
}

// systemID reads the system identifier as IDENTIFY_SYSTEM prints it, unsigned.
const systemID = "(SELECT (system_identifier + CASE WHEN system_identifier < 0 THEN 18446744073709551616 ELSE 0 END)::text FROM pg_control_system())"

// Describe returns the pin of an ordinary connection, without its history. The
// timeline of a standby is 0.
func Describe(ctx context.Context, conn *pgconn.PgConn) (identity.Pin, error) {
	row, err := query(ctx, conn, "SELECT "+systemID+`, datname, oid,
		CASE WHEN pg_is_in_recovery() THEN '0' ELSE left(pg_walfile_name(pg_current_wal_lsn()), 8) END
		FROM pg_database WHERE datname = current_database()`)
	if err != nil {
		return identity.Pin{}, fmt.Errorf("identify the server: %w", err)
	}
	oid, errOID := strconv.ParseUint(row[2], 10, 32)
	timeline, errTimeline := strconv.ParseUint(row[3], 16, 32)
	return identity.Pin{SystemID: row[0], Database: row[1], DatabaseOID: uint32(oid), Timeline: uint32(timeline)}, errors.Join(errOID, errTimeline)
}

// CheckOrdinary checks an ordinary connection against the pin.
func CheckOrdinary(ctx context.Context, conn *pgconn.PgConn, pin identity.Pin) error {
	server, err := Describe(ctx, conn)
	if err == nil && (pin.SameDatabase(server) != nil || pin.Timeline != server.Timeline) {
		return errRepointed
	}
	return err
}

const markSQL = "SET LOCAL synchronous_commit = local; SELECT pg_logical_emit_message(true, 'pgratchet', '')"

// Mark returns an LSN that is past every commit so far, and that the stream is
// sure to reach. The end of WAL is neither: asynchronous commits lie beyond the
// flushed end, and an idle server may not flush the written one for long.
func Mark(ctx context.Context, conn *pgconn.PgConn) (identity.LSN, error) {
	row, err := query(ctx, conn, markSQL)
	if err != nil {
		return 0, fmt.Errorf("mark the source's WAL: %w", err)
	}
	return identity.ParseLSN(row[0])
}
