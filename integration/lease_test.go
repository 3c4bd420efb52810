package integration

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// freeze returns once every thread of the process has stopped, which is later than the signal.
func (r rig) freeze(process *pgtest.Process) {
	r.t.Helper()
	process.Signal(r.t, syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(process.PID(), &status, syscall.WUNTRACED, nil)
	require.NoError(r.t, err)
	require.True(r.t, status.Stopped())
}

func (r rig) thaw(process *pgtest.Process) { process.Signal(r.t, syscall.SIGCONT) }

const standingBy = "another process drives the stream"

func (r rig) standBy() *pgtest.Process {
	r.t.Helper()
	sync := r.start("sync")
	sync.AwaitLog(r.t, standingBy)
	return sync
}

func TestStandbyTakesOver(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	first := r.follow()
	second := r.standBy()
	r.stop(r.standBy())
	r.flows(first)
	require.NotContains(t, second.Stderr(), `"streaming"`)

	_, release := r.block()
	first.Kill(t)
	release()
	r.flows(second)
}

func TestTwoFirstRunsMakeOneStream(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	first, second := r.start("sync", "--until-caught-up"), r.start("sync", "--until-caught-up")
	first.Wait(t).Require(t, 0)
	second.Wait(t).Require(t, 0)
	r.RequireSameRows(t)
	require.Equal(t, []string{r.slot()}, pgtest.Column[string](t, r.Source, "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"))
}

// The frozen process has written its batch and its position, and has only COMMIT left to send.
func TestFrozenProcessCannotCommit(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	frozen := r.follow()
	successor := r.standBy()
	_, release := r.block()
	r.freeze(frozen)
	release()
	r.awaitWriter("state = 'idle in transaction'")
	r.flows(successor)

	r.thaw(frozen)
	frozen.AwaitLog(t, standingBy)
	require.Equal(t, 3, r.applied())
	r.stop(successor)
	r.flows(frozen)
}

// A sync steps aside for a command, and comes back after it. Those that only look leave it running.
func TestCommandsBesideARunningSync(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	sync := r.follow()
	for range 3 {
		r.write()
		require.NotContains(t, r.start("check").Wait(t).Require(t, 0).Stdout, "slot_ahead")
	}
	r.write()
	r.catchUp()
	sync.AwaitLog(t, "stepping aside")
	r.flows(sync)
}
