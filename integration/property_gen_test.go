package integration

import (
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/pgratchet/pgratchet/internal/tuning"
)

// A randomBatch is whole transactions, and the way that sync then applies them.
type randomBatch struct {
	statements []string
	knobs      tuning.Knobs
}

// A randomType is a column type with an expression that makes a value of it from an integer, "?".
type randomType struct{ name, from string }

func (r randomType) value(n string) string {
	return "(" + strings.ReplaceAll(r.from, "?", "("+n+")") + ")::" + r.name
}

var (
	randomKeyTypes = []randomType{
		{"int", "?"},
		{"text", "repeat('k', ?)"},
		{"uuid", "md5(?::text)"},
		{"numeric", "round(? / 2, ? % 2)"}, // equal keys that differ in bytes
	}
	randomValueTypes = []randomType{
		{"text", "big(400 + ?)"}, // stored out of line
		{"bigint", "? * 1000000007::bigint"},
		{"text", `E'\\t\t"' || ?`},
		{"float8", "? / 3.0"},
		{"json", "json_build_object('n', ?)"},
		{"int[]", "array_fill(?, ARRAY[? % 3, 2])"},
		{"timestamptz", "to_timestamp(? * 1e7)"},
		{"mood", "(enum_range(NULL::mood))[1 + ? % 2]"},
	}
	// Each follows "CREATE TABLE ? (k, u, ..." and closes it.
	randomShapes = []string{
		", PRIMARY KEY (k))",
		", PRIMARY KEY (k), UNIQUE (u))",
		")",
		", PRIMARY KEY (u, k))",
		", PRIMARY KEY (k) DEFERRABLE)",
		", PRIMARY KEY (k)); ALTER TABLE ? REPLICA IDENTITY FULL",
		", PRIMARY KEY (k), CONSTRAINT ?_u UNIQUE (u)); ALTER TABLE ? REPLICA IDENTITY USING INDEX ?_u",
		`, PRIMARY KEY (k)) PARTITION BY HASH (k);
		CREATE TABLE ?_0 PARTITION OF ? FOR VALUES WITH (MODULUS 2, REMAINDER 0);
		CREATE TABLE ?_1 PARTITION OF ? FOR VALUES WITH (MODULUS 2, REMAINDER 1)`,
	}
)

type randomColumn struct {
	name string
	randomType
}

// A randomTable has the columns k and u, which are never NULL, and then its own.
type randomTable struct {
	name    string
	key     randomType
	columns []randomColumn
}

// A historian writes SQL that is valid for the schema it has written so far.
type historian struct {
	t      *rapid.T
	tables []*randomTable
	names  int
}

// drawHistory returns the batches of one history. The first comes before the first copy.
func drawHistory(t *rapid.T) []randomBatch {
	h := &historian{t: t}
	setup := []string{"BEGIN", bigSQL, "CREATE TYPE mood AS ENUM ('up', 'down')"}
	for range 1 + h.below(3) {
		setup = append(setup, h.createTable(), h.insert(h.tables[len(h.tables)-1], 0, 4))
	}
	history := []randomBatch{{statements: append(setup, "COMMIT")}}
	for range 8 {
		batch := randomBatch{knobs: tuning.Knobs{
			Plain:      h.below(4) == 3,
			Overlap:    h.below(2) == 1,
			BatchBytes: []int{0, 0, 1 << 10, 64 << 10}[h.below(4)],
			Route:      []tuning.Route{tuning.RouteWalsender, tuning.RouteSQL}[h.below(2)],
		}}
		for range 1 + h.below(8) {
			batch.statements = append(batch.statements, h.transaction()...)
		}
		history = append(history, batch)
	}
	return history
}

// below draws evenly from [0, n). rapid favours small numbers, which would starve the later choices.
func (h *historian) below(n int) int {
	bits := 0
	for range 10 {
		bits *= 2
		if rapid.Bool().Draw(h.t, "bit") {
			bits++
		}
	}
	return bits % n
}

// small draws from so few values that changes often meet on one row.
func (h *historian) small() string { return fmt.Sprint(h.below(12)) }

func (h *historian) newName(prefix string) string {
	h.names++
	return fmt.Sprint(prefix, h.names)
}

func (h *historian) newColumn() randomColumn {
	return randomColumn{h.newName("c"), randomValueTypes[h.below(len(randomValueTypes))]}
}

