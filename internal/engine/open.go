package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// needs says what a command asks of its sessions.
type needs struct {
	turn turn
	// forGood waits out any outage.
	forGood bool
	// noSlot is for work that has no use for the stream's position.
	noSlot bool
	// noSource is for work on the target alone.
	noSource bool
	// newSlot, if set, reports whether the work gives up the position, and so needs no proof of it.
	newSlot func() bool
}

func (n needs) givesUp() bool { return n.newSlot != nil && n.newSlot() }

// A turn is how a command comes by the lease.
type turn int

const (
	noTurn      turn = iota // it writes nothing, and needs none
	patientTurn             // it waits for a running sync to end
	urgentTurn              // it has a running sync step aside
	freeTurn                // it refuses while a sync runs
)

// order returns the indexes of n hosts, best first but for the one in use.
func order(n, inUse int) []int {
	indexes := []int{inUse}
	for i := range n {
		if i != inUse {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// open returns a session on the first pair of hosts that passes every check.
func (r *Runner) open(ctx context.Context, need needs, healthy func()) (*session, error) {
	var failures []error
	// A target that lacks the stream goes to the back of the queue, and gets its
	// second turn only if no other has been seen to have it.
	n := len(r.cfg.Target)
	queue := order(n, r.target)
	for i := 0; i < len(queue) && (i < n || r.streamID == ""); i++ {
		for _, src := range order(len(r.cfg.Source), r.source) {
			s := &session{Runner: r, need: need, healthy: healthy, sourceHost: r.cfg.Source[src], targetHost: r.cfg.Target[queue[i]]}
			if !need.noSource {
				s.spares.source.begin(ctx, s.dialControl)
			}
			if err := s.openTarget(ctx); err != nil {
				s.close(ctx)
				failures = append(failures, err)
				break
			}
			if s.stream == nil && i < n && n > 1 {
				s.close(ctx)
				queue = append(queue, queue[i])
				break
			}
			err := s.openSource(ctx)
			if err == nil && s.stream == nil && slices.ContainsFunc(failures, retry.Passing) {
				err = s.mayBegin(ctx)
			}
			if err == nil {
				r.source, r.target = src, queue[i]
				return s, nil
			}
			s.recordFailure(ctx, err)
			s.close(ctx)
			if failures = append(failures, err); s.stream != nil {
				r.streamID = cmp.Or(r.streamID, s.stream.ID)
			}
		}
	}
	return nil, r.verdict(failures, need)
}

// mayBegin keeps a second stream from being begun while the host that has the first may be out of reach.
func (s *session) mayBegin(ctx context.Context) error {
	if len(s.cfg.Target) == 1 || s.need.noSource {
		return nil
	}
	return s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		ids, err := streamsOnSource(ctx, conn, s.cfg.Name)
		if err == nil && len(ids) > 0 {
			return fmt.Errorf("target %s: %w", s.targetHost, s.errNoStream())
		}
		return err
	})
}

// verdict sums up why no pair of hosts would do. While one is out of reach it
// may be the right one, so writes pause; a command that must end reports the
// refusal of a host that is the source, rather than a mere outage.
func (r *Runner) verdict(failures []error, need needs) error {
	if len(failures) == 0 {
		return r.errStreamGone()
	}
	stranger := func(err error) bool {
		return fault.Is(err, identity.IdentityChanged) || fault.Is(err, identity.TimelineChanged) || fault.Is(err, StreamMissing)
	}
	i := slices.IndexFunc(failures, func(err error) bool { return !retry.Passing(err) && !stranger(err) })
	switch outage := slices.ContainsFunc(failures, retry.Passing); {
	case len(failures) == 1:
		return failures[0]
	case outage && (need.forGood || i < 0):
		return retry.Transient(fmt.Errorf("no host can be used: %s", errors.Join(failures...).Error()))
	default:
		return failures[max(i, 0)]
	}
}

func (r *Runner) errStreamGone() error {
	return fault.Refuse(StreamMissing, "The target no longer has stream %q. It was dropped, or the target was replaced or restored.", r.cfg.Name).
		WithFix("check --target; to start anew, run pgratchet sync into an empty database")
}

func (r *Runner) errNoStream() error {
	return fault.Refuse(StreamMissing, "The target has no stream named %q.", r.cfg.Name).
		WithFix("check --target and --name, or start the stream with pgratchet sync")
}

func (s *session) openTarget(ctx context.Context) (err error) {
	if s.targetControl.conn, err = s.targetHost.Connect(ctx, "control"); err != nil {
		return err
	}
	return s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if s.targetPin, err = source.Describe(ctx, conn.PgConn()); err != nil {
			return err
		}
		if s.stream, err = position.Find(ctx, conn, s.cfg.Name); err != nil {
			return err
		}
		// With one host and no stream, the checks say what to do about a standby.
		if s.targetPin.Timeline == 0 && (s.stream != nil || len(s.cfg.Target) > 1) {
			return retry.Transient(fmt.Errorf("target %s: %w", s.targetHost, source.ErrStandby))
		}
		return nil
	})
}

