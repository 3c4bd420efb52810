package source

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

// The backlog route reads pg_logical_slot_get_binary_changes. That function
// consumes what it returns, so it runs on a temporary copy of the slot; the
// real one moves only to durable positions. Each call reads the WAL again from
// the copy's restart LSN and spools its result on the source. Both are bounded.
const (
	// minBacklog is the least WAL for which the route is worth its set-up.
	minBacklog = 16 << 20
	// firstCall is small so that the applier starts soon; later calls grow to maxCall.
	firstCall = 16 << 20
	maxCall   = 256 << 20
	// maxReread is the most old WAL that a call may pass over. A long transaction
	// holds the restart LSN back, and then the walsender, which reads once, wins.
	maxReread = 1 << 30
	// advanceEvery is how often a long backlog lets the real slot release WAL.
	advanceEvery = 30 * time.Second
)

// readBacklog reads through SQL while the slot is far behind. It returns the
// LSN at which the walsender is to go on.
func (s *Stream) readBacklog(ctx context.Context, slot SlotState) (identity.LSN, error) {
	least, size := int64(minBacklog), identity.LSN(firstCall)
	if s.cfg.Route == tuning.RouteSQL {
		least, size = 1, 64<<10
	}
	// A copy does not wait for synchronized standbys, and we must not outrun them.
	if s.cfg.Route == tuning.RouteWalsender || slot.WaitsForStandbys || !slot.worthACall(least) {
		return slot.Confirmed, nil
	}
	// Cancelling a query breaks the connection, which has the last acknowledgement yet to carry.
	steady := context.WithoutCancel(ctx)
	scratch := temporaryName(s.cfg.Slot)
	_, err := query(steady, s.conn, fmt.Sprintf("SELECT pg_copy_logical_replication_slot(%s, %s, true)", pg.Literal(s.cfg.Slot), pg.Literal(scratch)))
	if err == nil {
		slot, err = ReadSlot(steady, s.conn, scratch)
	}
	if err == nil {
		err = slot.Covers(s.cfg.From)
	}
	// The backlog is read to its end. What has come since must be large again.
	for end, advanced := slot.WALEnd, time.Now(); err == nil && ctx.Err() == nil; size = min(4*size, maxCall) {
		slot, err = s.call(ctx, scratch, min(slot.Confirmed+size, slot.WALEnd))
		if least = minBacklog; slot.Confirmed < end {
			least = 1
		}
		if err != nil || !slot.worthACall(least) {
			break
		}
		if time.Since(advanced) > advanceEvery {
			err, advanced = Advance(steady, s.conn, s.cfg.Slot, identity.LSN(s.durable.Load())), time.Now()
		}
	}
	if err == nil {
		_, err = query(steady, s.conn, "SELECT pg_drop_replication_slot("+pg.Literal(scratch)+")")
	}
	if pg.State(err) != "" {
		// Whatever the server objects to, a lack of slots or of temporary space
		// for one, is left to the walsender.
		err = fmt.Errorf("%w: %s", ErrNeedsWalsender, err.Error())
	}
	return slot.Confirmed, err
}

func (s SlotState) worthACall(least int64) bool {
	return s.WALEnd.Since(s.Confirmed) >= least && s.Confirmed.Since(s.Restart) <= maxReread
}

// call decodes the scratch slot up to an LSN, and returns its state after that.
func (s *Stream) call(ctx context.Context, scratch string, upTo identity.LSN) (SlotState, error) {
	args := fmt.Sprintf("%s, '%s', NULL", pg.Literal(scratch), upTo)
	for _, o := range s.options() {
		args += ", " + pg.Literal(o[0]) + ", " + pg.Literal(o[1])
	}
	steady := context.WithoutCancel(ctx)
	rows := rowWriter(func(message []byte) error { return s.receive(ctx, message) })
	if _, err := s.conn.CopyTo(steady, rows, "COPY (SELECT data FROM pg_logical_slot_get_binary_changes("+args+")) TO STDOUT (FORMAT binary)"); err != nil {
		return SlotState{}, err
	}
	slot, err := ReadSlot(steady, s.conn, scratch)
	if err != nil {
		return slot, err
	}
	asOf := slot.Now
	if slot.Confirmed < slot.WALEnd {
		asOf = s.gate.last.Time
	}
	return slot, s.progress(ctx, slot.Confirmed, asOf)
}

// CopyHeader begins the binary COPY format.
const CopyHeader = "PGCOPY\n\xff\r\n\x00" + "\x00\x00\x00\x00" + "\x00\x00\x00\x00"

// A rowWriter is given the value of each row of a binary COPY of one column.
// The server sends a row a message, the first one behind the header.
type rowWriter func(value []byte) error

func (w rowWriter) Write(data []byte) (int, error) {
	r := cursor{rest: bytes.TrimPrefix(data, []byte(CopyHeader))}
	fields := int16(r.uint16())
	if fields == -1 {
		return len(data), nil
	}
	value := r.take(int(r.uint32()))
	if r.failed || fields != 1 || len(r.rest) > 0 {
		return 0, errMalformed
	}
	return len(data), w(value)
}
