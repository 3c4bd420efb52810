package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/preflight"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/selection"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// A firstView is a snapshot of the source with the schema that it sees.
type firstView struct {
	view
	catalog     catalog.Catalog
	fingerprint string
	entries     []dump.Entry
}

// register checks both sides and stores a new stream. Its ID is on the target
// before anything on the source bears it, so drop can always find it all.
func (s *session) register(ctx context.Context, mode preflight.Mode) error {
	fresh := s.stream == nil
	if fresh {
		s.stream = &position.Stream{Name: s.cfg.Name, ID: position.NewID(s.cfg.Name), Phase: position.Preparing}
	}
	settings := &s.stream.Settings
	settings.NoOwner = settings.NoOwner || s.options.NoOwner
	var err error
	if fresh || !s.options.Spec.IsZero() {
		settings.Selection, err = s.resolve(ctx)
	}
	if err == nil {
		err = s.preflight(ctx, mode)
	}
	if err == nil && mode != preflight.CopyOnly {
		err = s.identify(ctx)
	}
	if err == nil && mode == preflight.AdoptSlot {
		_, _, err = s.inspectAdoption(ctx)
	}
	if err != nil {
		s.stream = nil // nothing of it is stored, and nothing is to be
		return err
	}
	if s.stream.Pin = s.pin; !fresh {
		return s.saveStream(ctx)
	}
	err = s.onTargetDurably(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if err := s.stream.Create(ctx, conn, schema.Tables); err != nil {
			return err
		}
		s.pos, err = position.Claim(ctx, conn, s.stream.ID)
		return err
	})
	if err == nil {
		s.streamID, s.wasLive = s.stream.ID, true
		s.log.Info().Str("id", s.stream.ID).Str("system_id", s.pin.SystemID).Uint32("timeline", s.pin.Timeline).
			Str("database", s.pin.Database).Msg("pinned the source")
	}
	return err
}

func (s *session) resolve(ctx context.Context) (selected selection.Selection, err error) {
	err = s.sources.With(ctx, "check", func(ctx context.Context, conn *pgx.Conn) error {
		selected, err = selection.Resolve(ctx, conn, s.options.Spec)
		return err
	})
	return selected, err
}

// create sets a stream up. Unless it adopts a slot, it returns the view to copy from.
func (s *session) create(ctx context.Context) (*firstView, error) {
	mode := preflight.NewStream
	if s.options.FromSlot != "" {
		mode = preflight.AdoptSlot
	}
	if err := s.onTarget(ctx, s.refuseUnfinishedCopy); err != nil {
		return nil, err
	}
	if err := s.register(ctx, mode); err != nil {
		return nil, err
	}
	if mode == preflight.AdoptSlot {
		return nil, s.adopt(ctx)
	}
	v, err := s.newSlot(ctx)
	if err != nil {
		return nil, err
	}
	first, err := s.readSchema(ctx, v)
	if err == nil {
		err = s.beginCopy(ctx, first)
	}
	if err != nil {
		v.close(ctx)
		return nil, err
	}
	return first, nil
}

// publish makes the publication hold the selection.
func (s *session) publish(ctx context.Context) error {
	return s.sources.With(ctx, "publish", func(ctx context.Context, conn *pgx.Conn) error {
		installed, err := capture.Install(ctx, conn, s.scope())
		for _, table := range installed.Forced {
			s.log.Info().Str("table", table).Msg("set REPLICA IDENTITY FULL, until the stream is dropped")
		}
		if err == nil && !installed.Follows {
			s.log.Warn().Msg("the source does not allow event triggers; a schema change will stop the stream until resync")
		}
		s.stream.Settings.FollowsSchema = installed.Follows
		return err
	})
}

// newSlot publishes, and then makes the slot in place of any old one.
func (s *session) newSlot(ctx context.Context) (view, error) {
	if err := s.publish(ctx); err != nil {
		return view{}, err
	}
	return createSlot(ctx, s.sourceHost, s.pin, s.stream.ID, func() { s.log.Info().Msg("waiting for the source's open transactions to end") })
}