// openSource connects, waits for the lease, and proves the position. It writes
// nothing until the proof holds.
func (s *session) openSource(ctx context.Context) (err error) {
	if s.aboutToStream() {
		s.spares.writer.begin(ctx, connector(s.targetHost, "apply"))
		s.spares.link.begin(ctx, s.dialLink)
	}
	if err := s.connectSource(ctx); err != nil {
		return err
	}
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	if s.streamID != "" && (s.stream == nil || s.stream.ID != s.streamID) {
		return s.errStreamGone()
	}
	if err := s.openPools(); err != nil || s.stream == nil {
		return err
	}
	s.streamID = s.stream.ID
	// Another process may be streaming. The slot trails the position, which trails
	// the end of WAL, and they are seen that way only if read in this order.
	var slot source.SlotState
	proving := !s.need.noSlot && s.stream.Phase != position.Finished
	if proving {
		if slot, err = s.readSlot(ctx); err != nil {
			return err
		}
	}
	err = s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		s.pos, err = position.Read(ctx, conn, s.stream.ID)
		return err
	})
	if err != nil || !proving {
		return err
	}
	if err := s.identify(ctx); err != nil {
		return err
	}
	if err := s.stream.Pin.SameDatabase(s.pin); err != nil {
		return err
	}
	if err = s.prove(ctx, slot); s.slotGone {
		s.discardSpares(ctx)
	}
	return err
}

func (s *session) aboutToStream() bool {
	return s.need.turn != noTurn && !s.need.noSlot && !s.need.givesUp() && !s.slotGone && s.stream != nil && s.stream.Phase == position.Streaming
}

// A describedSource is a control connection, and what it found on opening.
type describedSource struct {
	*pgx.Conn
	pin        identity.Pin
	searchPath string
}

func (s *session) dialControl(ctx context.Context) (d describedSource, err error) {
	d.Conn, err = dial(ctx, connector(s.sourceHost, "control"), func(ctx context.Context, conn *pgx.Conn) (err error) {
		if d.pin, err = source.Describe(ctx, conn.PgConn()); err != nil {
			return err
		}
		d.searchPath, err = pg.Value[string](ctx, conn, "SELECT concat_ws(', ', 'pg_catalog', nullif(reset_val, '')) FROM pg_settings WHERE name = 'search_path'")
		return err
	})
	return d, err
}

func (s *session) connectSource(ctx context.Context) error {
	if s.need.noSource {
		return nil
	}
	found, err := s.spares.source.take(ctx, s.dialControl)
	if err != nil {
		return err
	}
	s.sourceControl.conn, s.pin, s.searchPath, s.sourceMajor = found.Conn, found.pin, found.searchPath, pg.Major(found.PgConn())
	if s.stream != nil && s.stream.Phase != position.Finished {
		if err := s.stream.Pin.SameDatabase(s.pin); err != nil {
			return err
		}
	}
	if s.pin.Timeline == 0 && !s.need.noSlot && (s.stream != nil || len(s.cfg.Source) > 1) {
		return retry.Transient(fmt.Errorf("source %s: %w", s.sourceHost, source.ErrStandby))
	}
	return nil
}

// freeWait gives the sessions of a process that was just killed time to end.
const freeWait = 3 * time.Second

