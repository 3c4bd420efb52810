package source

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

const (
	feedbackEvery = 200 * time.Millisecond
	// pingEvery is how often we ask for a reply, so that silence means trouble.
	pingEvery = 10 * feedbackEvery
	// A walsender that sends commits behindBy late for behindAfter gives way to the backlog route.
	behindBy    = 5 * time.Second
	behindAfter = 10 * time.Second
	// farewell bounds the wait for the server to take the last acknowledgement.
	farewell = time.Second
)

// readWalsender streams from start until ctx ends or something fails.
func (s *Stream) readWalsender(ctx context.Context, start identity.LSN) error {
	// The source sends a transaction only after decoding all of it, through a file
	// if it is large. With one such next in a backlog, we have it streamed instead,
	// and the target starts on it at once. That is a guess: if another commits
	// first, or a part of it aborts, all of it is undone and read the usual way.
	guess := s.large && s.gate.proven && start >= s.cfg.From
	if guess {
		if _, err := query(context.WithoutCancel(ctx), s.conn, "SET logical_decoding_work_mem = '10MB'"); err != nil {
			return err
		}
	}
	var args []string
	for _, o := range s.options(guess) {
		args = append(args, o[0]+" '"+strings.ReplaceAll(o[1], "'", "''")+"'")
	}
	// Even a stream that is closing starts: its acknowledgement has no other way to the slot.
	err := pglogrepl.StartReplication(context.WithoutCancel(ctx), s.conn, s.cfg.Slot, pglogrepl.LSN(start),
		pglogrepl.StartReplicationOptions{Mode: pglogrepl.LogicalReplication, PluginArgs: args})
	if err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	// Now that we hold the slot, check it again: had someone moved it, the server
	// would have started there without a word.
	if ctx.Err() == nil {
		slot, err := s.cfg.ReadSlot(ctx)
		if err == nil {
			err = slot.Covers(max(s.cfg.From, identity.LSN(s.durable.Load())))
		}
		if err != nil {
			return err
		}
	}

	feedbackCtx, stopFeedback := context.WithCancel(ctx)
	var feedback sync.WaitGroup
	feedback.Go(func() { s.sendFeedback(feedbackCtx) })
	err = s.receiveAll(ctx)
	stopFeedback()
	_ = s.socket.SetWriteDeadline(time.Now().Add(farewell))
	feedback.Wait()
	if ctx.Err() != nil {
		// Closing with unread data resets the connection, and may lose what we sent.
		_, _ = io.Copy(io.Discard, s.socket)
	}
	return err
}

// receiveAll reads through the Frontend: PgConn would write when a read fails,
// and all writes belong to sendFeedback.
func (s *Stream) receiveAll(ctx context.Context) error {
	for {
		message, err := s.conn.Frontend().Receive()
		if err != nil {
			return fmt.Errorf("read from the walsender: %w", err)
		}
		switch message := message.(type) {
		case *pgproto3.CopyData:
			if err := s.receiveData(ctx, message.Data); err != nil {
				return err
			}
		case *pgproto3.NoticeResponse:
			s.notice((*pgconn.Notice)(pgconn.ErrorResponseToPgError((*pgproto3.ErrorResponse)(message))))
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.CopyDone, *pgproto3.CommandComplete:
			return fmt.Errorf("the source is shutting down: %w", io.ErrUnexpectedEOF)
		}
	}
}

func (s *Stream) receiveData(ctx context.Context, data []byte) error {
	if len(data) == 0 {
		return errMalformed
	}
	if data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(data[1:])
		if err != nil {
			return errors.Join(errMalformed, err)
		}
		s.socket.pace.Store(int64(livePace))
		return s.progress(ctx, identity.LSN(keepalive.ServerWALEnd), keepalive.ServerTime)
	}
	xlog, err := pglogrepl.ParseXLogData(data[1:])
	if err != nil {
		return errors.Join(errMalformed, err)
	}
	s.sent = xlog.ServerTime
	if s.decoder.next = s.gate.seen; !s.large || identity.LSN(xlog.WALStart) > s.backlogEnd {
		s.decoder.next = 0 // no guess is made, or goes on, past the backlog
	}
	before := s.gate.last.End
	if err := s.receive(ctx, s.keep(xlog.WALData)); err != nil {
		return err
	}
	if s.run++; s.gate.last.End == before {
		if s.run == longRun {
			s.socket.pace.Store(int64(latePace))
		}
		return nil
	}
	late, pace := s.sent.Sub(s.gate.last.Time), livePace
	if late > fresh {
		pace = latePace
	}
	s.socket.pace.Store(int64(pace))
	if s.run >= longRun || late < behindBy || s.behind.since.IsZero() {
		s.behind = behind{since: s.sent, from: s.gate.last.End}
	}
	s.run = 0
	return s.checkBehind(ctx)
}

// keep copies a message out of the connection's buffer.
func (s *Stream) keep(message []byte) []byte {
	if len(message) > blockBytes/8 {
		return bytes.Clone(message)
	}
	if len(message) > len(s.arena) {
		s.arena = make([]byte, blockBytes)
	}
	n := copy(s.arena, message)
	message, s.arena = s.arena[:n:n], s.arena[n:]
	return message
}

// behind is when, and at which commit, a run of small and late transactions began.
type behind struct {
	since time.Time
	from  identity.LSN
}

// checkBehind gives way to the backlog route, once that is sure to be taken and
// to start past all that went before the run. Otherwise each new stream might
// spend its time on reading the same WAL again.
func (s *Stream) checkBehind(ctx context.Context) error {
	if s.cfg.Route != tuning.RouteAuto || s.sent.Sub(s.behind.since) < behindAfter || time.Now().Before(s.cfg.BacklogFrom) {
		return nil
	}
	s.behind.since = s.sent
	slot, err := s.cfg.ReadSlot(ctx)
	if err == nil && slot.Confirmed >= s.behind.from && !slot.WaitsForStandbys && slot.worthACall(maxCall) {
		return ErrBehind
	}
	return err
}

// longRun is the number of messages from which a transaction is late for being large.
const longRun = 5000

// sendFeedback reports the durable position until ctx ends, and once more then.
// It never waits for the applier, so a slow target cannot time the walsender out.
func (s *Stream) sendFeedback(ctx context.Context) {
	ticker := time.NewTicker(feedbackEvery)
	defer ticker.Stop()
	for tick := time.Duration(0); ; tick += feedbackEvery {
		last := ctx.Err() != nil
		durable := pglogrepl.LSN(s.durable.Load())
		err := pglogrepl.SendStandbyStatusUpdate(ctx, s.conn, pglogrepl.StandbyStatusUpdate{
			// The write position passes the flush position only while commits wait
			// for the target. That is how status tells a stalled stream from an idle one.
			WALWritePosition: max(durable, pglogrepl.LSN(s.received.Load())),
			WALFlushPosition: durable,
			WALApplyPosition: durable,
			ReplyRequested:   tick%pingEvery == 0,
		})
		if err != nil {
			return // the reader meets the same broken connection
		}
		if last {
			s.conn.Frontend().Send(&pgproto3.Terminate{})
			_ = s.conn.Frontend().Flush()
			return
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
}
