package snapshot

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/jackc/pgx/v5/pgtype"
)

// An unpadder drops the trailing spaces of char(n) values from a binary COPY.
//
// The target pads such a value to its length again, so it stores the same bytes.
// But first it counts the characters that it was sent, with a call for each,
// which for a mostly blank column costs as much as storing the row.
type unpadder struct {
	w *bufio.Writer
	// padded marks the char(n) columns, up to the last of them.
	padded []bool
	// begun is whether the header, which comes with the first row, has passed.
	begun bool
}

// paddedColumns marks those of the named columns that l pads, up to the last of them.
func (l Layout) paddedColumns(names []string) (padded []bool) {
	for i, name := range names {
		if c := l.Columns[name]; c.Type == pgtype.BPCharOID && c.Modifier >= 0 {
			padded = append(append(padded, make([]bool, i-len(padded))...), true)
		}
	}
	return padded
}

// unpadding returns a writer that takes one whole row a call, as the source sends them.
func unpadding(w *bufio.Writer, padded []bool) io.Writer {
	if padded == nil {
		return w
	}
	return &unpadder{w: w, padded: padded}
}

// The sizes of the binary format's framing.
const (
	headerSize     = len("PGCOPY\n\377\r\n\x00") + 4 + 4
	fieldCountSize = 2
	lengthSize     = 4
)

var errBrokenRow = errors.New("the source sent a row that ends too soon")

func (u *unpadder) Write(row []byte) (int, error) {
	at := fieldCountSize
	if !u.begun {
		at, u.begun = at+headerSize, true
	}
	if len(row) == at { // the trailer
		return u.w.Write(row)
	}
	written := 0
	for _, padded := range u.padded {
		start := at + lengthSize
		if start > len(row) {
			return written, errBrokenRow
		}
		end := start + max(0, int(int32(binary.BigEndian.Uint32(row[at:])))) // NULL is -1
		if end > len(row) {
			return written, errBrokenRow
		}
		if padded && end > start && row[end-1] == ' ' {
			value := trimSpaces(row[start:end])
			// A bufio.Writer keeps an error for its last Write to return.
			_, _ = u.w.Write(row[written:at])
			_, _ = u.w.Write(binary.BigEndian.AppendUint32(u.w.AvailableBuffer(), uint32(len(value))))
			_, _ = u.w.Write(value)
			written = end
		}
		at = end
	}
	n, err := u.w.Write(row[written:])
	return written + n, err
}

// trimSpaces is bytes.TrimRight(value, " "), eight bytes at a time. In no
// encoding is a space's byte a part of another character.
func trimSpaces(value []byte) []byte {
	n := len(value)
	for n >= 8 && string(value[n-8:n]) == "        " {
		n -= 8
	}
	for n > 0 && value[n-1] == ' ' {
		n--
	}
	return value[:n]
}
