package snapshot

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// The refusals of SyncLargeObjects.
const (
	CodeLargeObjectExists fault.Code = "large_object_exists"
	CodeLargeObjectDenied fault.Code = "large_object_denied"
)

const (
	// objectsAtOnce bounds the locks that one target transaction holds.
	objectsAtOnce = 200
	// objectChunk is how many bytes of an object are in memory at a time.
	objectChunk = 1 << 20
)

// LargeObjectOptions tune SyncLargeObjects.
type LargeObjectOptions struct {
	// NoOwner leaves owners and grants out.
	NoOwner bool
	// Limit bounds the bytes that are copied a second. It may be nil.
	Limit *rate.Limiter
	// Known is what the last pass returned: the objects on the target that are
	// ours to overwrite or delete, each with the stamp that it had on the source.
	Known map[uint32]string
	// Record, unless nil, runs inside each target transaction with the changes
	// that it makes to Known; an empty stamp is a deletion. Stored there, Known
	// stays true through a kill.
	Record func(ctx context.Context, changes map[uint32]string) error
}

// SyncLargeObjects makes the target's large objects equal to the source's, in
// target transactions of its own. It refuses to overwrite one that is not known
// and has other contents. It returns what is known now, also with an error.
//
// A pass that finds nothing changed moves no data. The source still reads every
// object, unless our role may select from pg_largeobject.
func SyncLargeObjects(ctx context.Context, source, target *pgx.Conn, o LargeObjectOptions) (known map[uint32]string, err error) {
	s := objectSync{source: source, target: target, LargeObjectOptions: o}
	s.Known = make(map[uint32]string, len(o.Known))
	maps.Copy(s.Known, o.Known)

	err = s.run(ctx)
	if e, ok := errors.AsType[*pgconn.PgError](err); ok && (e.Code == pgerrcode.InsufficientPrivilege || e.Code == pgerrcode.UndefinedObject) {
		return s.Known, fault.Refuse(CodeLargeObjectDenied, "Large objects cannot be copied: %s.", e.Message).
			WithFix("make our role a member of their owners on both sides, or use --no-owner and GRANT SELECT ON LARGE OBJECT on the source").Because(err)
	} else if err != nil {
		return s.Known, fmt.Errorf("copy large objects: %w", err)
	}
	return s.Known, nil
}

type objectSync struct {
	source, target *pgx.Conn
	LargeObjectOptions
}

func (s *objectSync) run(ctx context.Context) error {
	versions := digestSQL
	if readable, err := pg.Value[bool](ctx, s.source, "SELECT has_table_privilege('pg_largeobject', 'SELECT')"); err != nil {
		return err
	} else if readable {
		versions = pageVersionsSQL
	}

	oids, err := ListLargeObjects(ctx, s.source)
	if err != nil {
		return err
	}
	gone := maps.Clone(s.Known)
	for page := range slices.Chunk(oids, objectsAtOnce) {
		objects, err := describeObjects(ctx, s.source, versions, page, s.NoOwner)
		if err != nil {
			return err
		}
		changes := map[uint32]string{}
		for oid, object := range objects {
			delete(gone, oid)
			if stamp := object.stamp(); stamp != s.Known[oid] {
				changes[oid] = stamp
			} else {
				delete(objects, oid)
			}
		}
		if err := s.commit(ctx, changes, func() error { return s.copyAll(ctx, objects) }); err != nil {
			return err
		}
	}

	for page := range slices.Chunk(slices.Sorted(maps.Keys(gone)), objectsAtOnce) {
		changes := map[uint32]string{}
		for _, oid := range page {
			changes[oid] = ""
		}
		if err := s.commit(ctx, changes, func() error {
			return pg.Exec(ctx, s.target, "SELECT lo_unlink(oid) FROM pg_largeobject_metadata WHERE oid = ANY ($1)", page)
		}); err != nil {
			return err
		}
	}
	return nil
}

// commit runs the work that makes these changes to Known in one target transaction.
func (s *objectSync) commit(ctx context.Context, changes map[uint32]string, work func() error) error {
	if len(changes) == 0 {
		return nil
	}
	if err := pg.InTx(ctx, s.target, func() error {
		if err := work(); err != nil || s.Record == nil {
			return err
		}
		return s.Record(ctx, changes)
	}); err != nil {
		return err
	}
	for oid, stamp := range changes {
		if s.Known[oid] = stamp; stamp == "" {
			delete(s.Known, oid)
		}
	}
	return nil
}

func (s *objectSync) copyAll(ctx context.Context, objects map[uint32]LargeObject) error {
	oids := slices.Sorted(maps.Keys(objects))
	present, err := DescribeLargeObjects(ctx, s.target, oids, s.NoOwner)
	if err != nil {
		return err
	}
	wanted, err := DescribeLargeObjects(ctx, s.source, slices.Collect(maps.Keys(present)), s.NoOwner)
	if err != nil {
		return err
	}
	for _, oid := range oids {
		if old, ok := present[oid]; ok {
			if old == wanted[oid] {
				continue
			}
			if s.Known[oid] == "" && old.Contents != wanted[oid].Contents {
				return fault.Refuse(CodeLargeObjectExists, "The target already has a large object %d, with other contents than the source's.", oid).
					WithFix("if it can go, run SELECT lo_unlink(%d); on the target", oid)
			}
			if err := pg.Exec(ctx, s.target, fmt.Sprintf("SELECT lo_unlink(%d)", oid)); err != nil {
				return err
			}
		}
		if err := s.copy(ctx, oid, objects[oid].Properties); err != nil {
			return err
		}
	}
	return nil
}

func (s *objectSync) copy(ctx context.Context, oid uint32, properties string) error {
	const mode = pgx.QueryExecModeCacheStatement // these have no plan to go stale
	for offset := int64(0); ; offset += objectChunk {
		chunk, err := pg.Value[[]byte](ctx, s.source, "SELECT lo_get($1, $2, $3)", mode, oid, offset, objectChunk)
		if err == nil {
			err = throttle(ctx, s.Limit, len(chunk))
		}
		if err != nil {
			return err
		}
		if offset == 0 {
			err = pg.Exec(ctx, s.target, "SELECT lo_from_bytea($1, $2)", mode, oid, chunk)
		} else {
			err = pg.Exec(ctx, s.target, "SELECT lo_put($1, $2, $3)", mode, oid, offset, chunk)
		}
		if err != nil {
			return err
		}
		if len(chunk) < objectChunk {
			return pg.Exec(ctx, s.target, properties)
		}
	}
}
