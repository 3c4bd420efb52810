// Package lease lets one process at a time drive a stream.
//
// The lease is a session advisory lock on the target, so it ends with its
// holder and needs no clock. The holder polls on that session, which shows that
// it is alive and tells it when a command wants a turn. Whoever waits ends a
// holder that has gone silent.
//
// Safety does not rest on the timing. A new holder ends every session that its
// predecessor enlisted, and starts a new epoch on the position: a frozen process
// that wakes up has no session left, and cannot enlist another.
package lease

import (
	"context"
	"errors"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// Silence is how long a holder may go without a heartbeat before it is ended.
const Silence = 8 * time.Second

const pollEvery = 50 * time.Millisecond

// ErrWanted reports that a command is waiting for the lease.
var ErrWanted = errors.New("another command wants the stream")

// A Lease is the set of advisory locks of one stream. Each is a pair of keys:
// the stream's, and one of the roles below.
type Lease struct{ key int32 }

const (
	held     = 1 // exclusive, by the process that drives the stream
	wanted   = 2 // exclusive, by a command that waits for a turn or has one
	enlisted = 3 // shared, by each session that writes for the holder
)

// For returns the lease of the named stream.
func For(stream string) Lease {
	h := fnv.New32a()
	h.Write([]byte("pgratchet " + stream))
	return Lease{key: int32(h.Sum32() >> 1)}
}

// holders lists the other sessions that hold lock $2 of stream $1.
const holders = `SELECT pid FROM pg_locks
	WHERE locktype = 'advisory' AND granted AND classid = $1::int AND objid = $2::int AND objsubid = 2 AND pid <> pg_backend_pid()
	AND database = (SELECT oid FROM pg_database WHERE datname = current_database())`

// Acquire waits until conn holds the lease; closing conn releases it. An urgent
// caller makes a running sync step aside. waiting is called once, if there is a wait.
func (l Lease) Acquire(ctx context.Context, conn *pgx.Conn, urgent bool, waiting func()) error {
	try := "SELECT CASE WHEN pg_try_advisory_xact_lock_shared($1, $2) THEN pg_try_advisory_lock($1, $3) ELSE false END"
	if urgent {
		try = "SELECT CASE WHEN pg_try_advisory_lock($1, $2) THEN pg_try_advisory_lock($1, $3) ELSE false END"
	}
	for attempt := 1; ; attempt++ {
		got, err := l.try(ctx, conn, try, attempt%20 == 0)
		if err != nil {
			return err
		}
		if got {
			return l.dismiss(ctx, conn)
		}
		if attempt == 2 { // the first may only have met another waiter's glance
			waiting()
		}
		if err := pg.Sleep(ctx, pollEvery); err != nil {
			return err
		}
	}
}

func (l Lease) try(ctx context.Context, conn *pgx.Conn, sql string, evict bool) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Silence)
	defer cancel()
	if evict {
		for _, lock := range []int{held, wanted} {
			err := pg.Exec(ctx, conn, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
				WHERE pid IN (`+holders+`) AND state_change < now() - $3::interval`, l.key, lock, Silence)
			if err != nil {
				return false, err
			}
		}
	}
	return pg.Value[bool](ctx, conn, sql, l.key, wanted, held)
}

// dismiss ends every enlisted session, and waits until they are gone.
func (l Lease) dismiss(ctx context.Context, conn *pgx.Conn) error {
	for {
		ended, err := pg.Column[bool](ctx, conn, "SELECT pg_terminate_backend(pid) FROM ("+holders+") h", l.key, enlisted)
		if err != nil || len(ended) == 0 {
			return err
		}
		if err := pg.Sleep(ctx, pollEvery/5); err != nil {
			return err
		}
	}
}

// ErrLost reports that the lease has passed from the session that held it.
var ErrLost = errors.New("the stream's lease was lost")

// Enlist marks conn as writing for the holder, whose session is holderPID. It
// fails unless that session holds the lease on the very server that conn reached.
func (l Lease) Enlist(ctx context.Context, conn *pgx.Conn, holderPID uint32) error {
	// In this order: a later holder either sees our lock, or has made the check fail.
	ok, err := pg.Value[bool](ctx, conn,
		"SELECT CASE WHEN pg_advisory_lock_shared($1::int, $4::int) IS NOT NULL THEN $3 IN ("+holders+") END", l.key, held, holderPID, enlisted)
	if err == nil && !ok {
		return ErrLost
	}
	return err
}

// Beat shows that the holder is alive. It returns ErrWanted if it should step aside.
func (l Lease) Beat(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, Silence)
	defer cancel()
	free, err := pg.Value[bool](ctx, conn, "SELECT pg_try_advisory_xact_lock_shared($1, $2)", l.key, wanted)
	if err == nil && !free {
		return ErrWanted
	}
	return err
}

// Held reports whether some process drives the stream.
func (l Lease) Held(ctx context.Context, conn *pgx.Conn) (bool, error) {
	return pg.Value[bool](ctx, conn, "SELECT EXISTS ("+holders+")", l.key, held)
}

// Release gives up the lease, and keeps conn.
func (l Lease) Release(ctx context.Context, conn *pgx.Conn) error {
	return pg.Exec(ctx, conn, "SELECT pg_advisory_unlock_all()")
}
