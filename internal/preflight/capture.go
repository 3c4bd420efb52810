package preflight

import "context"

// checkCapture covers what a stream sets up on the source.
func (c *checker) checkCapture(context.Context) error {
	if c.source == nil || !c.streams() {
		return nil
	}
	c.report(Change, CodeSourceSetUp, "The source gets a replication slot, a publication of %d tables, a schema pgratchet and, where they are allowed, event triggers that record schema changes.", len(c.tables)).
		fix("pgratchet drop removes them all")
	c.report(Warning, CodeSetUnlogged, "PostgreSQL does not let a published table become unlogged: ALTER TABLE ... SET UNLOGGED will fail on the source.").
		fix("leave a table that needs it out with --exclude-table")
	return nil
}
