package engine

import (
	"context"
	"math/bits"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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
	if g.recent <<= 1; waitEvent == "DataFileRead" || waitEvent == "DataFileWrite" || strings.HasPrefix(waitEvent, "Aio") {
		g.recent |= 1
	}
	if bits.OnesCount8(g.recent) >= 5 {
		// Reading ahead ends these waits, so it must outlast them.
		g.until.Store(time.Now().Add(30 * time.Second).UnixNano())
	}
}

func (g *diskGauge) slow() bool { return time.Now().UnixNano() < g.until.Load() }

// assist takes work off an applier's one backend, until the result is called.
// The pool's idle connections warm its cache, and the WAL writer is kept awake.
func (s *session) assist(applier *apply.Applier) (stop func()) {
	ctx, cancel := context.WithCancel(s.firm)
	var helpers sync.WaitGroup
	helpers.Go(func() { s.wakeWALWriter(ctx, applier.Streaming) })
	for range s.workers() {
		helpers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case reading := <-applier.Readings():
					// The applier meets any trouble with the target by itself.
					_ = s.targets.With(ctx, "read ahead", reading.Read)
				}
			}
		})
	}
	return func() {
		cancel()
		helpers.Wait()
	}
}
