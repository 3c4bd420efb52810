package capture

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/catalog"
	"github.com/pgratchet/pgratchet/internal/pg"
)

//go:embed sql/*.sql
var files embed.FS

// EventTable returns the name, in schema pgratchet, of the table whose inserts
// carry a stream's events. Its last column is a catalog.Event as JSON text.
func EventTable(streamID string) string { return "event_" + streamID }

// A stream is what the SQL templates are expanded with.
type stream struct {
	catalog.Scope
	catalog.Dialect
	Role uint32 // ours
}

func newStream(ctx context.Context, conn *pgx.Conn, scope catalog.Scope) (stream, error) {
	// The id becomes part of names and of a setting, where nothing can be quoted.
	if strings.Trim(scope.StreamID, "abcdefghijklmnopqrstuvwxyz0123456789_") != "" {
		return stream{}, fmt.Errorf("stream id %q is not lower-case letters, digits and underscores", scope.StreamID)
	}
	dialect, err := catalog.DialectOf(ctx, conn)
	if err != nil {
		return stream{}, err
	}
	dialect.Listed = true
	role, err := pg.Value[uint32](ctx, conn, "SELECT oid FROM pg_roles WHERE rolname = current_user")
	return stream{scope, dialect, role}, err
}

// Events is the quoted name of the event table.
func (s stream) Events() string { return pg.Ident("pgratchet", EventTable(s.StreamID)) }

// Function is the quoted name of one of the stream's functions.
func (s stream) Function(name string) string { return pg.Ident("pgratchet", name+"_"+s.StreamID) }

// render expands one of the templates in sql/.
func (s stream) render(name string) (string, error) {
	paths, err := fs.Glob(files, "sql/*.sql")
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, path := range paths {
		definitions, err := files.ReadFile(path)
		if err != nil {
			return "", err
		}
		text.Write(definitions)
	}
	fmt.Fprintf(&text, "{{template %q .}}", name)
	return catalog.Render(text.String(), s)
}

// A standing is how one table stands with the stream.
type standing struct {
	OID       uint32
	Name      string // quoted where it needs to be
	Selected  bool
	Ours      bool // we have its owner's powers
	Owner     string
	Keyless   bool
	NeedsFull bool
	Obstacle  string
	Settled   bool // nothing is left to do
}

func (s stream) survey(ctx context.Context, conn *pgx.Conn) ([]standing, error) {
	sql, err := s.render("survey")
	if err != nil {
		return nil, err
	}
	return pg.Collect[standing](ctx, conn, sql, s.JSON())
}
