// Package proxy is a loopback TCP proxy that fails the way networks do.
package proxy

import (
	"bytes"
	"cmp"
	"context"
	"net"
	"sync"
	"time"
)

// commitReply is PostgreSQL's CommandComplete message for COMMIT, without TLS.
const commitReply = "C\x00\x00\x00\x0bCOMMIT\x00"

// A Proxy forwards connections to one address at a time. It is safe for concurrent use.
type Proxy struct {
	listener net.Listener
	delay    time.Duration // added in each direction
	running  sync.WaitGroup

	mu       sync.Mutex
	upstream string
	refusing bool
	// links ends when the connections that are open now must close.
	links context.Context
	cut   context.CancelFunc
	// resumed is nil while bytes flow, and otherwise closed when they may again.
	resumed chan struct{}
	trap    *trap
	// commitsLeft counts down the replies to COMMIT, and stalled is closed at the last.
	commitsLeft int
	stalled     chan struct{}
}

// A trap waits for one reply to COMMIT.
type trap struct {
	application string
	sprung      chan struct{}
}

// Listen starts a proxy for upstream on 127.0.0.1 that adds roundTrip to every
// exchange without limiting throughput.
func Listen(upstream string, roundTrip time.Duration) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, delay: roundTrip / 2, upstream: upstream}
	p.links, p.cut = context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(client) })
		}
	})
	return p, nil
}

// Addr returns the host and port that clients connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close ends the proxy and all its connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Refuse()
	p.running.Wait()
}

// Cut closes every open connection. New ones work.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cut()
	p.links, p.cut = context.WithCancel(context.Background())
}

// Refuse closes every open connection, and every new one until Resume.
func (p *Proxy) Refuse() {
	p.mu.Lock()
	p.refusing = true
	p.mu.Unlock()
	p.Cut()
}

// Stall holds back all traffic until Resume, closes included, so each end sees a half-open socket.
func (p *Proxy) Stall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed == nil {
		p.resumed = make(chan struct{})
	}
}

// Resume undoes Stall and Refuse.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed != nil {
		close(p.resumed)
	}
	p.resumed, p.refusing = nil, false
}

// Retarget closes every open connection and sends new ones to another address.
func (p *Proxy) Retarget(upstream string) {
	p.mu.Lock()
	p.upstream = upstream
	p.mu.Unlock()
	p.Cut()
}

// DropCommitReply lets the next COMMIT succeed, but closes its connection in
// place of the reply. It considers only connections whose startup message, which
// has their application_name, contains application. The channel is closed once
// it has happened.
func (p *Proxy) DropCommitReply(application string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &trap{application: application, sprung: make(chan struct{})}
	return p.trap.sprung
}

// StallAtCommit lets n more COMMITs succeed, and stalls in place of the last
// one's reply. The channel is closed once it has happened. Zero calls it off.
func (p *Proxy) StallAtCommit(n int) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.commitsLeft, p.stalled = n, make(chan struct{})
	return p.stalled
}

func (p *Proxy) countCommit(reply []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.commitsLeft == 0 || !bytes.Contains(reply, []byte(commitReply)) {
		return
	}
	if p.commitsLeft--; p.commitsLeft == 0 {
		p.resumed = cmp.Or(p.resumed, make(chan struct{}))
		close(p.stalled)
	}
}

func (p *Proxy) springs(startup, reply []byte) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trap == nil || !bytes.Contains(startup, []byte(p.trap.application)) || !bytes.Contains(reply, []byte(commitReply)) {
		return false
	}
	close(p.trap.sprung)
	p.trap = nil
	return true
}

func (p *Proxy) serve(client net.Conn) {
	defer client.Close()
	p.mu.Lock()
	links, upstream, refusing := p.links, p.upstream, p.refusing
	p.mu.Unlock()
	if refusing {
		return
	}
	link, end := context.WithCancel(links)
	defer end()
	server, err := new(net.Dialer).DialContext(link, "tcp", upstream)
	if err != nil {
		return
	}
	defer server.Close()

	var mu sync.Mutex
	var startup []byte
	p.running.Go(func() {
		defer end()
		p.forward(link, server, client, func(request []byte) bool {
			mu.Lock()
			defer mu.Unlock()
			if startup == nil {
				startup = request
			}
			return true
		})
	})
	p.running.Go(func() {
		defer end()
		p.forward(link, client, server, func(reply []byte) bool {
			p.countCommit(reply)
			p.awaitResume(link)
			mu.Lock()
			defer mu.Unlock()
			return !p.springs(startup, reply)
		})
	})
	<-link.Done()
}

type packet struct {
	data []byte // empty at the end of the stream
	due  time.Time
}

// forward carries one direction of a link until it ends or admit returns false.
func (p *Proxy) forward(link context.Context, to, from net.Conn, admit func([]byte) bool) {
	// Without a delay nothing is in flight, so a slow reader still slows the writer.
	capacity := 0
	if p.delay > 0 {
		capacity = 4096
	}
	inFlight := make(chan packet, capacity)
	p.running.Go(func() {
		defer close(inFlight)
		buffer := make([]byte, 64<<10)
		for n := 1; n > 0; {
			n, _ = from.Read(buffer) // an error reads as the end of the stream
			select {
			case inFlight <- packet{bytes.Clone(buffer[:n]), time.Now().Add(p.delay)}:
			case <-link.Done():
				return
			}
		}
	})
	for next := range inFlight {
		time.Sleep(time.Until(next.due))
		p.awaitResume(link)
		if link.Err() != nil || len(next.data) == 0 || !admit(next.data) {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}

func (p *Proxy) awaitResume(link context.Context) {
	p.mu.Lock()
	resumed := p.resumed
	p.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-link.Done():
		}
	}
}
