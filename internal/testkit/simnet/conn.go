package simnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// conn is one end of a connection, with one reader at a time. The network's
// mutex guards it.
type conn struct {
	net *Net
	route
	peer     *conn
	wake     chan struct{}
	inbox    []segment
	deadline time.Time
	closed   bool
	reset    bool
}

// segment is one write; nil data is the end of the stream.
type segment struct {
	data []byte
	due  time.Time
}

func (c *conn) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *conn) Read(p []byte) (int, error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	for {
		now, until := time.Now(), c.deadline
		switch {
		case c.closed:
			return 0, net.ErrClosed
		case c.reset:
			return 0, syscall.ECONNRESET
		case !until.IsZero() && !now.Before(until):
			return 0, os.ErrDeadlineExceeded
		case len(c.inbox) > 0 && c.net.cut[c.peer.route] == 0:
			due := c.inbox[0].due
			if !now.Before(due) {
				return c.takeLocked(p)
			}
			if until.IsZero() || due.Before(until) {
				until = due
			}
		}
		var timeout <-chan time.Time
		if !until.IsZero() {
			timeout = time.After(until.Sub(now))
		}
		changed := c.net.changed
		c.net.mu.Unlock()
		select {
		case <-c.wake:
		case <-changed:
		case <-timeout:
		}
		c.net.mu.Lock()
	}
}

func (c *conn) takeLocked(p []byte) (int, error) {
	s := &c.inbox[0]
	if s.data == nil {
		return 0, io.EOF
	}
	n := copy(p, s.data)
	if s.data = s.data[n:]; len(s.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, nil
}

func (c *conn) Write(p []byte) (int, error) {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	switch {
	case c.closed:
		return 0, net.ErrClosed
	case c.reset:
		return 0, syscall.ECONNRESET
	case len(p) > 0:
		c.sendLocked(bytes.Clone(p))
	}
	return len(p), nil
}

func (c *conn) sendLocked(data []byte) {
	if !c.peer.closed {
		c.peer.inbox = append(c.peer.inbox, segment{data, time.Now().Add(c.net.delay[c.route])})
		c.peer.signal()
	}
}

func (c *conn) Close() error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.closeLocked()
	return nil
}

func (c *conn) closeLocked() {
	if !c.closed {
		c.closed, c.inbox = true, nil
		c.net.conns = slices.DeleteFunc(c.net.conns, func(other *conn) bool { return other == c })
		c.sendLocked(nil)
		c.signal()
	}
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.net.mu.Lock()
	defer c.net.mu.Unlock()
	c.deadline = t
	c.signal()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return addr(c.from) }
func (c *conn) RemoteAddr() net.Addr             { return addr(c.to) }
