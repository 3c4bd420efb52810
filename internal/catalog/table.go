package catalog

import "github.com/pgratchet/pgratchet/internal/pg"

// Table is a selected table that holds rows.
type Table struct {
	OID          uint32
	Schema, Name string // unquoted
	Columns      []Column
	Key          []string // replica identity columns; nil under FULL
	Unlogged     bool
	Lineage      []uint32 // the table, then its partition ancestors
	// Membership changes whenever the table may have missed being published.
	// It is empty while the table is unpublished.
	Membership string
}

// Ident is the table's quoted, qualified name.
func (t Table) Ident() string { return pg.Ident(t.Schema, t.Name) }

// Column is what reading and writing rows needs to know of a column.
type Column struct {
	Num       int16
	Name      string // unquoted
	TypeOID   uint32
	TypMod    int32
	Type      string // SQL, with the modifier
	Generated bool
	Omitted   bool
	Portable  bool // the binary form means the same on any server
}

// Sequence is a selected sequence.
type Sequence struct {
	OID          uint32
	Schema, Name string // unquoted
}
