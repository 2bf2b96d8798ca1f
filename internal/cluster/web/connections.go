package web

import (
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// Connections holds a server to Max connections by closing the oldest that is not
// spared, so that callers who do nothing lock nobody out.
type Connections struct {
	Max int

	serving sync.WaitGroup
	mu      sync.Mutex
	open    []net.Conn // oldest first
	spared  sync.Map
}

// Note is for http.Server.ConnState.
func (c *Connections) Note(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch state {
	case http.StateNew:
		c.serving.Add(1)
		if c.open = append(c.open, conn); len(c.open) > c.Max {
			c.evictLocked()
		}
	case http.StateClosed:
		c.open = slices.DeleteFunc(c.open, func(other net.Conn) bool { return other == conn })
		c.serving.Done()
	}
}

func (c *Connections) evictLocked() {
	i := slices.IndexFunc(c.open, func(conn net.Conn) bool {
		_, spared := c.spared.Load(conn)
		return !spared // as the newest is not
	})
	conn := c.open[i]
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // closing that never waits for the peer
	}
	_ = conn.Close()
	c.open = slices.Delete(c.open, i, i+1)
}

// Spare keeps a connection open until done is called.
func (c *Connections) Spare(conn net.Conn) (done func()) {
	c.spared.Store(conn, true)
	return func() { c.spared.Delete(conn) }
}
