package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/pgratchet/pgratchet/report"
)

// printResult prints a command's result: as JSON, or as render words it.
func printResult[Result any](a *app, result Result, render func(*text, Result)) error {
	a.stderr.endBar()
	if a.json {
		return printJSON(a.stdout, result)
	}
	var t text
	render(&t, result)
	return t.writeTo(a.stdout)
}

func printJSON[Value any](out io.Writer, value Value) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// A text is output for a person. All of it passes through line, so no name in
// a database can send a command to the terminal, or forge a line of its own.
type text struct{ b strings.Builder }

func (t *text) line(format string, args ...any) {
	t.b.WriteString(escape(fmt.Sprintf(format, args...)))
	t.b.WriteByte('\n')
}

func (t *text) gap() { t.b.WriteByte('\n') }

// paragraph writes a body of several lines: the first after lead, and the rest aligned with it.
func (t *text) paragraph(lead, body string) {
	for line := range strings.SplitSeq(strings.TrimRight(body, "\n"), "\n") {
		t.line("%s%s", lead, strings.ReplaceAll(line, "\t", "  "))
		lead = strings.Repeat(" ", len(lead))
	}
}

func (t *text) problem(lead, cause, fix string) {
	t.paragraph(lead, cause)
	if fix != "" {
		t.paragraph(strings.Repeat(" ", len(lead))+"Fix: ", fix)
	}
}

// list writes a heading and its items, or nothing if there are none.
func (t *text) list(heading string, items []string) {
	if len(items) == 0 {
		return
	}
	t.gap()
	t.line("%s:", heading)
	for _, item := range items {
		t.line("  %s", item)
	}
}

func (t *text) advice(advice []report.Advice) {
	if len(advice) == 0 {
		return
	}
	t.gap()
	t.line("The application may not work on the target until you mend these there:")
	for _, item := range advice {
		t.problem("  - ", item.Problem, item.SQL)
	}
}

func (t *text) writeTo(out io.Writer) error {
	_, err := io.WriteString(out, t.b.String())
	return err
}

// escape spells out whatever a terminal would not show as itself.
func escape(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, width := utf8.DecodeRuneInString(s)
		char := s[:width]
		if !strconv.IsGraphic(r) || r == utf8.RuneError {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		b.WriteString(char)
		s = s[width:]
	}
	return b.String()
}

func byteCount(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// count gives "1 table" or "5,000 tables".
func count[N int | int64](n N, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(int(n), noun, "")
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

func differences(list []report.Difference) []string {
	var lines []string
	for _, d := range list {
		lines = append(lines, d.Object+": "+d.Detail)
	}
	return lines
}
