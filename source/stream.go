// Package source reads a database's changes from a logical replication slot.
//
// There are two routes, and both feed one decoder. The walsender delivers a
// commit the moment that it is flushed, but makes two system calls for every
// message. For a backlog, the SQL decoding functions are several times as fast;
// see backlog.go for the bounds that keep them from hurting the source.
//
// Changes travel one way, through a queue bounded in bytes. Only the durable
// position comes back, and it is all that the slot is ever told.
package source

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

// PublicationMissing refuses a stream whose publication is gone, or is younger than its position.
const PublicationMissing fault.Code = "publication_missing"

// These end a Stream that should be opened again at once, in another way.
var (
	// ErrBehind asks for a new Stream, which will find a backlog.
	ErrBehind = errors.New("the walsender has fallen behind")
	// ErrNeedsWalsender asks for a BacklogFrom in the future.
	ErrNeedsWalsender = errors.New("the backlog cannot be read through SQL")
	// ErrGuessedWrong asks for Cautious: a transaction was sent early, and did not commit next.
	ErrGuessedWrong = errors.New("a large transaction did not commit next")
	// ErrNeedsText asks for values in text form.
	ErrNeedsText = errors.New("a value cannot travel in binary form")
)

// ErrSilent reports a source that has said nothing for too long.
var ErrSilent = errors.New("the source has been silent")

// fresh is the age up to which a commit is live traffic.
const fresh = time.Second

// Config says what a Stream reads.
type Config struct {
	Pin          identity.Pin
	Slot         string
	Publications []string
	// Binary asks for values in binary form, which needs version 14.
	Binary bool
	// From is the target's position, and Last the last commit that it received.
	From identity.LSN
	Last identity.Commit
	// ReadSlot reads the slot through another connection.
	ReadSlot func(context.Context) (SlotState, error)
	Route    tuning.Route
	// BacklogFrom is the time before which no backlog is read through SQL.
	BacklogFrom time.Time
	// Cautious starts on the walsender, and sends no transaction before its commit.
	Cautious   bool
	QueueBytes int
	Log        zerolog.Logger
}

// A Stream reads a slot in the background. One goroutine may use it.
type Stream struct {
	*Link
	cfg     Config
	decoder *decoder
	gate    gate
	queue   *queue
	// sent is the source's clock when the walsender sent the latest message.
	sent time.Time
	// arena is the unused end of the block into which its messages are copied.
	arena []byte
	// run counts the walsender's messages since the last commit.
	run    int
	behind behind
	// large is whether the backlog route ended at a large transaction, and
	// backlogEnd where the WAL ended then.
	large      bool
	backlogEnd identity.LSN

	// durable is the position that the slot may be moved to.
	durable atomic.Uint64
	// vouched is whether the gate has read up to the target's position, and found the same history.
	vouched atomic.Bool
	// received is the end of the last commit queued.
	received atomic.Uint64

	stop context.CancelFunc
	done chan struct{}
}

// Open takes over a link, checks the server against the pin and the slot against
// the position, and starts to read.
func Open(ctx context.Context, link *Link, cfg Config) (*Stream, error) {
	s := &Stream{Link: link, cfg: cfg, decoder: newDecoder(), queue: newQueue(cfg.QueueBytes), done: make(chan struct{})}
	slot, err := s.check(ctx)
	if err != nil {
		_ = s.conn.Close(ctx)
		return nil, err
	}
	s.gate = gate{seen: cfg.From, last: cfg.Last, proven: slot.Confirmed >= cfg.Last.End}
	s.durable.Store(uint64(slot.Confirmed))

	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer close(s.done)
		defer s.socket.Close()
		start, err := s.readBacklog(ctx, slot)
		if err == nil {
			err = s.readWalsender(ctx, start)
		}
		s.queue.fail(s.explain(err))
	}()
	return s, nil
}

// Take appends the events that have arrived to into. It waits up to wait for a
// fresh commit or a full queue. An error comes only after all the events before it.
func (s *Stream) Take(ctx context.Context, into []Event, wait time.Duration) ([]Event, error) {
	return s.queue.take(ctx, into, wait)
}

