package schema

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
)

// CodeNotFollowed stops a stream at a change to a table that the target cannot take.
const CodeNotFollowed fault.Code = "schema_change_not_followed"

// State is what the stream is doing with its tables. A nil function is false.
type State struct {
	// Loading says that the first copy is under way. What pg_dump puts after the
	// rows is then not created: a fresh dump does that later.
	Loading bool
	// Copying reports whether a table's rows on the target are stale or absent.
	Copying func(oid uint32) bool
	// Rebuilding reports whether events on a table and its parts are to be ignored.
	Rebuilding func(oid uint32) bool
}

func (s State) copying(oid uint32) bool { return s.Copying != nil && s.Copying(oid) }

func (s State) ignores(o *catalog.Object) bool {
	rebuilding := func(ref catalog.Ref) bool { return ref.Class == catalog.ClassRelation && s.Rebuilding(ref.OID) }
	return s.Rebuilding != nil && (rebuilding(o.Ref) || rebuilding(o.Parent))
}

// An Effect is what a change means for the tables that hold rows, by their OIDs
// on the source. A table is in at most one list.
type Effect struct {
	Added   []uint32 // new and empty
	Recopy  []uint32 // new or not, its rows must be copied
	Dropped []uint32 // gone, or no longer selected
	Changed []uint32 // in a way that voids a copy under way
}

// Apply follows one event from the source. The caller must commit before the next
// source transaction: an enum label cannot be used in the transaction that added it.
func (f *Follower) Apply(ctx context.Context, conn *pgx.Conn, event []byte, state State) (Effect, error) {
	var e catalog.Event
	if err := json.Unmarshal(event, &e); err != nil {
		return Effect{}, fmt.Errorf("read a schema event: %w", err)
	}
	if slices.Contains(e.Objects, nil) || slices.Contains(e.Dropped, nil) {
		return Effect{}, errors.New("read a schema event: an object is null")
	}
	if e.Failure != "" {
		return Effect{}, f.undescribed(e, state)
	}
	c := f.begin(conn, state)
	if len(e.Rewritten) > 0 {
		for _, oid := range e.Rewritten {
			if o := f.objects[catalog.Relation(oid)]; o.HoldsRows() && !state.ignores(o) {
				f.rewritten[oid], c.recopy[oid] = true, true
			}
		}
		return c.finish(ctx, nil)
	}

	described, err := c.sift(e)
	if err != nil {
		return Effect{}, err
	}
	gone := c.dropped(e)
	if !e.Partial {
		gone = append(gone, c.vanished(e, described)...)
	}
	if err := c.follow(ctx, gone, described); err != nil {
		return Effect{}, err
	}
	for ref := range f.unsaved {
		if f.objects[ref] != nil {
			f.writers[ref] = e.XID
		}
	}
	for _, ref := range e.Subjects {
		if o := f.objects[ref]; e.Tag == "REFRESH MATERIALIZED VIEW" && o != nil && !o.Unselected {
			f.postpone(o)
		}
	}
	if len(e.Dropped) == 0 { // drops are reported before the end of their command
		clear(f.rewritten)
	}
	return c.finish(ctx, e.Empty)
}

func refuse(table *catalog.Object, format string, args ...any) *fault.Refusal {
	return fault.Refuse(CodeNotFollowed, "A change to table %s cannot be followed: %s.", table.Path(), fmt.Sprintf(format, args...)).
		WithFix("%s", ResyncCommand(table.Path()))
}

// ResyncCommand is the shell command that rebuilds these tables. Each is named as
// SQL would, so one with no double quote holds nothing that a shell interprets.
func ResyncCommand(tables ...string) string {
	words := []string{"pgratchet resync"}
	for _, table := range tables {
		if strings.Contains(table, `"`) {
			table = "'" + strings.ReplaceAll(table, "'", `'\''`) + "'"
		}
		words = append(words, "--table", table)
	}
	return strings.Join(words, " ")
}

func (f *Follower) undescribed(e catalog.Event, state State) error {
	for _, o := range e.Objects {
		if !state.ignores(o) {
			return refuse(o, "the source could not describe its %s (%s)", e.Tag, e.Failure)
		}
	}
	f.Log.Warn().Str("command", e.Tag).Str("error", e.Failure).Msg("the source could not describe a schema change")
	return nil
}

