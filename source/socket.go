package source

import (
	"net"
	"sync/atomic"
	"time"
)

// A socket makes reads large and bounds how long they wait.
//
// The walsender writes each message by itself. A reader that keeps up is woken
// for every one, and the wake-ups cost the sender more than the decoding does.
// Letting the socket fill for a moment halves the time to drain a backlog.
type socket struct {
	net.Conn
	// silence, once set, is the longest that a read waits.
	silence atomic.Int64
	// pace is the pause after a small read.
	pace atomic.Int64

	buffer, unread []byte
	// next is the earliest time for the next read.
	next time.Time
}

const (
	readSize = 512 << 10
	// livePace adds little to a fresh commit's delay. Late ones can wait for latePace.
	livePace = time.Millisecond
	latePace = 20 * time.Millisecond
)

func newSocket(conn net.Conn) *socket { return &socket{Conn: conn, buffer: make([]byte, readSize)} }

func (s *socket) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		time.Sleep(time.Until(s.next))
		if silence := time.Duration(s.silence.Load()); silence > 0 {
			if err := s.SetReadDeadline(time.Now().Add(silence)); err != nil {
				return 0, err
			}
		}
		n, err := s.Conn.Read(s.buffer)
		if n == 0 {
			return 0, err
		}
		s.unread = s.buffer[:n]
		if n < readSize/2 {
			s.next = time.Now().Add(time.Duration(s.pace.Load()))
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}
