package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/lease"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pool"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// A session is one stretch of work on one pair of hosts.
//
// Each side has a control connection for quick questions, which never waits
// behind a copy, and a pool for all else. The target also has the writer. Work
// that needs both pools takes the source's first.
type session struct {
	*Runner
	need    needs
	healthy func()

	sourceHost, targetHost       pg.Host
	sourceControl, targetControl control
	sources, targets             *pool.Pool
	// leased is whether targetControl holds the lease.
	leased atomic.Bool
	// sharing is held while extensions' rows are copied, and sharesWritten counts the times that changed some.
	sharing       sync.Mutex
	sharesWritten atomic.Int64

	// pin is the source's, as found in this session; targetPin is the target's own identity.
	pin, targetPin identity.Pin
	server         identity.Server
	sourceMajor    int
	// searchPath is the application's, for the users' functions that depend on it.
	searchPath string

	// The fields below belong to the goroutine that runs the command.

	// stream is nil if the target has none.
	stream *position.Stream
	// pos is the position, but for while an applier holds it.
	pos position.Position
	// slotGone is whether everything must be copied again under a new slot.
	slotGone bool
	spares   struct {
		source spare[describedSource]
		writer spare[*pgx.Conn]
		link   spare[*source.Link]
	}
	writer     *pgx.Conn
	applier    *apply.Applier
	stopAssist func()
	reader     *source.Stream
	// cautious is whether the last reader guessed wrong.
	cautious bool
	// backlogFrom is when to try the backlog route again, after the source refused it.
	backlogFrom time.Time
	round       *round
	look        look

	// firm outlasts the command's context by the time that a batch may take to finish.
	firm context.Context
	// fail ends the session, from any goroutine.
	fail       context.CancelCauseFunc
	background sync.WaitGroup
	watched    watched
}

// A control is a connection that several goroutines share for quick questions.
type control struct {
	mu   sync.Mutex
	conn *pgx.Conn
}

const (
	controlTimeout = 2 * lease.Silence
	// grace is how long a batch may go on once the command is told to stop.
	grace = 20 * time.Second
)

// do does not let ctx interrupt fn: that would break the connection for all its users.
func (c *control) do(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.conn.IsClosed() {
		return retry.Transient(errors.New("the connection was lost"))
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), controlTimeout)
	defer cancel()
	return fn(ctx, c.conn)
}

func (c *control) close(ctx context.Context) {
	_ = c.do(ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.Close(ctx) })
}

func (s *session) onSource(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	return s.sourceControl.do(ctx, fn)
}

func (s *session) onTarget(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	return s.targetControl.do(ctx, fn)
}

func (s *session) onTargetDurably(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	return s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return durably(ctx, conn, func() error { return fn(ctx, conn) })
	})
}

// durably runs fn in a transaction whose commit is on the target's disk when it returns.
func durably(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: "BEGIN; " + position.Durably}, func(pgx.Tx) error { return fn() })
}

// workers is how many pairs of connections may work at once.
func (s *session) workers() int { return s.cfg.Budget - 2 }

func (s *session) openPools() (err error) {
	open := func(side pg.Side, size int, connect func(context.Context, string) (*pgx.Conn, error)) (*pool.Pool, error) {
		return pool.New(pool.Config{Name: string(side), Size: size, Connect: connect, Log: s.log,
			OnWait: func(wait time.Duration) { s.emit(report.PoolWait{Side: string(side), Wait: wait}) }})
	}
	// The source's last connection is left for pg_dump.
	if s.sources, err = open(pg.Source, s.workers(), s.dialSource); err != nil {
		return err
	}
	s.targets, err = open(pg.Target, s.workers(), s.dialTarget)
	return err
}

func (s *session) closePools() {
	for _, p := range []*pool.Pool{s.sources, s.targets} {
		if p != nil {
			p.Close()
		}
	}
}

func (s *session) dialSource(ctx context.Context, job string) (*pgx.Conn, error) {
	return dial(ctx, connector(s.sourceHost, job), func(ctx context.Context, conn *pgx.Conn) error {
		return source.CheckOrdinary(ctx, conn.PgConn(), s.pin)
	})
}

func (s *session) dialTarget(ctx context.Context, job string) (*pgx.Conn, error) {
	return dial(ctx, connector(s.targetHost, job), s.prepareTarget)
}

func (s *session) prepareTarget(ctx context.Context, conn *pgx.Conn) error {
	if !s.leased.Load() {
		return source.CheckOrdinary(ctx, conn.PgConn(), s.targetPin)
	}
	err := s.lease.Enlist(ctx, conn, s.targetControl.conn.PgConn().PID())
	if errors.Is(err, lease.ErrLost) {
		return retry.Transient(err)
	} else if err != nil {
		return err
	}
	return becomeReplica(ctx, conn)
}

func (s *session) dialLink(ctx context.Context) (*source.Link, error) {
	return source.Dial(ctx, s.sourceHost, s.silence)
}

func (s *session) discardSpares(ctx context.Context) {
	s.spares.source.discard(ctx)
	s.spares.writer.discard(ctx)
	s.spares.link.discard(ctx)
}

