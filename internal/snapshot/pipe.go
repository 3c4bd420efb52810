package snapshot

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgconn"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/pgratchet/pgratchet/internal/fault"
)

// chunkSize is the most that pgx sends in one CopyData message.
const chunkSize = 64<<10 - 5

var errTargetStopped = errors.New("the target stopped reading")

// A pipe feeds a COPY FROM with the output of a COPY TO. The source sends one
// message a row, and the target gets few large ones.
type pipe struct {
	source, target *pgconn.PgConn
	read, write    string
	// padded marks the columns whose trailing spaces need not be sent.
	padded []bool
}

func (p pipe) run(ctx context.Context, t Table, o Options) (rows int64, err error) {
	r, w := io.Pipe()
	var sent pgconn.CommandTag
	var reader errgroup.Group
	reader.Go(func() (err error) {
		chunks := bufio.NewWriterSize(w, chunkSize)
		m := &meter{ctx: ctx, w: unpadding(chunks, p.padded), Options: o}
		if sent, err = p.source.CopyTo(ctx, m, p.read); err == nil {
			err = m.settle()
		}
		if err == nil {
			err = chunks.Flush()
		}
		w.CloseWithError(err)
		return err
	})
	stored, writeErr := p.target.CopyFrom(ctx, r, p.write)
	r.CloseWithError(errTargetStopped)

	if err := reader.Wait(); err != nil && !errors.Is(err, errTargetStopped) {
		return 0, fmt.Errorf("read %s: %w", t, err)
	}
	if writeErr != nil {
		return 0, rejected(t, writeErr)
	}
	if stored.RowsAffected() != sent.RowsAffected() {
		return 0, fault.Refuse(CodeRowRejected, "The target kept %d of the %d rows copied to %s.", stored.RowsAffected(), sent.RowsAffected(), t).
			WithFix("disable the trigger on the target that discards them")
	}
	return stored.RowsAffected(), nil
}

// A meter applies Limit and Progress to what the source sends, a chunk at a time.
type meter struct {
	ctx context.Context
	w   io.Writer
	Options
	// owed counts the bytes since the last settle.
	owed int
}

func (m *meter) Write(row []byte) (int, error) {
	if m.owed += len(row); m.owed >= chunkSize {
		if err := m.settle(); err != nil {
			return 0, err
		}
	}
	return m.w.Write(row)
}

func (m *meter) settle() error {
	n := m.owed
	m.owed = 0
	if err := throttle(m.ctx, m.Limit, n); err != nil {
		return err
	}
	if m.Progress != nil {
		m.Progress(int64(n))
	}
	return nil
}

// throttle waits until limit, which may be nil, allows so many bytes.
func throttle(ctx context.Context, limit *rate.Limiter, bytes int) error {
	for ; limit != nil && bytes > 0; bytes -= limit.Burst() {
		if err := limit.WaitN(ctx, min(bytes, limit.Burst())); err != nil {
			return err
		}
	}
	return nil
}
