package snapshot_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/internal/snapshot/snapshottest"
)

var shared pgtest.Shared

func TestMain(m *testing.M) { shared.Main(m) }

type fixture struct {
	pgtest.Pair
	t *testing.T
}

// setUp runs schema on both sides and data on the source.
func setUp(t *testing.T, schema, data string) fixture {
	f := fixture{shared.Pair(t), t}
	f.Source.Exec(t, schema+";"+data)
	f.Target.Exec(t, schema)
	return f
}

func (f fixture) snapshot() *pgx.Conn { return snapshottest.Snapshot(f.t, pg.Source, f.Source.URL) }
func (f fixture) target() *pgx.Conn   { return snapshottest.Connect(f.t, pg.Target, f.Target.URL) }

func (f fixture) table(name string, columns ...string) snapshot.Table {
	oid := pgtest.Value[uint32](f.t, f.Source, "SELECT $1::text::regclass::oid", pg.Ident(name))
	return snapshot.Table{OID: oid, Schema: "public", Name: name, Columns: columns, Binary: true}
}

func (f fixture) copy(source *pgx.Conn, t snapshot.Table, p snapshot.Part, o snapshot.Options) (rows int64, err error) {
	target := f.target()
	defer target.Close(f.t.Context())
	err = pg.InTx(f.t.Context(), target, func() error {
		rows, err = snapshot.Copy(f.t.Context(), source, target, t, p, o)
		return err
	})
	return rows, err
}
