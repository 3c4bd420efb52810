package engine

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// Sequences, large objects and unlogged tables leave nothing to decode, so they are copied.

// unstreamed says what a catalog has of that which is copied every few seconds.
type unstreamed struct {
	sequences  []snapshot.Name
	extensions bool
}

func unstreamedIn(c catalog.Catalog) (u unstreamed) {
	for _, sequence := range c.Sequences() {
		u.sequences = append(u.sequences, snapshot.Name{Schema: sequence.Schema, Name: sequence.Name})
	}
	for _, o := range c {
		u.extensions = u.extensions || o.Kind == catalog.KindExtension
	}
	return u
}

// copySequences sets the target's sequences, but for those whose state is in written. It returns the states that it read.
func (s *session) copySequences(ctx context.Context, u unstreamed, written map[snapshot.Sequence]bool, headroom int64) (map[snapshot.Sequence]bool, error) {
	read := map[snapshot.Sequence]bool{}
	if len(u.sequences) == 0 && !u.extensions {
		return read, nil
	}
	return read, s.onBoth(ctx, "sequences", func(ctx context.Context, source, target *pgx.Conn) error {
		sequences, err := snapshot.ReadSequences(ctx, source, u.sequences)
		if err == nil && u.extensions {
			var more []snapshot.Sequence
			more, err = s.extensionSequences(ctx, source)
			sequences = append(sequences, more...)
		}
		for _, sequence := range sequences {
			read[sequence] = true
		}
		sequences = slices.DeleteFunc(sequences, func(sequence snapshot.Sequence) bool { return written[sequence] })
		if err != nil || len(sequences) == 0 {
			return err
		}
		if err := snapshot.WriteSequences(ctx, target, sequences, headroom); err != nil || len(s.stream.Settings.UserTables) == 0 {
			return err
		}
		return advanceCounterparts(ctx, source, target, sequences, headroom)
	})
}

func advanceCounterparts(ctx context.Context, source, target *pgx.Conn, sequences []snapshot.Sequence, headroom int64) error {
	counterparts, err := snapshot.Counterparts(ctx, source, target)
	if err != nil {
		return err
	}
	var others []snapshot.Sequence
	for _, sequence := range sequences {
		for _, name := range counterparts[snapshot.Name{Schema: sequence.Schema, Name: sequence.Name}] {
			others = append(others, snapshot.Sequence{Schema: name.Schema, Name: name.Name, LastValue: sequence.LastValue, IsCalled: sequence.IsCalled, AtLeast: true})
		}
	}
	return snapshot.WriteSequences(ctx, target, others, headroom)
}

const unstreamedEvery = 2 * time.Second

// watchUnstreamed keeps the target's sequences current, and the user's rows in extensions' tables.
func (s *session) watchUnstreamed(ctx context.Context) error {
	var u *unstreamed
	var written map[snapshot.Sequence]bool
	stamps := map[uint32]string{}
	for pause := unstreamedEvery; pg.Sleep(ctx, pause) == nil; {
		if latest := s.watched.unstreamed.Load(); latest != u {
			u, written = latest, nil // the target may have made some anew
		}
		if u == nil || !s.watched.yields.Load() {
			continue
		}
		began := time.Now()
		var err error
		// Until the stream delivers a change of a sequence's bounds, its value may not fit.
		if written, err = s.copySequences(ctx, *u, written, 0); err != nil && ctx.Err() == nil {
			s.log.Warn().Err(err).Msg("could not copy the sequences; will try again")
			written = nil
		}
		if _, err := s.copyShares(ctx, *u, "", stamps); err != nil && ctx.Err() == nil {
			s.log.Warn().Err(err).Msg("could not copy the extensions' rows; will try again")
		}
		pause = max(unstreamedEvery, 20*time.Since(began))
	}
	return nil
}

// refreshViews fills the materialized views, and returns those whose queries fail.
func (s *session) refreshViews(ctx context.Context, c catalog.Catalog) (failed []schema.Unrefreshed, err error) {
	err = s.targets.With(ctx, "schema", func(ctx context.Context, conn *pgx.Conn) error {
		return pg.InTx(ctx, conn, func() error {
			failed, err = schema.RefreshViews(ctx, conn, c, s.searchPath)
			return err
		})
	})
	for _, f := range failed {
		s.log.Warn().Str("view", f.View).Str("error", f.Reason).Msg("could not refresh this materialized view on the target")
		s.tally(func(r *report.Sync) { addNames(&r.ViewsNotRefreshed, f.View) })
	}
	return failed, err
}

// copyLargeObjects makes the target's large objects those of a snapshot, or else of now. It returns how many changed.
func (s *session) copyLargeObjects(ctx context.Context, snapshotName string) (changed int, err error) {
	if !s.scope().TakesLargeObjects() {
		return 0, nil
	}
	err = s.onBoth(ctx, "large objects", func(ctx context.Context, source, target *pgx.Conn) error {
		known, err := position.LargeObjects(ctx, target, s.stream.ID)
		if err != nil {
			return err
		}
		return reading(ctx, source, snapshotName, func() error {
			_, err := snapshot.SyncLargeObjects(ctx, source, target, snapshot.LargeObjectOptions{
				NoOwner: s.stream.Settings.NoOwner, Known: known, Limit: s.limiter,
				Record: func(ctx context.Context, stamps map[uint32]string) error {
					changed += len(stamps)
					return position.SaveLargeObjects(ctx, target, s.stream.ID, stamps)
				},
			})
			return err
		})
	})
	return changed, err
}

// inherit lets a stream that began with no copy overwrite and delete the large objects and extensions' rows that its target has.
func inherit(ctx context.Context, target *pgx.Conn, streamID string) error {
	if err := inheritShares(ctx, target, streamID); err != nil {
		return err
	}
	oids, err := snapshot.ListLargeObjects(ctx, target)
	if err != nil {
		return err
	}
	stamps := make(map[uint32]string, len(oids))
	for _, oid := range oids {
		stamps[oid] = "inherited"
	}
	return position.SaveLargeObjects(ctx, target, streamID, stamps)
}

// copyUnlogged copies the unlogged tables whose stamps are not those given, and updates the stamps.
func (s *session) copyUnlogged(ctx context.Context, stamps map[uint32]string) (copied []string, err error) {
	for _, t := range s.applier.Catalog().Tables() {
		if !t.Unlogged {
			continue
		}
		table := s.describeTable(t)
		err := s.onBoth(ctx, "copy", func(ctx context.Context, source, target *pgx.Conn) error {
			return reading(ctx, source, "", func() error {
				stamp, err := snapshot.Stamp(ctx, source, table)
				if err != nil || stamp == stamps[t.OID] {
					return err
				}
				stamps[t.OID], copied = stamp, append(copied, table.String())
				return pg.InTx(ctx, target, func() error {
					_, err := snapshot.Copy(ctx, source, target, table, snapshot.Whole(), snapshot.Options{Replace: true})
					return err
				})
			})
		})
		if err != nil {
			return nil, err
		}
	}
	return copied, nil
}
