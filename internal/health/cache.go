package health

import (
	"net/http"
	"sync"
	"time"

	"github.com/pgratchet/pgratchet/report"
)

// A statusCache lets any number of requests cost the databases one reading at a time.
type statusCache struct {
	read func() (report.Status, error)

	mu      sync.Mutex // held while reading, so that those who arrive meanwhile share the result
	status  report.Status
	err     error
	expires time.Time // counted from the end of a reading: a slow one must not be stale on arrival
	closed  bool
}

// get returns a recent status, which the caller must not modify.
func (c *statusCache) get() (report.Status, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return report.Status{}, http.ErrServerClosed
	}
	if !time.Now().Before(c.expires) {
		c.status, c.err = c.read()
		c.expires = time.Now().Add(statusMaxAge)
	}
	return c.status, c.err
}

// close waits for the reading in hand, and allows no more.
func (c *statusCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
}