func (s *session) takeTurn(ctx context.Context) (err error) {
	if s.need.turn == noTurn {
		return nil
	}
	waitCtx := ctx
	if s.need.turn == freeTurn {
		var cancel context.CancelFunc
		waitCtx, cancel = context.WithTimeout(ctx, freeWait)
		defer cancel()
	}
	waited := false
	err = s.lease.Acquire(waitCtx, s.targetControl.conn, s.need.turn == urgentTurn, func() {
		waited = true
		s.discardSpares(ctx)
		s.healthy()
		s.log.Info().Msg("another process drives the stream; waiting for it")
		s.emit(report.Standby{})
	})
	if err != nil && ctx.Err() == nil && waitCtx.Err() != nil {
		return fault.Refuse(StreamActive, "A process is driving stream %q.", s.cfg.Name).WithFix("stop pgratchet sync first")
	}
	if err != nil {
		return err
	}
	s.leased.Store(true)
	if s.stream != nil {
		s.streamID = cmp.Or(s.streamID, s.stream.ID)
		s.wasLive = s.wasLive || s.stream.Phase != position.Finished
	}
	err = s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		s.stream, err = position.Find(ctx, conn, s.cfg.Name)
		return err
	})
	if err != nil || !waited {
		return err
	}
	// Anything may have happened to the source in the meantime.
	s.sourceControl.close(ctx)
	return s.connectSource(ctx)
}

// identify completes the source's pin with what only a replication connection tells.
func (s *session) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*controlTimeout)
	defer cancel()
	link, err := s.spares.link.take(ctx, s.dialLink)
	if err != nil {
		return err
	}
	s.spares.link.put(link)
	if s.server, err = link.Identify(ctx); !s.aboutToStream() {
		s.spares.link.discard(ctx)
	}
	if err != nil {
		return err
	}
	s.pin = s.server.Pin
	return s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return source.CheckOrdinary(ctx, conn.PgConn(), s.pin)
	})
}

// prove checks the position against the source, claims it, and moves the pin if the source was promoted.
func (s *session) prove(ctx context.Context, slot source.SlotState) error {
	resume := s.pos.LSN
	if resume != 0 && !s.need.givesUp() {
		var err error
		s.server.Slot = slot.Slot
		resume, err = identity.Prove(identity.Claim{Pin: s.stream.Pin, LSN: s.pos.LSN, Data: s.pos.Data}, s.server)
		if err = s.judge(err, slot); err != nil {
			return err
		}
	}
	if s.need.turn == noTurn {
		return nil
	}
	promoted := report.Promoted{From: s.stream.Pin.Timeline, To: s.pin.Timeline}
	err := s.onTargetDurably(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		claimed, err := position.Claim(ctx, conn, s.stream.ID)
		if err == nil && claimed.LSN != s.pos.LSN {
			err = retry.Transient(position.ErrMoved)
		}
		if s.pos = claimed; err != nil || s.slotGone || s.need.givesUp() || promoted.From == promoted.To {
			return err
		}
		s.pos.LSN, s.stream.Pin = resume, s.pin
		if err := position.Move(ctx, conn, s.stream.ID, claimed, s.pos); err != nil {
			return err
		}
		return s.stream.Save(ctx, conn)
	})
	if s.durable = s.pos.LSN; err == nil && s.stream.Pin.Timeline != promoted.From {
		s.log.Warn().Uint32("from", promoted.From).Uint32("to", promoted.To).Stringer("lsn", resume).
			Msg("the source was promoted and nothing is lost; moved the pin to the new timeline")
		s.emit(promoted)
	}
	return err
}

// judge decides what a failed proof means for this command.
func (s *session) judge(err error, slot source.SlotState) error {
	if fault.Is(err, identity.SlotAhead) && s.pos.LSN < s.durable {
		return fault.Refuse(TargetRestored,
			"The target was at %s a moment ago, and is now at %s. It was restored, or a standby that was behind took its place, and the slot has moved on.",
			s.durable, s.pos.LSN).WithFix("pgratchet resync").Because(err)
	}
	if !fault.Is(err, identity.SlotLost) && !fault.Is(err, identity.SlotMissing) {
		return err
	}
	if (s.stream.Phase == position.Copying || s.recopying.Load()) && s.copyFraction != nil && slot.Exists && slot.Invalid != rowsRemoved {
		return s.errLostDuringCopy(slot, err) // between two sessions of this run
	}
	// An unfinished first copy is nobody's replica yet, so a new run starts it over.
	s.slotGone = s.need.turn != noTurn && (s.options.ResyncOnSlotLoss || s.stream.Phase == position.Copying)
	s.emit(report.SlotLost{Err: err, Resyncing: s.slotGone})
	if !s.slotGone {
		return err
	}
	s.log.Warn().Err(err).Msg("copying everything again under a new slot")
	return nil
}
