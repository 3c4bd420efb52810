package dump

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// parseListing returns, by entry, the "KIND schema name owner" of pg_restore --list.
func parseListing(listing string) map[int]string {
	labels := map[int]string{}
	for line := range strings.SplitSeq(listing, "\n") {
		if fields := strings.SplitN(line, " ", 4); len(fields) == 4 {
			if id, err := strconv.Atoi(strings.TrimSuffix(fields[0], ";")); err == nil {
				labels[id] = fields[3]
			}
		}
	}
	return labels
}

// storesRows matches the kinds of entry that take a table access method.
var storesRows = regexp.MustCompile(`^(TABLE|MATERIALIZED VIEW)$`)

// parseScript cuts the output of pg_restore --verbose into entries. What comes
// before the first is settings, which our sessions have pinned already and of
// which an older target may not know all.
func parseScript(script string, labels map[int]string, post bool) ([]Entry, error) {
	lines, err := splitLines(script)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(lines, "SET standard_conforming_strings = on;") {
		return nil, errors.New("its strings are not standard conforming")
	}
	var (
		entries      []Entry
		bodies       [][]string // by entry
		accessMethod string     // printed only when it changes, and ahead of the header
	)
	for _, line := range lines {
		last := len(entries) - 1
		if strings.HasPrefix(line, "-- TOC entry ") {
			e := Entry{Post: post}
			if _, err := fmt.Sscanf(line, "-- TOC entry %d (class %d OID %d)", &e.ID, &e.Class, &e.OID); err != nil {
				return nil, fmt.Errorf("header %q: %w", line, err)
			}
			entries, bodies = append(entries, e), append(bodies, nil)
		} else if method, ok := strings.CutPrefix(line, "SET default_table_access_method = "); ok {
			accessMethod = method
		} else if last < 0 || line == "" || line[0] == '\\' || strings.HasPrefix(line, "SET default_tablespace = ") {
			continue
		} else if !strings.HasPrefix(line, "--") {
			if bodies[last] == nil && accessMethod != "" && storesRows.MatchString(entries[last].Kind) {
				bodies[last] = []string{"SET LOCAL default_table_access_method = " + accessMethod}
			}
			bodies[last] = append(bodies[last], asRole(line))
		} else if err := entries[last].readHeader(line, labels); err != nil {
			return nil, fmt.Errorf("header %q: %w", line, err)
		}
	}
	for i := range entries {
		entries[i].SQL = strings.Join(bodies[i], "\n")
	}
	return entries, nil
}

// asRole rewrites the way that pg_dump acts as another grantor, which only a
// superuser may use, to one that is open to the grantor's members too.
func asRole(line string) string {
	if role, ok := strings.CutPrefix(line, "SET SESSION AUTHORIZATION "); ok {
		return "SET LOCAL ROLE " + role
	}
	if line == "RESET SESSION AUTHORIZATION;" {
		return "RESET ROLE;"
	}
	return line
}

// readHeader takes what a comment line says of e.
func (e *Entry) readHeader(line string, labels map[int]string) error {
	if ids, ok := strings.CutPrefix(line, "-- Dependencies:"); ok {
		for field := range strings.FieldsSeq(ids) {
			id, err := strconv.Atoi(field)
			if err != nil {
				return err
			}
			e.DependsOn = append(e.DependsOn, id)
		}
	}
	header, ok := strings.CutPrefix(line, "-- Name: ")
	if !ok {
		return nil
	}
	// A name may hold the separators. The listing has the same fields in
	// another order, and the right way to cut is the one that agrees with it.
	for name, rest := range cuts(header, "; Type: ") {
		kind, rest, _ := strings.Cut(rest, "; Schema: ")
		for schema, rest := range cuts(rest, "; Owner: ") {
			if strings.HasPrefix(labels[e.ID], kind+" "+schema+" "+name+" ") {
				owner, tablespace, _ := strings.Cut(rest, "; Tablespace: ")
				e.Kind, e.Schema, e.Name, e.Owner, e.Tablespace = kind, unlessDash(schema), name, unlessDash(owner), tablespace
				return nil
			}
		}
	}
	return errors.New("it is not in the archive's listing")
}

// cuts yields each way to cut s in two around sep.
func cuts(s, sep string) iter.Seq2[string, string] {
	return func(yield func(before, after string) bool) {
		for i := range len(s) {
			if after, ok := strings.CutPrefix(s[i:], sep); ok && !yield(s[:i], after) {
				return
			}
		}
	}
}

// unlessDash undoes pg_restore's way of writing that there is no value.
func unlessDash(field string) string {
	if field == "-" {
		return ""
	}
	return field
}
