// Package identity decides whether a position lies in a server's history.
//
// An LSN alone proves nothing: after a promotion or a restore the same LSN
// names other data, and START_REPLICATION accepts it without complaint. So a
// stream is pinned to one history, and resumes only on proof that the server
// holds all that the target holds, and that the slot still holds all that the
// target lacks. The package does no I/O.
package identity

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// The ways in which a proof fails.
const (
	IdentityChanged fault.Code = "source_identity_changed"
	TimelineChanged fault.Code = "source_timeline_changed"
	HistoryForked   fault.Code = "history_forked"
	SourceRestored  fault.Code = "source_restored"
	SlotMissing     fault.Code = "slot_missing"
	SlotLost        fault.Code = "slot_lost"
	SlotAhead       fault.Code = "slot_ahead"
)

// A Pin names one history of one database.
type Pin struct {
	SystemID string
	// DatabaseOID identifies the database: its name can change or be reused.
	DatabaseOID uint32
	Database    string
	Timeline    uint32
	// History lists the ancestors of Timeline, oldest first. Two promotions can
	// choose the same number, and only their histories tell them apart.
	History []Fork
}

// A Fork is the point at which a timeline was left.
type Fork struct {
	Timeline uint32 `json:"timeline"`
	At       LSN    `json:"at"`
}

// ParseHistory reads a timeline history file.
func ParseHistory(file string) ([]Fork, error) {
	var history []Fork
	for line := range strings.Lines(file) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		timeline, err := strconv.ParseUint(fields[0], 10, 32)
		if err != nil || len(fields) < 2 {
			return nil, fmt.Errorf("malformed timeline history line %q", line)
		}
		at, err := ParseLSN(fields[1])
		if err != nil {
			return nil, fmt.Errorf("malformed timeline history: %w", err)
		}
		history = append(history, Fork{Timeline: uint32(timeline), At: at})
	}
	return history, nil
}

// SameDatabase refuses a server that is not, on any timeline, the pinned database.
func (p Pin) SameDatabase(server Pin) error {
	if server.SystemID == p.SystemID && server.DatabaseOID == p.DatabaseOID {
		return nil
	}
	return fault.Refuse(IdentityChanged,
		"The stream is pinned to database %q (OID %d) of cluster %s, but the source is database %q (OID %d) of cluster %s.",
		p.Database, p.DatabaseOID, p.SystemID, server.Database, server.DatabaseOID, server.SystemID).
		WithFix("point --source at the pinned database; to replicate another, use another --name or run pgratchet drop")
}

// leftAt returns the LSN up to which the server's history is the pinned one.
func (p Pin) leftAt(server Pin) (LSN, error) {
	n := len(p.History)
	switch {
	case server.Timeline == p.Timeline && slices.Equal(server.History, p.History):
		return EndOfTime, nil
	case len(server.History) > n && slices.Equal(server.History[:n], p.History) && server.History[n].Timeline == p.Timeline:
		return server.History[n].At, nil
	}
	return 0, fault.Refuse(TimelineChanged,
		"The stream is pinned to timeline %d (history %v), but the source is on timeline %d (history %v), which does not descend from it. "+
			"It may be a former primary, another promoted standby, or a restore.",
		p.Timeline, p.History, server.Timeline, server.History).
		WithFix("point --source at the current primary, or accept this server's data with pgratchet resync")
}
