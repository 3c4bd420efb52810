package preflight

import (
	"context"
	_ "embed"
	"slices"
	"strings"
	"time"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/walbudget"
	"github.com/pgratchet/pgratchet/report"
	"github.com/pgratchet/pgratchet/source"
)

// checkDecoding covers what the source needs in order to keep a slot and read it.
func (c *checker) checkDecoding() {
	s := c.source
	if s.WALLevel != "logical" {
		c.report(report.Blocker, CodeWALLevel, "The source has wal_level = %s, and streaming needs logical.", s.WALLevel).
			fix("on the source: ALTER SYSTEM SET wal_level = logical; and restart. pgratchet copy works without it")
	}
	if s.InRecovery {
		c.report(report.Blocker, CodeInRecovery, "The source is a standby, and a stream needs the primary.").
			fix("point --source at the primary. pgratchet copy works from a standby")
	}
	if s.WALCap < 0 {
		c.report(report.Warning, CodeWALUncapped, "The source has no max_slot_wal_keep_size, so a stream that stalls can fill its disk.").
			fix("on the source, with a size that its disk can spare: ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'; SELECT pg_reload_conf();")
	}
	if s.SlotTimeout != "" {
		c.report(report.Warning, CodeSlotTimeout, "The source invalidates a slot that is idle for %s, as ours is during the copy and while sync is stopped.", s.SlotTimeout).
			fix("on the source: ALTER SYSTEM SET idle_replication_slot_timeout = 0; SELECT pg_reload_conf();")
	}

	// The stream takes one of each. Copying a table again takes a second for a moment.
	const wanted = 2
	scarce := func(free int) report.Level {
		if free < 1 && c.Mode != ExistingStream {
			return report.Blocker
		}
		return report.Warning
	}
	if free := s.MaxSlots - s.UsedSlots; free < wanted {
		c.report(scarce(free), source.NoFreeSlot, "The source has %d of %d replication slots free. A stream needs one, and a second to verify or to copy a table again.", free, s.MaxSlots).
			fix("drop a slot that is not used, or on the source: ALTER SYSTEM SET max_replication_slots = %d; and restart", s.UsedSlots+wanted)
	}
	if free := s.MaxSenders - s.UsedSenders; free < wanted {
		c.report(scarce(free), CodeNoFreeSender, "The source has %d of %d WAL senders free. A stream needs one, and a second to verify or to copy a table again.", free, s.MaxSenders).
			fix("on the source: ALTER SYSTEM SET max_wal_senders = %d; and restart", s.UsedSenders+wanted)
	}
	if len(s.OldPrepared) > 0 && c.Mode == NewStream {
		c.report(report.Warning, CodePreparedTransaction, "A new slot waits for every open transaction, and these were prepared over a minute ago: %s.", some(s.OldPrepared)).
			fix("have their coordinator finish them, with COMMIT PREPARED or ROLLBACK PREPARED")
	}
}

func (c *checker) checkSourceFailover() {
	s := c.source
	away := slices.DeleteFunc(slices.Clone(s.AwaitedSlots), func(slot string) bool { return slices.Contains(s.ActiveStandbySlots, slot) })
	switch {
	case len(away) > 0:
		c.report(report.Warning, CodeStandbyAwaited, "The stream waits for each slot in the source's synchronized_standby_slots, and no standby is connected to %s.", some(away)).
			fix("start that standby, or take its slot out of the setting")
	case !s.HasStandby:
	case s.major < 17:
		c.report(report.Warning, CodeFailover, "PostgreSQL %d does not keep slots on standbys, so the stream will not survive a failover of the source.", s.major).
			fix("after a failover, run pgratchet resync; version 17 and later keep the slot")
	case len(s.AwaitedSlots) == 0:
		slots := "THE_STANDBY_SLOT"
		if len(s.ActiveStandbySlots) > 0 {
			slots = strings.Join(s.ActiveStandbySlots, ",")
		}
		c.report(report.Warning, CodeFailover, "The stream can run ahead of the source's standbys, and then cannot follow one that is promoted.").
			fix("on the source: ALTER SYSTEM SET synchronized_standby_slots = '%s'; SELECT pg_reload_conf(); and on each standby, turn on sync_replication_slots and hot_standby_feedback", slots)
	}
}

// copyRate is a cautious guess, in bytes a second, at a copy over a network.
const copyRate = 25 << 20

//go:embed size.sql
var sizeSQL string

// checkWALCap sets the cap against the WAL that the source, at its average
// rate, would write during the copy.
func (c *checker) checkWALCap(ctx context.Context) error {
	s := c.source
	if s == nil || c.Mode != NewStream || s.WALCap < 0 || s.InRecovery {
		return nil
	}
	rateSQL := "SELECT (wal_bytes / greatest(extract(epoch FROM now() - stats_reset), 1))::float8 FROM pg_stat_wal"
	if s.major < 14 {
		rateSQL = "SELECT ((pg_current_wal_lsn() - redo_lsn) / greatest(extract(epoch FROM now() - checkpoint_time), 1))::float8 FROM pg_control_checkpoint()"
	}
	if no, err := denied(ctx, s.conn, rateSQL); no || err != nil {
		return err
	}
	rate, err := pg.Value[float64](ctx, s.conn, rateSQL)
	if err != nil {
		return err
	}
	size, err := pg.Value[int64](ctx, s.conn, sizeSQL, oidsOf(c.tables), len(c.Scope.Include)+len(c.Scope.Exclude) == 0)
	if err != nil {
		return err
	}
	seconds := size/copyRate + 1
	if need := rate * float64(seconds); need > float64(s.WALCap)/2 {
		c.report(report.Warning, CodeWALCapLow, "Copying %s may take %s, in which the source writes about %s of WAL. It keeps %s for a slot, and past that the copy is lost.",
			walbudget.Size(size), time.Duration(seconds)*time.Second, walbudget.Size(int64(need)), walbudget.Size(s.WALCap)).
			fix("on the source: ALTER SYSTEM SET max_slot_wal_keep_size = '%s'; SELECT pg_reload_conf();", walbudget.Size(walbudget.Cap(2*need)))
	}
	return nil
}
