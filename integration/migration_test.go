package integration

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/report"
)

// A migration runs the binary on a pair of databases.
type migration struct {
	pgtest.Pair
	t *testing.T
	// from and to are the URLs that the binary gets.
	from, to string
	// budget is --max-connections. It starts at the least, where a deadlock would show.
	budget int
}

func migrationOn(t *testing.T, pair pgtest.Pair, setup string) migration {
	t.Helper()
	pair.Source.Exec(t, setup)
	return migration{Pair: pair, t: t, from: pair.Source.URL, to: pair.Target.URL, budget: 3}
}

// newMigration starts a parallel test on the shared clusters.
func newMigration(t *testing.T, setup string) migration {
	t.Helper()
	t.Parallel()
	return migrationOn(t, shared.Pair(t), setup)
}

// newLoneMigration is for a test that keeps a transaction open or changes a cluster.
func newLoneMigration(t *testing.T, setup string) migration {
	t.Helper()
	t.Parallel()
	return migrationOn(t, pgtest.StartPair(t, map[string]string{"max_prepared_transactions": "2"}), setup)
}

// eachBudget runs a test with one worker and with several.
func eachBudget(t *testing.T, setup string, test func(*testing.T, migration)) {
	t.Parallel()
	for _, budget := range []int{3, pgratchet.DefaultMaxConnections} {
		t.Run(fmt.Sprint(budget, "-connections"), func(t *testing.T) {
			m := newMigration(t, setup)
			m.budget = budget
			test(t, m)
		})
	}
}

func (m migration) swapped() migration {
	m.Source, m.Target, m.from, m.to = m.Target, m.Source, m.to, m.from
	return m
}

func (m migration) start(command string, flags ...string) *pgtest.Process {
	m.t.Helper()
	if command == "cutover" { // other tests' WAL counts as lag
		flags = append([]string{"--max-lag", "100GB"}, flags...)
	}
	return binary.Start(m.t, slices.Concat([]string{command, "--json", "--source", m.from, "--target", m.to, "--max-connections", strconv.Itoa(m.budget)}, flags)...)
}

func (m migration) copied(command string, flags ...string) report.Sync {
	m.t.Helper()
	return outcome[report.Sync](m.t, m.start(command, flags...), 0)
}

func (m migration) sync(flags ...string) report.Sync {
	m.t.Helper()
	return m.copied("sync", append(flags, "--until-caught-up")...)
}

// follow starts a sync, and returns once it streams.
func (m migration) follow(flags ...string) *pgtest.Process {
	m.t.Helper()
	return onceStreaming(m.t, m.start("sync", flags...))
}

func (m migration) status(flags ...string) report.Status {
	m.t.Helper()
	return outcome[report.Status](m.t, m.start("status", flags...), 0)
}

func (m migration) verify(status int, flags ...string) report.Verify {
	m.t.Helper()
	return outcome[report.Verify](m.t, m.start("verify", flags...), status)
}

func (m migration) cutover(flags ...string) report.Cutover {
	m.t.Helper()
	return outcome[report.Cutover](m.t, m.start("cutover", append(flags, "--yes")...), 0)
}

func (m migration) drop(flags ...string) report.Drop {
	m.t.Helper()
	return outcome[report.Drop](m.t, m.start("drop", append(flags, "--yes")...), 0)
}

// refused requires a refusal with this code, and returns its cause and fix.
func (m migration) refused(code, command string, flags ...string) string {
	m.t.Helper()
	failure := refusalOf(m.t, m.start(command, flags...), code)
	return failure.Cause + " " + failure.Fix
}

// killAt runs a command, and kills it when its nth commit on one side has taken
// effect and is not yet answered. It reports false if the command finished first.
func (m migration) killAt(side pg.Side, n int, command string, flags ...string) bool {
	m.t.Helper()
	db, url := m.Source, &m.from
	if side == pg.Target {
		db, url = m.Target, &m.to
	}
	link := db.Cluster.Proxy(m.t)
	defer link.Refuse()
	*url = db.URLAt(link.Addr())
	stalled, p := link.StallAtCommit(n), m.start(command, flags...)
	for deadline := time.Now().Add(pgtest.Patience); !p.Exited() && time.Now().Before(deadline); {
		select {
		case <-stalled:
			p.Kill(m.t)
			return true
		case <-time.After(5 * time.Millisecond):
		}
	}
	p.Wait(m.t).Require(m.t, 0)
	return false
}

