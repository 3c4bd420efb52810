// Package selection turns the user's choice of tables, rows and columns into
// facts about the source's catalog.
//
// The user's text is never run as SQL. It is parsed by a small grammar, checked
// against the catalog and written out again with every name and value quoted.
// A Selection is resolved once and stored, so that the copy and the stream, on
// any later run, agree on what belongs to the target.
package selection

import (
	"maps"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// The options, as errors name them.
const (
	flagTable         = "--table"
	flagExcludeTable  = "--exclude-table"
	flagFilter        = "--filter"
	flagExcludeColumn = "--exclude-column"
)

// A Spec is the choice as the user wrote it. The zero value selects everything.
type Spec struct {
	// Tables and ExcludeTables are patterns, as pg_dump reads them.
	Tables        []string `json:"tables,omitempty"`
	ExcludeTables []string `json:"exclude_tables,omitempty"`
	// Filters are of the form: TABLE: a > 5 AND b = 'x' AND c IS NOT NULL.
	// A time without a zone is in UTC.
	Filters []string `json:"filters,omitempty"`
	// ExcludeColumns are of the form [schema.]table.column.
	ExcludeColumns []string `json:"exclude_columns,omitempty"`
}

// IsZero reports whether s selects everything.
func (s Spec) IsZero() bool { return s.Equal(Spec{}) }

// Equal reports whether the two hold the same options, in any order.
func (s Spec) Equal(o Spec) bool {
	return sameSet(s.Tables, o.Tables) && sameSet(s.ExcludeTables, o.ExcludeTables) &&
		sameSet(s.Filters, o.Filters) && sameSet(s.ExcludeColumns, o.ExcludeColumns)
}

func sameSet(a, b []string) bool { return slices.Equal(distinct(a), distinct(b)) }

func distinct(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// Validate checks the syntax, which needs no server.
func (s Spec) Validate() error {
	_, err := s.parse()
	return err
}

// A Selection is a Spec that has been checked against the source.
type Selection struct {
	Spec    Spec              `json:"spec"`
	Include []catalog.Pattern `json:"include,omitempty"`
	Exclude []catalog.Pattern `json:"exclude,omitempty"`
	// Filters and Omit are by the OID of the table that the user named.
	Filters map[uint32]Filter   `json:"filters,omitempty"`
	Omit    map[uint32][]string `json:"omit,omitempty"`
}

// Scope returns what the catalog needs to know of s.
func (s Selection) Scope(streamID string) catalog.Scope {
	return catalog.Scope{
		StreamID: streamID,
		Include:  s.Include,
		Exclude:  s.Exclude,
		Full:     slices.Sorted(maps.Keys(s.Filters)),
		Omit:     s.Omit,
	}
}

// Filter returns the conditions on a table, given it and its partition ancestors.
func (s Selection) Filter(lineage []uint32) Filter {
	var f Filter
	for _, oid := range lineage {
		f = append(f, s.Filters[oid]...)
	}
	return f
}

// A Filter keeps the rows for which all its conditions are true.
type Filter []Condition

// A Condition compares one column with a constant.
type Condition struct {
	Column string `json:"column"`
	// Operator is one of = <> < <= > >=, "IS NULL" and "IS NOT NULL". The
	// remaining fields are for the comparisons.
	Operator string `json:"operator"`
	// Value is the constant as the column's type writes it.
	Value string `json:"value,omitempty"`
	// Schema holds the operator. Left to search_path, a type from an extension
	// could silently be compared as another, such as citext as text.
	Schema string `json:"schema,omitempty"`
	// Base is the type under a domain, in SQL. It is empty for other columns.
	Base string `json:"base,omitempty"`
	// Text says to compare bytes, since collations differ between servers.
	Text bool `json:"text,omitempty"`
}

const (
	isNull    = "IS NULL"
	isNotNull = "IS NOT NULL"
)

// Columns returns the columns that f reads, each once.
func (f Filter) Columns() []string {
	names := make([]string, len(f))
	for i, c := range f {
		names[i] = c.Column
	}
	return distinct(names)
}

// SQL returns f as an expression over bare column names. As in any WHERE
// clause, a row for which it is NULL is outside the filter.
func (f Filter) SQL() string {
	if len(f) == 0 {
		return "true"
	}
	terms := make([]string, len(f))
	for i, c := range f {
		terms[i] = c.sql()
	}
	return "(" + strings.Join(terms, " AND ") + ")"
}

func (c Condition) sql() string {
	column := pg.Ident(c.Column)
	if c.Operator == isNull || c.Operator == isNotNull {
		return column + " " + c.Operator
	}
	if c.Base != "" {
		column += "::" + c.Base
	}
	if c.Text {
		column += ` COLLATE pg_catalog."C"`
	}
	// The constant has no cast, so it follows the column through a change of type.
	return column + " OPERATOR(" + pg.Ident(c.Schema) + "." + c.Operator + ") " + pg.Literal(c.Value)
}
