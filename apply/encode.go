package apply

import (
	"encoding/binary"
	"math"

	"github.com/pgratchet/pgratchet/source"
)

// appendLength appends a value's length as the protocol has it: -1 for NULL.
// The Data of an empty value is not nil, being a part of its tuple.
func appendLength(b, data []byte) []byte {
	if data == nil {
		return binary.BigEndian.AppendUint32(b, math.MaxUint32)
	}
	return binary.BigEndian.AppendUint32(b, uint32(len(data)))
}

// arrays builds one array parameter a column, for unnest to turn back into rows.
type arrays struct {
	binary  bool
	columns []*column
	params  [][]byte
	rows    int
	size    int
}

// A binary array begins with its dimensions (1), a flag, its element type, its length and its lower bound.
const arrayLengthAt = 12

func (a *arrays) reset(columns []*column, inBinary bool) {
	a.binary, a.columns, a.rows, a.size = inBinary, columns, 0, 0
	for len(a.params) < len(columns) {
		a.params = append(a.params, nil)
	}
	for i, c := range columns {
		b := a.params[i][:0]
		if inBinary {
			for _, word := range [...]uint32{1, 1, c.ElementOID, 0, 1} {
				b = binary.BigEndian.AppendUint32(b, word)
			}
		}
		a.params[i] = b
	}
}

// add appends a row. The first split columns come from before, and the rest from after.
func (a *arrays) add(split int, before, after []source.Value) {
	for i, c := range a.columns {
		values := after
		if i < split {
			values = before
		}
		data := values[c.field].Data
		a.size += 4 + len(data)
		if a.binary {
			a.params[i] = append(appendLength(a.params[i], data), data...)
		} else {
			a.params[i] = appendElement(append(a.params[i], c.Delimiter[0]), data)
		}
	}
	a.rows++
}

func appendElement(b, data []byte) []byte {
	if data == nil {
		return append(b, "NULL"...)
	}
	b = append(b, '"')
	for _, c := range data {
		if c == '"' || c == '\\' {
			b = append(b, '\\')
		}
		b = append(b, c)
	}
	return append(b, '"')
}

// finish returns the parameters. There must be at least one row.
func (a *arrays) finish() [][]byte {
	params := a.params[:len(a.columns)]
	for i, b := range params {
		if a.binary {
			binary.BigEndian.PutUint32(b[arrayLengthAt:], uint32(a.rows))
		} else {
			b[0] = '{' // in place of the first delimiter
			params[i] = append(b, '}')
		}
	}
	return params
}

// appendCopyRow appends a row in COPY's binary or text format.
func appendCopyRow(b []byte, columns []*column, values []source.Value, inBinary bool) []byte {
	if inBinary {
		b = binary.BigEndian.AppendUint16(b, uint16(len(columns)))
		for _, c := range columns {
			data := values[c.field].Data
			b = append(appendLength(b, data), data...)
		}
		return b
	}
	for i, c := range columns {
		if i > 0 {
			b = append(b, '\t')
		}
		b = appendCopyText(b, values[c.field].Data)
	}
	return append(b, '\n')
}

var copyEscapes = [256]byte{'\\': '\\', '\t': 't', '\n': 'n', '\r': 'r'}

func appendCopyText(b, data []byte) []byte {
	if data == nil {
		return append(b, `\N`...)
	}
	start := 0
	for i, c := range data {
		if escape := copyEscapes[c]; escape != 0 {
			b, start = append(append(b, data[start:i]...), '\\', escape), i+1
		}
	}
	return append(b, data[start:]...)
}
