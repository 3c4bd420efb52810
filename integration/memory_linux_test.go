package integration

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pgtest"
)

// The values are small on disk and large on the wire. The target is held up
// meanwhile, so nothing but the stream's own bounds keeps them out of memory.
func TestMemoryDoesNotGrowWithATransaction(t *testing.T) {
	t.Parallel()
	r := sharedRig(t)
	r.Source.Exec(t, "CREATE TABLE wide (id int PRIMARY KEY, pad text)")
	sync := r.follow()
	_, release := r.block()
	r.Source.Exec(t, "INSERT INTO wide SELECT i, repeat('x', 100000) FROM generate_series(1, 4000) i")
	process, err := procfs.NewProc(sync.PID())
	require.NoError(t, err)
	// It has begun on the transaction, and has stopped taking more.
	for before, read := uint64(0), uint64(0); read < 10<<20 || read-before > 1<<20; {
		r.awaitFeedback()
		io, err := process.IO()
		require.NoError(t, err)
		before, read = read, io.RChar
	}
	release()
	r.Target.Await(t, "SELECT count(*) = 4000 FROM wide")
	require.Equal(t, 4000*100000, pgtest.Value[int](t, r.Target, "SELECT sum(octet_length(pad)) FROM wide"))

	status, err := process.NewStatus()
	require.NoError(t, err)
	require.Less(t, status.VmHWM, uint64(256<<20))
}
