package capture

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// Installed is the state that Install left the source in.
type Installed struct {
	// Follows says that event triggers report schema changes.
	Follows bool
	// Forced names the tables that have REPLICA IDENTITY FULL for this stream's sake.
	Forced []string
}

// A function is one of the stream's functions on the source.
type function struct{ name, signature, template string }

var functions = []function{
	{"wanted", "(jsonb, oid) RETURNS boolean STABLE", "wanted"},
	{"add", "(jsonb, oid) RETURNS void SET lock_timeout = '3ms'", "add"},
	{"publish", "(jsonb, oid) RETURNS boolean", "publish"},
	{"mend", "(jsonb, oid) RETURNS void", "mend"},
	{"describe", "(jsonb, oid[], oid) RETURNS SETOF jsonb STABLE ROWS 5", "describe_listed"},
	{"log", "(jsonb) RETURNS void", "log"},
	{"capture", "() RETURNS event_trigger SECURITY DEFINER" + outputSettings, "capture"},
}

const (
	// settings keep the caller's session from choosing what our SQL means, and
	// keep planning from costing more than the queries do.
	settings = ` SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
		SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off`
	// outputSettings make a description read as it does on our own connections.
	outputSettings = ` SET TimeZone = 'UTC' SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres
		SET extra_float_digits = 3 SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off`

	// tablesPerTransaction bounds how long the first table's lock is held.
	tablesPerTransaction = 16
)

var triggerEvents = []string{"ddl_command_end", "sql_drop", "table_rewrite"}

// Install publishes the selected tables and no others, and sets up event
// triggers if the role may. It leaves alone what is already right.
func Install(ctx context.Context, conn *pgx.Conn, scope catalog.Scope) (Installed, error) {
	s, err := newStream(ctx, conn, scope)
	if err != nil {
		return Installed{}, err
	}
	tables, err := s.survey(ctx, conn)
	if err != nil {
		return Installed{}, err
	}
	problems, err := obstacles(ctx, conn, tables)
	if err != nil {
		return Installed{}, err
	}
	if len(problems) > 0 {
		return Installed{}, problems[0]
	}

	var done Installed
	s.Installed = true
	if err := s.alone(ctx, conn, func() (err error) {
		if err = s.createObjects(ctx, conn); err == nil {
			done.Follows, err = s.createTriggers(ctx, conn)
		}
		return err
	}); err != nil {
		return Installed{}, fmt.Errorf("set up the source: %w", err)
	}

	// From here on the triggers see to new tables, so this list is complete.
	if tables, err = s.survey(ctx, conn); err != nil {
		return Installed{}, err
	}
	var unsettled []uint32
	for _, t := range tables {
		if !t.Settled {
			unsettled = append(unsettled, t.OID)
		}
		if t.Selected && t.NeedsFull {
			done.Forced = append(done.Forced, t.Name)
		}
	}
	if err := s.each(ctx, conn, unsettled, "publish", "mend"); err != nil {
		return Installed{}, fmt.Errorf("publish tables: %w", err)
	}
	return done, pg.Politely(ctx, conn, func() error {
		return pg.Exec(ctx, conn, "COMMENT ON PUBLICATION "+pg.Ident(s.Publication())+" IS "+pg.Literal(s.Selection()))
	})
}

// alone runs fn while no other stream creates or drops the shared objects.
func (s stream) alone(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	return pg.Politely(ctx, conn, func() error {
		if err := pg.Exec(ctx, conn, "SELECT pg_advisory_xact_lock(hashtextextended('pgratchet capture', 0))"); err != nil {
			return err
		}
		return fn()
	})
}

// each calls the named functions on every table, a few tables a transaction.
func (s stream) each(ctx context.Context, conn *pgx.Conn, tables []uint32, names ...string) error {
	for chunk := range slices.Chunk(tables, tablesPerTransaction) {
		if err := pg.Politely(ctx, conn, func() error { return s.call(ctx, conn, chunk, names...) }); err != nil {
			return err
		}
	}
	return nil
}

func (s stream) call(ctx context.Context, conn *pgx.Conn, tables []uint32, names ...string) error {
	for _, name := range names {
		if err := pg.Exec(ctx, conn, "SELECT "+s.Function(name)+"($1, t) FROM unnest($2::oid[]) t", s.JSON(), tables); err != nil {
			return err
		}
	}
	return nil
}

// Publish adds tables that the trigger could not. It gives up, and reports busy,
// at the first lock that it would have to wait for.
func Publish(ctx context.Context, conn *pgx.Conn, scope catalog.Scope, tables []uint32) (busy bool, err error) {
	s, err := newStream(ctx, conn, scope)
	if err != nil {
		return false, err
	}
	for chunk := range slices.Chunk(tables, tablesPerTransaction) {
		err := pg.InTx(ctx, conn, func() error {
			if err := pg.Exec(ctx, conn, "SET LOCAL lock_timeout = '100ms'"); err != nil {
				return err
			}
			return s.call(ctx, conn, chunk, "publish", "mend")
		})
		if state := pg.State(err); state == pgerrcode.LockNotAvailable || state == pgerrcode.DuplicateObject {
			return true, nil
		} else if err != nil {
			return false, fmt.Errorf("publish tables: %w", err)
		}
	}
	return false, nil
}

