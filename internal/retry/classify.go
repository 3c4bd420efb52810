package retry

import (
	"errors"
	"io"
	"net"
	"regexp"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// Transient marks err as passing. It returns nil for nil.
func Transient(err error) error {
	if err == nil {
		return nil
	}
	return transientError{err}
}

// Passing reports whether the work that failed with err may succeed if it is
// only tried again. An error that is not known to pass is permanent.
func Passing(err error) bool {
	switch {
	case has[*fault.Refusal](err), has[*fault.UsageError](err):
		return false
	case has[transientError](err), errors.Is(err, pg.ErrSnapshotGone):
		return true
	case has[*pgconn.PgError](err):
		e, _ := errors.AsType[*pgconn.PgError](err)
		// A checkpoint can remove the WAL of a slot that is just being made. If it was the stream's, the next proof says so.
		return passingState(e.Code) || e.Routine == "CheckXLogRemoved" || e.Code == pgerrcode.InternalError && droppedMeanwhile.MatchString(e.Message)
	}
	// net.Error alone says too little: an error from the file system is one too.
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout() ||
		has[*net.OpError](err) || has[*net.DNSError](err) || has[*pgconn.ConnectError](err) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, net.ErrClosed) || errors.Is(err, pgconn.ErrConnClosed)
}

// droppedMeanwhile matches what a reader of the catalogs meets when DDL drops an
// object under it. These messages have no SQLSTATE of their own, and are never translated.
var droppedMeanwhile = regexp.MustCompile(`^(cache lookup failed for|could not open relation with OID|could not find tuple for) `)

func passingState(state string) bool {
	switch state {
	case pgerrcode.ProtocolViolation: // a malformed value, which would be sent again
		return false
	case pgerrcode.QueryCanceled, pgerrcode.SerializationFailure, pgerrcode.DeadlockDetected,
		pgerrcode.LockNotAvailable, pgerrcode.ObjectInUse,
		pgerrcode.ReadOnlySQLTransaction: // a standby that is not promoted yet
		return true
	}
	// Connection exceptions, insufficient resources, and a server that stops or starts.
	return strings.HasPrefix(state, "08") || strings.HasPrefix(state, "53") || strings.HasPrefix(state, "57P")
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
