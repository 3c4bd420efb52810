package integration

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/pgtest"
	"github.com/pgratchet/pgratchet/internal/pgtest/proxy"
	"github.com/pgratchet/pgratchet/internal/tuning"
)

var (
	//go:embed testdata/bank.sql
	bankSQL string
	//go:embed testdata/audit.sql
	auditSQL string
)

const (
	bankAccounts = 100
	bankTotal    = 1000 * bankAccounts
)

// TestChaos runs a bank under faults while a reader audits the target. Nothing
// may be lost, doubled, half seen or taken back, and sync may never give up.
// PGRATCHET_TEST_FAULTS is the number of faults. PGRATCHET_TEST_SEED fixes their
// order and the transfers, though not how they interleave.
func TestChaos(t *testing.T) {
	seed := uint64(pgtest.EnvInt(t, "PGRATCHET_TEST_SEED", 1))
	c := newChaos(t, seed)

	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	source, target := openPool(t, c.Source), openPool(t, c.Target)
	for writer := range uint64(2) {
		clients.Go(func() { transferUntil(ctx, t, source, rand.New(rand.NewPCG(seed, 1+writer))) })
	}
	tunedStream{Pair: c.Pair}.catchUp(t)
	clients.Go(func() { c.auditUntil(ctx, target) })
	c.startSync()

	faults := c.faults()
	total := pgtest.EnvInt(t, "PGRATCHET_TEST_FAULTS", 2*len(faults))
	for i := 0; i < total && !t.Failed(); i++ {
		if i%len(faults) == 0 {
			c.random.Shuffle(len(faults), func(a, b int) { faults[a], faults[b] = faults[b], faults[a] })
			// A crash resets the counts that autovacuum goes by, and the ledger would bloat without end.
			c.Source.Exec(t, "VACUUM (SKIP_LOCKED) ledger, accounts, notes")
			c.Target.Exec(t, "VACUUM (SKIP_LOCKED) ledger, accounts, notes")
		}
		c.pause()
		if c.random.IntN(3) == 0 {
			c.changeSchema()
		}
		fault := faults[i%len(faults)]
		t.Logf("fault %d: %s", i+1, fault.name)
		c.requireRunning()
		fault.inject()
		// The other faults strike while sync is still recovering.
		if c.random.IntN(3) > 0 {
			c.awaitProgress()
		}
	}
	c.awaitProgress()
	stop()
	clients.Wait()
	c.sync.Kill(t)

	binary.Run(t, c.Args("sync", "--until-caught-up")...).Require(t, 0)
	c.RequireSame(t)
	require.Positive(t, c.audited.Load())
	t.Logf("%d faults, %d transfers, %d audits", total, c.audited.Load(), c.audits)
}

// A chaos is the servers, links and process that TestChaos breaks.
type chaos struct {
	pgtest.Pair
	t      *testing.T
	random *rand.Rand

	sourceLink, targetLink *proxy.Proxy
	proxied                pgtest.Pair // the same databases, through the links
	sync                   *pgtest.Process
	starts, schemaChanges  int

	audited atomic.Int64 // the most transfers that an audit has seen
	audits  int          // owned by auditUntil
}

func newChaos(t *testing.T, seed uint64) *chaos {
	// A commit that the product did not make durable is lost at the next crash.
	pair := pgtest.StartPair(t, map[string]string{"synchronous_commit": "off"})
	pair.Source.Exec(t, bankSQL)
	c := &chaos{
		Pair: pair, t: t, random: rand.New(rand.NewPCG(seed, 0)),
		sourceLink: pair.Source.Cluster.Proxy(t), targetLink: pair.Target.Cluster.Proxy(t),
	}
	c.proxied.Source = &pgtest.DB{URL: pair.Source.URLAt(c.sourceLink.Addr())}
	c.proxied.Target = &pgtest.DB{URL: pair.Target.URLAt(c.targetLink.Addr())}
	return c
}

type chaosFault struct {
	name   string
	inject func()
}

func (c *chaos) faults() []chaosFault {
	crash := func(db *pgtest.DB) func() {
		return func() { db.Cluster.Crash(c.t); db.Cluster.Start(c.t) }
	}
	stall := func(link *proxy.Proxy) func() {
		return func() { link.Stall(); c.pause(); link.Resume() }
	}
	kill := func() { c.sync.Kill(c.t); c.pause(); c.startSync() }
	return []chaosFault{
		{"kill sync", kill},
		{"kill sync", kill},
		{"replace a frozen sync", c.replaceFrozen},
		{"crash the source", crash(c.Source)},
		{"crash the target", crash(c.Target)},
		{"cut the source's link", c.sourceLink.Cut},
		{"cut the target's link", c.targetLink.Cut},
		{"stall the source's link", stall(c.sourceLink)},
		{"stall the target's link", stall(c.targetLink)},
		{"drop the reply to COMMIT", c.dropCommitReply},
	}
}