func (s stream) createObjects(ctx context.Context, conn *pgx.Conn) error {
	var hasSchema, hasPublication bool
	if err := conn.QueryRow(ctx, `SELECT to_regnamespace('pgratchet') IS NOT NULL,
		EXISTS (SELECT FROM pg_publication WHERE pubname = $1)`, s.Publication()).Scan(&hasSchema, &hasPublication); err != nil {
		return err
	}
	tables, err := s.render("tables")
	if err != nil {
		return err
	}
	var script []string
	private := []string{"forced_identity", EventTable(s.StreamID)}
	if !hasSchema {
		script, private = append(script, "CREATE SCHEMA pgratchet"), append(private, "pgratchet")
	}
	script = append(script, tables)
	for _, f := range functions {
		body, err := s.render(f.template)
		if err != nil {
			return err
		}
		script = append(script, "CREATE OR REPLACE FUNCTION "+s.Function(f.name)+f.signature+settings+
			" LANGUAGE plpgsql AS "+pg.Literal(body))
		private = append(private, f.name+"_"+s.StreamID)
	}
	if !hasPublication {
		create := "CREATE PUBLICATION " + pg.Ident(s.Publication()) + " FOR TABLE " + s.Events()
		if s.Major >= 18 {
			create += " WITH (publish_generated_columns = stored)"
		}
		script = append(script, create)
	}
	if err := pg.Exec(ctx, conn, strings.Join(script, ";\n")); err != nil {
		return err
	}

	sql, err := s.render("revokes")
	if err != nil {
		return err
	}
	revokes, err := pg.Column[string](ctx, conn, sql, private)
	if err != nil {
		return err
	}
	return pg.Exec(ctx, conn, strings.Join(revokes, ";\n"))
}

// createTriggers reports false if the role may not create event triggers.
func (s stream) createTriggers(ctx context.Context, conn *pgx.Conn) (bool, error) {
	err := pg.Attempt(ctx, conn, func() error {
		for _, event := range triggerEvents {
			name := s.Publication() + "_" + event
			modes, err := pg.Column[string](ctx, conn, "SELECT evtenabled::text FROM pg_event_trigger WHERE evtname = $1", name)
			if err != nil {
				return err
			}
			if slices.Contains(modes, "A") {
				continue
			}
			// ALWAYS, because migrations are often run under the replica role.
			sql := "ALTER EVENT TRIGGER " + pg.Ident(name) + " ENABLE ALWAYS"
			if len(modes) == 0 {
				sql = fmt.Sprintf("CREATE EVENT TRIGGER %s ON %s EXECUTE FUNCTION %s(); %s", pg.Ident(name), event, s.Function("capture"), sql)
			}
			if err := pg.Exec(ctx, conn, sql); err != nil {
				return err
			}
		}
		return nil
	})
	if state := pg.State(err); state == pgerrcode.InsufficientPrivilege || state == pgerrcode.FeatureNotSupported {
		return false, nil
	}
	return err == nil, err
}

// Uninstall removes all that Install made and restores the replica identities,
// whatever point Install or an earlier Uninstall reached.
func Uninstall(ctx context.Context, conn *pgx.Conn, streamID string) error {
	s, err := newStream(ctx, conn, catalog.Scope{StreamID: streamID})
	if err != nil {
		return err
	}
	// The publication goes first: a published table must keep its identity.
	if err := s.alone(ctx, conn, func() error {
		return pg.Exec(ctx, conn, fmt.Sprintf("DROP FUNCTION IF EXISTS %s CASCADE; DROP PUBLICATION IF EXISTS %s",
			s.Function("capture"), pg.Ident(s.Publication())))
	}); err != nil {
		return fmt.Errorf("drop the publication: %w", err)
	}
	if s.Installed {
		forced, err := pg.Column[uint32](ctx, conn, "SELECT relid FROM pgratchet.forced_identity WHERE publication = $1", s.Publication())
		if err != nil {
			return err
		}
		if err := s.each(ctx, conn, forced, "mend"); err != nil {
			return fmt.Errorf("restore replica identities: %w", err)
		}
	}
	return s.alone(ctx, conn, func() error { return s.dropObjects(ctx, conn) })
}

func (s stream) dropObjects(ctx context.Context, conn *pgx.Conn) error {
	script := []string{"DROP TABLE IF EXISTS " + s.Events()}
	for _, f := range functions {
		script = append(script, "DROP FUNCTION IF EXISTS "+s.Function(f.name))
	}
	if err := pg.Exec(ctx, conn, strings.Join(script, ";\n")); err != nil {
		return err
	}
	shared, err := pg.Value[bool](ctx, conn,
		`SELECT EXISTS (SELECT FROM pg_proc WHERE pronamespace = to_regnamespace('pgratchet') AND starts_with(proname, 'mend_'))`)
	if err != nil || shared {
		return err
	}
	if err := pg.Exec(ctx, conn, "DROP TABLE IF EXISTS pgratchet.forced_identity"); err != nil {
		return err
	}
	// The schema stays while it holds the state of a stream into this database.
	err = pg.Attempt(ctx, conn, func() error { return pg.Exec(ctx, conn, "DROP SCHEMA IF EXISTS pgratchet") })
	if pg.State(err) == pgerrcode.DependentObjectsStillExist {
		return nil
	}
	return err
}
