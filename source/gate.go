package source

import (
	"fmt"

	"github.com/pgratchet/pgratchet/identity"
)

// A gate drops what the target already has, and checks it on the way.
//
// A slot is saved only now and then, so after a source crash it is behind the
// position, which is harmless. A source restored from a disk snapshot looks the
// same. The difference is in the WAL: reading from the slot, a crashed source
// repeats the target's last commit exactly, and then nothing up to the position.
type gate struct {
	// seen is the position after all that has passed the gate.
	seen identity.LSN
	// last is the last commit that has passed, in this run or an earlier one.
	last identity.Commit
	// proven is whether the source is known to have last.
	proven bool
}

// admit reports whether e is news.
func (g *gate) admit(e *Event) (bool, error) {
	switch {
	case e.LSN >= g.last.End && !g.proven:
		return false, identity.Rewound(g.seen, fmt.Sprintf("it lacks transaction %d, which committed at %s", g.last.XID, g.last.End))
	case e.LSN >= g.seen:
		if e.Kind == Commit {
			g.last = e.Commit()
		}
		g.seen = max(g.seen, e.End)
		return true, nil
	case e.Kind != Commit || e.End < g.last.End:
		return false, nil
	case e.Commit().Equal(g.last):
		g.proven = true
		return false, nil
	}
	return false, identity.Rewound(g.seen, fmt.Sprintf("it has a commit at %s that the target never saw", e.End))
}
