package apply

import (
	"context"
	"maps"
	"slices"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// A table that is not ready has its changes dropped until its copy begins, at a
// snapshot that the stream stands exactly at. From then on they are spooled on
// the target, with the position, and replayed when the copy is whole. So every
// ready table is at the stream's position, and none needs a position of its own.

// load reads what the target knows of the tables.
func (a *Applier) load(ctx context.Context) (err error) {
	stream := a.cfg.Stream
	if a.follower, err = schema.Load(ctx, a.conn, stream.ID, schema.Options{NoOwner: stream.Settings.NoOwner, SearchPath: a.cfg.SearchPath, Log: a.cfg.Log}); err != nil {
		return err
	}
	tables, err := position.Tables(ctx, a.conn, stream.ID)
	a.states, a.tables = make(map[uint32]position.TableState, len(tables)), map[uint32]*table{}
	for _, t := range tables {
		a.states[t.OID] = t.State
	}
	a.unready = nil
	a.pipe.forget()
	return err
}

// Catalog returns the source's schema as of the position.
func (a *Applier) Catalog() catalog.Catalog { return a.follower.Catalog() }

// Edits counts the changes made to the schema and to the tables' states.
func (a *Applier) Edits() int { return a.edits }

// Unready returns the tables that are in the given state, which is not TableReady.
func (a *Applier) Unready(state position.TableState) []uint32 {
	if a.unready == nil {
		a.unready = map[position.TableState][]uint32{}
		for _, oid := range slices.Sorted(maps.Keys(a.states)) {
			a.unready[a.states[oid]] = append(a.unready[a.states[oid]], oid)
		}
	}
	return a.unready[state]
}

// Ready reports whether every table is at the position.
func (a *Applier) Ready() bool {
	return len(a.Unready(position.TableCopying))+len(a.Unready(position.TableRebuilding)) == 0
}

// An Editor changes the target's schema, and says what that means for the tables.
type Editor func(*schema.Follower, schema.State) (schema.Effect, error)

// Edit runs fn in a transaction of its own, between batches.
func (a *Applier) Edit(ctx context.Context, fn Editor) error {
	return a.alone(ctx, func() error { return a.edit(ctx, fn) })
}

func (a *Applier) alone(ctx context.Context, fn func() error) error {
	if err := a.direct(ctx, fn); err != nil {
		err = a.explain(ctx, err)
		_ = a.rollback(ctx) // err matters more, and a broken connection will show again
		return err
	}
	return a.store(ctx, a.pos)
}

func (a *Applier) followSchema(ctx context.Context, e *source.Event) error {
	values := e.New.Values(nil)
	a.unsettled = true
	return a.direct(ctx, func() error {
		return a.edit(ctx, func(f *schema.Follower, state schema.State) (schema.Effect, error) {
			return f.Apply(ctx, a.conn, values[len(values)-1].Data, state)
		})
	})
}

func (a *Applier) edit(ctx context.Context, fn Editor) error {
	a.edited = true
	a.edits++
	if err := pg.Exec(ctx, a.conn, freePlans); err != nil {
		return err
	}
	loading := a.cfg.Stream.Phase == position.Copying
	effect, err := fn(a.follower, schema.State{
		Loading:    loading,
		Copying:    func(oid uint32) bool { return a.states[oid] == position.TableCopying },
		Rebuilding: func(oid uint32) bool { return a.states[oid] == position.TableRebuilding },
	})
	if err != nil {
		return err
	}
	next := map[uint32]position.TableState{}
	for _, oid := range effect.Changed {
		if state, ok := a.states[oid]; ok {
			next[oid] = state // its name may be new
		}
	}
	for _, oid := range effect.Added {
		if next[oid] = position.TableReady; loading { // it has no indexes yet
			next[oid] = position.TableCopying
		}
	}
	for _, oid := range effect.Recopy {
		next[oid] = position.TableCopying
	}
	for _, oid := range effect.Dropped {
		next[oid] = ""
	}
	clear(a.tables)
	if err := a.setStates(ctx, next); err != nil {
		return err
	}
	a.pipe.forget()
	a.pipe.command(fixedPlans)
	return nil
}

// SetState stores the states of tables, which the catalog need not know yet.
func (a *Applier) SetState(ctx context.Context, tables []position.Table) error {
	return a.alone(ctx, func() error {
		a.edited, a.unready, a.unsettled = true, nil, true
		a.edits++
		oids := make([]uint32, len(tables))
		for i, t := range tables {
			oids[i], a.states[t.OID] = t.OID, t.State
		}
		if err := a.voidCopies(ctx, oids); err != nil {
			return err
		}
		return position.SaveTables(ctx, a.conn, a.cfg.Stream.ID, tables...)
	})
}

// setStates stores new states, of which "" means gone. Any copy of these tables is void.
func (a *Applier) setStates(ctx context.Context, next map[uint32]position.TableState) error {
	if len(next) == 0 {
		return nil
	}
	a.edited, a.unready = true, nil
	var saved []position.Table
	var gone []uint32
	for oid, state := range next {
		t, known := a.Catalog().Table(oid)
		if known && state != "" {
			a.states[oid], saved = state, append(saved, position.Table{OID: oid, Name: t.Ident(), State: state})
		} else {
			delete(a.states, oid)
			gone = append(gone, oid)
		}
	}
	if err := a.voidCopies(ctx, slices.Collect(maps.Keys(next))); err != nil {
		return err
	}
	if gone != nil {
		if err := position.DeleteTables(ctx, a.conn, a.cfg.Stream.ID, gone); err != nil {
			return err
		}
	}
	return position.SaveTables(ctx, a.conn, a.cfg.Stream.ID, saved...)
}

func (a *Applier) voidCopies(ctx context.Context, oids []uint32) error {
	if len(oids) == 0 {
		return nil
	}
	for _, oid := range oids {
		delete(a.spooling, oid)
	}
	return position.ForgetCopies(ctx, a.conn, a.cfg.Stream.ID, oids...)
}

// Spool keeps the changes of these tables from the position on.
func (a *Applier) Spool(oids ...uint32) {
	for _, oid := range oids {
		a.spooling[oid] = true
	}
}

// Spooling reports whether a table's spool is still whole. A TRUNCATE or a
// schema change ends it, and with it the use of any copy under way.
func (a *Applier) Spooling(oid uint32) bool { return a.spooling[oid] }

// Join replays a copied table's spool and makes the table ready, in one transaction.
func (a *Applier) Join(ctx context.Context, oid uint32) error {
	return a.alone(ctx, func() error {
		a.edited, a.unsettled, a.states[oid] = true, true, position.TableReady
		// A replay that is undone reloads the states. The table's name is saved at the end.
		err := position.SaveTables(ctx, a.conn, a.cfg.Stream.ID, position.Table{OID: oid, State: position.TableReady})
		if err != nil {
			return err
		}
		err = position.ReadSpool(ctx, a.conn, a.cfg.Stream.ID, oid, func(messages []byte) error {
			changes, err := source.DecodeSpool(messages)
			if err != nil {
				return err
			}
			if err := a.writeChunk(ctx, changes, nil); err != nil {
				return err
			}
			return a.pipe.sync(ctx)
		})
		if err != nil {
			return err
		}
		return a.setStates(ctx, map[uint32]position.TableState{oid: position.TableReady})
	})
}

// Settle does the schema work that had to wait until all tables were ready.
func (a *Applier) Settle(ctx context.Context) error {
	if !a.unsettled || !a.Ready() {
		return nil
	}
	a.unsettled = false
	return a.Edit(ctx, func(f *schema.Follower, _ schema.State) (schema.Effect, error) {
		return schema.Effect{}, f.Settle(ctx, a.conn)
	})
}
