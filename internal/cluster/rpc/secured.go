package rpc

import (
	"bufio"
	"crypto/tls"
	"net"
	"slices"
	"sync"
)

// maxRecord is the most that TLS puts in one record.
const maxRecord = 16 << 10

// WriteAll sends parts, in as few system calls as it can, on a connection from
// Endpoint.Dial or a Server.
func WriteAll(conn net.Conn, parts net.Buffers) error {
	if c, ok := conn.(*secured); ok {
		return c.writeAll(parts...)
	}
	var size int
	for _, part := range parts {
		size += len(part)
	}
	if size <= maxRecord { // a copy is cheaper than what socket.Write spares
		_, err := conn.Write(slices.Concat(parts...))
		return err
	}
	_, err := parts.WriteTo(conn)
	return err
}

// secured is a TLS connection that sends a write's records together, where TLS
// would make a system call for each, and whose Close never waits for the peer.
type secured struct {
	*tls.Conn
	under *cork
	// closing, if set, is called by Close.
	closing func()
	writing sync.Mutex
}

func (c *secured) Write(p []byte) (int, error) {
	if err := c.writeAll(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (c *secured) writeAll(parts ...[]byte) (err error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(parts) == 1 && len(parts[0]) <= maxRecord {
		_, err = c.Conn.Write(parts[0])
		return err
	}
	c.under.hold()
	for i := 0; i < len(parts) && err == nil; i++ {
		_, err = c.Conn.Write(parts[i])
	}
	if unsent := c.under.release(); unsent != nil {
		_ = c.Close() // TLS takes those records to be sent
		return unsent
	}
	return err
}

func (c *secured) Close() error {
	if c.closing != nil {
		c.closing()
	}
	return c.under.Close()
}

// cork lies under TLS, and gathers what is written between hold and release.
type cork struct {
	net.Conn
	// mu is needed as TLS also writes while it reads.
	mu   sync.Mutex
	held *bufio.Writer
}

var corkBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}

func (c *cork) hold() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = corkBuffers.Get().(*bufio.Writer)
	c.held.Reset(c.Conn)
}

func (c *cork) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held != nil {
		return c.held.Write(p)
	}
	return c.Conn.Write(p)
}

func (c *cork) release() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	err := c.held.Flush()
	c.held.Reset(nil)
	corkBuffers.Put(c.held)
	c.held = nil
	return err
}