func createSlot(ctx context.Context, host pg.Host, pin identity.Pin, streamID string, waiting func()) (view, error) {
	conn, err := source.Connect(ctx, host, pin, "snapshot")
	if err != nil {
		return view{}, err
	}
	defer time.AfterFunc(5*time.Second, waiting).Stop()
	v := view{conn: conn}
	if err = source.Drop(ctx, conn, slotName(streamID)); err == nil {
		v.Snapshot, err = source.CreateSlot(ctx, conn, slotName(streamID))
	}
	if err != nil {
		v.close(ctx)
	}
	return v, err
}

func positionAt(epoch int64, lsn identity.LSN) position.Position {
	return position.Position{Epoch: epoch, LSN: lsn, Data: lsn, AsOf: time.Now()}
}

func tablesIn(c catalog.Catalog, state position.TableState) (tables []position.Table) {
	for _, t := range c.Tables() {
		tables = append(tables, position.Table{OID: t.OID, Name: t.Ident(), State: state})
	}
	return tables
}

// seed stores a stream's first position, with the schema and the tables as of it.
func seed(ctx context.Context, conn *pgx.Conn, stream *position.Stream, from, to position.Position, c catalog.Catalog, state position.TableState) error {
	if err := schema.Save(ctx, conn, stream.ID, c); err != nil {
		return err
	}
	if err := position.SaveTables(ctx, conn, stream.ID, tablesIn(c, state)...); err != nil {
		return err
	}
	if err := position.Move(ctx, conn, stream.ID, from, to); err != nil {
		return err
	}
	return stream.Save(ctx, conn)
}

// beginCopy stores all that the first snapshot says, in one transaction.
func (s *session) beginCopy(ctx context.Context, first *firstView) error {
	next := positionAt(s.pos.Epoch, first.LSN)
	err := s.targets.With(ctx, "schema", func(ctx context.Context, conn *pgx.Conn) error {
		return durably(ctx, conn, func() (err error) {
			if s.stream.Settings.UserTables, err = existingTables(ctx, conn, first.entries); err != nil {
				return err
			}
			if n := len(s.stream.Settings.UserTables); n > 0 {
				s.log.Warn().Int("tables", n).Msg("the target has these tables already; they get rows, and none of the source's indexes, constraints or triggers")
			}
			steps := slices.DeleteFunc(s.ownEntries(first), func(e dump.Entry) bool { return e.Post })
			if err := position.SaveSteps(ctx, conn, s.stream.ID, append(steps, s.omissions(first.catalog)...)); err != nil {
				return err
			}
			s.stream.Phase = position.Copying
			return seed(ctx, conn, s.stream, s.pos, next, first.catalog, position.TableCopying)
		})
	})
	s.pos = next
	s.publishStream()
	return err
}

// replaceSlot gives up the position and makes a new slot, under which every
// table is copied again. The old position is gone before the new slot exists,
// so no crash can join the two.
func (s *session) replaceSlot(ctx context.Context) error {
	move := func(to position.Position, rebuild []position.Table) error {
		err := s.targets.With(ctx, "resync", func(ctx context.Context, conn *pgx.Conn) error {
			return durably(ctx, conn, func() error {
				known, err := position.Tables(ctx, conn, s.stream.ID)
				var oids []uint32
				for i := range known {
					known[i].State, oids = position.TableRebuilding, append(oids, known[i].OID)
				}
				return errors.Join(err,
					position.SaveTables(ctx, conn, s.stream.ID, known...),
					position.SaveTables(ctx, conn, s.stream.ID, rebuild...),
					position.ForgetCopies(ctx, conn, s.stream.ID, oids...),
					position.Move(ctx, conn, s.stream.ID, s.pos, to),
					s.stream.Save(ctx, conn))
			})
		})
		s.pos, s.durable = to, to.LSN
		return err
	}
	s.slotGone = false
	s.recopying.Store(true)
	s.tally(func(r *report.Sync) { r.TablesCopied, r.RowsCopied = 0, 0 })
	s.stream.Pin, s.stream.Settings.Adopted, s.stream.Settings.Looked = s.pin, nil, ""
	if err := move(positionAt(s.pos.Epoch, 0), nil); err != nil {
		return err
	}
	v, err := s.newSlot(ctx)
	if err != nil {
		return err
	}
	defer v.close(ctx)
	live, err := s.describeSource(ctx, v.Name)
	if err != nil {
		return err
	}
	return move(positionAt(s.pos.Epoch, v.LSN), tablesIn(live, position.TableRebuilding))
}
