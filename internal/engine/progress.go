package engine

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/pgratchet/pgratchet/report"
)

// A progress reports how far a task is, until it is finished.
type progress struct {
	done, total atomic.Int64
	finish      func()
}

func (p *progress) add(bytes int64) { p.done.Add(bytes) }

const progressLogEvery = 10 * time.Second

func (s *session) startProgress(name report.Task, total int64) *progress {
	p := &progress{}
	p.total.Store(total)
	stop, stopped := make(chan struct{}), make(chan struct{})
	p.finish = func() {
		close(stop)
		<-stopped
	}
	go func() {
		defer close(stopped)
		ticker := time.NewTicker(200 * time.Millisecond)
		defer ticker.Stop()
		for began, logged, finished := time.Now(), time.Now(), false; !finished; {
			select {
			case <-ticker.C:
			case <-stop:
				finished = true
			}
			done, total := p.done.Load(), p.total.Load()
			s.watched.copied.Store(math.Float64bits(float64(done) / float64(max(1, total))))
			s.emit(report.Progress{Task: name, Done: done, Total: total, Finished: finished})
			if rate := float64(done) / time.Since(began).Seconds(); time.Since(logged) >= progressLogEvery && done > 0 {
				logged = time.Now()
				s.log.Info().Str("task", string(name)).Int64("bytes", done).Int64("total", total).Int64("bytes_per_second", int64(rate)).
					Stringer("time_left", time.Duration(float64(total-done)/rate)*time.Second).Msg("progress")
			}
		}
	}()
	return p
}