// becomeReplica keeps the target's triggers, rules and foreign keys from acting on our writes.
func becomeReplica(ctx context.Context, conn *pgx.Conn) error {
	err := pg.Exec(ctx, conn, "SET session_replication_role = replica")
	if pg.State(err) == pgerrcode.InsufficientPrivilege {
		return fault.Refuse(preflight.CodePrivilege, "The target's role may not set session_replication_role, so triggers would fire a second time.").
			WithFix("GRANT SET ON PARAMETER session_replication_role TO %s (before version 15, use a superuser)", pg.Ident(conn.Config().User)).Because(err)
	}
	return err
}

func connector(host pg.Host, job string) func(context.Context) (*pgx.Conn, error) {
	return func(ctx context.Context) (*pgx.Conn, error) { return host.Connect(ctx, job) }
}

func dial(ctx context.Context, connect func(context.Context) (*pgx.Conn, error), prepare func(context.Context, *pgx.Conn) error) (*pgx.Conn, error) {
	conn, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	if err := prepare(ctx, conn); err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	return conn, nil
}

// onBoth runs fn with a pooled connection to each side.
func (s *session) onBoth(ctx context.Context, job string, fn func(ctx context.Context, source, target *pgx.Conn) error) error {
	return s.sources.With(ctx, job, func(ctx context.Context, source *pgx.Conn) error {
		return s.targets.With(ctx, job, func(ctx context.Context, target *pgx.Conn) error { return fn(ctx, source, target) })
	})
}

// run does work while the session is watched, and then closes it.
func (s *session) run(ctx context.Context, work func(context.Context, *session) error) error {
	s.firm, s.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer s.fail(nil)
	workCtx, stop := context.WithCancelCause(ctx)
	s.watched.stepAside = stop
	defer context.AfterFunc(s.firm, func() { stop(context.Cause(s.firm)) })()
	s.background.Go(func() {
		select {
		case <-workCtx.Done():
			if pg.Sleep(s.firm, grace) == nil {
				s.fail(context.Cause(workCtx))
			}
		case <-s.firm.Done():
		}
	})
	s.publishStream()
	s.spawn(s.firm, s.watchTarget)
	s.current.Store(s)

	err := work(workCtx, s)
	if err != nil { // workCtx learns only a moment later that firm has ended
		err = cmp.Or(context.Cause(workCtx), context.Cause(s.firm), err)
	}
	if errors.Is(err, position.ErrMoved) {
		err = retry.Transient(err)
	}
	s.current.Store(nil)
	stop(nil)
	s.fail(nil)
	s.background.Wait()
	if ctx.Err() == nil {
		s.recordFailure(ctx, err)
	}
	s.close(ctx)
	return err
}

// spawn runs fn beside the command's work. An error from it ends the session.
func (s *session) spawn(ctx context.Context, fn func(context.Context) error) {
	s.background.Go(func() {
		if err := fn(ctx); err != nil && ctx.Err() == nil {
			s.fail(err)
		}
	})
}

// close ends the connections, the lease's last.
func (s *session) close(ctx context.Context) {
	s.stopStreaming(ctx)
	s.discardSpares(ctx)
	s.closePools()
	s.sourceControl.close(ctx)
	s.targetControl.close(ctx)
}

// recordFailure leaves an error on the target for status to show, if it can.
func (s *session) recordFailure(ctx context.Context, err error) {
	if err == nil || s.stream == nil || !s.leased.Load() || s.need.turn != patientTurn && !s.options.UntilCaughtUp ||
		errors.Is(err, errReopen) || errors.Is(err, lease.ErrWanted) || errors.Is(err, source.ErrNeedsText) ||
		fault.Is(err, identity.IdentityChanged) || fault.Is(err, identity.TimelineChanged) || fault.Is(err, StreamFinished) {
		return
	}
	failure := &position.Failure{Message: err.Error(), At: time.Now().UTC()}
	if r, ok := errors.AsType[*fault.Refusal](err); ok {
		failure.Code, failure.Message, failure.Fix = r.Code, r.Cause, r.Fix
	}
	_ = s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return position.SetLastError(ctx, conn, s.stream.ID, failure)
	})
}

func (s *session) scope() catalog.Scope { return s.stream.Settings.Selection.Scope(s.stream.ID) }

func slotName(streamID string) string { return catalog.Scope{StreamID: streamID}.Publication() }

func (s *session) readSlot(ctx context.Context) (slot source.SlotState, err error) {
	err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		slot, err = source.ReadSlot(ctx, conn.PgConn(), slotName(s.streamID))
		return err
	})
	return slot, err
}

// mark returns an LSN past every commit that the source has made so far.
func (s *session) mark(ctx context.Context) (lsn identity.LSN, err error) {
	err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		lsn, err = source.Mark(ctx, conn.PgConn())
		return err
	})
	return lsn, err
}

// saveStream stores the stream's phase and settings.
func (s *session) saveStream(ctx context.Context) error {
	defer s.publishStream()
	return s.onTargetDurably(ctx, s.stream.Save)
}
