package dump

import (
	"errors"
	"regexp"
	"strings"
)

var errUnterminated = errors.New("a quoted text or a comment does not end")

// splitLines cuts a script at the line breaks that PostgreSQL's lexer would see
// as plain space. A string, a name, a function body or a comment is never cut,
// so nothing inside one can pass for a line of pg_restore's own.
func splitLines(script string) ([]string, error) {
	var lines []string
	start := 0
	for i := 0; i < len(script); {
		n := tokenLength(script[i:])
		if n < 0 {
			return nil, errUnterminated
		}
		if script[i] == '\n' {
			lines = append(lines, script[start:i])
			start = i + 1
		}
		i += n
	}
	return append(lines, script[start:]), nil
}

var dollarTag = regexp.MustCompile(`^\$(?:[A-Za-z_[:^ascii:]][\w[:^ascii:]]*)?\$`)

// tokenLength measures the token that s begins with; -1 if it does not end.
// It assumes standard_conforming_strings.
func tokenLength(s string) int {
	switch c := s[0]; {
	case c == '\'' || c == '"':
		return delimited(s, s[:1]) // a doubled quote reads as two tokens, which does no harm
	case strings.HasPrefix(s, "E'") || strings.HasPrefix(s, "e'"):
		return escapeString(s)
	case strings.HasPrefix(s, "--"):
		line, _, _ := strings.Cut(s, "\n")
		return len(line)
	case strings.HasPrefix(s, "/*"):
		return blockComment(s)
	case c == '$':
		if tag := dollarTag.FindString(s); tag != "" {
			return delimited(s, tag)
		}
	case startsName(c): // taken whole, since a $ or a final e in it opens nothing
		n := 1
		for n < len(s) && (startsName(s[n]) || s[n] == '$' || '0' <= s[n] && s[n] <= '9') {
			n++
		}
		return n
	}
	return 1
}

func startsName(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || c == '_' || c >= 0x80
}

func delimited(s, mark string) int {
	body := strings.Index(s[len(mark):], mark)
	if body < 0 {
		return -1
	}
	return body + 2*len(mark)
}

func escapeString(s string) int {
	for i := len("E'"); i < len(s); i++ {
		if s[i] == '\\' || strings.HasPrefix(s[i:], "''") {
			i++
		} else if s[i] == '\'' {
			return i + 1
		}
	}
	return -1
}

func blockComment(s string) int {
	depth := 0
	for i := 0; i+1 < len(s); i++ {
		switch s[i : i+2] {
		case "/*":
			depth++
			i++
		case "*/":
			depth--
			i++
			if depth == 0 {
				return i + 1
			}
		}
	}
	return -1
}
