package preflight

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/snapshot"
	"github.com/pgratchet/pgratchet/report"
)

var (
	//go:embed source_tables.sql
	sourceTablesSQL string
	//go:embed target_tables.sql
	targetTablesSQL string
)

func (c *checker) checkSourceTables(ctx context.Context) (err error) {
	s := c.source
	if s == nil {
		return nil
	}
	if c.objects, err = catalog.Describe(ctx, s.conn, c.Scope); err != nil {
		return err
	}
	c.tables = c.objects.Tables()

	oids, err := c.readConfigurations(ctx)
	if err != nil {
		return err
	}
	for _, o := range c.objects {
		if !o.Unselected && (o.Kind == catalog.KindTable || o.Kind == catalog.KindSequence) {
			oids = append(oids, o.OID)
		}
	}
	var closed, unreadable, secured, hashed, hashedText []string
	if err := s.conn.QueryRow(ctx, sourceTablesSQL, oids).Scan(&closed, &unreadable, &secured, &hashed, &hashedText); err != nil {
		return err
	}
	if len(closed) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not use these schemas on the source: %s.", s.User, some(closed)).
			fix("on the source: GRANT USAGE ON SCHEMA %s TO %s;", strings.Join(closed, ", "), s.User)
	}
	if len(unreadable) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not read these tables or sequences on the source: %s.", s.User, some(unreadable)).
			fix("on the source: GRANT SELECT ON %s TO %s;", strings.Join(unreadable, ", "), s.User)
	}
	c.reportRowSecurity(s, secured)
	if len(hashed) > 0 && c.copies() {
		c.report(report.Blocker, CodeHashedEnum, "These tables are partitioned by the hash of an enum, which differs on the target, so their rows would belong in other partitions: %s.", some(hashed)).
			fix("partition them by LIST, or leave them out with --exclude-table, or start from a physical backup with --from-slot")
	}
	if t := c.target; len(hashedText) > 0 && t != nil && t.Encoding != s.Encoding {
		c.report(report.Warning, CodeEncoding, "These tables are partitioned by the hash of text, which differs between %s and %s, so a key outside ASCII will stop the work: %s.", s.Encoding, t.Encoding, some(hashedText)).
			fix("create the target with the source's encoding, or leave them out with --exclude-table")
	}

	unlogged := slices.DeleteFunc(slices.Clone(c.tables), func(t catalog.Table) bool { return !t.Unlogged })
	if len(unlogged) > 0 && c.streams() {
		c.report(report.Warning, CodeUnlogged, "Unlogged tables write no WAL, so their changes are not streamed: %s.", some(idents(unlogged))).
			fix("to stream them, on the source: %s", each("ALTER TABLE %s SET LOGGED;", idents(unlogged)))
	}
	return nil
}

func (c *checker) reportRowSecurity(s *server, tables []string) {
	if len(tables) > 0 {
		c.report(report.Blocker, CodeRowSecurity, "On the %s, row-level security would hide rows from %s in %s.", s.side, s.User, some(tables)).
			fix("on the %s: ALTER ROLE %s BYPASSRLS;", s.side, s.User)
	}
}

// checkLargeObjects opens one object for each combination of owner and grants.
func (c *checker) checkLargeObjects(ctx context.Context) error {
	s := c.source
	if s == nil || !c.copies() || !c.Scope.TakesLargeObjects() {
		return nil
	}
	samples, err := pg.Collect[struct {
		OID   uint32
		Owner string
	}](ctx, s.conn, "SELECT min(oid), lomowner::regrole::text FROM pg_largeobject_metadata GROUP BY lomowner, lomacl::text ORDER BY 2")
	if err != nil {
		return err
	}
	var owners []string
	for _, sample := range samples {
		if no, err := denied(ctx, s.conn, fmt.Sprintf("SELECT lo_get(%d, 0, 0)", sample.OID)); err != nil {
			return err
		} else if no {
			owners = append(owners, sample.Owner)
		}
	}
	if owners = slices.Compact(owners); len(owners) > 0 {
		c.report(report.Blocker, snapshot.CodeLargeObjectDenied, "The role %s may not read all the source's large objects that belong to %s.", s.User, some(owners)).
			fix("on the source: GRANT %s TO %s; or GRANT SELECT ON LARGE OBJECT for each", strings.Join(owners, ", "), s.User)
	}
	return nil
}

// A targetTable is a row of target_tables.sql.
type targetTable struct {
	Exists, Partitioned, Writable, Secured bool
	Columns, Generated                     []string
}

