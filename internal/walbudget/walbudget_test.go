package walbudget

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const mb = 1 << 20

// at samples a slot with a limit of 1000 MB, given seconds and positions in MB.
func at(seconds int, wal, restart int64) Sample {
	return Sample{
		At: time.Unix(int64(seconds), 0), WAL: uint64(wal * mb), Restart: uint64(restart * mb),
		Status: "reserved", Active: true, Safe: (1000 - wal + restart) * mb, Limit: 1000 * mb,
	}
}

func kinds(r Report) (list []Kind) {
	for _, w := range r.Warnings {
		list = append(list, w.Kind)
	}
	return list
}

func TestRateAndTimeLeft(t *testing.T) {
	var tr Tracker
	require.Equal(t, Report{}, tr.Observe(at(0, 100, 100)))
	require.Equal(t, Report{Rate: 2 * mb, Retained: 200 * mb, Left: 400 * time.Second}, tr.Observe(at(100, 300, 100)))

	var r Report
	for s := 130; s < 10000; s += 30 {
		r = tr.Observe(at(s, 300, 100))
	}
	require.Equal(t, Report{Retained: 200 * mb}, r, "an old burst is forgotten")
	require.LessOrEqual(t, len(tr.recent), 12)
	require.Equal(t, Report{Retained: 150 * mb}, tr.Observe(at(10030, 250, 100)), "WAL that goes back has no rate")
}

func TestWarningsComeOnceUntilTheyClear(t *testing.T) {
	var tr Tracker
	for i, step := range []struct {
		retained int64
		want     []Kind
	}{{499, nil}, {500, []Kind{HalfSpent}}, {700, nil}, {490, nil}, {510, nil}, {100, nil}, {600, []Kind{HalfSpent}}} {
		require.Equal(t, step.want, kinds(tr.Observe(at(i, 5000, 5000-step.retained))), "step %d", i)
	}

	s := at(10, 6000, 100)
	s.Active, s.Safe, s.Limit = false, -1, -1
	r := tr.Observe(s)
	require.Equal(t, []Kind{Inactive, Unlimited}, kinds(r))
	require.Zero(t, r.Left)
	require.Empty(t, tr.Observe(s).Warnings)
}

func TestSuggestAfterALoss(t *testing.T) {
	var tr Tracker
	require.Zero(t, tr.Suggest(0.5))
	tr.Observe(at(0, 100, 100))
	lost := at(60, 1124, 0)
	lost.Status = "lost"
	require.EqualValues(t, 1024*mb, tr.Observe(lost).Retained)

	require.Equal(t, "6144MB", Size(tr.Suggest(0.25)))
	require.Equal(t, "1536MB", Size(tr.Suggest(7)))
	require.Equal(t, "150GB", Size(tr.Suggest(0)))
	require.Equal(t, "150GB", Size(tr.Suggest(math.NaN())))
}