func (h *historian) transaction() []string {
	statements := []string{"BEGIN"}
	for range 1 + h.below(6) {
		switch h.below(16) {
		case 0:
			statements = append(statements, h.schemaChange())
		case 1:
			statements = append(statements, "SAVEPOINT s", h.write(), "ROLLBACK TO s")
		default:
			statements = append(statements, h.write())
		}
	}
	return append(statements, "COMMIT")
}

func (h *historian) createTable() string {
	table := &randomTable{name: h.newName("t"), key: randomKeyTypes[h.below(len(randomKeyTypes))]}
	table.columns = []randomColumn{{h.newName("c"), randomValueTypes[0]}}
	for range h.below(4) {
		table.columns = append(table.columns, h.newColumn())
	}
	h.tables = append(h.tables, table)
	columns := []string{"k " + table.key.name + " NOT NULL", "u int NOT NULL"}
	for _, c := range table.columns {
		columns = append(columns, c.name+" "+c.randomType.name)
	}
	sql := "CREATE TABLE ? (" + strings.Join(columns, ", ") + randomShapes[h.below(len(randomShapes))]
	return strings.ReplaceAll(sql, "?", table.name)
}

func (h *historian) insert(table *randomTable, from, to int) string {
	values := []string{table.key.value("n"), "n"}
	for _, c := range table.columns {
		values = append(values, h.valueOrNull(c, "n"))
	}
	return fmt.Sprintf("INSERT INTO %s SELECT %s FROM generate_series(%d, %d) n", table.name, strings.Join(values, ", "), from, to)
}

func (h *historian) valueOrNull(c randomColumn, n string) string {
	if h.below(5) == 0 {
		return "NULL::" + c.randomType.name
	}
	return c.value(n)
}

func (h *historian) write() string {
	table := h.tables[h.below(len(h.tables))]
	where := []string{
		" WHERE k = " + table.key.value(h.small()),
		" WHERE u % 3 = " + fmt.Sprint(h.below(3)),
		" WHERE ctid = (SELECT min(ctid) FROM " + table.name + ")", // one of several duplicates
	}[h.below(3)]
	update := "UPDATE " + table.name + " SET "
	switch choice := h.below(40); {
	case choice < 15:
		from := h.below(12)
		return h.insert(table, from, from+h.below(3)/2*3)
	case choice < 23 && len(table.columns) > 0:
		c := table.columns[h.below(len(table.columns))]
		return update + c.name + " = " + h.valueOrNull(c, h.small()) + where
	case choice < 29:
		return update + "k = " + table.key.value(h.small()) + where
	case choice < 34:
		return update + "u = " + h.small() + where
	case choice < 39:
		return "DELETE FROM " + table.name + where
	default:
		return "TRUNCATE " + table.name
	}
}

func (h *historian) schemaChange() string {
	at := h.below(len(h.tables))
	table := h.tables[at]
	alter := "ALTER TABLE " + table.name
	switch choice := h.below(10); {
	case choice == 0:
		return h.createTable()
	case choice == 1 && len(h.tables) > 1:
		h.tables = slices.Delete(h.tables, at, at+1)
		return "DROP TABLE " + table.name
	case choice == 2:
		table.name = h.newName("t")
		return alter + " RENAME TO " + table.name
	case choice == 3:
		return "CREATE INDEX " + h.newName("i") + " ON " + table.name + " (u, k)"
	case choice < 7 && len(table.columns) > 0:
		return alter + h.changeColumn(table)
	default:
		c := h.newColumn()
		table.columns = append(table.columns, c)
		defaults := []string{"", " DEFAULT " + c.value(h.small()), " DEFAULT " + c.value("(random() * 9)::int")}
		if c.randomType == randomValueTypes[0] {
			defaults[1] = " DEFAULT 'short'"
		}
		return alter + " ADD " + c.name + " " + c.randomType.name + defaults[h.below(3)]
	}
}

func (h *historian) changeColumn(table *randomTable) string {
	at := h.below(len(table.columns))
	old, next := table.columns[at], h.newColumn()
	switch h.below(3) {
	case 0:
		table.columns = slices.Delete(table.columns, at, at+1)
		return " DROP " + old.name
	case 1:
		table.columns[at].name = next.name
		return " RENAME " + old.name + " TO " + next.name
	default:
		table.columns[at].randomType = next.randomType
		return fmt.Sprintf(" ALTER %[1]s DROP DEFAULT, ALTER %[1]s TYPE %s USING %s", old.name, next.randomType.name, next.value("u"))
	}
}
