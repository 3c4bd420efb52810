package source

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/fault"
)

func TestGate(t *testing.T) {
	row := func(lsn identity.LSN) Event { return Event{Kind: Insert, LSN: lsn} }
	idle := func(lsn identity.LSN) Event { return Event{Kind: Progress, LSN: lsn, End: lsn} }
	commit := func(lsn identity.LSN) Event { return Event{Kind: Commit, LSN: lsn, End: lsn + 10, XID: 7, micros: 1} }
	// The target's last commit spans 90 to 100, and it was idle from there to 200.
	last := commit(90)
	otherXID, otherTime := last, last
	otherXID.XID++
	otherTime.micros++

	for _, c := range []struct {
		name string
		// slotBehind is whether the slot is before the last commit.
		slotBehind    bool
		dropped, news []Event
		refused       Event
	}{
		{name: "a commit that starts at the position", news: []Event{row(200), commit(200), row(210), commit(210), idle(220)}},
		{name: "idle up to the position", dropped: []Event{idle(100), idle(199)}, news: []Event{idle(200)}},
		{name: "a crashed source repeats itself", slotBehind: true,
			dropped: []Event{idle(50), row(80), commit(80), idle(90), row(90), last, idle(150)}, news: []Event{row(200), commit(200)}},
		{name: "restored, and idle past the last commit", slotBehind: true, dropped: []Event{commit(50)}, refused: idle(100)},
		{name: "restored, and written past the position", slotBehind: true, dropped: []Event{commit(50)}, refused: row(300)},
		{name: "restored, with a commit across the last", slotBehind: true, refused: commit(95)},
		{name: "restored, with another transaction in its place", slotBehind: true, refused: otherXID},
		{name: "restored, with the same transaction ID in its place", slotBehind: true, refused: otherTime},
		{name: "restored, with a commit where the target was idle", dropped: []Event{row(150)}, refused: commit(150)},
		{name: "the same, behind the last commit", slotBehind: true, dropped: []Event{last}, refused: commit(199)},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := gate{seen: 200, last: last.Commit(), proven: !c.slotBehind}
			for i, e := range append(c.dropped, c.news...) {
				news, err := g.admit(&e)
				require.NoError(t, err)
				require.Equal(t, i >= len(c.dropped), news, "event %d", i)
			}
			if c.refused.Kind != 0 {
				_, err := g.admit(&c.refused)
				require.True(t, fault.Is(err, identity.SourceRestored), "got %v", err)
			}
		})
	}
}