// Acknowledge tells the source that it may discard WAL up to lsn.
// The caller must have made lsn durable on the target: the source never sends it again.
func (s *Stream) Acknowledge(lsn identity.LSN) {
	// A slot moved sooner would take the evidence of a restored source with it.
	if s.vouched.Load() && uint64(lsn) > s.durable.Load() {
		s.durable.Store(uint64(lsn))
	}
}

// Close sends the last acknowledgement and releases the slot.
func (s *Stream) Close() {
	s.stop()
	defer time.AfterFunc(farewell, func() { _ = s.socket.Close() }).Stop()
	<-s.done
}

func (s *Stream) check(ctx context.Context) (SlotState, error) {
	if s.pin == nil {
		if _, err := s.Identify(ctx); err != nil {
			return SlotState{}, err
		}
	}
	if err := checkPin(s.cfg.Pin, *s.pin); err != nil {
		return SlotState{}, err
	}
	slot, err := ReadSlot(ctx, s.conn, s.cfg.Slot)
	if err != nil {
		return slot, err
	}
	return slot, slot.Covers(s.cfg.From)
}

// receive decodes one pgoutput message, and keeps it.
func (s *Stream) receive(ctx context.Context, message []byte) error {
	if err := s.decoder.decode(message); err != nil {
		return err
	}
	if s.decoder.open && len(s.decoder.events) < 64 && len(message) < 4096 {
		return nil // not worth waking the applier for
	}
	return s.publish(ctx)
}

// progress notes that the source has sent every commit before lsn.
func (s *Stream) progress(ctx context.Context, lsn identity.LSN, now time.Time) error {
	if s.decoder.early && lsn >= s.backlogEnd {
		return ErrGuessedWrong // it is still running, and the target must not wait for it
	}
	if s.decoder.open {
		return nil
	}
	s.decoder.events = append(s.decoder.events, Event{Kind: Progress, LSN: lsn, End: lsn, micros: now.UnixMicro() - postgresEpoch})
	return s.publish(ctx)
}

// publish passes the decoded events through the gate to the queue.
func (s *Stream) publish(ctx context.Context) error {
	if warning := s.warning.Load(); warning != nil {
		return warning
	}
	events, news := s.decoder.events, 0
	for i := range events {
		ok, err := s.gate.admit(&events[i])
		if err != nil {
			return err
		}
		if ok {
			events[news] = events[i]
			news++
		}
	}
	s.decoder.events = events[:0]
	defer clear(events)
	if news == 0 {
		return nil
	}
	s.vouched.Store(true)
	s.received.Store(uint64(s.gate.last.End))
	// A fresh commit goes to the target at once. Late ones are a backlog, which
	// drains faster in large batches.
	last := &events[news-1]
	return s.queue.put(ctx, events[:news], last.Kind == Progress || last.Kind == Commit && s.sent.Sub(last.Time()).Abs() < fresh)
}

// explain turns the errors of decoding into what they mean for the stream.
func (s *Stream) explain(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return retry.Transient(fmt.Errorf("%w for %s", ErrSilent, time.Duration(s.socket.silence.Load())))
	case !ok:
		return err
	case e.Code == pgerrcode.ObjectNotInPrerequisiteState || e.Code == pgerrcode.UndefinedFile || e.Routine == "ReplicationSlotAcquire":
		return retry.Transient(err) // the slot is lost or gone, and the next proof says how
	case e.Routine == "LoadPublications" || e.Routine == "get_publication_oid" || e.Routine == "GetPublicationByName":
		return fault.Refuse(PublicationMissing, "The source cannot decode the changes after %s: %s.", s.gate.seen, e.Message).
			WithFix("pgratchet resync").Because(err)
	case e.Code == pgerrcode.UndefinedFunction && s.cfg.Binary:
		return fmt.Errorf("%w: %s", ErrNeedsText, e.Message)
	}
	return err
}

// options returns pgoutput's options, as names and values.
func (s *Stream) options(streaming bool) [][2]string {
	options := [][2]string{{"proto_version", "1"}, {"publication_names", pg.Idents(s.cfg.Publications)}}
	if streaming {
		options[0][1] = "2"
		options = append(options, [2]string{"streaming", "true"})
	}
	if s.cfg.Binary {
		options = append(options, [2]string{"binary", "true"})
	}
	return options
}