// requireAlike requires that a query of the source and one of the target give the same rows.
func (m migration) requireAlike(source, target string) {
	m.t.Helper()
	const rows = "SELECT CASE WHEN length(q::text) > 200 THEN md5(q::text) ELSE q::text END FROM (%s) q ORDER BY 1"
	want := pgtest.Column[string](m.t, m.Source, fmt.Sprintf(rows, source))
	require.NotEmpty(m.t, want)
	require.Equal(m.t, want, pgtest.Column[string](m.t, m.Target, fmt.Sprintf(rows, target)))
}

func requireTrue(t *testing.T, db *pgtest.DB, condition string) {
	t.Helper()
	require.True(t, pgtest.Value[bool](t, db, "SELECT "+condition), condition)
}

// booksSQL makes tables that booksWrite keeps in balance.
const booksSQL = `
	CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
	CREATE TABLE entries (id bigserial PRIMARY KEY, account int REFERENCES accounts, n int NOT NULL);
	CREATE TABLE notes (n int);
	INSERT INTO accounts SELECT generate_series(0, 99), 0;
	INSERT INTO notes VALUES (0), (0);`

const booksWrite = `UPDATE accounts SET balance = balance + 1 WHERE id = %[1]d %% 100;
	INSERT INTO entries (account, n) VALUES (%[1]d %% 100, %[1]d); INSERT INTO notes VALUES (%[1]d %% 3)`

// A traffic is an application that writes one transaction after another, until a fence stops it.
type traffic struct {
	acknowledged atomic.Int64
	stop         func()
}

// startTraffic runs format with 1, 2, 3 and so on, over some sessions.
func startTraffic(t *testing.T, db *pgtest.DB, sessions int, format string) *traffic {
	t.Helper()
	var (
		w       traffic
		next    atomic.Int64
		running sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	for range sessions {
		conn := db.Connect(t)
		running.Go(func() {
			for pg.Sleep(ctx, 2*time.Millisecond) == nil {
				err := pg.Exec(context.WithoutCancel(ctx), conn, fmt.Sprintf(format, next.Add(1)))
				if isFenced(err) || !assert.NoError(t, err) {
					return
				}
				w.acknowledged.Add(1)
			}
		})
	}
	w.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(w.stop)
	w.awaitMore(t)
	return &w
}

func (w *traffic) awaitMore(t *testing.T) {
	t.Helper()
	goal := w.acknowledged.Load() + 20
	require.Eventually(t, func() bool { return w.acknowledged.Load() >= goal }, pgtest.Patience, 5*time.Millisecond)
}

func isFenced(err error) bool { return pg.State(err) == "25006" }

// openTransaction runs sql in a transaction, and returns the function that ends it with COMMIT or ROLLBACK.
func openTransaction(t *testing.T, db *pgtest.DB, sql string) func(end string) {
	t.Helper()
	conn := db.Connect(t)
	require.NoError(t, pg.Exec(t.Context(), conn, "BEGIN;"+sql))
	return func(end string) { require.NoError(t, pg.Exec(t.Context(), conn, end)) }
}

// traces lists all that a database has of pgratchet's.
func traces(t *testing.T, db *pgtest.DB) []string {
	t.Helper()
	return pgtest.Column[string](t, db, `SELECT kind || ' ' || name FROM (
		SELECT 'schema', nspname FROM pg_namespace
		UNION ALL SELECT 'publication', pubname FROM pg_publication
		UNION ALL SELECT 'event trigger', evtname FROM pg_event_trigger
		UNION ALL SELECT 'trigger', tgname FROM pg_trigger
		UNION ALL SELECT 'slot', slot_name FROM pg_replication_slots WHERE database = current_database() AND NOT temporary
	) o (kind, name) WHERE name LIKE 'pgratchet%' ORDER BY 1`)
}

// requireClean is for databases whose tables all have the default replica identity.
func requireClean(t *testing.T, dbs ...*pgtest.DB) {
	t.Helper()
	for _, db := range dbs {
		require.Empty(t, traces(t, db))
		requireTrue(t, db, "NOT EXISTS (SELECT FROM pg_class WHERE relkind = 'r' AND oid >= 16384 AND relreplident <> 'd')")
	}
}
