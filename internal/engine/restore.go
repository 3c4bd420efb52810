package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/dump"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/retry"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/report"
)

// readSchema describes and dumps the schema that v sees.
func (s *session) readSchema(ctx context.Context, v view) (*firstView, error) {
	tools, err := dump.Find(ctx, s.sourceMajor, pg.Major(s.targetControl.conn.PgConn()))
	if err != nil {
		return nil, err
	}
	first := &firstView{view: v}
	options := dump.Options{Snapshot: v.Name, NoOwner: s.stream.Settings.NoOwner}
	dumped := sync.OnceValues(func() ([]dump.Entry, error) { return tools.Schema(ctx, s.sourceHost, options) })
	// With no table to keep pg_dump away from, it need not wait for the description.
	whole := len(s.scope().Include)+len(s.scope().Exclude) == 0
	if whole {
		var dumping sync.WaitGroup
		dumping.Go(func() { _, _ = dumped() })
		defer dumping.Wait()
	}
	var unselected []catalog.Ref
	err = s.sources.With(ctx, "catalog", func(ctx context.Context, conn *pgx.Conn) error {
		return pg.InSnapshot(ctx, conn, v.Name, func() (err error) {
			if first.fingerprint, err = catalog.Fingerprint(ctx, conn); err != nil {
				return err
			}
			if first.catalog, err = catalog.Describe(ctx, conn, s.scope()); err != nil {
				return err
			}
			unselected, err = first.catalog.Unselected(ctx, conn)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	without := map[catalog.Ref]bool{}
	for _, ref := range unselected {
		if without[ref] = true; !whole && first.catalog[ref] != nil && first.catalog[ref].Kind == catalog.KindTable {
			options.ExcludeTables = append(options.ExcludeTables, pg.Ident(first.catalog[ref].Schema, first.catalog[ref].Name))
		}
	}
	entries, dumpErr := dumped()
	first.entries = dump.Without(entries, func(e dump.Entry) bool { return without[catalog.Ref{Class: e.Class, OID: e.OID}] })

	// The server deparses definitions from its current catalog, whatever the
	// snapshot. They are the snapshot's only if nothing has changed since.
	after, err := s.fingerprintAside(ctx)
	if err != nil || after == first.fingerprint {
		return first, errors.Join(dumpErr, err)
	}
	now, err := s.describeSource(ctx, "")
	if err == nil && len(catalog.Compare(first.catalog, now, true)) > 0 {
		return nil, retry.Transient(errors.New("the source's schema changed while it was being read"))
	}
	return first, errors.Join(dumpErr, err)
}

// fingerprintAside does not use the control connection, which may be holding a snapshot.
func (s *session) fingerprintAside(ctx context.Context) (fingerprint string, err error) {
	err = s.sources.With(ctx, "catalog", func(ctx context.Context, conn *pgx.Conn) error {
		fingerprint, err = catalog.Fingerprint(ctx, conn)
		return err
	})
	return fingerprint, err
}

// existingTables returns the source OIDs of the dumped tables that the target already has.
func existingTables(ctx context.Context, target *pgx.Conn, entries []dump.Entry) ([]uint32, error) {
	var oids []uint32
	var idents []string
	for _, e := range entries {
		if e.Kind == "TABLE" {
			oids, idents = append(oids, e.OID), append(idents, pg.Ident(e.Schema, e.Name))
		}
	}
	return pg.Column[uint32](ctx, target, "SELECT oid FROM unnest($1::oid[], $2::text[]) AS t (oid, ident) WHERE to_regclass(ident) IS NOT NULL", oids, idents)
}

// ownEntries leaves out the tables that the user made, and their parts. What
// merely refers to them, such as a view or another table's foreign key, stays.
func (s *session) ownEntries(first *firstView) []dump.Entry {
	oids, names := map[uint32]bool{}, map[string]bool{}
	for _, oid := range s.stream.Settings.UserTables {
		if o := first.catalog[catalog.Relation(oid)]; o != nil {
			oids[oid], names[pg.Ident(o.Schema, o.Name)] = true, true
		}
	}
	entries := slices.Clone(first.entries)
	for i, e := range entries {
		o := first.catalog[catalog.Ref{Class: e.Class, OID: e.OID}]
		switch {
		case o != nil && o.Parent == catalog.Ref{},
			o != nil && e.Kind == "FK CONSTRAINT" && !oids[o.Parent.OID],
			e.Kind == "TABLE ATTACH" && !names[pg.Ident(e.Schema, e.Name)]:
			entries[i].DependsOn = nil
		}
	}
	return dump.Without(entries, func(e dump.Entry) bool { return e.Kind == "TABLE" && oids[e.OID] })
}

// omissions returns the steps that drop the columns left out, which pg_dump cannot leave out.
func (s *session) omissions(c catalog.Catalog) (steps []dump.Entry) {
	for oid, columns := range s.stream.Settings.Selection.Omit {
		if o := c[catalog.Relation(oid)]; o != nil && !o.Unselected && !slices.Contains(s.stream.Settings.UserTables, oid) {
			for _, column := range columns {
				steps = append(steps, dump.Entry{Kind: "COLUMN", Schema: o.Schema, Name: o.Name, SQL: dropColumnSQL(o, column)})
			}
		}
	}
	return steps
}

func dropColumnSQL(table *catalog.Object, column string) string {
	return fmt.Sprintf("ALTER TABLE IF EXISTS %s DROP COLUMN IF EXISTS %s CASCADE", pg.Ident(table.Schema, table.Name), pg.Ident(column))
}

// usedRoles lists the roles that own or are granted anything in the database, but for our own objects.
const usedRoles = `SELECT DISTINCT pg_get_userbyid(refobjid)::text FROM pg_shdepend d
	WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND refclassid = 'pg_authid'::regclass
	AND (refobjid <> (SELECT oid FROM pg_roles WHERE rolname = current_user) OR classid = 'pg_largeobject'::regclass OR deptype <> 'o')`

// createSchema runs the stored steps that are left: all that must exist before the rows.
func (s *session) createSchema(ctx context.Context) error {
	return s.onBoth(ctx, "schema", func(ctx context.Context, source, target *pgx.Conn) error {
		steps, err := position.Steps(ctx, target, s.stream.ID)
		if err != nil || len(steps) == 0 {
			return err
		}
		s.log.Info().Int("objects", len(steps)).Msg("creating the schema")
		if err := s.createRoles(ctx, source, target, steps); err != nil {
			return err
		}
		return s.restore(ctx, target, steps, func(n int) error { return position.FinishSteps(ctx, target, s.stream.ID, n) })
	})
}

func (s *session) createRoles(ctx context.Context, source, target *pgx.Conn, steps []dump.Entry) error {
	// Without owners and grants, only policies name roles.
	sql := usedRoles
	if s.stream.Settings.NoOwner {
		sql, steps = sql+" AND deptype = 'r'", nil
	}
	roles, err := pg.Column[string](ctx, source, sql)
	if err != nil {
		return err
	}
	for _, e := range steps {
		if e.Owner != "" && !slices.Contains(roles, e.Owner) {
			roles = append(roles, e.Owner)
		}
	}
	return pg.InTx(ctx, target, func() error {
		created, err := schema.EnsureRoles(ctx, target, roles)
		if len(created) > 0 {
			s.log.Info().Strs("roles", created).Msg("created roles on the target, without login or powers")
			s.tally(func(r *report.Sync) { addNames(&r.RolesCreated, created...) })
		}
		return err
	})
}

// entriesATransaction keeps a large schema within the target's lock table.
const entriesATransaction = 50

// restore runs entries in order. done, unless nil, is called in each transaction with the number that it ran.
func (s *session) restore(ctx context.Context, target *pgx.Conn, entries []dump.Entry, done func(n int) error) error {
	for chunk := range slices.Chunk(entries, entriesATransaction) {
		err := eventually(ctx, target, func() error {
			if err := s.restoreEntries(ctx, target, chunk...); err != nil || done == nil {
				return err
			}
			return done(len(chunk))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// eventually runs fn in a transaction that does not wait for the disk. A crash
// can lose it only together with all later ones, and a copy ends with one that waits.
func eventually(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{BeginQuery: "BEGIN; SET LOCAL synchronous_commit = off"},
		func(pgx.Tx) error { return fn() })
}

// restoreEntries runs entries in the open transaction: in one round trip, unless one needs attention.
func (s *session) restoreEntries(ctx context.Context, target *pgx.Conn, entries ...dump.Entry) error {
	if len(entries) > 1 && !slices.ContainsFunc(entries, func(e dump.Entry) bool { return e.Tablespace != "" }) {
		script := make([]string, len(entries))
		for i, e := range entries {
			script[i] = e.SQL
		}
		if err := pg.Try(ctx, target, strings.Join(script, "\n;\n")); pg.State(err) == "" || retry.Passing(err) {
			return err
		}
	}
	for _, e := range entries {
		if err := s.restoreEntry(ctx, target, e); err != nil {
			return err
		}
	}
	return nil
}

// restoreEntry runs one entry in the open transaction. An object that exists is
// left as it is: the user made it, or another stream, or an earlier run.
func (s *session) restoreEntry(ctx context.Context, target *pgx.Conn, e dump.Entry) error {
	sql, err := s.inTablespace(ctx, target, e)
	if err != nil {
		return err
	}
	switch err = schema.TryOnPath(ctx, target, sql, s.searchPath); pg.State(err) {
	case pgerrcode.InsufficientPrivilege:
		// Only a superuser can give an object to a role that could not have made it.
		lent := fmt.Sprintf("GRANT CREATE ON SCHEMA %[1]s TO %[2]s;\n%[3]s\n; REVOKE CREATE ON SCHEMA %[1]s FROM %[2]s", pg.Ident(e.Schema), pg.Ident(e.Owner), sql)
		if e.Schema != "" && e.Owner != "" && pg.Try(ctx, target, lent) == nil {
			return nil
		}
	case pgerrcode.DuplicateObject, pgerrcode.DuplicateTable, pgerrcode.DuplicateSchema, pgerrcode.DuplicateFunction, pgerrcode.InvalidTableDefinition:
		if pg.State(err) != pgerrcode.InvalidTableDefinition || e.Kind == "CONSTRAINT" { // a second primary key
			return nil
		}
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || retry.Passing(err) {
		return err
	}
	if s.dispensable(e) {
		s.log.Warn().Str("kind", e.Kind).Str("object", e.Name).Str("error", pgErr.Message).Msg("could not restore this on the target")
		return nil
	}
	return fault.Refuse(RestoreFailed, "The target cannot create %s %s: %s.", e.Kind, pg.Ident(e.Schema, e.Name), pgErr.Message).
		WithFix("mend the cause or create the object on the target yourself, and run again").Because(err)
}

// dispensable reports whether the copy goes on without an entry that fails. No row depends on these.
func (s *session) dispensable(e dump.Entry) bool {
	switch e.Kind {
	case "COMMENT", "ACL", "DEFAULT ACL", "SECURITY LABEL", "EVENT TRIGGER":
		return true
	case "VIEW", "FK CONSTRAINT": // the user's tables may not suit them
		return len(s.stream.Settings.UserTables) > 0
	}
	return e.Kind == "SCHEMA" && e.Name == "public"
}

// inTablespace returns an entry's SQL, for its tablespace if the target lets us use that.
func (s *session) inTablespace(ctx context.Context, target *pgx.Conn, e dump.Entry) (string, error) {
	if e.Tablespace == "" {
		return e.SQL, nil
	}
	ok, err := pg.Value[bool](ctx, target, "SELECT EXISTS (SELECT FROM pg_tablespace WHERE spcname = $1 AND has_tablespace_privilege(oid, 'CREATE'))", e.Tablespace)
	if ok {
		return "SET LOCAL default_tablespace = " + pg.Literal(e.Tablespace) + ";\n" + e.SQL + "\n; SET LOCAL default_tablespace = ''", nil
	}
	s.tally(func(r *report.Sync) {
		if !slices.Contains(r.TablespacesMissing, e.Tablespace) {
			s.log.Warn().Str("tablespace", e.Tablespace).Msg("the target lacks this tablespace; using its default one")
			addNames(&r.TablespacesMissing, e.Tablespace)
		}
	})
	return e.SQL, err
}
