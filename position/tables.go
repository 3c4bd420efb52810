package position

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A TableState says what the stream does with a table's changes.
type TableState string

// The states. Only a ready table is at the stream's position.
const (
	TableReady      TableState = "ready"      // changes are applied
	TableCopying    TableState = "copying"    // its rows must be copied
	TableRebuilding TableState = "rebuilding" // its definition must be copied, and then its rows
)

// A Table is a source table that the stream carries.
type Table struct {
	OID   uint32
	Name  string
	State TableState
}

// Tables returns the stream's tables, by name.
func Tables(ctx context.Context, conn *pgx.Conn, streamID string) ([]Table, error) {
	return pg.Collect[Table](ctx, conn, "SELECT source_oid, name, state FROM pgratchet.relation WHERE stream_id = $1 ORDER BY name", streamID)
}

// SaveTables adds or replaces tables.
func SaveTables(ctx context.Context, conn *pgx.Conn, streamID string, tables ...Table) error {
	oids, names, states := make([]uint32, len(tables)), make([]string, len(tables)), make([]string, len(tables))
	for i, t := range tables {
		oids[i], names[i], states[i] = t.OID, t.Name, string(t.State)
	}
	return pg.Exec(ctx, conn, `INSERT INTO pgratchet.relation SELECT $1, unnest($2::oid[]), unnest($3::text[]), unnest($4::text[])
		ON CONFLICT (stream_id, source_oid) DO UPDATE SET name = excluded.name, state = excluded.state`, streamID, oids, names, states)
}

// DeleteTables forgets tables.
func DeleteTables(ctx context.Context, conn *pgx.Conn, streamID string, oids []uint32) error {
	return pg.Exec(ctx, conn, "DELETE FROM pgratchet.relation WHERE stream_id = $1 AND source_oid = ANY ($2)", streamID, oids)
}

// A Part is a finished range of a table's pages. It holds only while the
// source keeps the table in the same file.
type Part struct {
	OID      uint32
	From, To int64
	FileNode uint32
}

// Parts returns the finished parts of all tables, in page order.
func Parts(ctx context.Context, conn *pgx.Conn, streamID string) ([]Part, error) {
	return pg.Collect[Part](ctx, conn,
		"SELECT source_oid, first_page, end_page, file_node FROM pgratchet.part WHERE stream_id = $1 ORDER BY 1, 2", streamID)
}

// SavePart records a part, in the transaction that wrote its rows.
func SavePart(ctx context.Context, conn *pgx.Conn, streamID string, p Part) error {
	return pg.Exec(ctx, conn, "INSERT INTO pgratchet.part VALUES ($1, $2, $3, $4, $5)", streamID, p.OID, p.From, p.To, p.FileNode)
}

// ForgetCopies discards the finished parts and the spooled changes of tables.
func ForgetCopies(ctx context.Context, conn *pgx.Conn, streamID string, oids ...uint32) error {
	return pg.Exec(ctx, conn, `WITH parts AS (DELETE FROM pgratchet.part WHERE stream_id = $1 AND source_oid = ANY ($2))
		DELETE FROM pgratchet.spool WHERE stream_id = $1 AND source_oid = ANY ($2)`, streamID, oids)
}

// SpoolSQL appends to a table's spool. It takes the stream's ID, the table's OID and the messages.
const SpoolSQL = "INSERT INTO pgratchet.spool (stream_id, source_oid, messages) VALUES ($1, $2, $3)"

// ReadSpool calls fn with a table's spooled messages, a few megabytes at a
// time and oldest first. fn may use conn.
func ReadSpool(ctx context.Context, conn *pgx.Conn, streamID string, oid uint32, fn func(messages []byte) error) error {
	const page = `
		SELECT coalesce(max(seq), 0), string_agg(messages, '' ORDER BY seq) FROM (
			SELECT seq, messages, sum(length(messages)) OVER (ORDER BY seq) - length(messages) AS before
			FROM (SELECT * FROM pgratchet.spool WHERE stream_id = $1 AND source_oid = $2 AND seq > $3 ORDER BY seq LIMIT 10000) s
		) s WHERE before < 4 << 20`
	for last := int64(0); ; {
		var messages []byte
		if err := conn.QueryRow(ctx, page, streamID, oid, last).Scan(&last, &messages); err != nil || last == 0 {
			return err
		}
		if err := fn(messages); err != nil {
			return err
		}
	}
}

// ClearSpool discards a table's spooled changes.
func ClearSpool(ctx context.Context, conn *pgx.Conn, streamID string, oid uint32) error {
	return pg.Exec(ctx, conn, "DELETE FROM pgratchet.spool WHERE stream_id = $1 AND source_oid = $2", streamID, oid)
}
