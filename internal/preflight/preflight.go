// Package preflight finds all that stands in the way of a copy or a stream, in
// one run, before anything is changed.
//
// Managed services grant powers in ways that role flags do not show, so a power
// is tested by using it, in a transaction that is rolled back.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/report"
)

// A checker is one run. Each step may use what the earlier ones have read.
type checker struct {
	Input
	source, target *server // nil if unreachable or too old

	objects        catalog.Catalog // the source's
	tables         []catalog.Table
	configurations []catalog.Configuration
	absent         []catalog.Table      // those of tables that the target lacks
	present        map[catalog.Ref]bool // the others

	findings []Finding
}

// Run returns the findings, gravest first. An error means that a check could
// not be made, never that one failed.
func Run(ctx context.Context, in Input) ([]Finding, error) {
	c := &checker{Input: in, present: map[catalog.Ref]bool{}}
	steps := []func(context.Context) error{c.readServers, c.checkServers, c.checkPowers}
	if in.Mode != ExistingStream {
		steps = []func(context.Context) error{c.readServers, c.checkDistinct, c.checkServers, c.checkPowers,
			c.checkSourceTables, c.checkLargeObjects, c.checkWALCap, c.checkCapture, c.checkTargetTables, c.checkShares, c.checkSchema}
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, fmt.Errorf("preflight: %w", err)
		}
	}
	order := []report.Level{report.Blocker, report.Warning, report.Change}
	slices.SortStableFunc(c.findings, func(a, b Finding) int {
		return cmp.Compare(slices.Index(order, a.Level), slices.Index(order, b.Level))
	})
	return c.findings, nil
}

func (c *checker) streams() bool { return c.Mode != CopyOnly }
func (c *checker) copies() bool  { return c.Mode == NewStream || c.Mode == CopyOnly }

// report adds a finding. The caller finishes it with fix, before adding another.
func (c *checker) report(level report.Level, code fault.Code, format string, args ...any) *Finding {
	c.findings = append(c.findings, Finding{level, *fault.Refuse(code, format, args...)})
	return &c.findings[len(c.findings)-1]
}

func (f *Finding) fix(format string, args ...any) { f.Fix = fmt.Sprintf(format, args...) }

// denied runs sql, undoes it, and reports whether it failed for want of a
// privilege. Any other complaint of the server's is no answer to that question.
func denied(ctx context.Context, conn *pgx.Conn, sql string) (bool, error) {
	tried := pg.Exec(ctx, conn, "BEGIN; SET LOCAL lock_timeout = '100ms'; "+sql+"\n; ROLLBACK")
	if tried == nil {
		return false, nil
	}
	if err := pg.Exec(ctx, conn, "ROLLBACK"); err != nil {
		return false, errors.Join(tried, err)
	}
	return pg.State(tried) == pgerrcode.InsufficientPrivilege, nil
}

// some lists names for a cause. Only a fix needs to have them all.
func some(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// each writes one statement for each name.
func each(format string, names []string) string {
	statements := make([]string, len(names))
	for i, name := range names {
		statements[i] = fmt.Sprintf(format, name)
	}
	return strings.Join(statements, " ")
}

func idents(tables []catalog.Table) []string {
	names := make([]string, len(tables))
	for i, t := range tables {
		names[i] = t.Ident()
	}
	return names
}

func oidsOf(tables []catalog.Table) []uint32 {
	oids := make([]uint32, len(tables))
	for i, t := range tables {
		oids[i] = t.OID
	}
	return oids
}