// checkTargetTables covers the tables that the target has already.
func (c *checker) checkTargetTables(ctx context.Context) error {
	t := c.target
	if t == nil {
		return nil
	}
	schemas, names := make([]string, len(c.tables)), make([]string, len(c.tables))
	for i, table := range c.tables {
		schemas[i], names[i] = table.Schema, table.Name
	}
	found, err := pg.Collect[targetTable](ctx, t.conn, targetTablesSQL, schemas, names)
	if err != nil {
		return err
	}

	var barred, secured, rounding, readable []string
	for i, table := range c.tables {
		switch there := found[i]; {
		case !there.Exists:
			c.absent = append(c.absent, table)
			continue
		case !there.Writable:
			barred = append(barred, table.Ident())
		case there.Secured:
			secured = append(secured, table.Ident())
		case there.Partitioned:
			readable = append(readable, table.Ident())
		default:
			readable = append(readable, "ONLY "+table.Ident())
		}
		c.present[catalog.Relation(table.OID)] = true
		if found[i].Writable {
			fixes, err := c.rounding(ctx, table)
			if err != nil {
				return err
			}
			rounding = append(rounding, fixes...)
		}
	}
	if len(rounding) > 0 {
		c.findings = append(c.findings, Finding{report.Blocker, *snapshot.RefuseRounding(rounding)})
	}
	if len(barred) > 0 {
		c.report(report.Blocker, CodePrivilege, "The role %s may not read and write these tables on the target: %s.", t.User, some(barred)).
			fix("on the target: GRANT ALL ON %s TO %s; and USAGE on their schemas", strings.Join(barred, ", "), t.User)
	}
	c.reportRowSecurity(t, secured)
	c.checkShapes(found)
	if c.copies() {
		return c.checkEmpty(ctx, readable)
	}
	if len(c.absent) > 0 {
		c.report(report.Blocker, CodeTargetTableAbsent, "A stream from an existing slot copies nothing, but the target lacks %s.", some(idents(c.absent))).
			fix("seed the target from a backup that has them, or leave them out with --exclude-table")
	}
	return nil
}

// checkShapes covers the tables that cannot take the source's rows. found matches c.tables.
func (c *checker) checkShapes(found []targetTable) {
	var lacking, generated, partitioned []string
	for i, table := range c.tables {
		there := found[i]
		if there.Partitioned && c.streams() {
			partitioned = append(partitioned, table.Ident())
		}
		for _, column := range table.Columns {
			switch present := slices.Contains(there.Columns, column.Name); {
			case !there.Exists || column.Omitted:
			case !present && !column.Generated:
				lacking = append(lacking, table.Ident()+" ADD "+pg.Ident(column.Name)+" "+column.Type)
			case present && column.Generated != slices.Contains(there.Generated, column.Name):
				generated = append(generated, pg.Ident(table.Schema, table.Name, column.Name))
			}
		}
	}
	if len(lacking) > 0 {
		c.report(report.Blocker, snapshot.CodeTargetDiffers, "The target's tables lack %d of the source's columns.", len(lacking)).
			fix("leave them out with --exclude-column, or on the target: %s", each("ALTER TABLE %s;", lacking))
	}
	if len(generated) > 0 {
		c.report(report.Blocker, snapshot.CodeTargetDiffers, "These columns are generated on one side only, so their values would not be carried: %s.", some(generated)).
			fix("define them on the target as they are on the source, or leave them out with --exclude-column")
	}
	if len(partitioned) > 0 {
		c.report(report.Blocker, snapshot.CodeTargetDiffers, "These tables are partitioned on the target only, which a stream cannot write to: %s.", some(partitioned)).
			fix("make them plain tables there, or leave them out with --exclude-table; pgratchet copy can fill them")
	}
}

// rounding returns the statements that keep a table on the target from rounding values.
func (c *checker) rounding(ctx context.Context, table catalog.Table) ([]string, error) {
	t := snapshot.Table{Schema: table.Schema, Name: table.Name}
	for _, column := range table.Columns {
		if !column.Omitted && !column.Generated {
			t.Columns = append(t.Columns, column.Name)
		}
	}
	from, err := snapshot.Describe(ctx, c.Source, t)
	if pg.State(err) == pgerrcode.InsufficientPrivilege { // reported with the source's tables
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	to, err := snapshot.Describe(ctx, c.Target, t)
	return snapshot.Rounding(t, from, to), err
}

// checkEmpty takes tables as FROM and TRUNCATE do.
func (c *checker) checkEmpty(ctx context.Context, tables []string) error {
	var filled, names []string
	for chunk := range slices.Chunk(tables, 50) { // few enough for the server's table of locks
		probes := make([]string, len(chunk))
		for i, table := range chunk {
			probes[i] = fmt.Sprintf("(SELECT %d FROM %s LIMIT 1)", i, table)
		}
		hits, err := pg.Column[int](ctx, c.Target, strings.Join(probes, " UNION ALL "))
		if err != nil {
			return err
		}
		for _, i := range hits {
			filled, names = append(filled, chunk[i]), append(names, strings.TrimPrefix(chunk[i], "ONLY "))
		}
	}
	if len(filled) > 0 {
		c.report(report.Blocker, CodeTargetNotEmpty, "These tables on the target already hold rows: %s.", some(names)).
			fix("use an empty database, or leave them out with --exclude-table, or, if their rows can go, on the target: TRUNCATE %s;", strings.Join(filled, ", "))
	}
	return nil
}
