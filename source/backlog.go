package source

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

// The backlog route reads pg_logical_slot_get_binary_changes. That function
// consumes what it returns, so it runs on a temporary copy of the slot; the
// real one moves only to durable positions. Each call reads the WAL again from
// the copy's restart LSN, and spools its whole result on the source before it
// sends any. Both are bounded.
const (
	// minBacklog is the least WAL for which the route is worth its set-up.
	minBacklog = 16 << 20
	// firstCall is small so that the applier starts soon; later calls grow to maxCall.
	firstCall = 20 << 20
	maxCall   = 128 << 20
	// Nor does a call return more than growth times the messages of the last, or
	// fewMessages: the target would run dry while a denser stretch is decoded.
	growth      = 3
	fewMessages = 150_000
	// maxReread is the most old WAL that a call may pass over. A long transaction
	// holds the restart LSN back, and then the walsender, which reads once, wins.
	maxReread = 1 << 30
	// maxDecoding is how long a call may take to its first row. WAL does not tell the
	// size of a result, since values may be compressed there. It is within the silence that a link allows.
	maxDecoding = 10 * time.Second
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
	if s.cfg.Route == tuning.RouteWalsender || s.cfg.Cautious || time.Now().Before(s.cfg.BacklogFrom) || slot.WaitsForStandbys || !slot.worthACall(least) {
		return slot.Confirmed, nil
	}
	s.backlogEnd = slot.WALEnd
	start, ahead := slot.Confirmed, newLookahead()
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer ahead.close()
		return s.callUntilNear(groupCtx, ahead, size)
	})
	group.Go(func() error {
		return ahead.each(func(message []byte) error { return s.receive(groupCtx, message) }, func(at SlotState) error {
			if start = at.Confirmed; start < at.WALEnd {
				at.Now = s.gate.last.Time
			}
			return s.progress(groupCtx, start, at.Now)
		})
	})
	err := group.Wait()
	if s.vouched.Load() {
		start = s.gate.seen
	}
	switch {
	case pg.State(err) != "" && !s.conn.IsClosed():
		// Whatever the server objects to, a lack of slots or of temporary space
		// for one, is left to the walsender.
		return 0, fmt.Errorf("%w: %s", ErrNeedsWalsender, err.Error())
	case err != nil && (ctx.Err() == nil || s.conn.IsClosed()):
		return 0, err
	case s.large:
		return start, nil
	}
	// The walsender starts by reading the same WAL once more. That can wait until
	// the target has the backlog, and may then be needless.
	patience, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for s.durable.Load() < s.received.Load() && patience.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
	return start, nil
}

func (s SlotState) worthACall(least int64) bool {
	return s.WALEnd.Since(s.Confirmed) >= least && s.Confirmed.Since(s.Restart) <= maxReread
}

// short reports whether no transaction in the backlog can be too large for a call.
func (s SlotState) short() bool {
	return s.WALEnd.Since(s.Restart) <= min(2*s.DecodingMemory, maxReread)
}

// callUntilNear reads a copy of the slot to the end of the backlog, and on while a new one has built up.
func (s *Stream) callUntilNear(ctx context.Context, ahead *lookahead, size identity.LSN) error {
	// Cancelling a query breaks the connection, which has the last acknowledgement yet to carry.
	steady := context.WithoutCancel(ctx)
	scratch := temporaryName(s.cfg.Slot)
	slot, err := readSlotAfter(steady, s.conn, copySlotSQL(s.cfg.Slot, scratch), scratch)
	if err == nil {
		err = slot.Covers(s.cfg.From)
	}
	messages := int64(1)
	for end, advanced := slot.WALEnd, time.Now(); err == nil && ctx.Err() == nil; size = min(growth*size, maxCall) {
		// A small remainder is not worth reading all the rest again for. Nor is a large
		// transaction, which shows as a call with no commit, worth nearing step by step.
		upTo := slot.Confirmed + size
		if upTo+size/2 >= slot.WALEnd || messages == 0 && slot.short() {
			upTo = slot.WALEnd
		}
		if slot, messages, err = s.call(ctx, ahead, scratch, slot, upTo, max(growth*messages, fewMessages)); err != nil {
			return err
		}
		if s.large || !slot.worthACall(minBacklog) && (slot.Confirmed >= end || !slot.worthACall(1)) {
			break
		}
		if time.Since(advanced) > advanceEvery {
			err, advanced = Advance(steady, s.conn, s.cfg.Slot, identity.LSN(s.durable.Load())), time.Now()
		}
	}
	if err == nil {
		_, err = query(steady, s.conn, "SELECT pg_drop_replication_slot("+pg.Literal(scratch)+")")
	}
	return err
}

// callSQL first marks the WAL. Its flushed part might end inside a record of an
// idle open transaction, and the call would wait for the rest.
const callSQL = "BEGIN; " + markSQL + `; COMMIT;
SELECT set_config('temp_file_limit', '1GB', true) WHERE current_setting('is_superuser')::bool AND current_setting('temp_file_limit') = '-1';
SET LOCAL logical_decoding_work_mem = %d;
COPY (SELECT data FROM pg_logical_slot_get_binary_changes(%s)) TO STDOUT (FORMAT binary)`

// call decodes the scratch slot up to an LSN, or about most messages. It returns
// the slot's state after that, and the number of messages.
//
// In a long backlog it asks for large transactions to be streamed, only to learn
// that one is next: a call would spool it whole, and pass over it again and again before that.
func (s *Stream) call(ctx context.Context, ahead *lookahead, scratch string, slot SlotState, upTo identity.LSN, most int64) (SlotState, int64, error) {
	args := []string{pg.Literal(scratch), pg.Literal(upTo.String()), strconv.FormatInt(most, 10)}
	for _, o := range s.options(pg.Major(s.conn) >= 14 && !slot.short()) {
		args = append(args, pg.Literal(o[0]), pg.Literal(o[1]))
	}
	steady, began := context.WithoutCancel(ctx), time.Now()
	// The server's error then leaves the rest to the walsender.
	decoding := time.AfterFunc(maxDecoding, func() { _ = s.conn.CancelRequest(ctx) })
	stopClock := sync.OnceValue(decoding.Stop)
	rows := rowWriter(func(message []byte) error {
		stopClock()
		if s.large = s.large || bytes.HasPrefix(message, []byte{'S'}); s.large {
			return nil
		}
		return ahead.add(ctx, message)
	})
	tag, err := s.conn.CopyTo(steady, rows, fmt.Sprintf(callSQL, slot.DecodingMemory>>10, strings.Join(args, ", ")))
	stopClock()
	if err != nil {
		return SlotState{}, 0, err
	}
	if s.large {
		return SlotState{}, 0, ahead.send(ctx, nil)
	}
	if slot, err = ReadSlot(steady, s.conn, scratch); err != nil {
		return slot, 0, err
	}
	s.cfg.Log.Debug().Stringer("lsn", slot.Confirmed).Int64("messages", tag.RowsAffected()).Dur("took", time.Since(began)).Msg("read a part of the backlog")
	return slot, tag.RowsAffected(), ahead.reach(ctx, slot)
}
