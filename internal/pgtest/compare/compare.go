// Package compare says how two databases differ. It shares no logic with the
// product, so that it can judge it.
//
// It leaves out the schema pgratchet and what belongs to an extension, but for
// the tables and sequences that it marks as holding the user's data.
package compare

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/pgratchet/pgratchet/internal/pg"
)

var (
	//go:embed tables.sql
	tablesSQL string
	//go:embed settings.sql
	settingsSQL string
)

// ErrDiffer is in the error of a comparison that ran to its end and found differences.
var ErrDiffer = errors.New("source and target differ")

// Rows compares two databases, given as connection strings. It returns nil if
// they have the same tables, each with the same multiset of rows.
func Rows(ctx context.Context, source, target string) error {
	return relations(ctx, "r", source, target)
}

// Sequences returns nil if the same sequences would give the same next values.
func Sequences(ctx context.Context, source, target string) error {
	return relations(ctx, "S", source, target)
}

// A side is one database and what it holds.
type side struct {
	conn    *pgx.Conn
	queries map[string]string // by relation: its rows as text
	digests map[string]string // by relation
}

func relations(ctx context.Context, relkind, sourceURL, targetURL string) error {
	var source, target side
	defer source.close(ctx)
	defer target.close(ctx)
	var reading errgroup.Group
	reading.Go(func() error { return source.read(ctx, sourceURL, relkind) })
	reading.Go(func() error { return target.read(ctx, targetURL, relkind) })
	if err := reading.Wait(); err != nil {
		return err
	}
	all := maps.Clone(source.digests)
	maps.Copy(all, target.digests)
	var report []string
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if source.digests[name] == target.digests[name] {
			continue
		}
		if len(report) == 5 {
			report = append(report, "and more")
			break
		}
		difference, err := explain(ctx, name, &source, &target)
		if err != nil {
			return err
		}
		report = append(report, name+": "+difference)
	}
	if report != nil {
		return fmt.Errorf("%w:\n%s", ErrDiffer, strings.Join(report, "\n"))
	}
	return nil
}

func (s *side) close(ctx context.Context) {
	if s.conn != nil {
		_ = s.conn.Close(ctx)
	}
}

// read digests each relation on the server. A sum of hashes needs no sort, and
// unlike XOR it does not cancel duplicates.
func (s *side) read(ctx context.Context, url, relkind string) (err error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return err
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	if s.conn, err = pgx.ConnectConfig(ctx, config); err != nil {
		return err
	}
	if err := pg.Exec(ctx, s.conn, settingsSQL); err != nil {
		return err
	}
	found, err := pg.Collect[struct{ Name, Query string }](ctx, s.conn, tablesSQL, relkind)
	if err != nil {
		return err
	}
	s.queries, s.digests = map[string]string{}, map[string]string{}
	for _, r := range found {
		if relkind == "S" { // log_cnt is bookkeeping, not state
			r.Query = "SELECT ROW(last_value, is_called)::text AS line FROM " + r.Name
		}
		s.queries[r.Name] = r.Query
		s.digests[r.Name], err = pg.Value[string](ctx, s.conn,
			`SELECT format('%s rows (%s)', count(*), sum(('x' || left(md5(textsend(line)), 16))::bit(64)::bigint)) FROM (`+r.Query+`) q`)
		if err != nil {
			return fmt.Errorf("read %s: %w", r.Name, err)
		}
	}
	return nil
}

// explain shows a few of the rows that differ, from among a relation's first thousands.
func explain(ctx context.Context, name string, source, target *side) (string, error) {
	if source.queries[name] == "" {
		return "only on the target", nil
	}
	if target.queries[name] == "" {
		return "only on the source", nil
	}
	var samples [2][]string
	for i, s := range []*side{source, target} {
		var err error
		samples[i], err = pg.Column[string](ctx, s.conn,
			`SELECT left(line, 200) || ' #' || left(md5(textsend(line)), 6) FROM (`+s.queries[name]+`) q ORDER BY 1 LIMIT 20000`)
		if err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("%s on the source, %s on the target%s",
		source.digests[name], target.digests[name], surplus(samples[0], samples[1])), nil
}

// surplus lists the first few items that one side has more often than the other.
func surplus(source, target []string) string {
	balance := map[string]int{}
	for _, item := range source {
		balance[item]++
	}
	for _, item := range target {
		balance[item]--
	}
	maps.DeleteFunc(balance, func(_ string, n int) bool { return n == 0 })
	var b strings.Builder
	for _, item := range slices.Sorted(maps.Keys(balance))[:min(len(balance), 8)] {
		if n := balance[item]; n > 0 {
			fmt.Fprintf(&b, "\n  %d more on the source: %s", n, item)
		} else {
			fmt.Fprintf(&b, "\n  %d more on the target: %s", -n, item)
		}
	}
	return b.String()
}
