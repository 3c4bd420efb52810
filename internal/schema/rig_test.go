package schema_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

var clusters pgtest.Shared

func TestMain(m *testing.M) { clusters.Main(m) }

// A rig is a stream that carries schema events and no rows.
type rig struct {
	pgtest.Pair
	t              *testing.T
	source, target *pgx.Conn
	app            *pgx.Conn // the application's session on the source
	scope          catalog.Scope
	state          schema.State
	warnings       bytes.Buffer
	// added and recopied name the tables that effects have listed.
	added, recopied []string
}

// newRig runs setup on both sides, in place of a first copy.
func newRig(t *testing.T, setup string) *rig {
	t.Helper()
	r := &rig{Pair: clusters.Pair(t), t: t}
	r.source, r.target, r.app = snapshottest.Connect(t, pg.Source, r.Source.URL), snapshottest.Connect(t, pg.Target, r.Target.URL), r.Source.Connect(t)
	r.scope.StreamID = strings.ToLower(r.Source.Name)
	r.Source.Exec(t, setup)
	r.Target.Exec(t, setup+";CREATE SCHEMA pgratchet;"+schema.Tables)
	return r
}

func (r *rig) start() *rig {
	r.t.Helper()
	installed, err := capture.Install(r.t.Context(), r.source, r.scope)
	require.NoError(r.t, err)
	require.True(r.t, installed.Follows)
	r.Source.Exec(r.t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", r.scope.Publication())
	require.NoError(r.t, schema.Save(r.t.Context(), r.target, r.scope.StreamID, r.live()))
	r.must(func(f *schema.Follower) error { return f.Mute(r.t.Context(), r.target) })
	return r
}

func (r *rig) live() catalog.Catalog {
	r.t.Helper()
	c, err := catalog.Describe(r.t.Context(), r.source, r.scope)
	require.NoError(r.t, err)
	return c
}

func (r *rig) oid(table string) uint32 {
	return pgtest.Value[uint32](r.t, r.Source, "SELECT $1::regclass::oid", table)
}

// with runs fn on a freshly loaded follower, so that every test covers its storage.
func (r *rig) with(fn func(*schema.Follower) error) error {
	return pg.InTx(r.t.Context(), r.target, func() error {
		f, err := schema.Load(r.t.Context(), r.target, r.scope.StreamID, schema.Options{Log: zerolog.New(&r.warnings).Level(zerolog.WarnLevel)})
		if err != nil {
			return err
		}
		return fn(f)
	})
}

func (r *rig) must(fn func(*schema.Follower) error) {
	r.t.Helper()
	require.NoError(r.t, r.with(fn))
}

func (r *rig) exec(sql string) {
	r.t.Helper()
	require.NoError(r.t, pg.Exec(r.t.Context(), r.app, sql), sql)
}

// events consumes the slot and returns the events in it.
func (r *rig) events() (events [][]byte) {
	r.t.Helper()
	r.Source.Exec(r.t, "SELECT pg_current_xact_id()")
	table := r.oid("pgratchet." + capture.EventTable(r.scope.StreamID))
	for _, data := range pgtest.Column[[]byte](r.t, r.Source, `SELECT data FROM pg_logical_slot_get_binary_changes(
		$1::text::name, NULL, NULL, 'proto_version', '1', 'publication_names', $1)`, r.scope.Publication()) {
		message, err := pglogrepl.Parse(data)
		require.NoError(r.t, err)
		if insert, ok := message.(*pglogrepl.InsertMessage); ok && insert.RelationID == table {
			events = append(events, insert.Tuple.Columns[len(insert.Tuple.Columns)-1].Data)
		}
	}
	return events
}

func (r *rig) follow() error {
	events := r.events()
	return r.with(func(f *schema.Follower) error {
		for _, event := range events {
			effect, err := f.Apply(r.t.Context(), r.target, event, r.state)
			if err != nil {
				return err
			}
			r.note(f, effect)
		}
		return nil
	})
}

func (r *rig) note(f *schema.Follower, effect schema.Effect) {
	for _, oid := range effect.Added {
		r.added = append(r.added, f.Catalog()[catalog.Relation(oid)].Name)
	}
	for _, oid := range effect.Recopy {
		r.recopied = append(r.recopied, f.Catalog()[catalog.Relation(oid)].Name)
	}
	slices.Sort(r.recopied)
	r.recopied = slices.Compact(r.recopied)
}

// run does sql on the source and follows it.
func (r *rig) run(sql string) {
	r.t.Helper()
	r.exec(sql)
	require.NoError(r.t, r.follow(), sql)
	require.Empty(r.t, r.warnings.String(), sql)
}

func (r *rig) settle() {
	r.t.Helper()
	r.must(func(f *schema.Follower) error { return f.Settle(r.t.Context(), r.target) })
}

func (r *rig) reconcile(tables ...uint32) {
	r.t.Helper()
	live := r.live()
	r.must(func(f *schema.Follower) error {
		effect, err := f.Reconcile(r.t.Context(), r.target, live, tables, r.state)
		r.note(f, effect)
		return err
	})
}

func (r *rig) drift() []catalog.Difference {
	r.t.Helper()
	target, err := catalog.Describe(r.t.Context(), r.target, catalog.Scope{})
	require.NoError(r.t, err)
	muted, err := schema.Muted(r.t.Context(), r.target, r.scope.StreamID)
	require.NoError(r.t, err)
	return slices.DeleteFunc(catalog.Compare(r.live(), target, r.Source.Cluster.Version == r.Target.Cluster.Version),
		func(d catalog.Difference) bool { return slices.Contains(muted, d.Object) })
}

// finish ends the stream and requires that both sides dump alike.
func (r *rig) finish() {
	r.t.Helper()
	r.settle()
	require.Empty(r.t, r.warnings.String())
	require.Empty(r.t, r.drift())
	r.must(func(f *schema.Follower) error { return f.Release(r.t.Context(), r.target) })
	require.NoError(r.t, capture.Uninstall(r.t.Context(), r.source, r.scope.StreamID))
	r.RequireSameSchema(r.t)
}
