package sim

import (
	"context"
	"net"
	"slices"
	"time"
)

// network is a process's share of the simulated network.
type network struct{ *process }

func (n network) Dial(ctx context.Context, address string) (net.Conn, error) {
	if n.life.Err() != nil {
		<-ctx.Done() // failing at once would only have it dial more often
		return nil, errDead
	}
	return n.adopt(n.node.net.Host(n.node.host).Dial(ctx, address))
}

func (n network) adopt(c net.Conn, err error) (net.Conn, error) {
	if err == nil {
		err = n.hold(c)
	}
	if err != nil {
		return nil, err
	}
	return conn{c, n.process}, nil
}

func (n network) Listen(address string) (net.Listener, error) {
	l, err := n.node.net.Host(n.node.host).Listen(address)
	if err == nil {
		err = n.hold(l)
	}
	return listener{l, n}, err
}

type listener struct {
	net.Listener
	network network
}

func (l listener) Accept() (net.Conn, error) {
	c, err := l.network.adopt(l.Listener.Accept())
	if err != nil {
		return nil, net.ErrClosed
	}
	return c, nil
}

func (l listener) Close() error { return l.network.letGo(l.Listener) }

type conn struct {
	net.Conn
	process *process
}

func (c conn) Write(p []byte) (int, error) {
	if err := c.process.spend(&c.process.sendsLeft); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

func (c conn) Close() error { return c.process.letGo(c.Conn) }

// block holds back all that from sends to to.
func (c *cluster) block(from, to []*node) (mend func()) {
	each := func(do func(from, to string)) {
		for _, f := range from {
			for _, t := range to {
				do(f.host, t.host)
			}
		}
	}
	each(c.net.Cut)
	return func() { each(c.net.Mend) }
}

// split cuts a side off from every other node.
func (c *cluster) split(side ...*node) (mend func()) {
	rest := without(slices.Concat(c.nodes, c.guests), side...)
	out, in := c.block(side, rest), c.block(rest, side)
	return func() { out(); in() }
}

// delay adds to the time that a node's links take, in both directions.
func (c *cluster) delay(n *node, extra time.Duration) {
	for _, other := range c.nodes {
		c.net.Delay(n.host, other.host, c.latency[[2]*node{n, other}]+extra)
		c.net.Delay(other.host, n.host, c.latency[[2]*node{other, n}]+extra)
	}
}
