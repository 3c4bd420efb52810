// Package dump reads a database's schema as a list of SQL entries.
//
// pg_dump alone knows how to write every object, so it does. But pg_restore
// only prints the archive, and the caller runs the entries on its own
// connections: they then count against the budget, can be left out one by one,
// and commit together with the record that they are done.
package dump

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
)

// CodeFailed reports that pg_dump failed in a way that a rerun would repeat.
const CodeFailed fault.Code = "pg_dump_failed"

// Options say what to dump.
type Options struct {
	// Snapshot is an exported snapshot to read the catalog in, or "".
	Snapshot string
	// NoOwner leaves out owners and grants.
	NoOwner bool
	// ExcludeTables are quoted, qualified names of tables that are neither
	// locked nor dumped. Views and foreign keys that refer to them still are.
	ExcludeTables []string
}

// An Entry is one object, or one property of it such as its grants.
type Entry struct {
	ID int
	// Post says that the entry belongs after the rows.
	Post bool
	// Class and OID identify the object on the source. Both are 0 for a
	// property, which depends on its object.
	Class, OID uint32
	// Kind is pg_dump's word, such as TABLE, FK CONSTRAINT or ACL.
	Kind string
	// Schema, Name and Owner are labels: unquoted, with spaces for line breaks.
	Schema, Name, Owner string
	// Tablespace is where the source keeps the object. SQL does not mention it.
	Tablespace string
	// DependsOn holds IDs, not all of which need be in the dump.
	DependsOn []int
	// SQL is zero or more statements, to be sent together on a pinned session.
	SQL string
}

// ownTrigger matches the triggers that some stream has put on the source.
var ownTrigger = regexp.MustCompile(`^CREATE (EVENT |CONSTRAINT )?TRIGGER "?pgratchet(?s:.*) EXECUTE FUNCTION pgratchet\.`)

// Schema dumps the database of host, on one connection, and returns the entries
// in an order in which they can be run. It leaves out publications,
// subscriptions and pgratchet's own objects.
func (t Tools) Schema(ctx context.Context, host pg.Host, o Options) ([]Entry, error) {
	args := []string{
		"--format=custom", "--compress=0", "--schema-only", "--encoding=UTF8", "--no-password",
		"--no-publications", "--no-subscriptions", "--exclude-schema=pgratchet",
		// Below the default deadlock_timeout: in a deadlock, we give way first.
		"--lock-wait-timeout=900",
	}
	if o.Snapshot != "" {
		args = append(args, "--snapshot="+o.Snapshot)
	}
	for _, table := range o.ExcludeTables {
		args = append(args, "--exclude-table="+table)
	}
	archive, err := run(ctx, host.Command(ctx, filepath.Join(t.Dir, "pg_dump"), args...))
	if err != nil {
		return nil, err
	}
	entries, err := t.read(ctx, archive, o.NoOwner)
	return Without(entries, func(e Entry) bool { return ownTrigger.MatchString(e.SQL) }), err
}

// read has pg_restore print an archive. Given no database, it connects to none.
func (t Tools) read(ctx context.Context, archive []byte, noOwner bool) ([]Entry, error) {
	restore := func(args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, filepath.Join(t.Dir, "pg_restore"), append(args, "--file=-")...)
		cmd.Stdin = bytes.NewReader(archive)
		out, err := run(ctx, cmd)
		return string(out), err
	}
	listing, err := restore("--list")
	if err != nil {
		return nil, err
	}
	labels := parseListing(listing)
	var entries []Entry
	for _, section := range []string{"pre-data", "post-data"} {
		args := []string{"--verbose", "--section=" + section}
		if noOwner {
			args = append(args, "--no-owner", "--no-acl")
		}
		script, err := restore(args...)
		if err != nil {
			return nil, err
		}
		part, err := parseScript(script, labels, section == "post-data")
		if err != nil {
			return nil, fmt.Errorf("reading the output of pg_restore %d: %w", t.Major, err)
		}
		entries = append(entries, part...)
	}
	return entries, nil
}

// pg_dump reports no SQLSTATE, so its failures are sorted by their text.
var (
	lastingFailure = regexp.MustCompile(`permission denied|authentication failed|no password supplied|pg_hba\.conf|certificate|private key`)
	passingFailure = regexp.MustCompile(`(?i)LOCK TABLE|connection|could not (connect|translate host|receive|send)|SSL SYSCALL|` +
		`snapshot|conflict with recovery|canceling statement|deadlock detected|cache lookup failed|could not open relation`)
)

func run(ctx context.Context, cmd *exec.Cmd) ([]byte, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	cmd.Env = append(cmd.Environ(), "LC_ALL=C")
	out, err := cmd.Output()
	if err == nil {
		return out, nil
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// The text may end with a statement that names every table.
	message := fmt.Sprintf("%s failed (%v): %.1000s", cmd.Path, err, strings.TrimSpace(stderr.String()))
	exit, ran := errors.AsType[*exec.ExitError](err)
	if killed := ran && !exit.Exited(); killed || passingFailure.MatchString(message) && !lastingFailure.MatchString(message) {
		return nil, retry.Transient(errors.New(message))
	}
	return nil, fault.Refuse(CodeFailed, "%s", message).Because(err).
		WithFix("mend what it reports; the role needs SELECT on every table that is not excluded")
}

// Without returns entries less those that match, and less all that depend on
// those, directly or not.
func Without(entries []Entry, match func(Entry) bool) []Entry {
	dependents := map[int][]int{}
	var pending []int
	for _, e := range entries {
		for _, id := range e.DependsOn {
			dependents[id] = append(dependents[id], e.ID)
		}
		if match(e) {
			pending = append(pending, e.ID)
		}
	}
	removed := map[int]bool{}
	for i := 0; i < len(pending); i++ {
		if id := pending[i]; !removed[id] {
			removed[id] = true
			pending = append(pending, dependents[id]...)
		}
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return removed[e.ID] })
}
