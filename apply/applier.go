package apply

import (
	"context"
	"slices"
	"sort"
	"time"

	"github.com/jackc/pgerrcode"
	"github.com/jackc/pgx/v5"
	"github.com/rs/zerolog"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/internal/pg"
	"github.com/pgratchet/pgratchet/internal/schema"
	"github.com/pgratchet/pgratchet/position"
	"github.com/pgratchet/pgratchet/source"
)

// Config says how an Applier works.
type Config struct {
	Stream *position.Stream
	// Plain turns the set-based path off.
	Plain bool
	// Borrow, if set, lends a second connection, prepared like the Applier's own, so that the halves of a batch can overlap.
	Borrow func(context.Context, func(context.Context, *pgx.Conn) error) error
	// AlwaysOverlap halves every batch that can be halved, whether or not that pays.
	AlwaysOverlap bool
	// ChunkBytes is how much of an unfinished transaction is gathered before it is written.
	ChunkBytes int
	// SkipLSN is the commit LSN of one transaction to leave out, or 0.
	SkipLSN identity.LSN
	// SameCluster is whether our own commits add to the source's WAL.
	SameCluster bool
	// SearchPath is the source's default, for functions that depend on it.
	SearchPath string
	// Cold, if set, reports whether the target is waiting for its disk, and so whether to offer Readings.
	Cold func() bool
	// OnLayout, if set, is called before rows are applied under a new Relation message.
	OnLayout func(context.Context) error
	// OnCommit is called after each commit with the new position and the number of changes.
	OnCommit func(position.Position, int)
	Log      zerolog.Logger
}

// An Applier owns one connection to the target. One goroutine may use it.
type Applier struct {
	cfg  Config
	conn *pgx.Conn
	// writer is on conn, and second on a borrowed connection while a batch overlaps.
	writer
	second writer

	// pos is durable. It was stored at storedAt, on our clock.
	pos      position.Position
	storedAt time.Time
	// idle is the latest progress heard with nothing to apply, not yet stored.
	idle source.Event
	// awaited is a position that someone is waiting for.
	awaited identity.LSN

	// pending holds the events taken from the stream and not yet applied.
	pending      []source.Event
	pendingBytes int
	// maxTables is the number of tables at which a batch ends.
	maxTables int
	// commits counts batches, and stepwiseUntil is the count up to which a table is written stepwise.
	commits       int
	stepwiseUntil map[uint32]int
	// wholeUntil is the count up to which no batch is halved.
	wholeUntil int

	// open is whether a target transaction is open, and edited whether it has
	// changed anything that the fields below remember.
	open, edited bool
	follower     *schema.Follower
	states       map[uint32]position.TableState
	tables       map[uint32]*table
	// unready caches states by state, or is nil.
	unready map[position.TableState][]uint32
	edits   int
	// spooling holds the tables whose copy is under way, and still good.
	spooling map[uint32]bool
	// unsettled is whether schema work may be waiting for copies to finish.
	unsettled bool
}

// New returns an Applier that goes on from pos, which the caller has claimed.
// The caller must mute the tables' triggers and rules, in an Edit, before the first Step.
func New(ctx context.Context, conn *pgx.Conn, pos position.Position, cfg Config) (*Applier, error) {
	a := &Applier{cfg: cfg, conn: conn, pos: pos, spooling: map[uint32]bool{}, unsettled: true, maxTables: firstMaxTables, stepwiseUntil: map[uint32]int{}}
	readings := make(chan Reading, 64)
	for _, w := range a.writers() {
		w.cold, w.readings = cfg.Cold, readings
	}
	a.pipe.attach(conn.PgConn())
	return a, a.load(ctx)
}

func (a *Applier) writers() [2]*writer { return [...]*writer{&a.writer, &a.second} }

// Position returns the durable position.
func (a *Applier) Position() position.Position { return a.pos }

