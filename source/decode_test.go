package source

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The messages of a transaction that commits at 0/10, on table 1: s.t (id, body), whose key is id.
const (
	lsn10           = "\x00\x00\x00\x00\x00\x00\x00\x10"
	lsn20           = "\x00\x00\x00\x00\x00\x00\x00\x20"
	clock           = "\x00\x00\x00\x00\x00\x00\x00\x05"
	one             = "\x00\x00\x00\x01"
	textType        = "\x00\x00\x00\x19\xff\xff\xff\xff"
	beginMessage    = "B" + lsn10 + clock + one
	relationMessage = "R" + one + "s\x00t\x00d\x00\x02" + "\x01id\x00" + textType + "\x00body\x00" + textType
	insertMessage   = "I" + one + "N\x00\x02" + "t" + one + "a" + "b\x00\x00\x00\x00"
	updateMessage   = "U" + one + "K\x00\x02" + "t" + one + "a" + "n" + "N\x00\x02uu"
	deleteMessage   = "D" + one + "K\x00\x02" + "t" + one + "a" + "n"
	truncateMessage = "T" + one + "\x00" + one
	commitMessage   = "C\x00" + lsn10 + lsn20 + clock
)

var transaction = []string{beginMessage, relationMessage, insertMessage, updateMessage, deleteMessage, truncateMessage, commitMessage}

func decoded(t *testing.T, messages ...string) *decoder {
	t.Helper()
	d := newDecoder()
	for _, message := range messages {
		require.NoError(t, d.decode([]byte(message)))
	}
	return d
}

func TestDecode(t *testing.T) {
	d := decoded(t, transaction...)
	table, a := d.relations[1], Value{Text, []byte("a")}
	require.Equal(t, []Column{{"id", 25, -1, true}, {"body", 25, -1, false}}, table.Columns)
	key := NewTuple([]Value{a, {Form: Null}})
	require.Equal(t, []Event{
		{Kind: Insert, XID: 1, LSN: 0x10, Relation: table, New: NewTuple([]Value{a, {Form: Binary}})},
		{Kind: Update, XID: 1, LSN: 0x10, Relation: table, Old: key, New: NewTuple([]Value{a, {Form: Unchanged}}), Partial: true},
		{Kind: Delete, XID: 1, LSN: 0x10, Relation: table, Old: key},
		{Kind: Truncate, XID: 1, LSN: 0x10, Relation: table},
		{Kind: Commit, XID: 1, LSN: 0x10, End: 0x20, micros: 5},
	}, d.events)
	require.NotNil(t, d.events[0].New.Values(nil)[1].Data, "an empty value is not NULL")
}

func TestEmptyTransactionIsProgress(t *testing.T) {
	d := decoded(t, beginMessage, commitMessage)
	require.Equal(t, []Event{{Kind: Progress, XID: 1, LSN: 0x20, End: 0x20, micros: 5}}, d.events)
}

func TestStrayStreamAbortIsIgnored(t *testing.T) {
	require.Empty(t, decoded(t, "A"+one+one).events)
}

func TestStreamedTransaction(t *testing.T) {
	const two = "\x00\x00\x00\x02"
	begun := func() *decoder {
		d := newDecoder()
		d.next = 0x08
		for _, message := range []string{"S" + one + "\x01", "R" + one + relationMessage[1:], "D" + two + deleteMessage[1:], "E"} {
			require.NoError(t, d.decode([]byte(message)))
		}
		return d
	}
	d := begun()
	require.NoError(t, d.decode([]byte("c"+one+commitMessage[1:])))
	require.Equal(t, []Event{
		{Kind: Delete, Early: true, XID: 1, LSN: 0x08, Relation: d.relations[1], Old: NewTuple([]Value{{Text, []byte("a")}, {Form: Null}})},
		{Kind: Commit, XID: 1, LSN: 0x10, End: 0x20, micros: 5},
	}, d.events)

	for name, message := range map[string]string{
		"it aborts":               "A" + one + one,
		"a subtransaction aborts": "A" + one + two,
		"another commits first":   beginMessage,
		"another is streamed":     "S" + two + "\x01",
	} {
		require.ErrorIs(t, begun().decode([]byte(message)), ErrGuessedWrong, name)
	}
}

func TestMalformedMessages(t *testing.T) {
	for i, message := range transaction {
		for n := range len(message) {
			require.ErrorIs(t, decoded(t, transaction[:i]...).decode([]byte(message[:n])), errMalformed, "%q", message[:n])
		}
		require.ErrorIs(t, decoded(t, transaction[:i]...).decode([]byte(message+"x")), errMalformed, "%q and more", message)
	}
	for name, messages := range map[string][]string{
		"begin twice":             {beginMessage, beginMessage},
		"commit with no begin":    {commitMessage},
		"commit of another LSN":   {"B" + lsn20 + clock + one, commitMessage},
		"row with no transaction": {relationMessage, insertMessage},
		"row of an unknown table": {beginMessage, insertMessage},
		"too few columns":         {beginMessage, relationMessage, "I" + one + "N\x00\x01n"},
		"insert with no value":    {beginMessage, relationMessage, "I" + one + "N\x00\x02nu"},
		"end of no streamed part": {"E"},
	} {
		last := len(messages) - 1
		require.ErrorIs(t, decoded(t, messages[:last]...).decode([]byte(messages[last])), errMalformed, name)
	}
}

// FuzzDecode feeds one message to a decoder in mid-transaction. A row that it
// accepts must have its table's columns, and come back the same from a spool.
func FuzzDecode(f *testing.F) {
	for _, message := range transaction {
		f.Add([]byte(message))
	}
	f.Fuzz(func(t *testing.T, message []byte) {
		d := decoded(t, beginMessage, relationMessage)
		if d.decode(message) == nil {
			requireSpoolable(t, d.events)
		}
	})
}

func FuzzDecodeSpool(f *testing.F) {
	var spool []byte
	for _, message := range []string{relationMessage, insertMessage, updateMessage, relationMessage, deleteMessage} {
		spool = append(binary.BigEndian.AppendUint32(spool, uint32(len(message))), message...)
		f.Add(slices.Clone(spool))
	}
	f.Fuzz(func(t *testing.T, spool []byte) {
		if events, err := DecodeSpool(spool); err == nil {
			requireSpoolable(t, events)
		}
	})
}

func requireSpoolable(t *testing.T, events []Event) {
	t.Helper()
	var rows []*Event
	for _, e := range events {
		if e.Identity() == nil {
			continue
		}
		for _, tuple := range []Tuple{e.Old, e.New} {
			if tuple != nil {
				require.Len(t, tuple.Values(nil), len(e.Relation.Columns))
				require.Equal(t, tuple, NewTuple(tuple.Values(nil)))
			}
		}
		e.LSN, e.XID = 0, 0
		rows = append(rows, &e)
	}
	half := len(rows) / 2
	back, err := DecodeSpool(AppendSpool(AppendSpool(nil, rows[:half]), rows[half:]))
	require.NoError(t, err)
	require.Len(t, back, len(rows))
	for i := range back {
		require.Equal(t, *rows[i], back[i])
	}
}
