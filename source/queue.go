package source

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A queue carries events from the one reader to the one applier. It is bounded
// in bytes: when it is full the reader waits, and so does the source.
type queue struct {
	limit           int
	filled, drained chan struct{}

	mu     sync.Mutex
	events []Event
	size   int
	// due is whether the events should be taken now, rather than left to grow into a larger batch.
	due bool
	// err is why no more events will come. It is reported after the last of them.
	err error
}

func newQueue(limit int) *queue {
	return &queue{limit: limit, filled: make(chan struct{}, 1), drained: make(chan struct{}, 1)}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put adds events, then waits until there is room for more.
func (q *queue) put(ctx context.Context, events []Event, due bool) error {
	size := 0
	for i := range events {
		size += events[i].Size()
	}
	q.mu.Lock()
	if need := len(q.events) + len(events); need > cap(q.events) && need > 4096 {
		// A backlog has begun. Growing step by step would copy it many times.
		q.events = slices.Grow(q.events, len(events)+max(0, q.limit-q.size)/((q.size+size)/need)*9/8)
	}
	q.events = append(q.events, events...)
	q.size += size
	full := q.size >= q.limit
	// An idle applier is better off with a fair batch now than a full one later.
	due = due || q.size >= q.limit/8
	q.due = q.due || due
	q.mu.Unlock()
	if due {
		signal(q.filled)
	}
	for full {
		select {
		case <-q.drained:
		case <-ctx.Done():
			return ctx.Err()
		}
		q.mu.Lock()
		full = q.size >= q.limit
		q.mu.Unlock()
	}
	return nil
}

func (q *queue) fail(err error) {
	q.mu.Lock()
	q.err, q.due = err, true
	q.mu.Unlock()
	signal(q.filled)
}

// take appends all queued events to into, once they are due or after wait.
func (q *queue) take(ctx context.Context, into []Event, wait time.Duration) ([]Event, error) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	q.mu.Lock()
	for timedOut := false; !q.due && !timedOut; q.mu.Lock() {
		q.mu.Unlock()
		select {
		case <-q.filled:
		case <-timeout.C:
			timedOut = true
		case <-ctx.Done():
			return into, context.Cause(ctx)
		}
	}
	defer q.mu.Unlock()
	if len(q.events) == 0 && q.err != nil {
		return into, q.err
	}
	if len(into) == 0 {
		into, q.events = q.events, into
	} else {
		into = append(into, q.events...)
		clear(q.events)
	}
	q.events, q.size, q.due = q.events[:0], 0, q.err != nil
	signal(q.drained)
	return into, nil
}
