package catalog

// An Event is what the source's trigger reports of one command.
type Event struct {
	Tag string // the command, such as ALTER TABLE
	// XID is the command's transaction, and Snapshot what its description saw.
	XID      uint64
	Snapshot string
	// Subjects are the objects that the command named. Objects describes them
	// and what may have changed with them. A table comes with all its parts,
	// unless Partial is set.
	Subjects []Ref
	Objects  []*Object
	Partial  bool
	Dropped  []*Object // key, schema and name only
	// Rewritten are the tables whose rows changed with no row events, and Empty
	// those that the command published while they held none.
	Rewritten, Empty []uint32
	// Busy are the tables whose place in the publication another transaction
	// kept the command from changing.
	Busy []uint32
	// Failure is the error that kept the trigger from describing the command.
	Failure string
}
