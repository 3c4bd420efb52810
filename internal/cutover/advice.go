package cutover

import (
	"context"
	_ "embed"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/report"
)

// A fact is something true of one cluster, with the advice for a cluster of
// which it is not.
type fact struct {
	Problem, SQL string
	// Secret is a digest of a value that SQL leaves out.
	Secret string
}

//go:embed facts.sql
var factsSQL string

// Advise lists what the source's cluster gives the application and the target's
// does not: logins, memberships, database grants and settings. These live outside
// the database, so no copy of it brings them. The SQL runs in the order given.
func Advise(ctx context.Context, source, target *pgx.Conn) ([]report.Advice, error) {
	database, err := pg.Value[string](ctx, target, "SELECT current_database()")
	if err != nil {
		return nil, err
	}
	wanted, err := pg.Collect[fact](ctx, source, factsSQL, database, false)
	if err != nil {
		return nil, fmt.Errorf("read the source's roles and settings: %w", err)
	}
	present, err := pg.Collect[fact](ctx, target, factsSQL, database, true)
	if err != nil {
		return nil, fmt.Errorf("read the target's roles and settings: %w", err)
	}
	holds := make(map[fact]bool, len(present))
	for _, f := range present {
		holds[f] = true
	}
	var advice []report.Advice
	for _, f := range wanted {
		if !holds[f] {
			advice = append(advice, report.Advice{Problem: f.Problem, SQL: f.SQL})
		}
	}
	return advice, nil
}
