package integration

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

func cappedRig(t *testing.T) rig {
	t.Helper()
	return ownSourceRig(t, pgtest.SourceVersion(t), map[string]string{"max_slot_wal_keep_size": "32MB"})
}

// outrunSlot writes WAL until the source invalidates a slot that stands still.
func (r rig) outrunSlot() {
	r.t.Helper()
	pgtest.Eventually(r.t, func() error {
		writeElsewhere(r.t, r.Source)
		r.Source.Exec(r.t, "SELECT pg_switch_wal(); CHECKPOINT")
		if !pgtest.Value[bool](r.t, r.Source, "SELECT coalesce(wal_status = 'lost', false) FROM pg_replication_slots WHERE slot_name = $1", r.slot()) {
			return errors.New("the slot is still valid")
		}
		return nil
	})
}

// slowCopy starts a first copy that would take an hour.
func (r rig) slowCopy() *pgtest.Process {
	r.t.Helper()
	r.Source.Exec(r.t, "CREATE TABLE bulk AS SELECT i, repeat('x', 1000) FROM generate_series(1, 5000) i")
	sync := r.start("sync", "--rate-limit", "1kB")
	sync.AwaitLog(r.t, `"copying"`)
	sync.AwaitLog(r.t, "WAL budget")
	return sync
}

func TestSlotAheadIsRefused(t *testing.T) {
	t.Parallel()
	for name, call := range map[string]string{
		"advanced":  "pg_replication_slot_advance(slot_name, pg_current_wal_lsn())",
		"made anew": "pg_drop_replication_slot(slot_name), pg_create_logical_replication_slot(slot_name, 'pgoutput')",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := sharedRig(t)
			r.catchUp()
			r.write()
			r.onSlot(call)
			r.write()
			require.Contains(t, r.with("--on-slot-loss", "resync").refuses("slot_ahead").Cause, r.position().String())
			r.resync()
		})
	}
}

func TestSlotAheadOfAnInterruptedCopyIsRefused(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.slowCopy().Kill(t)
	r.write()
	r.onSlot("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())")
	r.refused(r.start("sync"), "slot_ahead")
	r.resync()
	r.RequireSameSchema(t)
}

func TestMissingSlot(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.catchUp()
	r.write()
	r.onSlot("pg_drop_replication_slot(slot_name)")
	r.refuses("slot_missing")
	require.Equal(t, "missing", r.status().Slot.WALStatus)
	r.flows(r.follow("--on-slot-loss", "resync"))
}

func TestSlotLostWhileStreaming(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"refuse", "resync"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			r := cappedRig(t)
			sync := r.follow("--on-slot-loss", policy)
			_, release := r.block()
			// With no process left to replace it, a lost slot stays to be seen.
			r.freeze(sync)
			r.write()
			r.outrunSlot()
			r.thaw(sync)
			release()
			if policy == "resync" {
				r.flows(sync)
				return
			}
			require.Contains(t, r.refused(sync, "slot_lost").Fix, "max_slot_wal_keep_size")
			r.refuses("slot_lost")
			r.resync()
		})
	}
}

func TestSlotLostDuringTheCopyEndsIt(t *testing.T) {
	t.Parallel()
	r := cappedRig(t)
	sync := r.with("--on-slot-loss", "resync").slowCopy()
	r.write()
	r.outrunSlot()
	require.Regexp(t, `max_slot_wal_keep_size = '\d+[MG]B'`, r.refused(sync, "slot_lost_during_copy").Fix)
	require.NotContains(t, sync.Stderr(), "will try again")
	r.catchUp()
	r.RequireSameSchema(t)
}

func TestSlotLostDuringItsOwnResyncEndsIt(t *testing.T) {
	t.Parallel()
	r := cappedRig(t).with("--on-slot-loss", "resync")
	r.Source.Exec(t, "CREATE TABLE bulk AS SELECT i, repeat('x', 1000) FROM generate_series(1, 5000) i")
	r.catchUp()
	r.outrunSlot()
	sync := r.start("sync", "--rate-limit", "1kB")
	sync.AwaitLog(t, "WAL budget")
	r.outrunSlot()
	r.refused(sync, "slot_lost_during_copy")
	r.catchUp()
}

func TestSlotDroppedDuringTheCopyEndsIt(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	sync := r.slowCopy()
	r.write()
	r.onSlot("pg_drop_replication_slot(slot_name)")
	r.refused(sync, "slot_lost_during_copy")
	r.catchUp()
	r.RequireSameSchema(t)
}

