package identity

import (
	"time"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// A Commit identifies a source transaction beyond doubt: a restored source
// reuses LSNs and transaction IDs, but not at the same microsecond.
type Commit struct {
	End  LSN
	XID  uint32
	Time time.Time
}

// Equal reports whether c and other are the same transaction.
func (c Commit) Equal(other Commit) bool {
	return c.End == other.End && c.XID == other.XID && c.Time.Equal(other.Time)
}

// A Claim is what a target says that it holds.
type Claim struct {
	Pin Pin
	// LSN is the position: the target has every commit that starts before it.
	LSN LSN
	// Data is the last point from which the target took data, by a commit, a
	// snapshot or a repair. Between Data and LSN the stream was only idle.
	Data LSN
}

// A Server is what a source says of itself and of the stream's slot.
type Server struct {
	Pin     Pin
	Flushed LSN
	Slot    Slot
}

// A Slot is the state of a replication slot.
type Slot struct {
	Exists bool
	// Invalid is the reason that the slot can no longer be read, or "".
	Invalid   string
	Confirmed LSN
}

// Prove returns the LSN from which a target may resume on a server without
// losing or doubling anything. It is below the claim's only when the position
// passed a fork while idle. The caller stores it, and the server's pin, first.
//
// One case is beyond Prove: a source restored from a disk snapshot that has
// since written past the position. Only the stream shows that; see Rewound.
func Prove(claim Claim, server Server) (LSN, error) {
	if err := claim.Pin.SameDatabase(server.Pin); err != nil {
		return 0, err
	}
	fork, err := claim.Pin.leftAt(server.Pin)
	if err != nil {
		return 0, err
	}
	if claim.Data > fork {
		return 0, fault.Refuse(HistoryForked,
			"The source left timeline %d at %s, but the target holds commits up to %s. "+
				"A standby that was behind was promoted, or the source was restored to a point in time: the target has data that the source lacks.",
			claim.Pin.Timeline, fork, claim.Data).
			WithFix("save what you need from the target, then run pgratchet resync")
	}
	resume := min(claim.LSN, fork)
	if resume > server.Flushed {
		return 0, Rewound(resume, "its WAL ends at "+server.Flushed.String())
	}
	return resume, server.Slot.Covers(resume)
}

// Covers refuses a slot that cannot deliver every commit from position on.
func (s Slot) Covers(position LSN) error {
	const fix = "pgratchet resync"
	switch {
	case !s.Exists:
		return fault.Refuse(SlotMissing,
			"The stream's slot does not exist, so the changes after %s are gone. "+
				"It was dropped, or the source is a promoted standby or a restore that never had it.", position).WithFix(fix)
	case s.Invalid != "":
		return fault.Refuse(SlotLost,
			"The source invalidated the stream's slot (%s), so the changes after %s are gone.", s.Invalid, position).
			WithFix("raise max_slot_wal_keep_size if WAL was removed, then run " + fix)
	case s.Confirmed > position:
		return fault.Refuse(SlotAhead,
			"The stream's slot is at %s, but the target stopped at %s. The changes in between are gone: "+
				"the target was restored from a backup, or the slot was advanced or made anew.", s.Confirmed, position).WithFix(fix)
	}
	return nil
}

// Rewound refuses a source that went back in time on its own timeline.
func Rewound(position LSN, evidence string) error {
	return fault.Refuse(SourceRestored,
		"The target is at %s, but the source no longer has that history: %s. It was restored from a disk snapshot or a backup.",
		position, evidence).
		WithFix("save what you need from the target, then run pgratchet resync")
}
