package cutover

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// CodeFenceDenied refuses a fence that our role may not put on some table.
const CodeFenceDenied fault.Code = "fence_denied"

//go:embed fence.sql
var fenceSQL string

// validID admits what is safe inside a function's body and fits in a name.
var validID = regexp.MustCompile(`^[\w-]{1,40}$`)

// Prepare installs whatever is missing of the fence, and leaves it as it was:
// down, if it is new. It skips tables that no longer exist.
func (f Fence) Prepare(ctx context.Context, conn *pgx.Conn) error {
	if !validID.MatchString(f.StreamID) {
		return fmt.Errorf("stream id %q cannot name a fence", f.StreamID)
	}
	err := f.install(ctx, conn)
	if pg.State(err) == pgerrcode.InsufficientPrivilege {
		role := pg.Ident(conn.Config().User)
		return fault.Refuse(CodeFenceDenied, "The fence cannot be installed on the source: %v.", err).
			WithFix("grant %s CREATE on the database and TRIGGER on every table, or make it a member of their owner", role).Because(err)
	} else if err != nil {
		return fmt.Errorf("install the fence: %w", err)
	}
	return nil
}

func (f Fence) install(ctx context.Context, conn *pgx.Conn) error {
	if err := alter(ctx, conn, func() error { return f.createObjects(ctx, conn) }); err != nil {
		return err
	}
	statements, err := f.unfenced(ctx, conn)
	if err != nil {
		return err
	}
	return f.alterEach(ctx, conn, statements)
}

func (f Fence) createObjects(ctx context.Context, conn *pgx.Conn) error {
	// IF NOT EXISTS would need CREATE on the database even where the schema exists.
	if exists, err := pg.Value[bool](ctx, conn, "SELECT to_regnamespace('pgratchet') IS NOT NULL"); err != nil {
		return err
	} else if !exists {
		if err := pg.Exec(ctx, conn, "CREATE SCHEMA pgratchet"); err != nil {
			return err
		}
	}
	if state, err := f.State(ctx, conn); err != nil {
		return err
	} else if state == Absent {
		if err := pg.Exec(ctx, conn, strings.ReplaceAll(fenceSQL, "{fence}", f.name())); err != nil {
			return err
		}
	}
	return try(ctx, conn,
		fmt.Sprintf("CREATE EVENT TRIGGER %s ON ddl_command_start EXECUTE FUNCTION %s()", pg.Ident(f.name()), f.object("_ddl")),
		pgerrcode.InsufficientPrivilege, pgerrcode.DuplicateObject)
}

// unfenced returns a statement for each table whose trigger is missing or disabled.
func (f Fence) unfenced(ctx context.Context, conn *pgx.Conn) ([]string, error) {
	return pg.Column[string](ctx, conn, `
		SELECT CASE WHEN t.oid IS NULL
			THEN format('CREATE TRIGGER %I BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON %s EXECUTE FUNCTION pgratchet.%1$I()', $2::name, rel)
			ELSE format('ALTER TABLE ONLY %s ENABLE TRIGGER %I', rel, $2::name) END
		FROM (SELECT DISTINCT to_regclass(unnest($1::text[])) AS rel) tables
		LEFT JOIN pg_trigger t ON tgrelid = rel AND tgname = $2::name
		WHERE rel IS NOT NULL AND tgenabled IS DISTINCT FROM 'O'`, f.Tables, f.name())
}

// Remove lifts the fence and drops all of it, and our schema if that leaves it
// empty. It needs only StreamID.
func (f Fence) Remove(ctx context.Context, conn *pgx.Conn) (wasUp bool, err error) {
	state, err := f.State(ctx, conn)
	if err != nil {
		return false, err
	}
	if state == Up {
		if err := f.Lower(ctx, conn); err != nil {
			return true, err
		}
	}
	if err := f.drop(ctx, conn); err != nil {
		return state == Up, fmt.Errorf("remove the fence: %w", err)
	}
	return state == Up, nil
}

func (f Fence) drop(ctx context.Context, conn *pgx.Conn) error {
	// CASCADE locks all its tables at once, which a busy source may never allow.
	// It is left only the triggers on tables that we do not own.
	statements, err := pg.Column[string](ctx, conn, `
		SELECT format('DROP EVENT TRIGGER IF EXISTS %I', evtname) FROM pg_event_trigger WHERE evtname = $1
		UNION ALL
		SELECT format('DROP TRIGGER IF EXISTS %I ON %s', tgname, tgrelid::regclass)
		FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid
		WHERE tgname = $1 AND pg_has_role(relowner, 'USAGE')`, f.name())
	if err != nil {
		return err
	}
	if err := f.alterEach(ctx, conn, statements); err != nil {
		return err
	}
	return alter(ctx, conn, func() error {
		if state, err := f.State(ctx, conn); err != nil || state == Absent {
			return err
		}
		if err := pg.Exec(ctx, conn, fmt.Sprintf("DROP FUNCTION %[1]s, %s, %s CASCADE; DROP SEQUENCE %[1]s",
			f.object(""), f.object("_ddl"), f.object("_check"))); err != nil {
			return err
		}
		return try(ctx, conn, "DROP SCHEMA pgratchet", pgerrcode.DependentObjectsStillExist, pgerrcode.InsufficientPrivilege)
	})
}

// alter runs our own DDL politely, and as a replica where allowed, so that it
// passes any fence that is up.
func alter(ctx context.Context, conn *pgx.Conn, fn func() error) error {
	return pg.Politely(ctx, conn, func() error {
		if err := try(ctx, conn, "SET LOCAL session_replication_role = replica", pgerrcode.InsufficientPrivilege); err != nil {
			return err
		}
		return fn()
	})
}

// alterEach gives each statement a transaction, so that no table stays locked
// while we wait for another. None waits for the disk: the next commit that does
// makes them all durable.
func (f Fence) alterEach(ctx context.Context, conn *pgx.Conn, statements []string) error {
	for _, statement := range statements {
		began, attempts := time.Now(), 0
		if err := alter(ctx, conn, func() error {
			if attempts++; attempts > 1 && f.Patience > 0 && time.Since(began) > f.Patience {
				return f.errLocked(ctx, conn)
			}
			return try(ctx, conn, "SET LOCAL synchronous_commit = off;"+statement, pgerrcode.UndefinedTable)
		}); err != nil {
			return err
		}
	}
	return nil
}

func (f Fence) errLocked(ctx context.Context, conn *pgx.Conn) error {
	writers, err := pg.Collect[writer](ctx, conn, writersSQL, f.name(), true)
	if err != nil {
		return err
	}
	return fault.Refuse(CodeFenceTimeout, "After %s a table on the source was still locked, perhaps by %s. The source takes writes as before.",
		f.Patience, cmp.Or(describe(writers), "a vacuum or a long query")).WithFix(timeoutFix)
}

// try runs sql in the open transaction, and takes failure with one of these SQLSTATEs for success.
func try(ctx context.Context, conn *pgx.Conn, sql string, tolerated ...string) error {
	err := pg.Try(ctx, conn, sql)
	if slices.Contains(tolerated, pg.State(err)) {
		return nil
	}
	return err
}
