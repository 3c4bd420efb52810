package source

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// maxPeek bounds the WAL that a mere question may make the source decode.
const maxPeek = 64 << 20

// OldestCommit returns the time of the first commit from position on, or zero
// if there is none. It looks through a temporary copy of the slot, and reports
// false where that cannot be done cheaply.
func OldestCommit(ctx context.Context, conn *pgconn.PgConn, name string, slot SlotState, position identity.LSN) (time.Time, bool) {
	if slot.Covers(position) != nil || slot.WALEnd.Since(slot.Restart) > maxPeek {
		return time.Time{}, false
	}
	copied := temporaryName(name)
	if _, err := query(ctx, conn, copySlotSQL(name, copied)); err != nil {
		return time.Time{}, false
	}
	scratch := pg.Literal(copied)
	// An error drops the slot by itself.
	defer func() {
		_, _ = query(ctx, conn, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = "+scratch)
	}()
	var oldest time.Time
	d := newDecoder()
	_, err := conn.CopyTo(ctx, rowWriter(func(message []byte) error {
		err := d.decode(message)
		for i := range d.events {
			if e := &d.events[i]; e.Kind == Commit && e.LSN >= position && oldest.IsZero() {
				oldest = e.Time()
			}
		}
		d.events = d.events[:0]
		return err
	}), fmt.Sprintf(`COPY (SELECT data FROM pg_logical_slot_peek_binary_changes(%s, NULL, NULL, 'proto_version', '1', 'publication_names', %s))
		TO STDOUT (FORMAT binary)`, scratch, pg.Literal(name)))
	return oldest, err == nil
}
