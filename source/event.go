package source

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/pgratchet/pgratchet/identity"
)

// A Kind says what an Event is. The values are pgoutput's message types.
type Kind byte

// The kinds of event.
const (
	Insert   Kind = 'I'
	Update   Kind = 'U'
	Delete   Kind = 'D'
	Truncate Kind = 'T' // one event a table; those of one statement are adjacent
	Commit   Kind = 'C' // ends the transaction of the changes before it
	Progress Kind = 'k' // between transactions: nothing else commits before End
)

// An Event is one step of the stream. It owns its bytes, and nobody changes them.
type Event struct {
	Kind Kind
	// Partial is whether New has Unchanged values. Those of its replica identity never are.
	Partial bool
	// Early marks a change sent before its transaction was known to commit next.
	// Its LSN is only a lower bound, until the Commit comes.
	Early bool
	XID   uint32
	// LSN is the start of the transaction's commit record: its commit LSN. For
	// Progress it equals End.
	LSN identity.LSN
	// End is the position after a Commit or a Progress.
	End identity.LSN
	// micros is the source's clock at a Commit or a Progress, from PostgreSQL's epoch.
	micros   int64
	Relation *Relation
	// Old is the row's replica identity. An Update has one only if that changed
	// or is the whole row.
	Old, New Tuple
}

const (
	eventOverhead = 88 // the size of an Event
	postgresEpoch = 946684800 * int64(time.Second/time.Microsecond)
)

// Size is the memory that e holds.
func (e *Event) Size() int { return eventOverhead + len(e.Old) + len(e.New) }

// Ends reports whether no transaction is open after e.
func (e *Event) Ends() bool { return e.Kind == Commit || e.Kind == Progress }

// Time is the source's clock at a Commit or a Progress.
func (e *Event) Time() time.Time { return time.UnixMicro(e.micros + postgresEpoch) }

// Commit identifies the transaction that a Commit ends.
func (e *Event) Commit() identity.Commit {
	return identity.Commit{End: e.End, XID: e.XID, Time: e.Time()}
}

// Identity returns the tuple that finds the row of an Update or a Delete.
func (e *Event) Identity() Tuple {
	if e.Old != nil {
		return e.Old
	}
	return e.New
}

// A Relation is a table's layout at one point in the stream. It never changes:
// the source sends a new one whenever the table may have.
type Relation struct {
	OID          uint32
	Schema, Name string
	// Full is whether the replica identity is the whole row.
	Full    bool
	Columns []Column
	message []byte
}

// A Column is one field of a Relation's tuples.
type Column struct {
	Name    string
	TypeOID uint32
	TypMod  int32
	Key     bool
}

// SameLayout reports whether tuples of r and other mean the same.
func (r *Relation) SameLayout(other *Relation) bool {
	return r == other || r.OID == other.OID && r.Full == other.Full && slices.Equal(r.Columns, other.Columns)
}

// A Tuple is pgoutput's TupleData, checked by the decoder and otherwise unparsed.
type Tuple []byte

// A Form says what a Value holds.
type Form byte

// The forms of value.
const (
	Null      Form = 'n'
	Unchanged Form = 'u' // a TOASTed value that an Update left alone, and did not send
	Text      Form = 't'
	Binary    Form = 'b'
)

// A Value is one field of a Tuple. Data is a part of that tuple.
type Value struct {
	Form Form
	Data []byte
}

// Values splits t, reusing the space of into.
func (t Tuple) Values(into []Value) []Value {
	into = into[:0]
	for rest := t[2:]; len(rest) > 0; {
		form := Form(rest[0])
		if form == Null || form == Unchanged {
			into, rest = append(into, Value{Form: form}), rest[1:]
			continue
		}
		end := 5 + int(binary.BigEndian.Uint32(rest[1:]))
		into, rest = append(into, Value{Form: form, Data: rest[5:end]}), rest[end:]
	}
	return into
}

// NewTuple is the inverse of Values.
func NewTuple(values []Value) Tuple {
	t := binary.BigEndian.AppendUint16(nil, uint16(len(values)))
	for _, v := range values {
		t = append(t, byte(v.Form))
		if v.Form == Text || v.Form == Binary {
			t = append(binary.BigEndian.AppendUint32(t, uint32(len(v.Data))), v.Data...)
		}
	}
	return t
}
