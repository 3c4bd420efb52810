package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// failoverVersion is a source that has failover slots.
func failoverVersion(t *testing.T) int { return max(17, pgtest.SourceVersion(t)) }

// standbyRig returns a rig whose sync runs, and the same rig on a standby that has its slot.
func standbyRig(t *testing.T) (primary, standby rig, sync *pgtest.Process) {
	t.Helper()
	primary = ownSourceRig(t, failoverVersion(t), nil)
	standby = primary
	standby.Source = primary.Source.Cluster.Standby(t, nil).DB(primary.Source.Name)
	sync = primary.follow("--source", primary.Source.URLAt(primary.Source.Cluster.Addr(), standby.Source.Cluster.Addr()))

	// A standby keeps a slot only once that has passed the oldest state it can decode from.
	conn := standby.Source.Connect(t)
	pgtest.Eventually(t, func() error {
		primary.Source.Exec(t, "SELECT pg_log_standby_snapshot()")
		standby.Source.Cluster.AwaitReplay(t)
		if _, err := conn.Exec(t.Context(), "SELECT pg_sync_replication_slots()"); err != nil {
			return err
		}
		return conn.QueryRow(t.Context(), "SELECT FROM pg_replication_slots WHERE synced AND NOT temporary").Scan()
	})
	require.NoError(t, conn.Close(t.Context()))
	return primary, standby, sync
}

func TestCleanPromotionIsFollowed(t *testing.T) {
	t.Parallel()
	primary, standby, sync := standbyRig(t)
	primary.flows(sync)
	_, release := primary.block()
	primary.write()
	standby.Source.Cluster.AwaitReplay(t)
	primary.Source.Cluster.Crash(t)
	release()
	standby.Source.Cluster.Promote(t)

	standby.flows(sync)
	require.Contains(t, sync.Stderr(), "moved the pin")
	require.EqualValues(t, 2, standby.status().Timeline)

	// The former primary comes back, first in the list, and takes a write.
	primary.Source.Cluster.Start(t)
	primary.write()
	standby.stop(sync)
	primary.refuses("source_timeline_changed")
	standby.write()
	standby.catchUp("--source", primary.Source.URLAt(primary.Source.Cluster.Addr(), standby.Source.Cluster.Addr()))
}

func TestForkedPromotionIsRefused(t *testing.T) {
	t.Parallel()
	primary, standby, sync := standbyRig(t)
	standby.Source.Cluster.Detach(t)
	primary.flows(sync)
	primary.stop(sync)
	standby.Source.Cluster.Promote(t)
	writeElsewhere(t, standby.Source)
	standby.write()
	standby.write()

	require.Regexp(t, `left timeline 1 at \w+/\w+`, standby.refuses("history_forked").Cause)
	standby.resync()
}

// No commit lies past the fork, but the target has rows that were read there.
func TestSnapshotPastTheForkCountsAsACommit(t *testing.T) {
	t.Parallel()
	primary, standby, sync := standbyRig(t)
	primary.stop(sync)
	standby.Source.Cluster.AwaitReplay(t)
	standby.Source.Cluster.Detach(t)
	primary.start("resync", "--table", "counter").Wait(t).Require(t, 0)
	standby.Source.Cluster.Promote(t)
	standby.refuses("history_forked")
}

// The new timeline's commits lie before the stored position, and must not be skipped.
func TestPositionThatIdledPastTheForkMovesBack(t *testing.T) {
	t.Parallel()
	primary, standby, sync := standbyRig(t)
	primary.flows(sync)
	standby.Source.Cluster.AwaitReplay(t)
	standby.Source.Cluster.Detach(t)
	primary.awaitSlot("confirmed_flush_lsn > $1", writeElsewhere(t, primary.Source))
	primary.stop(sync)

	standby.Source.Cluster.Promote(t)
	require.Less(t, standby.write(), standby.position())
	standby.catchUp()
}

func TestPromotionWithoutTheSlotIsRefused(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	r.catchUp()
	standby := r.Source.Cluster.Standby(t, nil)
	standby.AwaitReplay(t)
	standby.Promote(t)
	r.Source = standby.DB(r.Source.Name)
	r.write()
	r.refuses("slot_missing")
	r.catchUp("--on-slot-loss", "resync")
}

