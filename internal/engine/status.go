package engine

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// Status reports on the stream. Beside a running command it borrows that one's
// control connections, and so stays within its budget.
func (r *Runner) Status(ctx context.Context) (report.Status, error) {
	st := &status{Status: report.Status{Name: r.cfg.Name, Phase: report.PhaseUnknown, Tables: []report.Table{}}}
	var sourceErr, targetErr error
	if s := r.current.Load(); s != nil {
		targetErr = s.onTarget(ctx, func(ctx context.Context, conn *pgx.Conn) error { return st.readTarget(ctx, r, conn) })
		st.Running = st.Running || s.leased.Load()
		sourceErr = s.onSource(ctx, st.readSource)
	} else {
		sides := r.reach(ctx, "status")
		defer sides.close(ctx)
		if targetErr = sides.targetErr; targetErr == nil {
			targetErr = st.readTarget(ctx, r, sides.target)
		}
		if sourceErr = sides.sourceErr; sourceErr == nil {
			sourceErr = st.readSource(ctx, sides.source)
		}
	}
	if sourceErr != nil {
		st.SourceError = sourceErr.Error()
	}
	if targetErr != nil {
		st.TargetError = targetErr.Error()
	}
	if sourceErr != nil && targetErr != nil {
		return st.Status, errors.Join(targetErr, sourceErr)
	}
	return st.Status, nil
}

type status struct {
	report.Status
	stream *position.Stream
	pos    position.Position
}

func (st *status) readTarget(ctx context.Context, r *Runner, conn *pgx.Conn) (err error) {
	if st.stream, err = position.Find(ctx, conn, st.Name); err != nil {
		return err
	}
	if st.stream == nil {
		st.Phase = report.PhaseAbsent
		return nil
	}
	stream := st.stream
	st.ID, st.Phase, st.SystemID, st.Timeline = stream.ID, string(stream.Phase), stream.Pin.SystemID, stream.Pin.Timeline
	st.FollowsSchema = stream.Settings.FollowsSchema
	st.Drift = differences(stream.Settings.Drift)
	if f := stream.LastError; f != nil {
		st.LastError = &report.Failure{Code: string(f.Code), Message: f.Message, Fix: f.Fix, At: f.At}
	}
	tables, err := position.Tables(ctx, conn, stream.ID)
	if err != nil {
		return err
	}
	for _, t := range tables {
		st.Tables = append(st.Tables, report.Table{Name: t.Name, State: string(t.State)})
	}
	if st.Skipped, err = position.Skipped(ctx, conn, stream.ID); err != nil {
		return err
	}
	if st.Muted, err = schema.Muted(ctx, conn, stream.ID); err != nil {
		return err
	}
	if st.NotStreamed, err = pg.Column[string](ctx, conn, notStreamed, stream.ID); err != nil {
		return err
	}
	if st.Running, err = r.lease.Held(ctx, conn); err != nil {
		return err
	}
	st.pos, err = position.Read(ctx, conn, stream.ID)
	st.AppliedLSN = st.pos.LSN
	return err
}

const notStreamed = `SELECT CASE relkind WHEN 'm' THEN 'materialized view ' ELSE 'unlogged table ' END || oid::regclass FROM pg_class
	WHERE relkind = 'm' OR relkind = 'r' AND relpersistence = 'u'
	UNION ALL SELECT 'extension''s table ' || name FROM pgratchet.share WHERE stream_id = $1
	UNION ALL SELECT 'large objects' WHERE EXISTS (SELECT FROM pgratchet.large_object WHERE stream_id = $1)
	ORDER BY 1`

func differences(found []catalog.Difference) []report.Difference {
	converted := make([]report.Difference, len(found))
	for i, d := range found {
		converted[i] = report.Difference(d)
	}
	return converted
}

func (st *status) readSource(ctx context.Context, conn *pgx.Conn) error {
	if st.Phase == report.PhaseUnknown {
		// Without the target, the stream can be told only if one alone bears its name.
		ids, err := streamsOnSource(ctx, conn, st.Name)
		if len(ids) != 1 {
			return err
		}
		st.ID = ids[0]
	}
	if st.ID == "" || st.Phase == string(position.Finished) {
		return nil
	}
	if st.stream != nil {
		pin, err := source.Describe(ctx, conn.PgConn())
		if err != nil {
			return err
		}
		if err := st.stream.Pin.SameDatabase(pin); err != nil {
			return err
		}
	}
	slot, err := source.ReadSlot(ctx, conn.PgConn(), slotName(st.ID))
	if err != nil {
		return err
	}
	st.Slot = describeSlot(slotName(st.ID), slot)
	if st.stream == nil && slot.Exists {
		st.LagBytes = new(slot.WALEnd.Since(slot.Confirmed))
	}
	if st.pos.LSN != 0 {
		st.LagBytes, st.LagSeconds = new(slot.WALEnd.Since(st.pos.LSN)), new(st.lag(ctx, conn, slot).Seconds())
	}
	return nil
}

// lag returns how long the target has lacked a commit. WAL past the position
// need not hold one: it may be another database's, or the server's own.
func (st *status) lag(ctx context.Context, conn *pgx.Conn, slot source.SlotState) time.Duration {
	idle := slot.Sent >= slot.WALEnd && slot.Received != 0 && slot.Received <= st.pos.LSN
	since := st.pos.AsOf
	if st.pos.LSN >= slot.WALEnd || idle && slot.Now.Sub(since) < time.Second {
		return 0
	}
	// The position's clock is a bound. Where it is not a close one, ask the WAL.
	if slot.Now.Sub(since) > time.Second && slot.Covers(identity.EndOfTime) == nil {
		if oldest, ok := source.OldestCommit(ctx, conn.PgConn(), slotName(st.ID), slot, st.pos.LSN); ok && oldest.IsZero() || !ok && idle {
			return 0
		} else if ok {
			since = oldest
		}
	}
	return max(0, slot.Now.Sub(since))
}
