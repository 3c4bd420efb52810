package catalog

// The OIDs of the system catalogs, which are the same on every server.
const (
	ClassType     = 1247
	ClassRelation = 1259
	ClassDefault  = 2604
)

// FirstUserOID is the lowest OID that an object made after initdb can have.
const FirstUserOID = 16384

// Ref identifies an object on the source by its catalog's OID and its own.
type Ref struct{ Class, OID uint32 }

// Relation returns the key of a table, view, index or sequence.
func Relation(oid uint32) Ref { return Ref{ClassRelation, oid} }

// Kind is an object's type, spelled as ALTER and DROP spell it. The set is open.
type Kind string

// The kinds that can be followed. Others are described by name alone.
const (
	KindSchema     Kind = "SCHEMA"
	KindExtension  Kind = "EXTENSION"
	KindCollation  Kind = "COLLATION"
	KindType       Kind = "TYPE"
	KindDomain     Kind = "DOMAIN"
	KindSequence   Kind = "SEQUENCE"
	KindFunction   Kind = "FUNCTION"
	KindProcedure  Kind = "PROCEDURE"
	KindAggregate  Kind = "AGGREGATE"
	KindTable      Kind = "TABLE"
	KindView       Kind = "VIEW"
	KindMatView    Kind = "MATERIALIZED VIEW"
	KindIndex      Kind = "INDEX"
	KindConstraint Kind = "CONSTRAINT"
	KindStatistics Kind = "STATISTICS"
	KindTrigger    Kind = "TRIGGER"
	KindRule       Kind = "RULE"
	KindPolicy     Kind = "POLICY"
)

// An Object is one description. Once in a Catalog it is replaced, never changed.
type Object struct {
	Ref
	Kind   Kind
	Schema string `json:",omitempty"` // unquoted; of the parent, for what has none of its own
	Name   string // unquoted
	// Parent is the table, view or domain that the object belongs to.
	Parent Ref `json:",omitzero"`
	// Definition is the statement that creates the object, or for a table and a
	// constraint the part of it after the columns or the name.
	Definition string `json:",omitempty"`
	// Mode is what can change without a new OID and is not a property: an
	// extension's version, when a constraint is checked, or when a trigger fires.
	Mode    string          `json:",omitempty"`
	Props   map[string]Prop `json:",omitempty"`
	Owner   string          `json:",omitempty"`
	Grants  []Grant         `json:",omitempty"` // nil while they are the defaults
	Comment string          `json:",omitempty"`
	Needs   []Need          `json:",omitempty"`
	// Inherited marks what comes and goes with the same thing on a parent table.
	Inherited bool `json:",omitempty"`
	// Unselected marks what the target does not get.
	Unselected bool `json:",omitempty"`

	Attributes []Attribute `json:",omitempty"`
	Labels     []Label     `json:",omitempty"`
	Args       []Arg       `json:",omitempty"`
	Roles      []string    `json:",omitempty"` // whom a policy applies to
	Populated  bool        `json:",omitempty"` // of a materialized view
	OwnedBy    int16       `json:",omitempty"` // a sequence's column in Parent
	IsIdentity bool        `json:",omitempty"` // of a sequence
	AttachTo   string      `json:",omitempty"` // the quoted index that an index is a partition of
	TableFacts
	ConstraintFacts
}

// TableFacts are the fields of an Object that only a table has.
type TableFacts struct {
	Partitioned bool     `json:",omitempty"`
	Unlogged    bool     `json:",omitempty"`
	Inherits    []uint32 `json:",omitempty"`
	Bound       string   `json:",omitempty"` // set on a partition
	Key         []string `json:",omitempty"`
	// Identity is the replica identity as SQL, and OwnIdentity what it was
	// before a stream forced it to FULL.
	Identity    string `json:",omitempty"`
	OwnIdentity string `json:",omitempty"`
	Membership  string `json:",omitempty"`
	FileNode    uint32 `json:",omitempty"`
}

// ConstraintFacts are the fields of an Object that only a constraint has.
type ConstraintFacts struct {
	ConType    string `json:",omitempty"` // pg_constraint.contype
	References uint32 `json:",omitempty"`
	NotValid   bool   `json:",omitempty"`
	// Impure marks a check whose verdict or effects may differ on the target.
	Impure bool `json:",omitempty"`
}

// A Prop is a setting, as the ends of two ALTER statements.
type Prop struct {
	Do    string
	Undo  string `json:",omitempty"`
	Order int    `json:",omitempty"` // among an object's options
}

// A Grant is the privileges that one role holds on an object or a column.
type Grant struct {
	Role       string `json:",omitempty"` // empty for PUBLIC
	Column     string `json:",omitempty"`
	Privileges []string
	Grantable  bool `json:",omitempty"`
}

// A Need is a dependency on an object, or on one of its columns.
type Need struct {
	Ref
	Column int16 `json:",omitempty"`
}

// An Attribute is a column of a table, a view or a composite type.
type Attribute struct {
	Column
	Collation string `json:",omitempty"` // quoted; empty for the type's own
	NotNull   bool   `json:",omitempty"`
	// NotNullName is the name of the constraint, which it has from version 18.
	NotNullName string `json:",omitempty"`
	// Default is the default or generation expression, and DefaultOID changes
	// whenever that is set.
	Default    string `json:",omitempty"`
	DefaultOID uint32 `json:",omitempty"`
	Virtual    bool   `json:",omitempty"`
	Identity   string `json:",omitempty"` // ALWAYS or BY DEFAULT
	Sequence   string `json:",omitempty"` // quoted; behind Identity
	// Missing is the value that rows older than the column hold.
	Missing   *string         `json:",omitempty"`
	Inherited bool            `json:",omitempty"` // a parent has the column
	Local     bool            `json:",omitempty"` // the table declares it itself
	Props     map[string]Prop `json:",omitempty"`
	Comment   string          `json:",omitempty"`
	Xmin      uint32          `json:",omitempty"`
}

// A Label is one value of an enum.
type Label struct {
	OID  uint32
	Name string
}

// An Arg is the type of a routine's input argument. Ref is its element's key,
// by which it is still found after a rename.
type Arg struct {
	Ref
	Array bool `json:",omitempty"`
	Type  string
}

// HoldsRows reports whether o is a selected table with storage of its own.
func (o *Object) HoldsRows() bool {
	return o != nil && o.Kind == KindTable && !o.Partitioned && !o.Unselected
}

// IsPart reports whether o cannot exist without its parent.
func (o *Object) IsPart() bool { return o.Parent != Ref{} && o.Kind != KindSequence }

// NamedInParent reports whether o's name is unique only within its parent.
func (o *Object) NamedInParent() bool {
	return o.IsPart() && o.Kind != KindIndex && o.Kind != KindStatistics
}

// Attribute returns the column with the given number, or nil.
func (o *Object) Attribute(num int16) *Attribute {
	for i := range o.Attributes {
		if o.Attributes[i].Num == num {
			return &o.Attributes[i]
		}
	}
	return nil
}

// AttributeNamed returns the column with the given name, or nil.
func (o *Object) AttributeNamed(name string) *Attribute {
	for i := range o.Attributes {
		if o.Attributes[i].Name == name {
			return &o.Attributes[i]
		}
	}
	return nil
}
