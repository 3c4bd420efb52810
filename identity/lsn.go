package identity

import (
	"database/sql/driver"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// An LSN is a byte offset in the write-ahead log. It means something only
// together with a Pin.
type LSN uint64

// EndOfTime is past every real LSN.
const EndOfTime LSN = math.MaxUint64

// ParseLSN reads PostgreSQL's form, such as 16/B374D848.
func ParseLSN(text string) (LSN, error) {
	before, after, _ := strings.Cut(strings.TrimSpace(text), "/")
	high, errHigh := strconv.ParseUint(before, 16, 32)
	low, errLow := strconv.ParseUint(after, 16, 32)
	if errHigh != nil || errLow != nil {
		return 0, fmt.Errorf("%q is not an LSN such as 16/B374D848", text)
	}
	return LSN(high<<32 | low), nil
}

func (l LSN) String() string { return fmt.Sprintf("%X/%X", uint64(l)>>32, uint64(l)&math.MaxUint32) }

// Since returns how many bytes l is past earlier, or 0 if it is not.
func (l LSN) Since(earlier LSN) int64 { return int64(l - min(l, earlier)) }

// MarshalText implements encoding.TextMarshaler.
func (l LSN) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *LSN) UnmarshalText(text []byte) (err error) {
	*l, err = ParseLSN(string(text))
	return err
}

// Value implements driver.Valuer.
func (l LSN) Value() (driver.Value, error) { return l.String(), nil }

// Scan implements sql.Scanner. NULL reads as zero.
func (l *LSN) Scan(src any) error {
	switch src := src.(type) {
	case nil:
		*l = 0
		return nil
	case string:
		return l.UnmarshalText([]byte(src))
	default:
		return fmt.Errorf("cannot read %T as an LSN", src)
	}
}
