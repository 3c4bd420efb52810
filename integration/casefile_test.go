package integration

import (
	_ "embed"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed testdata/exercise.sql
var exerciseSQL string

const bigSQL = `CREATE FUNCTION big(n int) RETURNS text LANGUAGE sql
	AS $$ SELECT string_agg(md5(i::text), '' ORDER BY i) FROM generate_series(1, n) i $$`

// A sqlCase is one case of a file in the format of testdata/README.md.
type sqlCase struct {
	name                           string
	muted                          bool
	since                          int
	extension                      string
	sourceDatabase, targetDatabase string
	setup, target, stream          []string
}

func readCases(t *testing.T, path string) []sqlCase {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	var cases []sqlCase
	for _, text := range strings.Split(string(content), "\n-- case: ")[1:] {
		cases = append(cases, parseCase(t, strings.Replace(text, "-- exercise\n", exerciseSQL, 1)))
	}
	require.NotEmpty(t, cases, path)
	return cases
}

func parseCase(t *testing.T, text string) sqlCase {
	t.Helper()
	name, body, _ := strings.Cut(text, "\n")
	c := sqlCase{name: name, setup: []string{bigSQL}}
	section, statement := &c.setup, ""
	for line := range strings.Lines(body) {
		directive, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		switch directive {
		case "-- target":
			section = &c.target
		case "-- stream":
			section = &c.stream
		case "-- muted":
			c.muted = true
		case "-- since":
			var err error
			c.since, err = strconv.Atoi(value)
			require.NoError(t, err, name)
		case "-- extension":
			c.extension = value
		case "-- source database":
			c.sourceDatabase = value
		case "-- target database":
			c.targetDatabase = value
		default:
			statement += line
			if strings.HasSuffix(line, ";\n") && strings.Count(statement, "$$")%2 == 0 {
				*section, statement = append(*section, statement), ""
			}
		}
	}
	require.Empty(t, strings.TrimSpace(statement), "%s: unfinished statement", name)
	require.NotEmpty(t, c.stream, "%s: nothing to stream", name)
	return c
}
