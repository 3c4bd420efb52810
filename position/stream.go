package position

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/selection"
)

// Format is the version of the stored state that this release reads and writes.
const Format = 1

// StateTooNew refuses state that a later release stored.
const StateTooNew fault.Code = "state_too_new"

//go:embed store.sql
var storeSQL string

// A Phase is a stage in a stream's life. Phases follow in the order below.
type Phase string

// The phases.
const (
	Preparing   Phase = "preparing"    // the stream has an ID, and no position yet
	Copying     Phase = "copying"      // the first copy is under way
	Streaming   Phase = "streaming"    // the target follows the source
	CuttingOver Phase = "cutting_over" // the source may be fenced; the cutover can still be aborted
	Finished    Phase = "finished"     // the target is the primary, and must never be written to again
)

// A Stream is one source database replicating into this one.
type Stream struct {
	Name string
	// ID is random, and names the stream's slot and publication: those are
	// cluster-wide, and Name may be in use by another target.
	ID        string
	Phase     Phase
	Pin       identity.Pin
	Settings  Settings
	LastError *Failure
}

// Settings are the choices that hold for a stream from one run to the next.
type Settings struct {
	Selection selection.Selection `json:"selection"`
	NoOwner   bool                `json:"no_owner,omitempty"`
	// FollowsSchema is whether the source allowed event triggers.
	FollowsSchema bool `json:"follows_schema,omitempty"`
	// UserTables are the source OIDs of tables that the target had before we came.
	UserTables []uint32 `json:"user_tables,omitempty"`
	// Looked is the fingerprint of the source's catalog when it was last compared, and Drift what was found.
	Looked string               `json:"looked,omitempty"`
	Drift  []catalog.Difference `json:"drift,omitempty"`
	// Adopted is set until a stream that began on the user's slot reaches our publication.
	Adopted *Adoption `json:"adopted,omitempty"`
	// Reverses is the ID of the finished stream whose fence guards this target.
	Reverses string `json:"reverses,omitempty"`
	// Reverse is the ID that a cutover chose for the opposite stream.
	Reverse string `json:"reverse,omitempty"`
}

// An Adoption names the user's publications, which serve up to Until.
type Adoption struct {
	Publications []string     `json:"publications"`
	Until        identity.LSN `json:"until"`
}

// A Failure is the error that last stopped a stream.
type Failure struct {
	Code    fault.Code `json:"code,omitempty"`
	Message string     `json:"message"`
	Fix     string     `json:"fix,omitempty"`
	At      time.Time  `json:"at"`
}

// NewID returns a random ID for the named stream, valid in a slot's name.
func NewID(name string) string { return IDPrefix(name) + strings.ToLower(rand.Text()[:10]) }

// IDPrefix begins every ID made for a name, so that a source whose target is
// gone can still tell which of its streams may be meant.
func IDPrefix(name string) string { return fmt.Sprintf("%06x", crc32.ChecksumIEEE([]byte(name))>>8) }

func installed(ctx context.Context, conn *pgx.Conn) (bool, error) {
	return pg.Value[bool](ctx, conn, `SELECT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
		WHERE n.nspname = 'pgratchet' AND c.relname = 'format')`)
}

// Find returns the named stream, or nil if the target has none. It writes nothing.
func Find(ctx context.Context, conn *pgx.Conn, name string) (*Stream, error) {
	if ok, err := installed(ctx, conn); !ok {
		return nil, err
	}
	s := &Stream{Name: name}
	err := pg.Row(ctx, conn, `SELECT id, phase, system_id, database_oid, database_name, timeline, history, settings, last_error
		FROM pgratchet.stream WHERE name = $1 AND (SELECT version FROM pgratchet.format) <= $2`, name, Format).
		Scan(&s.ID, &s.Phase, &s.Pin.SystemID, &s.Pin.DatabaseOID, &s.Pin.Database, &s.Pin.Timeline, &s.Pin.History, &s.Settings, &s.LastError)
	if err == nil {
		return s, nil
	}
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	format, formatErr := pg.Value[int](ctx, conn, "SELECT version FROM pgratchet.format")
	if format > Format {
		return nil, fault.Refuse(StateTooNew, "The target's state has format %d, and this release reads up to %d.", format, Format).
			WithFix("upgrade pgratchet")
	}
	return nil, cmp.Or(err, formatErr)
}

// lockStore keeps two streams from creating or removing the shared tables at once.
const lockStore = "SELECT pg_advisory_xact_lock(hashtext('pgratchet'), 0)"

// Create stores a new stream, inside a transaction. The first one also creates
// the store, with the further tables of extraSQL.
func (s *Stream) Create(ctx context.Context, conn *pgx.Conn, extraSQL string) error {
	if err := pg.Exec(ctx, conn, lockStore); err != nil {
		return err
	}
	ok, err := installed(ctx, conn)
	if err == nil && !ok {
		err = pg.Exec(ctx, conn, "CREATE SCHEMA IF NOT EXISTS pgratchet;"+storeSQL+extraSQL)
	}
	if err != nil {
		return err
	}
	return s.write(ctx, conn, `WITH s AS (INSERT INTO pgratchet.stream VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING id)
		INSERT INTO pgratchet.position SELECT id FROM s`)
}

// Save stores the stream's phase, pin and settings.
func (s *Stream) Save(ctx context.Context, conn *pgx.Conn) error {
	return s.write(ctx, conn, `UPDATE pgratchet.stream SET phase = $3, system_id = $4, database_oid = $5, database_name = $6,
		timeline = $7, history = $8, settings = $9 WHERE name = $1 AND id = $2`)
}

func (s *Stream) write(ctx context.Context, conn *pgx.Conn, sql string) error {
	return pg.Exec(ctx, conn, sql,
		s.Name, s.ID, s.Phase, s.Pin.SystemID, s.Pin.DatabaseOID, s.Pin.Database, s.Pin.Timeline, s.Pin.History, s.Settings)
}

// SetLastError stores what stopped the stream; nil clears it.
func SetLastError(ctx context.Context, conn *pgx.Conn, streamID string, f *Failure) error {
	return pg.Exec(ctx, conn, "UPDATE pgratchet.stream SET last_error = $2 WHERE id = $1", streamID, f)
}

// Delete removes the stream, inside a transaction. The last one takes the
// store with it, and the further tables named.
func (s *Stream) Delete(ctx context.Context, conn *pgx.Conn, extraTables []string) error {
	statements := []string{lockStore, "DELETE FROM pgratchet.stream WHERE id = " + pg.Literal(s.ID)}
	tables := []string{"relation", "part", "spool", "step", "skipped", "large_object", "share"}
	for _, table := range tables {
		statements = append(statements, "DELETE FROM pgratchet."+table+" WHERE stream_id = "+pg.Literal(s.ID))
	}
	if err := pg.Exec(ctx, conn, strings.Join(statements, "; ")); err != nil {
		return err
	}
	if others, err := pg.Value[bool](ctx, conn, "SELECT EXISTS (SELECT FROM pgratchet.stream)"); err != nil || others {
		return err
	}
	tables = append(append(tables, "position", "stream", "format"), extraTables...)
	// The schema stays while this database is also some stream's source.
	return pg.Exec(ctx, conn, "DROP TABLE pgratchet."+strings.Join(tables, ", pgratchet.")+`;
		DO $$ BEGIN DROP SCHEMA pgratchet; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END $$`)
}
