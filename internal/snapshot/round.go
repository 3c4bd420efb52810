package snapshot

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// CodeWouldRound is the refusal's code for a column for which Rounds is true.
const CodeWouldRound fault.Code = "target_would_round"

// exactFrom has the types whose input rounds or cuts a value with no error, each
// with the other types whose every value it keeps, given enough digits after the point.
var exactFrom = map[uint32][]uint32{
	pgtype.NumericOID:     {pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID},
	pgtype.Float4OID:      {pgtype.Int2OID},
	pgtype.Float8OID:      {pgtype.Int2OID, pgtype.Int4OID, pgtype.Float4OID},
	pgtype.DateOID:        nil,
	pgtype.TimeOID:        nil,
	pgtype.TimetzOID:      {pgtype.TimeOID},
	pgtype.TimestampOID:   {pgtype.DateOID, pgtype.TimestamptzOID}, // sessions are in UTC
	pgtype.TimestamptzOID: {pgtype.DateOID, pgtype.TimestampOID},
	pgtype.IntervalOID:    nil,
	pgtype.NameOID:        nil,
	pgtype.QCharOID:       nil,
	moneyOID:              {pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID},
}

const moneyOID = 790

// Rounds reports whether column c may silently store another value than one of
// from's. A type that rejects what it cannot hold does not round.
func (c Column) Rounds(from Column) bool {
	exact, lossy := exactFrom[c.Element]
	switch {
	case !lossy || c.SameType(from) || c.Element == pgtype.NumericOID && c.Modifier < 0:
		return false
	case c.Element != from.Element && !slices.Contains(exact, from.Element):
		return true
	case c.Element == pgtype.IntervalOID: // its modifier also has a mask of the fields that it keeps
		return from.Modifier>>16&^(c.Modifier>>16)&0x7fff != 0 || c.scale() < from.scale()
	}
	return c.scale() < from.scale()
}

// scale returns how many digits after the point the column keeps.
func (c Column) scale() int32 {
	const microseconds = 6
	switch c.Element {
	case pgtype.NumericOID:
		if c.Modifier < 0 {
			return math.MaxInt32
		}
		return (c.Modifier - 4) << 21 >> 21 // eleven bits, signed
	case pgtype.TimeOID, pgtype.TimetzOID, pgtype.TimestampOID, pgtype.TimestamptzOID, pgtype.IntervalOID:
		return min(c.Modifier&0xffff, microseconds)
	}
	return 0
}

// Rounding returns, for each of t's columns that the target would round, the
// statement that gives it the source's type.
func Rounding(t Table, from, to Layout) (fixes []string) {
	for _, name := range t.Columns {
		if source := from.Columns[name]; to.Columns[name].Rounds(source) {
			fixes = append(fixes, fmt.Sprintf("ALTER TABLE %s ALTER %s TYPE %s;", t.Ident(), pg.Ident(name), source.Cast))
		}
	}
	return fixes
}

// RefuseRounding is the refusal for what Rounding found.
func RefuseRounding(fixes []string) *fault.Refusal {
	return fault.Refuse(CodeWouldRound, "%d of the target's columns would round or cut the source's values with no error.", len(fixes)).
		WithFix("give them the source's types, or wider ones; on the target: %s", strings.Join(fixes, " "))
}
