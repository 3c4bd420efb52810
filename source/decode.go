package source

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/pgratchet/pgratchet/identity"
)

// A decoder turns pgoutput messages, protocol version 1 or 2, into events.
//
// pglogrepl has a parser, but it allocates for every column and panics on short
// input. This one only finds and checks the bounds of each tuple.
type decoder struct {
	relations map[uint32]*Relation
	// events are decoded and not yet handed on.
	events []Event

	// open, lsn, xid and empty describe the current transaction.
	open  bool
	lsn   identity.LSN
	xid   uint32
	empty bool

	// early is whether the current transaction is being streamed ahead of its
	// commit, and block whether one of its parts is open. next is the position.
	early, block bool
	next         identity.LSN
}

var errMalformed = errors.New("malformed pgoutput message")

func newDecoder() *decoder { return &decoder{relations: map[uint32]*Relation{}} }

// decode appends the events of one message, whose tuples are parts of it.
func (d *decoder) decode(message []byte) error {
	r := cursor{rest: message}
	kind := r.byte()
	if d.block && kind != 'E' && kind != 'O' {
		r.uint32() // the subtransaction, which matters only if it aborts
	}
	switch kind {
	case 'B':
		if d.early {
			return ErrGuessedWrong
		}
		r.require(!d.open)
		d.lsn = identity.LSN(r.uint64())
		r.uint64() // the commit time comes again with the commit
		d.xid, d.open, d.empty = r.uint32(), true, true
	case 'C':
		r.require(!d.early)
		d.commit(&r)
	case 'S', 'E', 'c', 'A':
		if err := d.streamed(&r, kind); err != nil {
			return err
		}
	case 'R':
		d.relation(&r)
	case 'I', 'U', 'D':
		d.change(&r, Kind(kind))
	case 'T':
		d.truncate(&r)
	case 'O', 'Y', 'M':
		return nil // origins, type names and messages mean nothing here
	default:
		r.require(false)
	}
	if r.failed || len(r.rest) > 0 {
		return fmt.Errorf("%w of type %q and %d bytes", errMalformed, kind, len(message))
	}
	return nil
}

// streamed follows a transaction that arrives before its commit, on the guess
// that it will be the next to commit, and whole.
func (d *decoder) streamed(r *cursor, kind byte) error {
	if kind == 'E' {
		r.require(d.block)
		d.block = false
		return nil
	}
	xid := r.uint32()
	r.require(!d.block)
	switch {
	case r.failed:
	case kind == 'A' && !d.early:
		r.rest = nil // version 18 may send the abort of a transaction that it never streamed
	case kind == 'A' || d.early && xid != d.xid || d.next == 0:
		return ErrGuessedWrong
	case kind == 'S':
		if first := r.byte() == 1; first {
			r.require(!d.open)
			d.xid, d.lsn, d.open, d.empty, d.early = xid, d.next, true, true, true
		}
		r.require(d.early)
		d.block = true
	default:
		r.require(d.early)
		d.commit(r)
	}
	return nil
}

func (d *decoder) commit(r *cursor) {
	r.byte() // flags
	e := Event{Kind: Commit, XID: d.xid, LSN: identity.LSN(r.uint64()), End: identity.LSN(r.uint64()), micros: int64(r.uint64())}
	r.require(d.open && (e.LSN == d.lsn || d.early && e.LSN > d.lsn) && e.End > e.LSN)
	if d.empty {
		// Up to version 14 the source also sends the transactions that touch none of our tables.
		e.Kind, e.LSN = Progress, e.End
	}
	d.open, d.early = false, false
	d.emit(r, e)
}

func (d *decoder) relation(r *cursor) {
	message := append([]byte{'R'}, r.rest...)
	rel := &Relation{OID: r.uint32(), Schema: r.string(), Name: r.string(), Full: r.byte() == 'f', message: message}
	for n := r.uint16(); n > 0 && !r.failed; n-- {
		rel.Columns = append(rel.Columns, Column{Key: r.byte()&1 != 0, Name: r.string(), TypeOID: r.uint32(), TypMod: int32(r.uint32())})
	}
	if !r.failed {
		d.relations[rel.OID] = rel
	}
}

func (d *decoder) change(r *cursor, kind Kind) {
	e := d.newChange(r, kind)
	if r.failed {
		return
	}
	tag := r.byte()
	if kind == Delete || kind == Update && tag != 'N' {
		r.require(tag == 'K' || tag == 'O')
		e.Old, e.Partial = r.tuple(len(e.Relation.Columns))
		r.require(!e.Partial)
		if kind == Update {
			tag = r.byte()
		}
	}
	if kind != Delete {
		r.require(tag == 'N')
		e.New, e.Partial = r.tuple(len(e.Relation.Columns))
		r.require(kind == Update || !e.Partial)
	}
	if e.Partial && e.Old != nil && !r.failed {
		e.completeIdentity()
	}
	d.emit(r, e)
}

// completeIdentity fills the Unchanged values of New that Old has.
func (e *Event) completeIdentity() {
	before, after := e.Old.Values(nil), e.New.Values(nil)
	e.Partial = false
	for i, column := range e.Relation.Columns {
		if after[i].Form == Unchanged && column.Key {
			after[i] = before[i]
		}
		e.Partial = e.Partial || after[i].Form == Unchanged
	}
	e.New = NewTuple(after)
}

func (d *decoder) truncate(r *cursor) {
	n := r.uint32()
	r.byte() // CASCADE is spelled out in the list, and sequences are copied by themselves
	for ; n > 0 && !r.failed; n-- {
		d.emit(r, d.newChange(r, Truncate))
	}
}

func (d *decoder) newChange(r *cursor, kind Kind) Event {
	rel := d.relations[r.uint32()]
	r.require(d.open && rel != nil)
	d.empty = false
	return Event{Kind: kind, Early: d.early, XID: d.xid, LSN: d.lsn, Relation: rel}
}

func (d *decoder) emit(r *cursor, e Event) {
	if !r.failed {
		d.events = append(d.events, e)
	}
}

// A cursor reads a message. Past the end it returns zeros and sets failed.
type cursor struct {
	rest   []byte
	failed bool
}

func (r *cursor) require(ok bool) { r.failed = r.failed || !ok }

func (r *cursor) take(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.failed, r.rest = true, nil
		return make([]byte, 8)
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *cursor) byte() byte     { return r.take(1)[0] }
func (r *cursor) uint16() uint16 { return binary.BigEndian.Uint16(r.take(2)) }
func (r *cursor) uint32() uint32 { return binary.BigEndian.Uint32(r.take(4)) }
func (r *cursor) uint64() uint64 { return binary.BigEndian.Uint64(r.take(8)) }

func (r *cursor) string() string {
	s, rest, found := bytes.Cut(r.rest, []byte{0})
	r.require(found)
	r.rest = rest
	return string(s)
}

func (r *cursor) tuple(columns int) (t Tuple, partial bool) {
	start := r.rest
	r.require(int(r.uint16()) == columns)
	for ; columns > 0 && !r.failed; columns-- {
		switch Form(r.byte()) {
		case Null:
		case Unchanged:
			partial = true
		case Text, Binary:
			r.take(int(r.uint32()))
		default:
			r.require(false)
		}
	}
	return Tuple(start[:len(start)-len(r.rest)]), partial
}