// Binary reports whether values arrive in binary form.
func (a *Applier) Binary() bool { return a.binary }

// SetBinary says in which form the next stream sends its values.
func (a *Applier) SetBinary(binary bool) {
	a.binary, a.second.binary = binary, binary
	clear(a.tables)
}

// Await asks for the position to be stored on reaching lsn, however small the step.
func (a *Applier) Await(lsn identity.LSN) { a.awaited = lsn }

// Streaming reports whether the target is taking a batch too large for one write. Any goroutine may call it.
func (a *Applier) Streaming() bool {
	return a.pipe.streaming.Load() && a.pipe.waited() < time.Second
}

// Waits yields each of the target's backends on whose socket the applier is
// waiting, by process ID, and for how long. Any goroutine may call it.
func (a *Applier) Waits(yield func(uint32, time.Duration) bool) {
	for _, w := range a.writers() {
		if waited := w.pipe.waited(); waited > 0 && !yield(w.pipe.pid.Load(), waited) {
			return
		}
	}
}

// Discard drops the events not yet applied, for a new stream to send again.
// It must follow a Step that failed with an error of the stream's.
func (a *Applier) Discard(ctx context.Context) error {
	a.consume(len(a.pending))
	return a.rollback(ctx)
}

// stepWait bounds how long Step waits for the source.
const stepWait = 200 * time.Millisecond

// Step applies one batch, of transactions that commit before limit, and
// acknowledges it. It returns soon if there is none. Once the position is at
// or past limit, the target holds exactly the commits before limit.
func (a *Applier) Step(ctx context.Context, stream *source.Stream, limit identity.LSN) error {
	defer func() { stream.Acknowledge(a.pos.LSN) }()
	if err := a.fill(ctx, stream); err != nil {
		return err
	}
	within := len(a.pending)
	if within > 0 && a.pending[within-1].LSN >= limit {
		within = sort.Search(within, func(i int) bool { return a.pending[i].LSN >= limit })
	}
	switch whole := cut(a.pending[:within], a.maxTables); {
	case whole > 0:
		return a.applyWhole(ctx, whole)
	case within == 0 && len(a.pending) > 0:
		return a.moveIdle(ctx, limit, a.pos.AsOf)
	case within < len(a.pending):
		return source.ErrGuessedWrong // its commit turned out to be past the limit
	case a.pendingBytes >= a.cfg.ChunkBytes:
		return a.applyLarge(ctx, stream, limit)
	}
	return a.storeIdle(ctx)
}

// firstMaxTables keeps the locks of most batches within a server's default lock table.
const firstMaxTables = 1000

// cut returns the length of the next batch: whole transactions, up to one that
// changes the schema. An enum's new label cannot be used until it is committed.
func cut(events []source.Event, maxTables int) (n int) {
	var last *source.Relation
	tables, full := map[uint32]bool{}, false
	for i := range events {
		switch e := &events[i]; {
		case e.Ends():
			if n = i + 1; full {
				return n
			}
		case e.Relation != last:
			last, tables[e.Relation.OID] = e.Relation, true
			full = full || len(tables) >= maxTables || isOurs(last)
		}
	}
	return n
}

func isOurs(r *source.Relation) bool { return r.Schema == "pgratchet" }

// fill takes from the stream unless there is work in hand.
func (a *Applier) fill(ctx context.Context, stream *source.Stream) (err error) {
	n := len(a.pending)
	if n > 0 && (a.pending[0].Ends() || a.pending[n-1].Ends() || a.pending[0].LSN != a.pending[n-1].LSN || a.pendingBytes >= a.cfg.ChunkBytes) {
		return nil
	}
	a.pending, err = stream.Take(ctx, a.pending, stepWait)
	for i := n; i < len(a.pending); i++ {
		a.pendingBytes += a.pending[i].Size()
	}
	return err
}

