package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Divergence is a change to a table that the stream's rows cannot carry.
type Divergence struct {
	OID    uint32
	Table  string // as the command line takes it
	Detail string
}

const rewritten = "the table was rewritten"

// OnlyRows reports whether the table's definition still holds, so that a copy would mend it.
func (d Divergence) OnlyRows() bool { return d.Detail == rewritten }

// Diverged compares two descriptions of one source, and returns a Divergence for
// each table whose rows on the target can no longer be trusted.
func Diverged(stored, live Catalog) []Divergence {
	var found []Divergence
	for ref, was := range stored {
		if was.HoldsRows() && !live[ref].HoldsRows() {
			found = append(found, Divergence{ref.OID, was.Path(), "the table was dropped or left the selection"})
		}
	}
	for ref, now := range live {
		if !now.HoldsRows() {
			continue
		}
		if details := divergence(stored[ref], now); len(details) > 0 {
			found = append(found, Divergence{ref.OID, now.Path(), strings.Join(details, "; ")})
		}
	}
	slices.SortFunc(found, func(a, b Divergence) int { return cmp.Compare(a.OID, b.OID) })
	return found
}

func divergence(was, now *Object) []string {
	if !was.HoldsRows() {
		return []string{"the table is new"}
	}
	var details []string
	note := func(format string, args ...any) { details = append(details, fmt.Sprintf(format, args...)) }
	if was.Path() != now.Path() {
		note("the table was renamed from %s", was.Path())
	}
	if !slices.Equal(was.Inherits, now.Inherits) {
		note("the table was attached to or detached from a parent")
	}
	if was.Unlogged && !now.Unlogged {
		note("the table became logged")
	}
	for _, a := range was.Attributes {
		if now.Attribute(a.Num) == nil && !a.Omitted {
			note("column %s was dropped", readable(a.Name))
		}
	}
	touched := false
	for _, b := range now.Attributes {
		a := was.Attribute(b.Num)
		switch {
		case a == nil:
			note("column %s %s was added", readable(b.Name), b.Type)
		case a.Name != b.Name:
			note("column %s was renamed to %s", readable(a.Name), readable(b.Name))
		case a.Omitted:
		case a.TypeOID != b.TypeOID || a.TypMod != b.TypMod:
			note("column %s changed from %s to %s", readable(b.Name), a.Type, b.Type)
		case a.Generated != b.Generated || a.Generated && a.DefaultOID != b.DefaultOID:
			note("the generation of column %s changed", readable(b.Name))
		case a.DefaultOID != 0 && a.DefaultOID == b.DefaultOID: // ALTER COLUMN TYPE makes the default anew
		case a.Xmin != b.Xmin:
			touched = true
		}
	}
	// TRUNCATE and VACUUM FULL replace the file too, but leave the columns alone,
	// except that VACUUM FULL clears the value kept for rows older than a column.
	if touched && was.FileNode != now.FileNode {
		note(rewritten)
	}
	return details
}
