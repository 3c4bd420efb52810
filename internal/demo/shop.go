package demo

import (
	"context"
	_ "embed"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/internal/pg"
)

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed order.sql
	orderSQL string
)

// A shop is the application: it places orders until the database refuses one.
type shop struct {
	placed atomic.Int64 // orders that the database acknowledged
	lastID atomic.Int64

	stopped chan struct{}
	refusal error // why it stopped; set before stopped is closed
}

// openShop takes conn over, and closes it when the shop stops.
func openShop(ctx context.Context, conn *pgx.Conn) *shop {
	s := &shop{stopped: make(chan struct{})}
	go func() {
		defer close(s.stopped)
		defer conn.Close(ctx)
		for s.refusal == nil {
			var id int64
			if id, s.refusal = placeOrder(ctx, conn); s.refusal == nil {
				s.lastID.Store(id)
				s.placed.Add(1)
				s.refusal = pg.Sleep(ctx, time.Millisecond)
			}
		}
	}()
	return s
}

func placeOrder(ctx context.Context, conn *pgx.Conn) (id int64, err error) {
	err = conn.QueryRow(ctx, orderSQL).Scan(&id)
	return id, err
}

// awaitOrders waits until n more orders are placed.
func (s *shop) awaitOrders(ctx context.Context, n int64) error {
	for goal := s.placed.Load() + n; s.placed.Load() < goal; {
		select {
		case <-s.stopped:
			return fmt.Errorf("the shop stopped: %w", s.refusal)
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return nil
}

// A digest stands for all the rows of a table.
type digest struct {
	rows int64
	md5  string
}

// digestTable uses plain SQL, so that the last word on the copy is not pgratchet's own.
func digestTable(ctx context.Context, conn *pgx.Conn, table string) (d digest, err error) {
	err = conn.QueryRow(ctx, `SELECT count(*), md5(string_agg(t::text, ',' ORDER BY t::text)) FROM `+pgx.Identifier{table}.Sanitize()+` t`).
		Scan(&d.rows, &d.md5)
	return d, err
}
