package apply

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// A group is the row changes of one table, in order and of one layout.
type group struct {
	relation *source.Relation
	changes  []*source.Event
}

// groups sorts row changes by table. Their order across tables does not matter:
// nothing on the target looks at two tables while we write.
type groups struct {
	list  []*group
	byOID map[uint32]*group
}

// add reports false, and adds nothing, if e has another layout than its group.
func (gs *groups) add(e *source.Event) bool {
	g := gs.byOID[e.Relation.OID]
	switch {
	case g == nil:
		if gs.byOID == nil {
			gs.byOID = map[uint32]*group{}
		}
		g = &group{}
		gs.byOID[e.Relation.OID], gs.list = g, append(gs.list, g)
	case !g.relation.SameLayout(e.Relation):
		return false
	}
	g.relation, g.changes = e.Relation, append(g.changes, e)
	return true
}

// write applies events inside the target transaction, and checks the outcome.
// plain holds the tables for that path. If next is set, the position moves there.
func (a *Applier) write(ctx context.Context, events []source.Event, plain map[uint32]bool, next *position.Position) error {
	defer a.pipe.watch(ctx)()
	err := a.queue(ctx, events, plain)
	if err == nil && next != nil {
		a.move(*next)
	}
	// A statement that was queued before the error comes first.
	return cmp.Or(a.pipe.sync(ctx), err)
}

func (a *Applier) queue(ctx context.Context, events []source.Event, plain map[uint32]bool) error {
	var rows groups
	flush := func() error {
		shares, err := a.share(ctx, rows.list, plain)
		if rows = (groups{}); len(shares) > 0 {
			a.begin()
			a.writeShares(shares)
		}
		return err
	}
	for i := 0; i < len(events); i++ {
		var err error
		switch e := &events[i]; {
		case e.LSN == a.cfg.SkipLSN && e.Kind == source.Commit:
			err = a.direct(ctx, func() error { return position.RecordSkip(ctx, a.conn, a.cfg.Stream.ID, e.LSN, e.Commit()) })
			a.cfg.Log.Warn().Stringer("commit_lsn", e.LSN).Uint32("xid", e.XID).Msg("skipping a transaction, as asked")
		case e.Ends() || e.LSN == a.cfg.SkipLSN && e.LSN != 0:
		case isOurs(e.Relation):
			if e.Kind == source.Insert && e.Relation.Name == capture.EventTable(a.cfg.Stream.ID) {
				if err = flush(); err == nil {
					err = stopAt(e, a.followSchema(ctx, e))
				}
			}
		case e.Kind == source.Truncate:
			first := i
			for i+1 < len(events) && events[i+1].Kind == source.Truncate {
				i++
			}
			if err = flush(); err == nil {
				err = stopAt(e, a.truncate(ctx, events[first:i+1]))
			}
		case !rows.add(e):
			err = flush()
			rows.add(e)
		}
		if err != nil {
			return err
		}
	}
	return flush()
}

// direct runs fn, which uses the connection itself, inside the target transaction.
func (a *Applier) direct(ctx context.Context, fn func() error) error {
	a.begin()
	if err := a.pipe.sync(ctx); err != nil {
		return err
	}
	return fn()
}

// share returns what is to be written of each group. It spools those of tables that are being copied.
func (a *Applier) share(ctx context.Context, list []*group, plain map[uint32]bool) ([]share, error) {
	var ready []*group
	for _, g := range list {
		switch oid := g.relation.OID; {
		case a.states[oid] == position.TableReady:
			ready = append(ready, g)
		case a.spooling[oid]:
			a.spool(g)
		}
		// Any other table is not selected, or will be copied from a later snapshot.
	}
	if err := a.bind(ctx, ready); err != nil {
		return nil, err
	}
	shares := make([]share, len(ready))
	for i, g := range ready {
		t := a.tables[g.relation.OID]
		changes, err := a.filter(ctx, t, g.changes)
		if err != nil {
			return nil, stopAt(g.changes[0], err)
		}
		shares[i] = share{table: t, changes: changes, plain: a.cfg.Plain || plain[g.relation.OID], stepwise: a.stepwise(t)}
	}
	return shares, nil
}

// A table whose second unique index objected to the collapse is written stepwise
// for a while: set-based over runs in which no row comes twice. Every version of
// a row is then written, so a unique value is free whenever it was on the source.
const stepwiseCommits = 32

func (a *Applier) stepwise(t *table) bool { return a.commits < a.stepwiseUntil[t.relation.OID] }

// goStepwise reports whether err is one that writing its table stepwise may avoid, and sees to that.
func (a *Applier) goStepwise(err error) bool {
	r, rejected := errors.AsType[*rejection](err)
	if !rejected || !r.table.secondUnique || a.stepwise(r.table) {
		return false
	}
	a.stepwiseUntil[r.table.relation.OID] = a.commits + stepwiseCommits
	return true
}

// spool keeps the changes of a table that is being copied, in rows of about a megabyte.
func (a *Applier) spool(g *group) {
	a.begin()
	id, oid := pg.Literal(a.cfg.Stream.ID), strconv.FormatUint(uint64(g.relation.OID), 10)
	insert := statement{sql: strings.NewReplacer("$1", id, "$2", oid, "$3", "$1").Replace(position.SpoolSQL)}
	for first, size, i := 0, 0, 0; i < len(g.changes); i++ {
		if size += g.changes[i].Size(); size >= 1<<20 || i == len(g.changes)-1 {
			a.pipe.exec(insert, true, [][]byte{source.AppendSpool(nil, g.changes[first:i+1])}, anyRows)
			first, size = i+1, 0
		}
	}
}

func (a *Applier) truncate(ctx context.Context, events []source.Event) error {
	var names []string
	var void []uint32
	for i := range events {
		oid := events[i].Relation.OID
		if t, ok := a.follower.Catalog().Table(oid); ok && a.states[oid] == position.TableReady {
			names = append(names, "ONLY "+t.Ident())
		} else {
			void = append(void, oid)
		}
	}
	return a.direct(ctx, func() error {
		if err := a.voidCopies(ctx, void); err != nil || names == nil {
			return err
		}
		err := pg.Attempt(ctx, a.conn, func() error { return pg.Exec(ctx, a.conn, "TRUNCATE "+strings.Join(names, ", ")) })
		if state := pg.State(err); state == pgerrcode.FeatureNotSupported || state == pgerrcode.InsufficientPrivilege || state == pgerrcode.ObjectInUse {
			// A foreign key from a table that the source does not list forbids TRUNCATE.
			err = pg.Exec(ctx, a.conn, "DELETE FROM "+strings.Join(names, "; DELETE FROM "))
		}
		return err
	})
}

// stopAt ties a refusal to the transaction of e, so that those before it are committed.
func stopAt(e *source.Event, err error) error {
	if errors.As(err, new(*fault.Refusal)) {
		return &stop{lsn: e.LSN, early: e.Early, err: err}
	}
	return err
}