func TestTwoPromotionsToOneTimelineNumber(t *testing.T) {
	t.Parallel()
	primary, standby, sync := standbyRig(t)
	other := primary.Source.Cluster.Standby(t, nil)
	standby.Source.Cluster.AwaitReplay(t)
	primary.stop(sync)
	standby.Source.Cluster.Promote(t)
	standby.catchUp()
	primary.write()
	other.AwaitReplay(t)
	other.Promote(t)
	standby.with("--source", other.DB(primary.Source.Name).URL, "--on-slot-loss", "resync").refuses("source_timeline_changed")
}

func TestPointInTimeRestoreIsRefused(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	r.catchUp()
	restored := r.Source.Cluster.Standby(t, map[string]string{"recovery_target_name": "before", "recovery_target_action": "promote"})
	r.Source.Exec(t, "SELECT pg_create_restore_point('before')")
	r.write()
	r.catchUp()

	r.Source = restored.DB(r.Source.Name)
	r.Source.Await(t, "SELECT NOT pg_is_in_recovery()")
	// Its slot is missing too, but copying again unasked would destroy the commits that only the target has.
	r.with("--on-slot-loss", "resync").refuses("history_forked")
}

// restoredRig has a source that went back in time by one write, on its own timeline.
func restoredRig(t *testing.T, version int) rig {
	t.Helper()
	r := ownSourceRig(t, version, nil)
	r.catchUp()
	snapshot := r.Source.Cluster.Snapshot(t)
	writeElsewhere(t, r.Source)
	r.write()
	r.catchUp()
	snapshot.Restore(t)
	return r
}

func (r rig) writePastPosition() {
	r.t.Helper()
	for r.write() < r.position() {
		writeElsewhere(r.t, r.Source)
	}
}

func TestDiskSnapshotRestoreIsRefused(t *testing.T) {
	t.Parallel()
	r := restoredRig(t, pgtest.SourceVersion(t))
	require.Contains(t, r.refuses("source_restored").Cause, "its WAL ends at")
	r.writePastPosition()
	require.Contains(t, r.refuses("source_restored").Cause, r.position().String())
	r.resync()
}

// Acknowledging the position would move the slot past the evidence of the restore.
func TestRestoreIsRefusedAfterAnInterruptedProof(t *testing.T) {
	t.Parallel()
	r := restoredRig(t, failoverVersion(t))
	r.writePastPosition()
	// A walsender that waits for a standby reads nothing, and still takes acknowledgements.
	r.Source.Exec(t, "SELECT pg_create_physical_replication_slot('absent')")
	alterSystem(t, r.Source, "synchronized_standby_slots", "absent")
	sync := r.follow()
	r.awaitFeedback()
	r.stop(sync)
	alterSystem(t, r.Source, "synchronized_standby_slots", "")
	r.refuses("source_restored")
}

func TestSlotThatFellBackInACrashIsHarmless(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	r.catchUp()
	slot := r.slot()
	r.onSlot("pg_copy_logical_replication_slot(slot_name, 'earlier')")
	r.write()
	r.catchUp()
	// Whether a crash loses the slot's progress is up to the server, so this makes sure.
	r.onSlot("pg_drop_replication_slot(slot_name)")
	r.Source.Exec(t, "SELECT pg_copy_logical_replication_slot('earlier', $1)", slot)
	r.Source.Cluster.Crash(t)
	r.Source.Cluster.Start(t)
	r.write()
	r.catchUp()
}

func TestRestoredTargetIsRefused(t *testing.T) {
	t.Parallel()
	r := ownTargetRig(t, nil)
	r.catchUp()
	snapshot := r.Target.Cluster.Snapshot(t)
	sync := r.follow()
	r.awaitSlot("confirmed_flush_lsn > $1", r.write())
	snapshot.Restore(t)

	r.refused(sync, "target_restored")
	// A new process has no memory of where the target was.
	require.Contains(t, r.refuses("slot_ahead").Cause, "restored")
	r.resync()
}

func TestCheckWarnsOfASlotThatCanOutrunItsStandby(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, failoverVersion(t), nil)
	r.Source.Cluster.Standby(t, nil).AwaitReplay(t)
	require.Contains(t, r.start("check").Wait(t).Require(t, 0).Stdout, "synchronized_standby_slots")
}
