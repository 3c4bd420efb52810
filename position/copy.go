package position

import (
	"context"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// SaveSteps stores the entries that create the schema. They come from the same
// snapshot as the position, which no later run can see again.
func SaveSteps(ctx context.Context, conn *pgx.Conn, streamID string, entries []dump.Entry) error {
	return pg.Exec(ctx, conn, `INSERT INTO pgratchet.step
		SELECT $1, seq, entry FROM jsonb_array_elements($2) WITH ORDINALITY AS e (entry, seq)`, streamID, append([]dump.Entry{}, entries...))
}

// Steps returns the entries that have yet to run, in order.
func Steps(ctx context.Context, conn *pgx.Conn, streamID string) ([]dump.Entry, error) {
	return pg.Column[dump.Entry](ctx, conn, "SELECT entry FROM pgratchet.step WHERE stream_id = $1 ORDER BY seq", streamID)
}

// FinishSteps forgets the first n steps, in the transaction that ran them.
func FinishSteps(ctx context.Context, conn *pgx.Conn, streamID string, n int) error {
	return pg.Exec(ctx, conn, `DELETE FROM pgratchet.step
		WHERE stream_id = $1 AND seq < $2 + (SELECT min(seq) FROM pgratchet.step WHERE stream_id = $1)`, streamID, n)
}

// LargeObjects returns the stamps of the large objects that the stream copied.
func LargeObjects(ctx context.Context, conn *pgx.Conn, streamID string) (map[uint32]string, error) {
	return pg.Value[map[uint32]string](ctx, conn, "SELECT json_object_agg(oid, stamp) FROM pgratchet.large_object WHERE stream_id = $1", streamID)
}

// SaveLargeObjects records new stamps, in the transaction that wrote the objects. An empty one is a deletion.
func SaveLargeObjects(ctx context.Context, conn *pgx.Conn, streamID string, stamps map[uint32]string) error {
	err := pg.Exec(ctx, conn, "DELETE FROM pgratchet.large_object WHERE stream_id = $1 AND oid = ANY ($2)", streamID, slices.Collect(maps.Keys(stamps)))
	if err != nil {
		return err
	}
	return pg.Exec(ctx, conn, "INSERT INTO pgratchet.large_object SELECT $1, key::oid, value FROM json_each_text($2) WHERE value <> ''", streamID, stamps)
}

// Share returns the hashes of the rows that the stream put into an extension's table.
func Share(ctx context.Context, conn *pgx.Conn, streamID, table string) ([]int64, error) {
	return pg.Column[int64](ctx, conn, "SELECT unnest(hashes) FROM pgratchet.share WHERE stream_id = $1 AND name = $2", streamID, table)
}

// SaveShare replaces them, in the transaction that wrote the rows.
func SaveShare(ctx context.Context, conn *pgx.Conn, streamID, table string, hashes []int64) error {
	err := pg.Exec(ctx, conn, "DELETE FROM pgratchet.share WHERE stream_id = $1 AND name = $2", streamID, table)
	if err != nil || len(hashes) == 0 {
		return err
	}
	return pg.Exec(ctx, conn, "INSERT INTO pgratchet.share VALUES ($1, $2, $3)", streamID, table, hashes)
}
