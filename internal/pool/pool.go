// Package pool keeps the connections to one server within a budget.
//
// A bounded pool deadlocks when every holder of a connection waits for another.
// Here nobody waits while holding one: work reserves all that it needs at once,
// and a second request from inside the first fails on the spot, whether or not
// a connection is free, so that the mistake shows in any test and not only
// under load.
package pool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/puddle/v2"
	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"github.com/pgratchet/pgratchet/internal/pg"
)

const (
	slowWait     = 2 * time.Second // a longer wait is logged
	staleAfter   = time.Second     // a connection idle for longer is pinged
	pingTimeout  = 10 * time.Second
	closeTimeout = 2 * time.Second
)

// ErrNested reports a request made by work that already holds a connection.
var ErrNested = errors.New("nested connection request")

// Config describes a Pool.
type Config struct {
	// Name says which server this is, in logs and errors.
	Name string
	// Size is the most connections that are ever open.
	Size int
	// Connect opens a connection whose first job is job.
	Connect func(ctx context.Context, job string) (*pgx.Conn, error)
	Log     zerolog.Logger
	// OnWait, if set, hears of each request that found the budget spent, and
	// how long it waited. It may be called from several goroutines at once.
	OnWait func(time.Duration)
}

// A Pool lends connections. It opens them as they are needed.
type Pool struct {
	config Config
	// budget is taken whole and in order of arrival before conns is asked, so
	// conns only ever waits for a connection to open or close.
	budget *semaphore.Weighted
	conns  *puddle.Pool[*pgx.Conn]
}

// A holder is the work that a context belongs to. Its key is the *Pool.
type holder struct {
	job, site string
	done      atomic.Bool // the context may outlive the loan
}

// New returns an empty pool.
func New(config Config) (*Pool, error) {
	if config.Size < 1 || config.Size > math.MaxInt32 {
		return nil, fmt.Errorf("%s pool: %d is not a usable number of connections", config.Name, config.Size)
	}
	p := &Pool{config: config, budget: semaphore.NewWeighted(int64(config.Size))}
	var err error
	p.conns, err = puddle.NewPool(&puddle.Config[*pgx.Conn]{
		MaxSize: int32(config.Size),
		Constructor: func(ctx context.Context) (*pgx.Conn, error) {
			return config.Connect(ctx, ctx.Value(p).(*holder).job)
		},
		Destructor: disconnect,
	})
	return p, err
}

func disconnect(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed even on an error
	select {
	case <-conn.PgConn().CleanupDone(): // an interrupted query is cancelled in the background
	case <-ctx.Done():
	}
}

// Close waits for the connections on loan, and closes all of them.
func (p *Pool) Close() { p.conns.Close() }

// With lends fn a connection. All that fn does must use the context it is given.
func (p *Pool) With(ctx context.Context, job string, fn func(context.Context, *pgx.Conn) error) error {
	return p.lend(ctx, job, 1, func(ctx context.Context, conns []*pgx.Conn) error { return fn(ctx, conns[0]) })
}

// WithN lends fn n connections, and holds none of them until it can have all.
func (p *Pool) WithN(ctx context.Context, job string, n int, fn func(context.Context, []*pgx.Conn) error) error {
	return p.lend(ctx, job, n, fn)
}

func (p *Pool) lend(ctx context.Context, job string, n int, fn func(context.Context, []*pgx.Conn) error) error {
	_, file, line, _ := runtime.Caller(2)
	h := &holder{job: job, site: fmt.Sprintf("%s/%s:%d", filepath.Base(filepath.Dir(file)), filepath.Base(file), line)}
	if outer, ok := ctx.Value(p).(*holder); ok && !outer.done.Load() {
		return fmt.Errorf("%w: %q at %s asks the %s pool while %q at %s holds a connection of it; reserve them together",
			ErrNested, h.job, h.site, p.config.Name, outer.job, outer.site)
	}
	if n < 1 || n > p.config.Size {
		return fmt.Errorf("%q at %s needs %d connections, but the %s pool has %d", h.job, h.site, n, p.config.Name, p.config.Size)
	}
	if err := p.reserve(ctx, h, int64(n)); err != nil {
		return err
	}
	defer p.budget.Release(int64(n))
	defer h.done.Store(true)

	ctx = context.WithValue(ctx, p, h)
	conns := make([]*pgx.Conn, n)
	for i := range conns {
		loan, err := p.acquire(ctx, job)
		if err != nil {
			return err
		}
		defer release(loan)
		conns[i] = loan.Value()
	}
	return fn(ctx, conns)
}

func (p *Pool) reserve(ctx context.Context, h *holder, n int64) error {
	if p.budget.TryAcquire(n) {
		return nil
	}
	start := time.Now()
	// Logged during the wait, since one that never ends is the one to know of.
	warning := time.AfterFunc(slowWait, func() {
		p.config.Log.Warn().Str("pool", p.config.Name).Int("size", p.config.Size).Str("job", h.job).Str("at", h.site).
			Msg("waiting for a connection; a larger --max-connections would help")
	})
	err := p.budget.Acquire(ctx, n)
	warning.Stop()
	if p.config.OnWait != nil {
		p.config.OnWait(time.Since(start))
	}
	return err
}

// acquire returns a live connection named after job.
func (p *Pool) acquire(ctx context.Context, job string) (*puddle.Resource[*pgx.Conn], error) {
	// Every idle connection may be dead; the try after those is on a new one.
	for tries := p.config.Size; ; tries-- {
		loan, err := p.conns.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		if err = prepare(ctx, loan, pg.ApplicationName(job)); err == nil {
			return loan, nil
		}
		loan.Destroy()
		if tries == 0 {
			return nil, err
		}
	}
}

// prepare renames a connection, which also serves as its ping.
func prepare(ctx context.Context, loan *puddle.Resource[*pgx.Conn], name string) error {
	conn := loan.Value()
	if loan.IdleDuration() < staleAfter && conn.PgConn().ParameterStatus("application_name") == name {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return pg.Exec(ctx, conn, "SET application_name = "+pg.Literal(name))
}

func release(loan *puddle.Resource[*pgx.Conn]) {
	if conn := loan.Value().PgConn(); conn.IsClosed() || conn.IsBusy() || conn.TxStatus() != 'I' {
		loan.Destroy()
	} else {
		loan.Release()
	}
}
