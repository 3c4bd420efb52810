package engine

import (
	"context"
	"sync"
)

// A spare is a connection that is opened before its turn. Each takes several
// round trips, and on a distant server they add up to seconds unless they overlap.
type spare[C interface{ Close(context.Context) error }] struct {
	await  func() (C, error)
	cancel context.CancelFunc
}

// begin dials in the background.
func (s *spare[C]) begin(ctx context.Context, dial func(context.Context) (C, error)) {
	ctx, s.cancel = context.WithCancel(ctx)
	s.await = sync.OnceValues(func() (C, error) { return dial(ctx) })
	go s.await() //nolint:errcheck // take or discard gets the result
}

// take returns the spare connection, or dials if there is none.
func (s *spare[C]) take(ctx context.Context, dial func(context.Context) (C, error)) (C, error) {
	if !s.held() {
		return dial(ctx)
	}
	defer func() {
		s.cancel()
		s.await = nil
	}()
	return s.await()
}

func (s *spare[C]) held() bool { return s.await != nil }

// put keeps a connection for the next take.
func (s *spare[C]) put(conn C) {
	s.await, s.cancel = func() (C, error) { return conn, nil }, func() {}
}

func (s *spare[C]) discard(ctx context.Context) {
	if !s.held() {
		return
	}
	s.cancel()
	if conn, err := s.take(ctx, nil); err == nil {
		_ = conn.Close(ctx)
	}
}
