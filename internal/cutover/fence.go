package cutover

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/fault"
	"github.com/pgratchet/pgratchet/internal/pg"
)

// CodeFenceTimeout refuses a cutover that open transactions hold up.
const CodeFenceTimeout fault.Code = "fence_timeout"

const timeoutFix = "let them finish, or end them with pg_terminate_backend, COMMIT PREPARED or ROLLBACK PREPARED; then run the cutover again"

// A Fence stops writes to one database. Its methods take a connection to that
// database that is not in a transaction.
type Fence struct {
	StreamID string
	// Tables are quoted names. A statement fires only the triggers of the table
	// that it names, so they must include parents as well as their children.
	Tables []string
	// Patience bounds how long Prepare and Remove wait for the lock on one table. Zero is for ever.
	Patience time.Duration
}

// A State is how a fence stands.
type State int

// The states of a fence.
const (
	Absent State = iota
	Down
	// Up turns new writers away. Only a Raise that returned nil proves that the old ones are gone.
	Up
)

// A level is a value of the fence's sequence. See fence.sql.
type level int

const (
	open level = iota
	closing
	closed
)

const (
	// pollInterval is short because the application waits while we do.
	pollInterval = 2 * time.Millisecond
	// grace bounds the statements that must outlive their context.
	grace = 10 * time.Second
	// maxNamed bounds the blockers that a refusal lists.
	maxNamed = 10
)

func (f Fence) name() string { return "pgratchet_fence_" + f.StreamID }

func (f Fence) object(suffix string) string { return pg.Ident("pgratchet", f.name()+suffix) }

// State returns how the fence stands.
func (f Fence) State(ctx context.Context, conn *pgx.Conn) (State, error) {
	exists, err := pg.Value[bool](ctx, conn, `
		SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1 AND relnamespace = to_regnamespace('pgratchet'))`, f.name())
	if err != nil || !exists {
		return Absent, err
	}
	if l, err := f.level(ctx, conn); err != nil || l == open {
		return Down, err
	}
	return Up, nil
}

func (f Fence) level(ctx context.Context, conn *pgx.Conn) (level, error) {
	return pg.Value[level](ctx, conn, "SELECT last_value FROM "+f.object(""))
}

// set takes effect at once, and is on disk when it returns.
func (f Fence) set(ctx context.Context, conn *pgx.Conn, l level) error {
	return pg.Exec(ctx, conn, fmt.Sprintf(`
		SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
		SELECT setval(%s, %d)`, pg.Literal(f.object("")), l))
}

// Lower lets writes through again. It does nothing to a fence that is absent.
func (f Fence) Lower(ctx context.Context, conn *pgx.Conn) error {
	state, err := f.State(ctx, conn)
	if err == nil && state == Up {
		err = f.set(ctx, conn, open)
	}
	if err != nil {
		return fmt.Errorf("lift the fence: %w", err)
	}
	return nil
}

// Raise arms a prepared fence, and returns once no transaction can commit a
// write. Those that had already written may finish first. If that takes longer
// than timeout, or ctx ends, it lowers the fence again. It may be repeated.
func (f Fence) Raise(ctx context.Context, conn *pgx.Conn, timeout time.Duration) error {
	if state, err := f.State(ctx, conn); err != nil {
		return err
	} else if state == Absent {
		return errors.New("the fence is not installed")
	}
	if unfenced, err := f.unfenced(ctx, conn); err != nil {
		return err
	} else if len(unfenced) > 0 {
		return fmt.Errorf("the fence's trigger is missing or disabled on %d tables", len(unfenced))
	}

	// Cancelling a statement would close the connection that must lower the fence.
	steady, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout+grace)
	defer cancel()
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	blockers, err := f.close(steady, conn, waiting.Done())
	switch {
	case err != nil:
		err = fmt.Errorf("raise the fence: %w", err)
	case len(blockers) == 0:
		return nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		err = fault.Refuse(CodeFenceTimeout, "After %s these transactions still had writes open on the source: %s. The fence is lifted, and nothing has changed.", timeout, describe(blockers)).
			WithFix(timeoutFix)
	}
	if stuck := f.set(steady, conn, open); stuck != nil {
		return fmt.Errorf("the fence may still be up, so run pgratchet cutover --abort: %w", stuck)
	}
	return err
}

// close takes the fence through its remaining levels. It returns the writers
// that were left when giveUp closed.
//
// While closing, a new transaction can still pass if it took an xid elsewhere,
// say by locking a row. That is why it waits a second time.
func (f Fence) close(ctx context.Context, conn *pgx.Conn, giveUp <-chan struct{}) ([]writer, error) {
	current, err := f.level(ctx, conn)
	if err != nil {
		return nil, err
	}
	for l := max(current, closing); l <= closed; l++ {
		if err := f.set(ctx, conn, l); err != nil {
			return nil, err
		}
		if left, err := f.outwait(ctx, conn, giveUp); err != nil || len(left) > 0 {
			return left, err
		}
	}
	return nil, nil
}

// A writer is a transaction that holds a write lock behind the fence.
type writer struct {
	// ID is its virtual transaction id, which PREPARE TRANSACTION may change.
	ID          string
	Prepared    bool
	Description string
}

//go:embed writers.sql
var writersSQL string

// outwait waits for the present writers. Later ones do not count: a client that
// keeps retrying holds its lock for a moment each time it is turned away.
func (f Fence) outwait(ctx context.Context, conn *pgx.Conn, giveUp <-chan struct{}) ([]writer, error) {
	left, err := pg.Collect[writer](ctx, conn, writersSQL, pgx.QueryExecModeCacheStatement, f.name(), false)
	for err == nil && len(left) > 0 {
		select {
		case <-giveUp:
			return left, nil
		case <-time.After(pollInterval):
		}
		awaited := map[string]bool{}
		for _, w := range left {
			awaited[w.ID] = true
		}
		left, err = pg.Collect[writer](ctx, conn, writersSQL, pgx.QueryExecModeCacheStatement, f.name(), false)
		left = slices.DeleteFunc(left, func(w writer) bool { return !w.Prepared && !awaited[w.ID] })
	}
	return nil, err
}

func describe(writers []writer) string {
	var names []string
	for _, w := range writers[:min(len(writers), maxNamed)] {
		names = append(names, w.Description)
	}
	if more := len(writers) - maxNamed; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
