package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/lease"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/walbudget"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// watched is what the command's goroutine shows to those that run beside it.
type watched struct {
	// stepAside ends the command's work between two batches.
	stepAside context.CancelCauseFunc
	// yields is whether nothing would be lost by stepping aside now.
	yields atomic.Bool
	// firstCopy is whether the first copy is under way, and copied its fraction, as float bits.
	firstCopy atomic.Bool
	copied    atomic.Uint64
	// slotExpected is false while the slot is being made or replaced.
	slotExpected atomic.Bool
	writer       atomic.Pointer[apply.Applier]
	disk         diskGauge
	unstreamed   atomic.Pointer[unstreamed]
}

func (s *session) publishStream() {
	s.watched.firstCopy.Store(s.stream != nil && s.stream.Phase == position.Copying)
}

const (
	beatEvery = 100 * time.Millisecond
	// stallAfter is how long the writer may wait for a backend that has nothing to do.
	stallAfter = 10 * time.Second
)

// watchTarget keeps the lease alive, and notices a target that has stopped answering.
func (s *session) watchTarget(ctx context.Context) error {
	var stalled time.Time
	for pg.Sleep(ctx, beatEvery) == nil {
		idle := false
		err := s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			if !s.leased.Load() {
				return nil
			}
			if idle, err = s.sampleWaits(ctx, conn); err != nil {
				return err
			}
			return s.lease.Beat(ctx, conn)
		})
		switch {
		case errors.Is(err, lease.ErrWanted):
			if s.watched.yields.Load() {
				s.watched.stepAside(err)
			}
		case err != nil:
			return retry.Transient(fmt.Errorf("lost the target: %w", err))
		}
		if !idle {
			stalled = time.Now()
		} else if time.Since(stalled) > stallAfter {
			return retry.Transient(errors.New("the connection to the target has stalled"))
		}
	}
	return nil
}

// sampleWaits looks at what the backends that the applier waits for are doing. A
// long wait is right if one works or waits for a lock. If it waits for us, it is
// idle: something between us is swallowing the traffic.
func (s *session) sampleWaits(ctx context.Context, conn *pgx.Conn) (idle bool, err error) {
	applier := s.watched.writer.Load()
	if applier == nil {
		return false, nil
	}
	for pid, waited := range applier.Waits {
		if waited < 5*time.Millisecond {
			continue
		}
		event, err := pg.Value[string](ctx, conn, "SELECT coalesce((SELECT coalesce(wait_event, '') FROM pg_stat_activity WHERE pid = $1), 'ClientRead')", pid)
		if err != nil {
			return false, err
		}
		idle = idle || strings.HasPrefix(event, "Client") && waited > time.Second
		s.watched.disk.observe(event)
	}
	return idle, nil
}

const (
	slotEvery      = time.Second
	budgetLogEvery = 2 * time.Minute
)

// watchSlot follows the WAL budget, and notices a source that has stopped answering.
func (s *session) watchSlot(ctx context.Context) error {
	var logged time.Time
	active := time.Now()
	for ; ctx.Err() == nil; _ = pg.Sleep(ctx, slotEvery) {
		expected := s.watched.slotExpected.Load()
		slot, err := s.readSlot(ctx)
		if err != nil {
			return retry.Transient(fmt.Errorf("lost the source: %w", err))
		}
		if !expected || !s.watched.slotExpected.Load() {
			continue
		}
		copying := s.watched.firstCopy.Load() || s.recopying.Load()
		// The first copy and the backlog route leave the slot inactive by design.
		if slot.ActivePID != 0 || copying || s.watched.writer.Load() != nil && time.Since(s.lastCommit()) < 30*time.Second {
			active = time.Now()
		}
		state := describeSlot(slotName(s.streamID), slot)
		sample := walbudget.Sample{At: time.Now(), WAL: uint64(slot.WALEnd), Restart: uint64(slot.Restart),
			Status: slot.WALStatus, Active: time.Since(active) < 30*time.Second, Limit: state.MaxSlotWALKeepSize}
		if slot.SafeWALSize != nil {
			sample.Safe = *slot.SafeWALSize
		}
		first := s.budget.Empty()
		budget := s.budget.Observe(sample)
		if copying {
			s.copyFraction = new(math.Float64frombits(s.watched.copied.Load()))
		}
		if lost := slot.Covers(identity.EndOfTime); lost != nil {
			if copying && slot.Invalid != rowsRemoved {
				return s.errLostDuringCopy(slot, lost)
			}
			return errReopen // the next session's proof says what the loss means
		}
		for _, w := range budget.Warnings {
			if w.Kind != walbudget.Unlimited || !first { // preflight has logged a cap that is missing from the start
				s.log.Warn().Str("kind", string(w.Kind)).Msg(w.Message)
			}
			s.emit(report.BudgetWarning{Kind: string(w.Kind), Message: w.Message, Slot: *state, Left: budget.Left})
		}
		if copying && time.Since(logged) >= budgetLogEvery {
			logged = time.Now()
			s.logBudget(sample, budget)
		}
	}
	return nil
}

