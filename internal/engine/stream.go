package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/tuning"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// batchBytes bounds the queue, and so a batch. With one batch being written
// and one being read, the stream's data takes about twice this.
const batchBytes = 36 << 20

func queueBytes(ctx context.Context) int {
	if n := tuning.From(ctx).BatchBytes; n > 0 {
		return n
	}
	return batchBytes
}

// portable reports whether a table's values can travel in binary form.
func (s *session) portable(t catalog.Table) bool {
	// Binary forms gain values from one version to the next, and 13 checks the OIDs inside them.
	targetMajor := pg.Major(s.targetControl.conn.PgConn())
	return targetMajor >= max(14, s.sourceMajor) && !slices.Contains(s.stream.Settings.UserTables, t.OID) &&
		!slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return !c.Portable })
}

// startApplier opens the writer, at the session's position.
func (s *session) startApplier(ctx context.Context) (err error) {
	if s.applier != nil {
		return nil
	}
	connect := func(ctx context.Context) (*pgx.Conn, error) {
		return s.spares.writer.take(ctx, connector(s.targetHost, "apply"))
	}
	if s.writer, err = dial(ctx, connect, s.prepareTarget); err != nil {
		return err
	}
	cfg := apply.Config{
		Stream: s.stream, Plain: tuning.From(ctx).Plain, ChunkBytes: queueBytes(ctx) / 8, SkipLSN: s.options.SkipLSN,
		SameCluster: s.pin.SystemID == s.targetPin.SystemID && s.sameCluster(ctx), SearchPath: s.searchPath,
		OnCommit: s.committed, Cold: s.watched.disk.slow, Log: s.log, AlwaysOverlap: tuning.From(ctx).Overlap,
		Borrow: func(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
			return s.targets.With(ctx, "overlap", fn)
		},
	}
	if !s.stream.Settings.FollowsSchema {
		cfg.OnLayout = s.glance
	}
	applier, err := apply.New(ctx, s.writer, s.pos, cfg)
	if err != nil {
		return err
	}
	s.applier = applier
	s.stopAssist = s.assist(s.applier)
	s.watched.writer.Store(applier)
	// The source can be decoding meanwhile. A command with a goal marks the WAL
	// first, so that a backlog's last call reaches the mark.
	if s.need.forGood && s.spares.link.held() && applier.Ready() {
		if err := s.startReader(ctx); err != nil {
			return err
		}
	}
	return applier.Edit(ctx, func(f *schema.Follower, _ schema.State) (schema.Effect, error) {
		return schema.Effect{}, f.Mute(ctx, s.writer)
	})
}

// sameCluster tells one cluster from two that were cloned from each other.
func (s *session) sameCluster(ctx context.Context) bool {
	var started [2]time.Time
	for i, c := range []*control{&s.sourceControl, &s.targetControl} {
		_ = c.do(ctx, func(ctx context.Context, conn *pgx.Conn) error { // a lost connection will show again
			return conn.QueryRow(ctx, "SELECT pg_postmaster_start_time()").Scan(&started[i])
		})
	}
	return started[0].Equal(started[1])
}

func (s *session) committed(pos position.Position, changes int) {
	if pos.LSN == s.durable && changes == 0 {
		return
	}
	s.durable = pos.LSN
	s.healthy()
	s.log.Debug().Stringer("lsn", pos.LSN).Int("changes", changes).Msg("committed")
	s.tally(func(r *report.Sync) {
		r.AppliedLSN, r.Changes, s.committedAt = pos.LSN, r.Changes+int64(changes), time.Now()
	})
	s.emit(report.Committed{LSN: pos.LSN, Changes: changes})
}

func (s *session) lastCommit() (at time.Time) {
	s.tally(func(*report.Sync) { at = s.committedAt })
	return at
}

// startReader starts to read the slot at the applier's position.
func (s *session) startReader(ctx context.Context) (err error) {
	pos, slot := s.applier.Position(), slotName(s.stream.ID)
	// The first copy reads keys out of its spool, so that must be text.
	binary := !s.text && s.sourceMajor >= 14 && s.stream.Phase != position.Copying
	for _, t := range s.applier.Catalog().Tables() {
		binary = binary && (t.Unlogged || s.portable(t))
	}
	if s.round != nil {
		binary = s.applier.Binary() // the spools are in this form
	}
	s.applier.SetBinary(binary)
	publications := []string{slot}
	if adopted := s.stream.Settings.Adopted; adopted != nil {
		publications = adopted.Publications
	}
	err = s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) error { return source.Free(ctx, conn.PgConn(), slot) })
	if err != nil {
		return err
	}
	link, err := s.spares.link.take(ctx, s.dialLink)
	if err != nil {
		return err
	}
	s.reader, err = source.Open(ctx, link, source.Config{
		Pin: s.pin, Slot: slot, Publications: publications, Binary: binary, From: pos.LSN, Last: pos.Last, ReadSlot: s.readSlot,
		Route: tuning.From(ctx).Route, BacklogFrom: s.backlogFrom, Cautious: s.cautious || s.options.SkipLSN >= pos.LSN, QueueBytes: queueBytes(ctx), Log: s.log,
	})
	return err
}

func (s *session) stopReader() {
	if s.reader != nil {
		s.reader.Close()
		s.reader = nil
	}
}

// stopStreaming hands the position back to the session.
func (s *session) stopStreaming(ctx context.Context) {
	s.stopReader()
	if s.applier != nil {
		s.stopAssist()
		s.pos, s.applier = s.applier.Position(), nil
	}
	if s.watched.writer.Store(nil); s.writer != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.writer.Close(ctx)
		s.writer = nil
	}
}

// step applies at most one batch, of commits before limit.
func (s *session) step(ctx context.Context, limit identity.LSN) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if s.reader == nil {
		if err := s.startReader(ctx); err != nil {
			return err
		}
	}
	if adopted := s.stream.Settings.Adopted; adopted != nil {
		if s.applier.Position().LSN >= adopted.Until {
			return s.leaveAdopted(ctx)
		}
		limit = min(limit, adopted.Until)
	}
	shares := s.sharesWritten.Load()
	err := s.applier.Step(s.firm, s.reader, limit)
	switch {
	case fault.Is(err, apply.RowRejected) && s.freshenShares(ctx) == nil && s.sharesWritten.Load() != shares:
		s.log.Debug().Err(err).Msg("trying again with the extensions' new rows")
	case errors.Is(err, source.ErrNeedsWalsender):
		s.log.Info().Err(err).Msg("reading through the walsender")
		s.backlogFrom = time.Now().Add(10 * time.Minute)
	case errors.Is(err, source.ErrGuessedWrong):
		s.log.Debug().Err(err).Msg("reading it again")
		s.cautious = true
	case errors.Is(err, source.ErrBehind):
		s.cautious = false
		s.log.Debug().Msg("the stream has fallen behind; looking for a backlog")
	default:
		return err
	}
	s.stopReader()
	return s.applier.Discard(ctx)
}

// advance applies exactly the commits before goal.
func (s *session) advance(ctx context.Context, goal identity.LSN) error {
	for s.applier.Position().LSN < goal {
		if err := s.step(ctx, goal); err != nil {
			return err
		}
	}
	return nil
}
