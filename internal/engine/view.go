package engine

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgratchet/pgratchet/identity"
	"github.com/pgratchet/pgratchet/source"
)

// A view is a snapshot of the source, and the connection that keeps it alive.
type view struct {
	source.Snapshot
	conn *pgconn.PgConn
}

func (v view) close(ctx context.Context) {
	if v.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = v.conn.Close(ctx)
}

// viewHere returns a snapshot of the source, with the stream standing exactly at
// it. Taking one waits for the source's open transactions, and the stream goes
// on meanwhile, as far as is sure to be before the snapshot.
func (s *session) viewHere(ctx context.Context, advance func(context.Context, identity.LSN) error) (view, error) {
	for {
		conn, err := source.Connect(ctx, s.sourceHost, s.pin, "snapshot")
		if err != nil {
			return view{}, err
		}
		v := view{conn: conn}
		if v.Snapshot, err = s.streamUntilTaken(ctx, conn, advance); err == nil {
			err = advance(ctx, v.LSN)
		}
		if err == nil && s.applier.Position().Data <= v.LSN {
			return v, s.applier.Anchor(ctx)
		}
		if v.close(ctx); err != nil {
			return view{}, err
		}
	}
}

func (s *session) streamUntilTaken(ctx context.Context, conn *pgconn.PgConn, advance func(context.Context, identity.LSN) error) (source.Snapshot, error) {
	var snapshot source.Snapshot
	takeCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	taken, pid := make(chan error, 1), conn.PID()
	go func() {
		var err error
		snapshot, err = source.TakeSnapshot(takeCtx, conn, slotName(s.stream.ID))
		taken <- err
	}()
	for began, told := time.Now(), false; ; {
		select {
		case err := <-taken:
			return snapshot, err
		case <-time.After(20 * time.Millisecond):
		}
		if !told && time.Since(began) > 5*time.Second {
			told = true
			s.log.Info().Msg("waiting for the source's open transactions to end")
		}
		var safe identity.LSN
		err := s.onSource(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			safe, err = source.BeforeSnapshot(ctx, conn.PgConn(), pid)
			return err
		})
		if err == nil {
			err = advance(ctx, safe)
		}
		if err != nil {
			cancel()
			<-taken
			return snapshot, err
		}
	}
}
