package netfault

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync"
	"time"
)

// At most window chunks of chunkSize bytes are in flight each way.
const (
	window    = 32
	chunkSize = 128 << 10
)

// resendAfter is Linux's shortest timeout for a lost packet.
const resendAfter = 200 * time.Millisecond

// circuit is one connection through the switch.
type circuit struct {
	*Switch
	ctx       context.Context
	hangUp    func()
	out, back link
}

type chunk struct {
	data []byte
	sent time.Time
}

// timeOut hangs up if l stays blocked for too long.
func (c *circuit) timeOut(l link) {
	for {
		f, since, changed := c.look(l)
		var expired <-chan time.Time
		if f.Blocked {
			expired = time.After(time.Until(since.Add(giveUp)))
		}
		select {
		case <-changed:
		case <-expired:
			c.hangUp()
			return
		case <-c.ctx.Done():
			return
		}
	}
}

// join carries bytes both ways, until they end.
func (c *circuit) join(client, server net.Conn) {
	var both sync.WaitGroup
	both.Go(func() { c.carry(c.out, client, server, false) })
	c.carry(c.back, server, client, true)
	both.Wait()
}

// carry moves bytes one way, until they end.
func (c *circuit) carry(l link, from io.Reader, to net.Conn, replies bool) {
	chunks := make(chan chunk, window)
	c.running.Go(func() { c.collect(from, chunks) })
	greeted := false
	for next := range chunks {
		f, _, _ := c.look(l)
		for timeout := resendAfter; timeout < giveUp && c.unlucky(f.ResendOneIn); timeout *= 2 {
			f.Delay += timeout
		}
		if f.Delay > 0 {
			select {
			case <-time.After(time.Until(next.sent.Add(f.Delay))):
			case <-c.ctx.Done():
			}
		}
		if !c.awaitOpen(c.ctx, l) {
			return
		}
		if replies && greeted && c.unlucky(f.LoseOneIn) {
			c.hangUp()
			return
		}
		c.pullTriggers(l, next.data)
		if _, err := to.Write(next.data); err != nil {
			c.hangUp()
			return
		}
		greeted = true
	}
	if c.awaitOpen(c.ctx, l) {
		_ = to.(interface{ CloseWrite() error }).CloseWrite()
	}
}

func (c *circuit) collect(from io.Reader, chunks chan<- chunk) {
	defer close(chunks)
	buffer := make([]byte, chunkSize)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case chunks <- chunk{bytes.Clone(buffer[:n]), time.Now()}:
		case <-c.ctx.Done():
			return
		}
	}
}

func (c *circuit) unlucky(oneIn int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return oneIn > 0 && c.dice.IntN(oneIn) == 0
}
