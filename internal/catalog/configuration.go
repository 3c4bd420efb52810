package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

// A Configuration is a table or a sequence that belongs to an extension and holds
// the user's data, as PostGIS's spatial_ref_sys does. A Catalog has none of them.
type Configuration struct {
	Extension    string
	OID          uint32
	Schema, Name string // unquoted
	IsSequence   bool
	// Condition is the extension's own SQL, from WHERE on, for the rows that its
	// script did not make. It is empty if that is all of them.
	Condition string
	// Columns are those that are neither generated nor left out.
	Columns []string
}

// Ident is the quoted, qualified name.
func (c Configuration) Ident() string { return pg.Ident(c.Schema, c.Name) }

// Acts reports whether the rows make a server do things, which a copy of them would do a second time.
func (c Configuration) Acts() bool { return c.Extension == "pg_cron" }

// Configurations returns those within scope, in order of name.
func Configurations(ctx context.Context, conn *pgx.Conn, scope Scope) ([]Configuration, error) {
	sql, err := Render(`{{template "configuration"}}`, Dialect{})
	if err != nil {
		return nil, err
	}
	found, err := pg.Collect[Configuration](ctx, conn, sql, scope.JSON())
	if err != nil {
		return nil, fmt.Errorf("list the extensions' tables: %w", err)
	}
	for i, c := range found {
		found[i].Columns = slices.DeleteFunc(c.Columns, func(name string) bool { return slices.Contains(scope.Omit[c.OID], name) })
	}
	return found, nil
}
