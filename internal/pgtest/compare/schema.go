package compare

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// A Schema is the paragraphs of a dump, which are mostly one statement each.
type Schema []string

var (
	// dumpNoise is what differs between two dumps of one database.
	dumpNoise   = regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*)\n`)
	notNullName = regexp.MustCompile(` CONSTRAINT ("[^"]*"|\S+) NOT NULL`)
	// unreplicated is what a stream adds to a side by design, and the schema
	// public, whose owner and grants depend on the version that ran initdb.
	unreplicated = regexp.MustCompile(`^((CREATE|ALTER|COMMENT ON) EVENT TRIGGER pgratchet|ALTER TABLE ONLY .* REPLICA IDENTITY FULL;$|(ALTER|GRANT .* ON|REVOKE .* ON) SCHEMA public )`)
)

// Dump reads a database's schema with the given pg_dump. The URL must have no password.
func Dump(ctx context.Context, pgDump, url string) (Schema, error) {
	cmd := exec.CommandContext(ctx, pgDump, "--schema-only", "--encoding=UTF8", "--exclude-schema=pgratchet",
		"--no-publications", "--no-subscriptions", "--dbname", url)
	cmd.Env = append(os.Environ(), "PGOPTIONS=-c standard_conforming_strings=on -c quote_all_identifiers=off -c bytea_output=hex -c TimeZone=UTC")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("pg_dump: %w: %s", err, &stderr)
	}
	var schema Schema
	for paragraph := range strings.SplitSeq(dumpNoise.ReplaceAllString(string(out), ""), "\n\n") {
		if paragraph = strings.Trim(paragraph, "\n"); paragraph != "" && !unreplicated.MatchString(paragraph) {
			schema = append(schema, paragraph)
		}
	}
	return schema, nil
}

// WithoutNotNullNames drops the names that version 18 gives NOT NULL constraints, since earlier ones have none.
func (s Schema) WithoutNotNullNames() Schema {
	return strings.Split(notNullName.ReplaceAllString(s.SQL(), " NOT NULL"), "\n\n")
}

// SQL returns a script that recreates the schema.
func (s Schema) SQL() string { return strings.Join(s, "\n\n") }

// Schemas returns nil if two dumps have the same statements, in any order.
func Schemas(source, target Schema) error {
	if slices.Equal(slices.Sorted(slices.Values(source)), slices.Sorted(slices.Values(target))) {
		return nil
	}
	return fmt.Errorf("%w in schema:%s", ErrDiffer, surplus(source, target))
}
