package schema

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// Tables creates this package's state in schema pgratchet.
//
//go:embed tables.sql
var Tables string

// TableNames returns the names of the tables that Tables creates.
func TableNames() []string { return []string{"schema_object", "muted_code"} }

// Options say how to follow.
type Options struct {
	// NoOwner leaves out owners and grants.
	NoOwner bool
	// SearchPath is the application's, for the users' functions that DDL runs.
	SearchPath string
	Log        zerolog.Logger
}

// A Follower applies one stream's schema changes. It is not safe for concurrent use.
type Follower struct {
	Options
	streamID string
	objects  catalog.Catalog
	parts    map[catalog.Ref]refSet // by parent, with owned sequences
	writers  map[catalog.Ref]uint64
	deferred refSet
	// unsaved holds, for each object that changed since the last flush, what it was.
	unsaved catalog.Catalog
	// rewritten holds the tables that the current command rewrote.
	rewritten map[uint32]bool
	// checksSettled says that no check is muted for a copy's sake.
	checksSettled bool
}

type refSet map[catalog.Ref]bool

func newFollower(streamID string, options Options) *Follower {
	return &Follower{
		Options: options, streamID: streamID, objects: catalog.Catalog{}, unsaved: catalog.Catalog{},
		parts: map[catalog.Ref]refSet{}, writers: map[catalog.Ref]uint64{}, deferred: refSet{}, rewritten: map[uint32]bool{},
	}
}

// Save stores c as what the target's schema was copied from.
func Save(ctx context.Context, conn *pgx.Conn, streamID string, c catalog.Catalog) error {
	if err := pg.Exec(ctx, conn, "DELETE FROM pgratchet.schema_object WHERE stream_id = $1", streamID); err != nil {
		return err
	}
	f := newFollower(streamID, Options{})
	for _, o := range c {
		f.put(o)
	}
	return f.flush(ctx, conn)
}

// Load reads what Save and later changes stored.
func Load(ctx context.Context, conn *pgx.Conn, streamID string, options Options) (*Follower, error) {
	f := newFollower(streamID, options)
	var description []byte
	var writer uint64
	var deferred bool
	rows := pg.Query(ctx, conn, "SELECT description, writer, deferred FROM pgratchet.schema_object WHERE stream_id = $1", streamID)
	_, err := pgx.ForEachRow(rows, []any{&description, &writer, &deferred}, func() error {
		o := new(catalog.Object)
		if err := json.Unmarshal(description, o); err != nil {
			return err
		}
		f.put(o)
		if f.writers[o.Ref] = writer; deferred {
			f.deferred[o.Ref] = true
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("load the stored schema: %w", err)
	}
	clear(f.unsaved)
	return f, nil
}

// Forget deletes all that is stored for a stream.
func Forget(ctx context.Context, conn *pgx.Conn, streamID string) error {
	return pg.Exec(ctx, conn, `WITH objects AS (DELETE FROM pgratchet.schema_object WHERE stream_id = $1)
		DELETE FROM pgratchet.muted_code WHERE stream_id = $1`, streamID)
}

// Catalog returns the source's schema as of the last change applied. The map is
// the Follower's own: clone it to keep it or to share it.
func (f *Follower) Catalog() catalog.Catalog { return f.objects }

func (f *Follower) put(o *catalog.Object) {
	f.unlink(o.Ref)
	f.objects[o.Ref] = o
	if o.Parent != (catalog.Ref{}) {
		if f.parts[o.Parent] == nil {
			f.parts[o.Parent] = refSet{}
		}
		f.parts[o.Parent][o.Ref] = true
	}
}

// edit stores a copy of o that fn has changed.
func (f *Follower) edit(o *catalog.Object, fn func(*catalog.Object)) {
	edited := *o
	fn(&edited)
	f.put(&edited)
}

// remove forgets an object and its parts.
func (f *Follower) remove(ref catalog.Ref) {
	for part := range f.parts[ref] {
		if f.objects[part].IsPart() {
			f.remove(part)
		}
	}
	f.unlink(ref)
	delete(f.objects, ref)
	delete(f.writers, ref)
	delete(f.deferred, ref)
}

func (f *Follower) unlink(ref catalog.Ref) {
	old := f.objects[ref]
	if _, noted := f.unsaved[ref]; !noted {
		f.unsaved[ref] = old
	}
	if old != nil {
		if delete(f.parts[old.Parent], ref); len(f.parts[old.Parent]) == 0 {
			delete(f.parts, old.Parent)
		}
	}
}

// flush writes the objects that changed.
func (f *Follower) flush(ctx context.Context, conn *pgx.Conn) error {
	for chunk := range slices.Chunk(slices.Collect(maps.Keys(f.unsaved)), 500) {
		var batch pgx.Batch
		for _, ref := range chunk {
			if o := f.objects[ref]; o == nil {
				batch.Queue("DELETE FROM pgratchet.schema_object WHERE (stream_id, class, object) = ($1, $2, $3)", f.streamID, ref.Class, ref.OID)
			} else {
				batch.Queue(`INSERT INTO pgratchet.schema_object VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (stream_id, class, object)
					DO UPDATE SET description = $4, writer = $5, deferred = $6`,
					f.streamID, ref.Class, ref.OID, encode(o), f.writers[ref], f.deferred[ref])
			}
		}
		if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
			return fmt.Errorf("store the schema: %w", err)
		}
	}
	clear(f.unsaved)
	return nil
}

// encode returns the stored form, which is equal for equal descriptions.
func encode(o *catalog.Object) string {
	text, _ := json.Marshal(o) // strings and numbers always encode
	return string(text)
}

// family returns the given tables with all that they are tied to by inheritance.
func family(c catalog.Catalog, tables ...uint32) map[uint32]bool {
	ties := map[uint32][]uint32{}
	for _, o := range c {
		for _, parent := range o.Inherits {
			ties[parent], ties[o.OID] = append(ties[parent], o.OID), append(ties[o.OID], parent)
		}
	}
	members := map[uint32]bool{}
	for queue := slices.Clone(tables); len(queue) > 0; queue = queue[1:] {
		if !members[queue[0]] {
			members[queue[0]] = true
			queue = append(queue, ties[queue[0]]...)
		}
	}
	return members
}