func (a *Applier) consume(n int) {
	for i := range n {
		a.pendingBytes -= a.pending[i].Size()
	}
	if rest := len(a.pending) - n; rest > n { // moving the rest for every short batch would be quadratic
		clear(a.pending[:n])
		a.pending = a.pending[n:]
		return
	}
	a.pending = slices.Delete(a.pending, 0, n)
}

// applyWhole applies the first n pending events, which are whole transactions.
func (a *Applier) applyWhole(ctx context.Context, n int) error {
	batch := a.pending[:n]
	if slices.ContainsFunc(batch, func(e source.Event) bool { return e.Kind == source.Commit }) {
		if h, err := a.halve(ctx, batch); err != nil {
			return err
		} else if h != nil {
			n, err = a.commitHalves(ctx, h)
			a.consume(n)
			return err
		}
		err := a.commitBatch(ctx, batch)
		if pg.State(err) == pgerrcode.OutOfMemory && a.maxTables > 1 { // the lock table is full
			a.maxTables /= 2
			n, err = sort.Search(n, func(i int) bool { return batch[i].LSN >= a.pos.LSN }), a.rollback(ctx)
		}
		a.consume(n)
		return err
	}
	a.idle = batch[n-1]
	if a.consume(n); len(a.pending) > 0 {
		return nil // there is more to do than to stand still
	}
	return a.storeIdle(ctx)
}

// applyLarge applies the first pending transaction, a chunk at a time as it arrives.
func (a *Applier) applyLarge(ctx context.Context, stream *source.Stream, limit identity.LSN) error {
	for changes := 0; ; {
		end := slices.IndexFunc(a.pending, func(e source.Event) bool { return e.Kind == source.Commit })
		if end >= 0 && a.pending[end].LSN >= limit {
			return source.ErrGuessedWrong
		}
		if end >= 0 {
			defer a.consume(end + 1)
			return a.commit(ctx, a.pending[:end+1], changes)
		}
		// The tables of one TRUNCATE stay together.
		n := len(a.pending)
		for n > 1 && a.pending[n-1].Kind == source.Truncate {
			n--
		}
		if a.pendingBytes >= a.cfg.ChunkBytes {
			if err := a.writeChunk(ctx, a.pending[:n], nil); err != nil {
				if a.pending[0].Early && pg.State(err) != "" && !a.conn.IsClosed() {
					return source.ErrGuessedWrong // the target may have failed at rows that never commit
				}
				return a.explain(ctx, err)
			}
			changes += n
			a.consume(n)
		}
		if err := a.fill(ctx, stream); err != nil {
			return err
		}
	}
}

// When only others write, the slot must still move, or it would hold their WAL
// and block a shutdown. It may move only to a stored position.
const (
	idleEvery = 500 * time.Millisecond
	// clockEvery bounds the age of the position's clock, from which lag is read.
	clockEvery = 5 * time.Second
	// ownWAL is more than storing a position writes. In one cluster, a smaller
	// step is not stored: it would be the cause of the next.
	ownWAL = 64 << 10
)

func (a *Applier) storeIdle(ctx context.Context) error {
	step, age := a.idle.End.Since(a.pos.LSN), time.Since(a.storedAt)
	if a.idle.End < a.pos.LSN || age < idleEvery || a.cfg.SameCluster && step < ownWAL && a.awaited <= a.pos.LSN ||
		step == 0 && (age < clockEvery || !a.idle.Time().After(a.pos.AsOf)) {
		return nil
	}
	return a.moveIdle(ctx, a.idle.End, a.idle.Time())
}

func (a *Applier) moveIdle(ctx context.Context, lsn identity.LSN, asOf time.Time) error {
	next := a.pos
	next.LSN, next.AsOf = max(lsn, next.LSN), asOf
	return a.store(ctx, next)
}

// Anchor records that the target takes data from a snapshot at the position.
func (a *Applier) Anchor(ctx context.Context) error {
	next := a.pos
	next.Data = next.LSN
	return a.store(ctx, next)
}