func (s *session) logBudget(sample walbudget.Sample, budget walbudget.Report) {
	line := s.log.Info().Str("wal_status", sample.Status).Int64("retained_bytes", budget.Retained).
		Int64("max_slot_wal_keep_size", sample.Limit).Int64("wal_bytes_per_second", int64(budget.Rate))
	if sample.Limit >= 0 {
		line = line.Int64("safe_wal_size", sample.Safe)
	}
	if budget.Left > 0 {
		line = line.Stringer("time_left", budget.Left.Round(time.Second))
	}
	line.Msg("WAL budget")
}

// rowsRemoved is the one reason for a lost slot that a second copy need not meet again.
const rowsRemoved = "rows_removed"

func (s *session) errLostDuringCopy(slot source.SlotState, cause error) error {
	fraction := *s.copyFraction
	err := fault.Refuse(SlotLostDuringCopy, "The stream's slot was dropped when the copy was %.0f%% done.", 100*fraction).
		WithFix("run the command again, which starts the copy over").Because(cause)
	if slot.Exists {
		err.Cause = fmt.Sprintf("The source invalidated the stream's slot (%s) when the copy was %.0f%% done. The same copy would fail again.", slot.Invalid, 100*fraction)
		mend := "ALTER SYSTEM SET max_slot_wal_keep_size = '" + walbudget.Size(s.budget.Suggest(fraction)) + "'"
		if slot.Invalid == "idle_timeout" {
			mend = "ALTER SYSTEM SET idle_replication_slot_timeout = 0"
		}
		err.Fix = mend + "; SELECT pg_reload_conf(); then " + err.Fix
	}
	s.emit(report.SlotLost{Err: err})
	return err
}

func describeSlot(name string, slot source.SlotState) *report.Slot {
	described := &report.Slot{Name: name, Active: slot.ActivePID != 0, WALStatus: slot.WALStatus, SafeWALSize: slot.SafeWALSize, MaxSlotWALKeepSize: -1}
	if slot.Limit != nil {
		described.MaxSlotWALKeepSize = *slot.Limit
	}
	if slot.Restart != 0 {
		described.RetainedBytes = slot.WALEnd.Since(slot.Restart)
	}
	if !slot.Exists {
		described.WALStatus = "missing"
	}
	return described
}

// watchTiers goes back to a better host once that has been healthy for the whole window.
func (s *session) watchTiers(ctx context.Context, side pg.Side, better []pg.Host, choose *int) error {
	since := make([]time.Time, len(better))
	for pg.Sleep(ctx, min(10*time.Second, s.options.FailbackAfter/4)) == nil {
		for i, host := range better {
			switch {
			case s.probe(ctx, host) != nil:
				since[i] = time.Time{}
			case since[i].IsZero():
				since[i] = time.Now()
			case time.Since(since[i]) >= s.options.FailbackAfter && s.watched.yields.Load():
				s.log.Info().Str("side", string(side)).Stringer("host", host).Msg("going back to a better host")
				*choose = i
				s.watched.stepAside(errReopen)
				return nil
			}
		}
	}
	return nil
}

// probe checks that a host leads to the history in use, and so could take over now.
func (s *session) probe(ctx context.Context, host pg.Host) error {
	conn, err := dial(ctx, connector(host, "probe"), func(ctx context.Context, conn *pgx.Conn) error {
		if host.Side == pg.Target {
			return s.lease.Enlist(ctx, conn, s.targetControl.conn.PgConn().PID())
		}
		if err := source.CheckOrdinary(ctx, conn.PgConn(), s.pin); err != nil {
			return err
		}
		slot, err := source.ReadSlot(ctx, conn.PgConn(), slotName(s.streamID))
		if err != nil {
			return err
		}
		return slot.Covers(identity.EndOfTime)
	})
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}
