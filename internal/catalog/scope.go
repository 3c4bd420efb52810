package catalog

import (
	"encoding/json"
	"fmt"
	"slices"
)

// Scope says which part of the source a stream carries.
type Scope struct {
	StreamID string
	// Include selects tables; empty selects all. Exclude wins over Include. A
	// partition follows its ancestors, and a published table stays selected
	// when it is renamed.
	Include, Exclude []Pattern
	// Full lists the tables with a row filter, which needs the whole old row.
	Full []uint32
	// Omit lists the columns left out, by table. Partitions inherit the entry.
	Omit map[uint32][]string
}

// Pattern matches tables by two anchored PostgreSQL regular expressions.
type Pattern struct{ Schema, Name string }

// TakesLargeObjects follows pg_dump: they belong to no table, so naming tables leaves them out. *.* names none.
func (s Scope) TakesLargeObjects() bool {
	return len(s.Include) == 0 || slices.Contains(s.Include, Pattern{"^(.*)$", "^(.*)$"})
}

// Publication is the name of the stream's publication and of its slot.
func (s Scope) Publication() string { return "pgratchet_" + s.StreamID }

// JSON returns the scope as the queries take it.
func (s Scope) JSON() string {
	text, _ := json.Marshal(struct { // strings and numbers always encode
		Publication, Selection string
		Include, Exclude       []Pattern           `json:",omitempty"`
		Full                   []uint32            `json:",omitempty"`
		Omit                   map[uint32][]string `json:",omitempty"`
	}{s.Publication(), s.Selection(), s.Include, s.Exclude, s.Full, s.Omit})
	return string(text)
}

// Selection is the comment on a publication that was filled by these patterns.
// Only under the same patterns does being published keep a table selected.
func (s Scope) Selection() string {
	return fmt.Sprintf("pgratchet: include %q, exclude %q", s.Include, s.Exclude)
}
