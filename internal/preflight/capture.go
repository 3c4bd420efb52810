package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pgratchet/pgratchet/internal/capture"
	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/report"
)

// checkCapture covers what a stream sets up on the source.
func (c *checker) checkCapture(ctx context.Context) error {
	s := c.source
	if s == nil {
		return nil
	}
	problems, err := capture.Problems(ctx, s.conn, c.Scope, c.objects)
	if err != nil {
		return err
	}
	c.reportOnePerFix(slices.DeleteFunc(problems, func(p *fault.Refusal) bool { return !c.streams() && p.Code != capture.CodeIncomplete }))
	c.reportLeftOut()

	owners, err := capture.CodeOwners(ctx, s.conn, c.objects)
	if err != nil {
		return err
	}
	if len(owners) > 0 {
		c.report(report.Warning, CodeUserCode, "Indexes, generated columns or materialized views call functions that belong to %s. On the target they run with the powers of our role.", some(owners)).
			fix("unless you trust those roles, connect to the target as a role that is not a superuser")
	}
	if !c.streams() {
		return nil
	}

	if !s.MayCreate {
		c.report(report.Blocker, CodePrivilege, "The role %s may not create a publication on the source.", s.User).
			fix("on the source: GRANT CREATE ON DATABASE %s TO %s;", s.Database, s.User)
	}
	// The privilege is checked first, and then the statement fails on its function.
	unfollowed, err := denied(ctx, s.conn, "CREATE EVENT TRIGGER pgratchet_trial ON ddl_command_end EXECUTE FUNCTION pg_catalog.version()")
	if err != nil {
		return err
	}
	triggers := ", with event triggers that record schema changes"
	if unfollowed {
		triggers = ""
		c.report(report.Warning, CodeNoEventTriggers, "The role %s may not create event triggers on the source, so schema changes are not reported as they happen. "+
			"If a published table loses its key, the application's updates and deletes on it fail.", s.User).
			fix("connect as a superuser or as your provider's administrator role, or set REPLICA IDENTITY FULL on a table before dropping its key")
	}
	c.report(report.Warning, CodeSetUnlogged, "PostgreSQL does not let a published table become unlogged: ALTER TABLE ... SET UNLOGGED will fail on the source.").
		fix("leave a table that needs it out with --exclude-table")
	c.report(report.Change, CodeSourceSetUp, "The source gets a replication slot, a publication of the selected tables and a schema pgratchet%s.", triggers).
		fix("pgratchet drop removes them all")
	return c.checkIdentities(ctx)
}

// reportLeftOut names the parts of selected tables, and the views, that go with something that is left out.
func (c *checker) reportLeftOut() {
	var labels []string
	for _, o := range c.objects {
		if o.Unselected && o.Kind != catalog.KindTable && !c.objects[o.Parent].Lacks(0) {
			labels = append(labels, c.objects.Label(o))
		}
	}
	if slices.Sort(labels); len(labels) > 0 {
		c.report(report.Warning, CodeLeftOut, "These need tables, rows or columns that the selection leaves out, and are left out too: %s.", strings.Join(labels, ", ")).
			fix("widen the selection, or create what you need of them on the target")
	}
}

// reportOnePerFix keeps a thousand tables of one owner from making a thousand findings.
func (c *checker) reportOnePerFix(problems []*fault.Refusal) {
	count := map[string]int{}
	for _, p := range problems {
		count[p.Fix]++
	}
	for _, p := range problems {
		n, pending := count[p.Fix]
		if !pending {
			continue
		}
		delete(count, p.Fix)
		if n > 1 {
			p.Cause += fmt.Sprintf(" The same goes for %d more.", n-1)
		}
		c.findings = append(c.findings, Finding{report.Blocker, *p})
	}
}

func (c *checker) checkIdentities(ctx context.Context) error {
	keyless, err := capture.Keyless(ctx, c.Source, c.Scope)
	if len(keyless) > 0 {
		c.report(report.Change, CodeReplicaIdentity, "These tables have no usable key, so they get REPLICA IDENTITY FULL, and their updates and deletes write more WAL: %s.", some(keyless)).
			fix("give them a primary key first; pgratchet drop restores what they had")
	}
	var filtered []string
	for _, t := range c.tables {
		if !t.Unlogged && slices.ContainsFunc(t.Lineage, func(oid uint32) bool { return slices.Contains(c.Scope.Full, oid) }) {
			filtered = append(filtered, t.Ident())
		}
	}
	if len(filtered) > 0 {
		c.report(report.Change, CodeReplicaIdentity, "These tables have a row filter, which needs the whole old row, so they get REPLICA IDENTITY FULL: %s.", some(filtered)).
			fix("pgratchet drop restores what they had")
	}
	return err
}