func (c *chaos) pause() { time.Sleep(time.Duration(c.random.IntN(200)) * time.Millisecond) }

// startSync takes turns with the real binary and with each path forced, so that they pick up after one another.
func (c *chaos) startSync() {
	turns := []tuning.Knobs{
		{},
		{Route: tuning.RouteSQL},
		{Overlap: true},
		{Route: tuning.RouteWalsender, BatchBytes: 4 << 10},
		{Route: tuning.RouteSQL, Plain: true},
	}
	if knobs := turns[c.starts%len(turns)]; knobs == (tuning.Knobs{}) {
		c.sync = binary.Start(c.t, c.proxied.Args("sync")...)
	} else {
		c.sync = tunedStream{c.proxied, knobs}.start(c.t)
	}
	c.starts++
}

// replaceFrozen wakes an old process while its successor is at work.
func (c *chaos) replaceFrozen() {
	old := c.sync
	old.Signal(c.t, syscall.SIGSTOP)
	c.sourceLink.Cut()
	c.targetLink.Cut()
	c.startSync()
	c.awaitProgress()
	old.Signal(c.t, syscall.SIGCONT)
	c.pause()
	old.Kill(c.t)
}

func (c *chaos) dropCommitReply() {
	dropped := c.targetLink.DropCommitReply("")
	pgtest.Eventually(c.t, func() error {
		c.requireRunning()
		select {
		case <-dropped:
			return nil
		default:
			return errors.New("sync has not committed")
		}
	})
}

func (c *chaos) changeSchema() {
	changes := []string{
		"ALTER TABLE accounts ADD extra int NOT NULL DEFAULT 7",
		"ALTER TABLE ledger ADD at timestamptz DEFAULT now()",
		"ALTER TABLE notes ALTER n TYPE bigint USING n + 1",
		"ALTER TABLE accounts RENAME extra TO spare; CREATE INDEX ON accounts(spare)",
		"CREATE TABLE report AS SELECT id, random() FROM generate_series(1, 100) id",
		"ALTER TABLE ledger DROP at",
		"DROP TABLE report; ALTER TABLE accounts DROP spare",
	}
	c.Source.Exec(c.t, "SET synchronous_commit = on; "+changes[c.schemaChanges%len(changes)])
	c.schemaChanges++
}

func (c *chaos) requireRunning() {
	if c.sync.Exited() {
		c.t.Fatalf("sync gave up, with exit status %d", c.sync.Wait(c.t).Code)
	}
}

// awaitProgress waits until the target is past where the source is now.
func (c *chaos) awaitProgress() {
	want := pgtest.Value[int64](c.t, c.Source, "SELECT sum(version) FROM accounts")
	pgtest.Eventually(c.t, func() error {
		c.requireRunning()
		if got := c.audited.Load(); got <= want && !c.t.Failed() {
			return fmt.Errorf("the target is at transfer %d of %d", got, want)
		}
		return nil
	})
}

func openPool(t *testing.T, db *pgtest.DB) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), db.URL)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// serverDown reports whether err is what a client sees of a crash. Any other
// error is a statement that failed because of the stream.
func serverDown(err error) bool {
	state := pg.State(err)
	return state == "" || state[:4] == "57P0"
}

func transferUntil(ctx context.Context, t *testing.T, source *pgxpool.Pool, random *rand.Rand) {
	for pg.Sleep(ctx, 2*time.Millisecond) == nil {
		// A transfer runs to its end, so that none commits after the writers have stopped.
		_, err := source.Exec(context.WithoutCancel(ctx), "CALL transfer($1, $2, $3)",
			1+random.IntN(bankAccounts), 1+random.IntN(bankAccounts), 1+random.IntN(20))
		if !serverDown(err) {
			t.Error("transfer:", err)
			return
		}
	}
}

func (c *chaos) auditUntil(ctx context.Context, target *pgxpool.Pool) {
	for pg.Sleep(ctx, 5*time.Millisecond) == nil {
		var total, wrong, transfers int64
		err := target.QueryRow(ctx, auditSQL).Scan(&total, &wrong, &transfers)
		switch {
		case err != nil && (serverDown(err) || ctx.Err() != nil || pg.State(err) == pgerrcode.DeadlockDetected):
			// A reader of two tables can deadlock with a batch that alters both.
			continue
		case err != nil:
			c.t.Error("audit:", err)
		case total != bankTotal || wrong != 0:
			c.t.Errorf("the target holds %d, not %d, and %d accounts disagree with the ledger", total, bankTotal, wrong)
		case transfers < c.audited.Load():
			c.t.Errorf("the target went back from transfer %d to %d", c.audited.Load(), transfers)
		default:
			c.audited.Store(transfers)
			c.audits++
			continue
		}
		return
	}
}