func TestLibraryGetsTypedEventsAndErrors(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), nil)
	ctx, cancel := context.WithTimeout(t.Context(), pgtest.Patience)
	defer cancel()
	warnings := make(chan string, 100)
	var losses []report.SlotLost
	config := pgratchet.Config{Source: r.Source.URL, Target: r.Target.URL, OnEvent: func(event report.Event) {
		switch event := event.(type) {
		case report.BudgetWarning:
			warnings <- event.Kind
		case report.SlotLost:
			losses = append(losses, event)
		}
	}}
	r.catchUp()
	var err error
	go func() {
		defer close(warnings)
		_, err = pgratchet.Sync(ctx, config, pgratchet.SyncOptions{})
	}()
	require.Equal(t, "unlimited", <-warnings)

	r.block()
	r.Source.Exec(t, "SELECT pg_switch_wal()")
	r.Source.Exec(t, "SELECT pg_logical_emit_message(true, 'test', repeat('x', 10 << 20))")
	alterSystem(t, r.Source, "max_slot_wal_keep_size", "17MB")
	require.Equal(t, "half_spent", <-warnings)

	r.outrunSlot()
	_, running := <-warnings
	require.False(t, running)
	var refusal *pgratchet.Refusal
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, identity.SlotLost, refusal.Code)
	require.Equal(t, []report.SlotLost{{Err: refusal}}, losses)
}

func TestTableThatLeftThePublicationIsCopiedAgain(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.catchUp()
	alter := func(action string) { r.Source.Exec(t, "ALTER PUBLICATION "+r.slot()+" "+action+" TABLE journal") }
	alter("DROP")
	r.write()
	alter("ADD")
	r.write()
	r.catchUp()

	sync := r.follow()
	alter("DROP")
	r.flows(sync)
	r.flows(sync)
}

// A change to the row that was missed arrives before any comparison of catalogs could.
func TestRowMissedOutsideThePublicationIsNoConflict(t *testing.T) {
	t.Parallel()
	r := itemRig(t)
	r.Source.Exec(t, "ALTER PUBLICATION "+r.slot()+" DROP TABLE item")
	r.Source.Exec(t, "INSERT INTO item VALUES (9)")
	r.Source.Exec(t, "ALTER PUBLICATION "+r.slot()+" ADD TABLE item")
	r.Source.Exec(t, "UPDATE item SET name = 'nine' WHERE id = 9")
	r.catchUp()
}

// Up to version 17 decoding fails, and from 18 on it only warns.
func TestDroppedPublicationIsRefused(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]int{"error": 15, "warning": 18} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := ownSourceRig(t, version, nil)
			r.catchUp()
			r.Source.Exec(t, "DROP PUBLICATION "+r.slot())
			r.write()
			r.refuses("publication_missing")
			r.Source.Exec(t, "CREATE PUBLICATION "+r.slot()+" FOR TABLE counter, journal")
			r.write()
			r.refuses("publication_missing")
			r.resync()
		})
	}
}

func TestIdleStreamHoldsNothingBack(t *testing.T) {
	t.Parallel()
	r := ownSourceRig(t, pgtest.SourceVersion(t), map[string]string{"wal_sender_timeout": "0"})
	sync := r.follow()
	lsn := writeElsewhere(t, r.Source)
	r.awaitSlot("confirmed_flush_lsn > $1", lsn)
	require.Greater(t, r.position(), lsn)
	pgtest.Eventually(t, func() error {
		r.Source.Exec(t, "CHECKPOINT")
		return r.Source.Connect(t).QueryRow(t.Context(), "SELECT FROM pg_replication_slots WHERE restart_lsn >= $1", lsn).Scan()
	})

	writeElsewhere(t, r.Source)
	r.Source.Cluster.Stop(t)
	r.Source.Cluster.Start(t)
	r.flows(sync)
}

func TestIdleStreamInOneClusterDoesNotFeedItself(t *testing.T) {
	t.Parallel()
	db := ownDB(t, pgtest.SourceVersion(t), nil)
	r := newRig(t, pgtest.Pair{Source: db, Target: db.Cluster.NewDB(t)})
	sync := r.follow()
	r.flows(sync)
	r.awaitSlot("confirmed_flush_lsn > $1", writeElsewhere(t, db))

	const version = "SELECT xmin::text FROM pgratchet.position"
	pgtest.Eventually(t, func() error {
		before := pgtest.Value[string](t, r.Target, version)
		r.awaitFeedback()
		r.awaitFeedback()
		if pgtest.Value[string](t, r.Target, version) != before {
			return errors.New("the position is still being written")
		}
		return nil
	})
	db.Cluster.Stop(t)
	db.Cluster.Start(t)
	r.flows(sync)
}

func TestSlotLostWhileTheCopyIsCutOffEndsIt(t *testing.T) {
	t.Parallel()
	r := cappedRig(t)
	proxy := r.Source.Cluster.Proxy(t)
	sync := r.with("--source", r.Source.URLAt(proxy.Addr())).slowCopy()
	proxy.Refuse()
	sync.AwaitLog(t, "will try again")
	r.outrunSlot()
	proxy.Resume()
	r.refused(sync, "slot_lost_during_copy")
}
