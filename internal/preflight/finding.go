package preflight

import (
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/report"
)

// A Mode is what the caller is about to do.
type Mode int

// The modes.
const (
	// NewStream copies the schema and the rows, and then streams.
	NewStream Mode = iota
	// ExistingStream resumes a stream. Only what can block streaming is checked.
	ExistingStream
	// CopyOnly copies once, with no slot.
	CopyOnly
	// AdoptSlot streams from the user's slot into a target that has the rows already.
	AdoptSlot
)

// Input is what to check.
type Input struct {
	// Source and Target are pinned sessions outside a transaction. A side that
	// is nil is unreachable, and the checks that need it are left out.
	Source, Target *pgx.Conn
	Scope          catalog.Scope
	Mode           Mode
	// Budget is the number of ordinary connections a side.
	Budget int
	// NoOwner says that owners and grants are not copied.
	NoOwner bool
}

// A Finding is one problem or one change.
type Finding struct { //nolint:errname // most findings are not errors
	Level report.Level
	fault.Refusal
}
