// Package simnet is an in-memory network for tests under testing/synctest.
//
// Connections behave as TCP's do: bytes arrive in order or not at all, a cut
// link holds them until it heals, and dialling a closed port fails at once.
// Writes never block. An address is HOST:PORT.
package simnet

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"
)

// Net is a set of hosts and the links between them.
type Net struct {
	mu        sync.Mutex
	changed   chan struct{} // closed and replaced when a link heals
	listeners map[string]*listener
	conns     []*conn // oldest first: a map's order would depend on addresses
	cut       map[route]int
	delay     map[route]time.Duration
}

type route struct{ from, to string }

// New returns a network in which every host reaches every other.
func New() *Net {
	return &Net{
		changed:   make(chan struct{}),
		listeners: map[string]*listener{},
		cut:       map[route]int{},
		delay:     map[route]time.Duration{},
	}
}

// Cut holds back all that from sends to to. It is one-way.
func (n *Net) Cut(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[route{from, to}]++
}

// Mend undoes one Cut, and delivers what was held back if no other remains.
func (n *Net) Mend(from, to string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := route{from, to}
	if n.cut[r]--; n.cut[r] > 0 {
		return
	}
	delete(n.cut, r)
	n.changedLocked()
}

func (n *Net) changedLocked() {
	close(n.changed)
	n.changed = make(chan struct{})
}

// Partition cuts both directions between host and each of others.
func (n *Net) Partition(host string, others ...string) {
	for _, other := range others {
		n.Cut(host, other)
		n.Cut(other, host)
	}
}

// Delay makes what from sends to to take d.
func (n *Net) Delay(from, to string, d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.delay[route{from, to}] = d
}

// Heal undoes every cut and delay, and delivers what was held back.
func (n *Net) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cut)
	clear(n.delay)
	n.changedLocked()
}

// Reset breaks every connection of host, losing the bytes in flight.
func (n *Net) Reset(host string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		if c.from == host || c.to == host {
			c.inbox, c.reset = nil, true
			c.signal()
		}
	}
}

// Host is one machine's view of the network. It implements rpc.Network.
type Host struct {
	net  *Net
	name string
}

// Host returns the host of that name.
func (n *Net) Host(name string) Host { return Host{n, name} }

// Listen implements rpc.Network.
func (h Host) Listen(address string) (net.Listener, error) {
	n := h.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[address] != nil {
		return nil, fmt.Errorf("listen %s: address in use", address)
	}
	l := &listener{net: n, address: address, backlog: make(chan *conn, 1024), closed: make(chan struct{})}
	n.listeners[address] = l
	return l, nil
}

// Dial implements rpc.Network.
func (h Host) Dial(ctx context.Context, address string) (net.Conn, error) {
	n := h.net
	to, _, _ := strings.Cut(address, ":")
	n.mu.Lock()
	for n.cut[route{h.name, to}]+n.cut[route{to, h.name}] > 0 {
		changed := n.changed
		n.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		n.mu.Lock()
	}
	defer n.mu.Unlock()
	l := n.listeners[address]
	if l == nil || len(l.backlog) == cap(l.backlog) {
		return nil, fmt.Errorf("dial %s: connection refused", address)
	}
	near := &conn{net: n, route: route{h.name, to}, wake: make(chan struct{}, 1)}
	far := &conn{net: n, route: route{to, h.name}, wake: make(chan struct{}, 1), peer: near}
	near.peer = far
	n.conns = append(n.conns, near, far)
	l.backlog <- far
	return near, nil
}

type addr string

func (addr) Network() string  { return "sim" }
func (a addr) String() string { return string(a) }

type listener struct {
	net     *Net
	address string
	backlog chan *conn
	closed  chan struct{}
}

func (l *listener) Addr() net.Addr { return addr(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.net.mu.Lock()
	defer l.net.mu.Unlock()
	if l.net.listeners[l.address] != l {
		return net.ErrClosed
	}
	delete(l.net.listeners, l.address)
	close(l.closed)
	for {
		select {
		case c := <-l.backlog:
			c.closeLocked()
		default:
			return nil
		}
	}
}
