package schema

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// pathlessSQL lists the users' routines that look names up in their caller's search_path.
const pathlessSQL = `SELECT p.oid::regprocedure::text FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang
	WHERE p.oid >= $1 AND p.prokind IN ('f', 'p') AND l.lanname NOT IN ('c', 'internal') AND pg_has_role(p.proowner, 'USAGE')
	AND NOT EXISTS (SELECT FROM unnest(p.proconfig) setting WHERE starts_with(setting, 'search_path='))
	AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'e')`

// TryOnPath is pg.Try for DDL that may call a user's function, as an index or a
// check does. If a name is not found, it tries again under the application's search_path.
func TryOnPath(ctx context.Context, conn *pgx.Conn, sql, searchPath string) error {
	err := pg.Try(ctx, conn, sql)
	if !lacksName(err) || searchPath == "" {
		return err
	}
	onPath := func(sql string) error { return pg.Try(ctx, conn, underPath(sql, searchPath)) }
	err = onPath(sql)
	if e, _ := errors.AsType[*pgconn.PgError](err); !lacksName(err) || e.Where == "" || pg.Major(conn.PgConn()) < 17 {
		return err
	}
	// From version 17, building an index or refreshing a view ignores the session's
	// path. The routines get it as their own for the moment, in one transaction at a time.
	routines, err := pg.Column[string](ctx, conn, pathlessSQL, uint32(catalog.FirstUserOID))
	if err != nil {
		return err
	}
	var set, reset strings.Builder
	for _, routine := range routines {
		fmt.Fprintf(&set, "ALTER ROUTINE %s SET search_path FROM CURRENT;", routine)
		fmt.Fprintf(&reset, "; ALTER ROUTINE %s RESET search_path", routine)
	}
	return onPath("SELECT pg_catalog.pg_advisory_xact_lock(pg_catalog.hashtext('pgratchet'), 1);" + set.String() + sql + "\n" + reset.String())
}

func underPath(sql, searchPath string) string {
	return pg.UseSearchPath(searchPath) + ";\n" + sql + "\n; " + pg.PinSearchPath
}

func lacksName(err error) bool {
	state := pg.State(err)
	return state == pgerrcode.UndefinedFunction || state == pgerrcode.UndefinedTable || state == pgerrcode.UndefinedObject
}
