package schema

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// A step is a piece of DDL that succeeds or fails as one.
type step struct {
	object *catalog.Object
	phase  phase
	// vital says that the object is a table whose rows cannot be applied without it.
	vital bool
	// ifAbsent says that an earlier step may have created the object on the way.
	ifAbsent bool
	// topLevel says that sql must not run under a savepoint: only then can the
	// transaction that made an enum use the labels that it adds to it.
	topLevel bool
	// The work is sql, with fallback as the second choice, or else do.
	sql, fallback string
	do            func() error
}

// A phase orders the steps of different objects, so that few need a second try.
type phase int

const (
	detach  phase = iota
	prepare       // what a table's definition may name
	define
	attach
	attachIndex
	refer // foreign keys, which need attached indexes
	adorn
)

// run does the steps, and goes round again over those that failed while any succeeds.
func (c *change) run(ctx context.Context, steps []step) error {
	for {
		var left []step
		var reasons []error
		for _, s := range steps {
			if err := c.attempt(ctx, s); isRejection(err) {
				left, reasons = append(left, s), append(reasons, err)
			} else if err != nil {
				return fmt.Errorf("change %s: %w", c.objects.Label(s.object), err)
			}
		}
		if len(left) < len(steps) {
			steps = left
			continue
		}
		reported := refSet{} // an object's later steps fail for the first one's sake
		for i, s := range left {
			if s.vital || !reported[s.object.Ref] {
				reported[s.object.Ref] = true
				if err := c.failed(s, reasons[i]); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// attempt does one step. If stale rows are in its way, it deletes them,
// which voids any copy that may just have put them there.
func (c *change) attempt(ctx context.Context, s step) error {
	if s.ifAbsent {
		if present, err := c.exists(ctx, s.object); err != nil || present {
			return err
		}
	}
	if s.do != nil {
		return pg.Attempt(ctx, c.conn, s.do)
	}
	if s.topLevel {
		return rehearsed(ctx, c.conn, s.sql)
	}
	err := c.either(ctx, s.sql, s.fallback)
	if state := pg.State(err); !pgerrcode.IsDataException(state) && !pgerrcode.IsIntegrityConstraintViolation(state) &&
		!pgerrcode.IsPLpgSQLError(state) && state != pgerrcode.ProgramLimitExceeded {
		return err
	}
	stale := c.staleTables(s.object)
	if len(stale) == 0 {
		return err
	}
	err = pg.Attempt(ctx, c.conn, func() error {
		for _, table := range stale {
			// A table that a foreign key refers to cannot be truncated.
			if err := c.either(ctx, "TRUNCATE ONLY "+c.objects.Ident(table), "DELETE FROM ONLY "+c.objects.Ident(table)); err != nil {
				return err
			}
		}
		return c.either(ctx, s.sql, s.fallback)
	})
	if err == nil {
		for _, table := range stale {
			c.recopy[table.OID] = true
		}
	}
	return err
}

func (c *change) either(ctx context.Context, sql, fallback string) error {
	err := TryOnPath(ctx, c.conn, sql, c.SearchPath)
	if isRejection(err) && fallback != "" {
		return TryOnPath(ctx, c.conn, fallback, c.SearchPath)
	}
	return err
}

// rehearsed runs sql outside any savepoint, once it has worked inside one.
func rehearsed(ctx context.Context, conn *pgx.Conn, sql string) error {
	undo := errors.New("only a rehearsal")
	err := pg.Attempt(ctx, conn, func() error { return cmp.Or(pg.Exec(ctx, conn, sql), undo) })
	if !errors.Is(err, undo) {
		return err
	}
	return pg.Exec(ctx, conn, sql)
}

// isRejection reports whether the server turned a statement down for what it
// says, and not for a passing reason such as a lock, a full disk or a shutdown.
func isRejection(err error) bool {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok || e.SeverityUnlocalized != "ERROR" { // so a connection exception is about a foreign server
		return false
	}
	state := e.Code
	return state != pgerrcode.LockNotAvailable && state != pgerrcode.ReadOnlySQLTransaction && !pgerrcode.IsTransactionRollback(state) &&
		!pgerrcode.IsInsufficientResources(state) && !pgerrcode.IsOperatorIntervention(state) && !pgerrcode.IsSystemError(state)
}

// stale reports whether a table's rows on the target are going to be replaced.
func (c *change) stale(table *catalog.Object) bool {
	return table.HoldsRows() && (table.Unlogged || c.recopy[table.OID] || c.rewritten[table.OID] || c.state.copying(table.OID))
}

// staleTables returns the stale tables whose rows DDL on o may read.
func (c *change) staleTables(o *catalog.Object) []*catalog.Object {
	if o.IsPart() {
		o = c.objects[o.Parent]
	}
	if o == nil || o.Kind != catalog.KindTable {
		return nil
	}
	members := map[uint32]bool{o.OID: true}
	if o.Partitioned || !c.stale(o) || len(o.Inherits) > 0 {
		members = family(c.objects, o.OID)
	}
	var stale []*catalog.Object
	for oid := range members {
		if table := c.objects[catalog.Relation(oid)]; c.stale(table) {
			stale = append(stale, table)
		}
	}
	return stale
}

// exists reports whether the target has an object of o's name.
func (c *change) exists(ctx context.Context, o *catalog.Object) (bool, error) {
	ask := func(condition string, args ...any) (bool, error) {
		return pg.Value[bool](ctx, c.conn, "SELECT "+condition, args...)
	}
	part := func(from, nameColumn, parentColumn, cast string) (bool, error) {
		return ask(fmt.Sprintf("EXISTS (SELECT FROM %s WHERE %s = $1 AND %s = to_%s($2))", from, nameColumn, parentColumn, cast),
			o.Name, c.objects.Ident(c.objects[o.Parent]))
	}
	switch o.Kind {
	case catalog.KindSchema:
		return ask("to_regnamespace($1) IS NOT NULL", c.objects.Ident(o))
	case catalog.KindExtension:
		return ask("EXISTS (SELECT FROM pg_extension WHERE extname = $1)", o.Name)
	case catalog.KindCollation:
		return ask("to_regcollation($1) IS NOT NULL", c.objects.Ident(o))
	case catalog.KindStatistics:
		return ask("EXISTS (SELECT FROM pg_statistic_ext WHERE stxname = $1 AND stxnamespace = to_regnamespace($2))", o.Name, pg.Ident(o.Schema))
	case catalog.KindType, catalog.KindDomain:
		return ask("to_regtype($1) IS NOT NULL", c.objects.Ident(o))
	case catalog.KindFunction, catalog.KindProcedure, catalog.KindAggregate:
		var present bool
		err := pg.Attempt(ctx, c.conn, func() (err error) {
			present, err = ask("to_regprocedure($1) IS NOT NULL", c.plainIdent(o))
			return err
		})
		if isRejection(err) { // an argument's type does not exist yet
			return false, nil
		}
		return present, err
	case catalog.KindConstraint:
		if o.Parent.Class == catalog.ClassType {
			return part("pg_constraint", "conname", "contypid", "regtype")
		}
		return part("pg_constraint", "conname", "conrelid", "regclass")
	case catalog.KindTrigger:
		return part("pg_trigger", "tgname", "tgrelid", "regclass")
	case catalog.KindRule:
		return part("pg_rewrite", "rulename", "ev_class", "regclass")
	case catalog.KindPolicy:
		return part("pg_policy", "polname", "polrelid", "regclass")
	}
	return ask("to_regclass($1) IS NOT NULL", c.objects.Ident(o))
}
