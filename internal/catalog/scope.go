package catalog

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

// Publication is the name of the stream's publication and of its slot.
func (s Scope) Publication() string { return "pgratchet_" + s.StreamID }

// Ref identifies an object on the source by its catalog's OID and its own.
type Ref struct{ Class, OID uint32 }