// sift returns those of an event's descriptions that are to be believed.
func (c *change) sift(e catalog.Event) (catalog.Catalog, error) {
	described := catalog.Catalog{}
	for _, o := range e.Objects {
		old := c.objects[o.Ref]
		if c.state.ignores(o) || e.Partial && old == nil {
			continue
		}
		keepOmitted(old, o)
		switch {
		case !saw(e, c.writers[o.Ref]):
			if o.HoldsRows() && slices.Contains(e.Subjects, o.Ref) && encode(old) != encode(o) {
				return nil, refuse(o, "its %s did not see a concurrent change to it", e.Tag)
			}
		case o.HoldsRows() && !o.Unlogged && !e.Partial && (o.Membership == "") != slices.Contains(e.Busy, o.OID):
			// A table that only waits to be published is copied once it is.
			return nil, refuse(o, "publishing it would make its updates fail (pgratchet check says why)")
		default:
			described[o.Ref] = o
		}
	}
	c.objects.Narrow(described)
	return described, nil
}

// keepOmitted keeps a column out when it is renamed: the scope knows only its old name.
func keepOmitted(old, o *catalog.Object) {
	if old == nil {
		return
	}
	for _, was := range old.Attributes {
		if was.Omitted {
			if a := o.Attribute(was.Num); a != nil {
				a.Omitted = true
			}
		}
	}
}

// saw reports whether an event's descriptions include the work of transaction
// xid. Commands that lock an object weakly or not at all can commit in another
// order than they looked at it, and the later one must not undo the earlier.
func saw(e catalog.Event, xid uint64) bool {
	fields := strings.Split(e.Snapshot, ":") // xmin:xmax:running
	if xid == 0 || xid == e.XID || len(fields) != 3 {
		return true
	}
	xmax, err := strconv.ParseUint(fields[1], 10, 64)
	return err == nil && xid < xmax && !slices.Contains(strings.Split(fields[2], ","), strconv.FormatUint(xid, 10))
}

// dropped returns the stored objects that an event reports as dropped.
func (c *change) dropped(e catalog.Event) []*catalog.Object {
	var gone []*catalog.Object
	var indexes map[string]*catalog.Object
	for _, d := range e.Dropped {
		o := c.objects[d.Ref]
		// REINDEX CONCURRENTLY gives an index a new OID unannounced.
		if o == nil && d.Kind == catalog.KindIndex {
			if indexes == nil {
				indexes = c.indexesByName()
			}
			o = indexes[d.Path()]
		}
		if o != nil && !c.state.ignores(o) {
			gone = append(gone, o)
		}
	}
	return gone
}

func (c *change) indexesByName() map[string]*catalog.Object {
	indexes := map[string]*catalog.Object{}
	for _, o := range c.objects {
		if o.Kind == catalog.KindIndex {
			indexes[o.Path()] = o
		}
	}
	return indexes
}

// vanished returns the stored parts that the description of their parent lacks.
func (c *change) vanished(e catalog.Event, described catalog.Catalog) []*catalog.Object {
	listed := refSet{}
	for _, o := range e.Objects {
		listed[o.Ref] = true
	}
	for _, o := range e.Dropped {
		listed[o.Ref] = true
	}
	c.rekey(described, func(ref catalog.Ref) bool { return !listed[ref] })
	var gone []*catalog.Object
	for parent := range described {
		for ref := range c.parts[parent] {
			if o := c.objects[ref]; o.IsPart() && !listed[ref] && saw(e, c.writers[ref]) {
				gone = append(gone, o)
			}
		}
	}
	return gone
}

// rekey moves a stored part to the new OID under which the server rebuilt it,
// as ALTER COLUMN TYPE does on the target too.
func (c *change) rekey(described catalog.Catalog, unlisted func(catalog.Ref) bool) {
	for _, o := range described {
		if !o.IsPart() || c.objects[o.Ref] != nil {
			continue
		}
		for ref := range c.parts[o.Parent] {
			if old := c.objects[ref]; old.Kind == o.Kind && old.Name == o.Name && unlisted(ref) {
				deferred := c.deferred[ref]
				c.remove(ref)
				c.edit(old, func(moved *catalog.Object) { moved.Ref = o.Ref })
				if deferred {
					c.deferred[o.Ref] = true
				}
				break
			}
		}
	}
}
