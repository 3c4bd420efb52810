package engine

import (
	"context"
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgratchet/pgratchet/apply"
)

// A diskGauge tells from samples of the writer's wait event whether the target's
// disk is what holds it up. With the data in cache, reading ahead only costs.
type diskGauge struct {
	// recent has a bit for each of the last samples, set if it was such a wait.
	recent uint8
	until  atomic.Int64
}

func (g *diskGauge) observe(waitEvent string) {
	if g.recent <<= 1; strings.HasPrefix(waitEvent, "DataFile") || strings.HasPrefix(waitEvent, "Aio") {
		g.recent |= 1
	}
	if bits.OnesCount8(g.recent) >= 4 {
		// Reading ahead ends these waits, so it must outlast them.
		g.until.Store(time.Now().Add(30 * time.Second).UnixNano())
	}
}

func (g *diskGauge) slow() bool { return time.Now().UnixNano() < g.until.Load() }

// readAhead has the pool's idle connections warm the target's cache for an
// applier, until the result is called.
func (s *session) readAhead(applier *apply.Applier) (stop func()) {
	ctx, cancel := context.WithCancel(s.firm)
	var readers sync.WaitGroup
	for range s.workers() {
		readers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case reading := <-applier.Readings():
					// The applier meets any trouble with the target by itself.
					_ = s.targets.With(ctx, "read ahead", func(ctx context.Context, conn *pgx.Conn) error { return reading.Read(ctx, conn) })
				}
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
	}
}
