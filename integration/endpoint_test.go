package integration

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// eachSide runs a test with the flag and the database of the source, and of the target.
func eachSide(t *testing.T, test func(t *testing.T, r rig, flag string, db *pgtest.DB)) {
	t.Helper()
	for _, side := range []string{"source", "target"} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			r := sharedRig(t)
			test(t, r, "--"+side, map[string]*pgtest.DB{"source": r.Source, "target": r.Target}[side])
		})
	}
}

func TestTiersFailOverAndBack(t *testing.T) {
	t.Parallel()
	eachSide(t, func(t *testing.T, r rig, flag string, db *pgtest.DB) {
		better, worse := db.Cluster.Proxy(t), db.Cluster.Proxy(t)
		r = r.with(flag, db.URLAt(better.Addr(), worse.Addr()))
		sync := r.follow()
		require.Contains(t, sync.Stderr(), better.Addr())
		better.Refuse()
		r.flows(sync)
		better.Resume()
		r.awaitFeedback()
		require.NotContains(t, sync.Stderr(), "going back", "the default window is long")
		r.stop(sync)

		better.Refuse()
		sync = r.follow("--failback-after", "400ms")
		better.Resume()
		sync.AwaitLog(t, "going back to a better host")
		worse.Refuse()
		r.flows(sync)
	})
}

// A host that is not the stream's must get no write, even while it is the only one that answers.
func TestWrongHostIsPassedOver(t *testing.T) {
	t.Parallel()
	eachSide(t, func(t *testing.T, r rig, flag string, db *pgtest.DB) {
		r.catchUp()
		other := pgtest.Start(t, pgtest.Options{Version: db.Cluster.Version})
		other.DB("postgres").Exec(t, "CREATE DATABASE "+db.Name)
		right := db.Cluster.Proxy(t)
		r = r.with(flag, db.URLAt(other.Addr(), right.Addr()))

		right.Refuse()
		r.write()
		r.start("sync", "--until-caught-up", "--give-up-after", "300ms").Wait(t).Require(t, 1)
		sync := r.start("sync")
		sync.AwaitLog(t, "will try again")
		right.Resume()
		r.flows(sync)
		right.Cut()
		r.flows(sync)
		requireNoTrace(t, other.DB(db.Name))
	})
}

func TestOutageIsWaitedOutOrGivenUpOn(t *testing.T) {
	t.Parallel()
	eachSide(t, func(t *testing.T, r rig, flag string, db *pgtest.DB) {
		proxy := db.Cluster.Proxy(t)
		r = r.with(flag, db.URLAt(proxy.Addr()), "--give-up-after", "300ms")
		sync := r.follow()
		proxy.Refuse()
		r.write()
		sync.AwaitLog(t, "will try again")
		for range 2 { // together they outlast the bound, which does not hold for the first sync
			require.Contains(t, r.start("sync", "--until-caught-up").Wait(t).Require(t, 1).Stderr, "gave up")
		}
		proxy.Resume()
		r.flows(sync)
	})
}

// The first host never answers again, and keeps the lease or the slot for the connections that it swallowed.
func TestStalledHostIsLeft(t *testing.T) {
	t.Parallel()
	eachSide(t, func(t *testing.T, r rig, flag string, db *pgtest.DB) {
		proxy := db.Cluster.Proxy(t)
		sync := r.follow(flag, db.URLAt(proxy.Addr(), db.Cluster.Addr())+"&connect_timeout=2")
		r.flows(sync)
		proxy.Stall()
		r.flows(sync)
		proxy.Resume()
		r.flows(sync)
	})
}

func TestTargetFailsOverToItsStandby(t *testing.T) {
	t.Parallel()
	r := ownTargetRig(t, nil)
	primary := r.Target.Cluster
	standby := primary.Standby(t, nil)
	alterSystem(t, r.Target, "synchronous_standby_names", pgtest.StandbySlot)
	sync := r.follow("--target", r.Target.URLAt(standby.Addr(), primary.Addr()))
	r.flows(sync)
	primary.Crash(t)
	r.write()
	standby.Promote(t)
	r.Target = standby.DB(r.Target.Name)
	r.flows(sync)
}
