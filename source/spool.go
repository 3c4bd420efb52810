package source

import (
	"encoding/binary"
	"slices"
	"strconv"
)

// AppendSpool encodes row changes for storage, as pgoutput messages with a
// length before each. The results of several calls may be joined.
func AppendSpool(b []byte, changes []*Event) []byte {
	var layout *Relation
	for _, e := range changes {
		if e.Relation != layout {
			layout = e.Relation
			b = append(binary.BigEndian.AppendUint32(b, uint32(len(layout.message))), layout.message...)
		}
		start := len(b)
		b = binary.BigEndian.AppendUint32(append(b, 0, 0, 0, 0, byte(e.Kind)), layout.OID)
		if e.Old != nil {
			b = append(append(b, 'O'), e.Old...)
		}
		if e.New != nil {
			b = append(append(b, 'N'), e.New...)
		}
		binary.BigEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	}
	return b
}

// DecodeSpool is the inverse of AppendSpool. The changes are parts of b, and have no LSN.
func DecodeSpool(b []byte) ([]Event, error) {
	d := newDecoder()
	d.open = true
	if err := eachFramed(b, d.decode); err != nil {
		return nil, err
	}
	return d.events, nil
}

// AppendKeys appends the keys that a change in text form touches, but for those in seen, to which it adds them.
func (e *Event) AppendKeys(keys [][]*string, columns []string, seen map[string]bool) [][]*string {
	for _, tuple := range [...]Tuple{e.Old, e.New} {
		if tuple == nil {
			continue
		}
		values, key, id := tuple.Values(nil), make([]*string, len(columns)), ""
		for i, name := range columns {
			field := slices.IndexFunc(e.Relation.Columns, func(c Column) bool { return c.Name == name })
			key[i] = new(string(values[field].Data)) // a key is never NULL
			id += strconv.Quote(*key[i])
		}
		if !seen[id] {
			seen[id], keys = true, append(keys, key)
		}
	}
	return keys
}
