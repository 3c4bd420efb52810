package selection

import (
	"context"
	_ "embed"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

var (
	//go:embed match.sql
	matchSQL string
	//go:embed table.sql
	tableSQL string
	//go:embed columns.sql
	columnsSQL string
)

// Resolve checks spec against the source, on a connection that is not in a
// transaction. What is wrong with spec comes back as a fault.UsageError.
func Resolve(ctx context.Context, source *pgx.Conn, spec Spec) (Selection, error) {
	p, err := spec.parse()
	if err != nil || spec.IsZero() {
		return Selection{}, err
	}
	r, err := newResolver(ctx, source)
	if err != nil {
		return Selection{}, err
	}
	r.Spec = spec
	if err := r.selectTables(ctx, p.include, p.exclude); err != nil {
		return Selection{}, err
	}
	for _, c := range p.columns {
		if err := r.omit(ctx, c); err != nil {
			return Selection{}, err
		}
	}
	for _, f := range p.filters {
		if err := r.filter(ctx, f); err != nil {
			return Selection{}, err
		}
	}
	return r.Selection, nil
}

// Match returns the tables that the patterns match, and their partitions. A
// pattern that matches nothing is a fault.UsageError.
func Match(ctx context.Context, conn *pgx.Conn, patterns []string) ([]uint32, error) {
	parsed, err := parseAll(flagTable, patterns, parsePattern)
	if err != nil {
		return nil, err
	}
	r, err := newResolver(ctx, conn)
	if err != nil {
		return nil, err
	}
	_, tables, err := r.match(ctx, parsed)
	return slices.Sorted(maps.Keys(tables)), err
}

// A resolver builds a Selection.
type resolver struct {
	Selection
	conn     *pgx.Conn
	path     []string            // the search_path that the user's own sessions have
	selected map[uint32]bool     // tables and partitions
	omitted  map[uint32][]string // Omit, repeated for each partition
}

func newResolver(ctx context.Context, conn *pgx.Conn) (*resolver, error) {
	r := &resolver{conn: conn, omitted: map[uint32][]string{}}
	err := pg.InTx(ctx, conn, func() (err error) {
		if err = pg.Exec(ctx, conn, "SET LOCAL search_path TO DEFAULT"); err == nil {
			r.path, err = pg.Value[[]string](ctx, conn, "SELECT pg_catalog.current_schemas(false)")
		}
		return err
	})
	return r, err
}

func (r *resolver) selectTables(ctx context.Context, include, exclude []pattern) (err error) {
	var excluded map[uint32]bool
	if r.Exclude, excluded, err = r.match(ctx, exclude); err != nil {
		return err
	}
	if len(include) > 0 {
		r.Include, r.selected, err = r.match(ctx, include)
	} else {
		r.selected = map[uint32]bool{}
		_, err = r.mark(ctx, catalog.Pattern{}, r.selected)
	}
	if err != nil {
		return err
	}
	maps.DeleteFunc(r.selected, func(oid uint32, _ bool) bool { return excluded[oid] })
	if len(r.selected) == 0 && len(exclude) > 0 {
		return fault.Usage(flagExcludeTable, "no table is left to copy")
	}
	return nil
}

func (r *resolver) match(ctx context.Context, patterns []pattern) ([]catalog.Pattern, map[uint32]bool, error) {
	var resolved []catalog.Pattern
	tables := map[uint32]bool{}
	for _, p := range patterns {
		last := len(p.parts) - 1
		target := catalog.Pattern{Name: p.parts[last]}
		hint := ""
		if last == 0 {
			schemas := make([]string, len(r.path))
			for i, schema := range r.path {
				schemas[i] = regexp.QuoteMeta(schema)
			}
			target.Schema = "^(" + strings.Join(schemas, "|") + ")$"
			hint = " in the search path (" + strings.Join(r.path, ", ") + "); name its schema, and put capitals in double quotes"
		} else {
			target.Schema = p.parts[last-1]
		}
		if last == 2 {
			if here, err := pg.Value[bool](ctx, r.conn, "SELECT current_database() ~ $1", p.parts[0]); err != nil {
				return nil, nil, p.blame(err)
			} else if !here {
				return nil, nil, p.errorf("it names another database")
			}
		}
		if found, err := r.mark(ctx, target, tables); err != nil {
			return nil, nil, p.blame(err)
		} else if !found {
			return nil, nil, p.errorf("it matches no table%s", hint)
		}
		resolved = append(resolved, target)
	}
	return resolved, tables, nil
}

// mark adds the tables that p matches to set, and reports whether there are any.
func (r *resolver) mark(ctx context.Context, p catalog.Pattern, set map[uint32]bool) (bool, error) {
	oids, err := pg.Column[uint32](ctx, r.conn, matchSQL, p.Schema, p.Name)
	for _, oid := range oids {
		set[oid] = true
	}
	return len(oids) > 0, err
}

// blame makes a usage error of err if the server rejected the user's value.
func (o option) blame(err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if ok && (pgerrcode.IsDataException(e.Code) || pgerrcode.IsFeatureNotSupported(e.Code) ||
		pgerrcode.IsSyntaxErrororAccessRuleViolation(e.Code)) {
		return o.errorf("%s", e.Message)
	}
	return err
}
