package selection

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// parsed is a Spec whose syntax is right.
type parsed struct {
	include, exclude []pattern
	filters          []filter
	columns          []column
}

// An option is the text that something was parsed from, for errors.
type option struct{ flag, text string }

func (o option) errorf(format string, args ...any) error {
	return fault.Usage(o.flag, "%q: %s", o.text, fmt.Sprintf(format, args...))
}

// A pattern is one to three regular expressions: [[database.]schema.]table.
type pattern struct {
	option
	parts []string
}

type filter struct {
	option
	table      []string // [schema.]table
	conditions Filter
}

type column struct {
	option
	table []string // [schema.]table
	name  string
}

func (s Spec) parse() (p parsed, err error) {
	if p.include, err = parseAll(flagTable, s.Tables, parsePattern); err != nil {
		return p, err
	}
	if p.exclude, err = parseAll(flagExcludeTable, s.ExcludeTables, parsePattern); err != nil {
		return p, err
	}
	if p.filters, err = parseAll(flagFilter, s.Filters, parseFilter); err != nil {
		return p, err
	}
	p.columns, err = parseAll(flagExcludeColumn, s.ExcludeColumns, parseColumn)
	return p, err
}

func parseAll[T any](flag string, texts []string, parse func(option) (T, error)) ([]T, error) {
	var all []T
	for _, text := range texts {
		o := option{flag, text}
		if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
			return nil, o.errorf("it is not valid text")
		}
		v, err := parse(o)
		if err != nil {
			return nil, o.errorf("%v", err)
		}
		all = append(all, v)
	}
	return all, nil
}

// parsePattern follows psql's rules. Outside double quotes, letters are folded,
// * and ? are wildcards, a dot separates names, and the rest of the syntax of
// regular expressions applies, but for $ and [], which occur in names.
func parsePattern(o option) (pattern, error) {
	p := pattern{option: o}
	var part strings.Builder
	quoted := false
	for i, text := 0, o.text; i <= len(text); i++ {
		if i == len(text) || !quoted && text[i] == '.' {
			if quoted {
				return p, errors.New("a double quote is not closed")
			}
			if part.Len() == 0 {
				return p, errors.New("a name is empty")
			}
			p.parts = append(p.parts, "^("+part.String()+")$")
			part.Reset()
			continue
		}
		switch char := text[i : i+1]; {
		case quoted && strings.HasPrefix(text[i:], `""`):
			part.WriteString(char)
			i++
		case char == `"`:
			quoted = !quoted
		case quoted || char == "$" || strings.HasPrefix(text[i:], "[]"):
			part.WriteString(regexp.QuoteMeta(char))
		case char == "*":
			part.WriteString(".*")
		case char == "?":
			part.WriteString(".")
		default:
			part.WriteString(fold(char))
		}
	}
	if len(p.parts) > 3 {
		return p, errors.New("it has too many dots; expected [schema.]table")
	}
	return p, nil
}

// fold lowers the case of an unquoted name. Like PostgreSQL, it knows only ASCII.
func fold(name string) string {
	b := []byte(name)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] += 'a' - 'A'
		}
	}
	return string(b)
}

func token(expr string) *regexp.Regexp { return regexp.MustCompile(`^\s*(` + expr + `)\s*`) }

var (
	bareName     = token(`[A-Za-z_[:^ascii:]][\w$[:^ascii:]]*`)
	quotedName   = token(`"(?:[^"]|"")+"`)
	dot          = token(`\.`)
	colon        = token(`:`)
	and          = token(`(?i:and)\b`)
	comparison   = token(`<>|!=|<=|>=|=|<|>`)
	nullTest     = token(`(?i:is\s+null)\b`)
	notNullTest  = token(`(?i:is\s+not\s+null)\b`)
	quotedString = token(`'(?:[^']|'')*'`)
	bareLiteral  = token(`[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?\b|(?i:true|false)\b`)
)

// A scanner holds the text that is not read yet.
type scanner struct{ rest string }

// take consumes a token and returns it, or returns "" if something else is next.
func (s *scanner) take(token *regexp.Regexp) string {
	m := token.FindStringSubmatch(s.rest)
	if m == nil {
		return ""
	}
	s.rest = s.rest[len(m[0]):]
	return m[1]
}

func (s *scanner) expected(what string) error {
	if s.rest == "" {
		return fmt.Errorf("expected %s at the end", what)
	}
	return fmt.Errorf("expected %s at %q", what, s.rest)
}

func unquote(token string) string {
	quote := token[:1]
	return strings.ReplaceAll(token[1:len(token)-1], quote+quote, quote)
}

// names reads between least and most names with dots between them.
func (s *scanner) names(least, most int, what string) ([]string, error) {
	start := *s
	var names []string
	for more := true; more; more = s.take(dot) != "" {
		if name := s.take(bareName); name != "" {
			names = append(names, fold(name))
		} else if name := s.take(quotedName); name != "" {
			names = append(names, unquote(name))
		} else {
			return nil, start.expected(what)
		}
	}
	if len(names) < least || len(names) > most {
		return nil, start.expected(what)
	}
	return names, nil
}

func parseColumn(o option) (column, error) {
	s := scanner{o.text}
	names, err := s.names(2, 3, "[schema.]table.column")
	if err != nil {
		return column{}, err
	}
	if s.rest != "" {
		return column{}, s.expected("nothing more")
	}
	return column{o, names[:len(names)-1], names[len(names)-1]}, nil
}

func parseFilter(o option) (f filter, err error) {
	f.option = o
	s := scanner{o.text}
	if f.table, err = s.names(1, 2, "[schema.]table"); err != nil {
		return f, err
	}
	if s.take(colon) == "" {
		return f, s.expected("a colon after the table's name")
	}
	for more := true; more; more = s.take(and) != "" {
		c, err := s.condition()
		if err != nil {
			return f, err
		}
		f.conditions = append(f.conditions, c)
	}
	if s.rest != "" {
		return f, s.expected("AND or nothing more")
	}
	return f, nil
}

func (s *scanner) condition() (Condition, error) {
	names, err := s.names(1, 1, "a column")
	if err != nil {
		return Condition{}, err
	}
	c := Condition{Column: names[0]}
	switch {
	case s.take(nullTest) != "":
		c.Operator = isNull
		return c, nil
	case s.take(notNullTest) != "":
		c.Operator = isNotNull
		return c, nil
	}
	if c.Operator = strings.Replace(s.take(comparison), "!=", "<>", 1); c.Operator == "" {
		return c, s.expected("=, <>, <, <=, >, >=, IS NULL or IS NOT NULL")
	}
	if text := s.take(quotedString); text != "" {
		c.Value = unquote(text)
	} else if c.Value = fold(s.take(bareLiteral)); c.Value == "" {
		return c, s.expected("a number, a 'string', true or false")
	}
	return c, nil
}
