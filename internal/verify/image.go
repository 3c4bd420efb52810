package verify

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
)

// senders name the functions that give a value's binary form, for the types
// where it is exact, the same in every version, and cheaper than text. Those of
// strings convert to the client's encoding, which both sides share.
var senders = map[uint32]string{
	pgtype.BoolOID:        "boolsend",
	pgtype.Int2OID:        "int2send",
	pgtype.Int4OID:        "int4send",
	pgtype.Int8OID:        "int8send",
	pgtype.Float4OID:      "float4send",
	pgtype.Float8OID:      "float8send",
	pgtype.NumericOID:     "numeric_send",
	pgtype.DateOID:        "date_send",
	pgtype.TimeOID:        "time_send",
	pgtype.TimestampOID:   "timestamp_send",
	pgtype.TimestamptzOID: "timestamptz_send",
	pgtype.IntervalOID:    "interval_send",
	pgtype.UUIDOID:        "uuid_send",
	pgtype.ByteaOID:       "byteasend",
	pgtype.TextOID:        "textsend",
	pgtype.VarcharOID:     "textsend",
	pgtype.BPCharOID:      "bpcharsend",
	pgtype.JSONBOID:       "jsonb_send",
}

// text returns SQL for a value as COPY writes it. A cast to text may write it
// otherwise, and IS NULL is also true of a record of NULLs.
func text(value string) string {
	return fmt.Sprintf("CASE WHEN num_nulls(%[1]s) = 0 THEN concat(%[1]s) END", value)
}

// image returns SQL for a bytea that stands for a value of the given type.
func image(value string, typ uint32) string {
	send, ok := senders[typ]
	switch {
	case !ok:
		return "textsend(" + text(value) + ")"
	case typ == pgtype.Float4OID || typ == pgtype.Float8OID: // NaN has many bit patterns, and text keeps none
		return fmt.Sprintf("CASE WHEN %[1]s = 'NaN'::float8 THEN ''::bytea ELSE %[2]s(%[1]s) END", value, send)
	}
	return send + "(" + value + ")"
}

// images returns SQL for a column's image on each side. The two are equal if
// the target holds what a copy of the source's value would put there.
func images(name string, from, to snapshot.Column) (source, target string) {
	value := pg.Ident(name)
	integers := []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	switch {
	case to.Num == 0: // the target lacks the column, so every row differs
		return "''::bytea", "NULL::bytea"
	case from.SameType(to):
		return image(value, from.Type), image(value, to.Type)
	case slices.Contains(integers, from.Type) && slices.Contains(integers, to.Type):
		source = image(value+"::int8", pgtype.Int8OID)
	case to.Type == pgtype.BPCharOID: // the padding is the target's own
		source = image(text(value)+"::bpchar::text", pgtype.TextOID)
	case to.Type >= catalog.FirstUserOID, to.Rounds(from): // the source may not have this type, or a cast would hide a loss
		source = image(text(value), pgtype.TextOID)
	default:
		return image(text(value)+"::"+to.Cast, to.Type), image(value, to.Type)
	}
	return source, source
}

// A query holds the SQL that reads one table on one side.
type query struct {
	// table is as this side has it. The target's has no filter.
	table snapshot.Table
	from  string
	// rowHash covers every copied column. keyHash covers the key, or is rowHash if there is none.
	rowHash, keyHash string
}

func (q query) rows() string { return "FROM " + q.from + " WHERE " + q.table.Filter() }

// queries returns how to read t on the source and on the target.
func queries(t snapshot.Table, from, to snapshot.Layout) (source, target query) {
	hashes := func(columns []string) (source, target string) {
		a, b := make([]string, len(columns)), make([]string, len(columns))
		for i, name := range columns {
			a[i], b[i] = images(name, from.Columns[name], to.Columns[name])
		}
		// An array's hash is linear in its elements' hashes. Without the outer
		// mix, two rows could swap a value and leave the sum as it was.
		const hash = "hashint4extended(0, hash_array_extended(ARRAY[%s]::bytea[], 0))"
		return fmt.Sprintf(hash, strings.Join(a, ", ")), fmt.Sprintf(hash, strings.Join(b, ", "))
	}
	if len(to.Lacks(t.Key)) > 0 || slices.ContainsFunc(t.Key, func(name string) bool { return !slices.Contains(t.Columns, name) }) {
		t.Key = nil
	}
	t.OID = cmp.Or(t.OID, from.OID)
	source = query{table: t, from: from.From}
	target = query{table: snapshot.Table{OID: to.OID, Schema: t.Schema, Name: t.Name, Key: t.Key}, from: to.From}
	source.rowHash, target.rowHash = hashes(t.Columns)
	source.keyHash, target.keyHash = source.rowHash, target.rowHash
	if len(t.Key) > 0 {
		source.keyHash, target.keyHash = hashes(t.Key)
	}
	return source, target
}
