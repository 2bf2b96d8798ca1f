package rpc

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/encoding/protowire"
)

// docs/security.md states these.
const (
	// MaxMessage bounds one request or reply.
	MaxMessage = 8 << 20
	// MaxClientMessage bounds a request from anyone but a node.
	MaxClientMessage = 1 << 20
	// MaxCalls bounds the calls in flight on one connection.
	MaxCalls = 4096
	// MaxConnections bounds a server's authenticated connections, and MaxStrangers the rest.
	MaxConnections = 4096
	MaxStrangers   = 1024

	// A stranger has this long, and this many bytes, to authenticate.
	greetingTimeout = 2 * time.Second
	handshakeBytes  = 32 << 10
	// messageTimeout is how long a message may take to cross once room is held for it.
	messageTimeout = 30 * time.Second
	maxErrorText   = 4 << 10

	// A server holds at most totalRoom bytes of messages, and nameRoom of those for
	// one certificate's name. Each connection has ownRoom besides, so that small
	// calls, such as health checks, pass whatever others do.
	totalRoom = 256 << 20
	nameRoom  = 64 << 20
	ownRoom   = 32 << 10
	// callRoom stands for a running call's goroutine and a short reply.
	callRoom = 8 << 10
	// maxDecoded bounds the decodedSize of a request from anyone but a node.
	maxDecoded = 16 << 20
)

// decodedSize is about the most memory that decoding a request can take, given
// that clients' requests have no lists within lists: two bytes can make a
// struct, and one byte of a packed list a uint64.
func decodedSize(body []byte) int {
	const perField, perByte = 128, 8
	size := perByte * len(body)
	for len(body) > 0 {
		_, _, n := protowire.ConsumeField(body)
		if n < 0 {
			break // so does decoding
		}
		body, size = body[n:], size+perField
	}
	return size
}

// Decodable reports whether requests that lie inside another are, all together, within the
// bound on what one may decode to.
func Decodable(bodies ...[]byte) bool {
	var size int
	for _, body := range bodies {
		size += decodedSize(body)
	}
	return size <= maxDecoded
}

// crowd bounds a set of connections. A newcomer is never turned away, as idle
// connections could then lock everyone out: the largest group loses the member
// that has been quiet for longest.
type crowd struct {
	limit int

	mu     sync.Mutex
	count  int
	groups map[string]map[*Peer]bool
}

// seat is a connection's place in a crowd.
type seat struct {
	group string
	// heard is when it last asked for something, in Unix nanoseconds.
	heard atomic.Int64
}

const neverQuiet = math.MaxInt64

// join seats p, moving it if it is in the crowd already.
func (c *crowd) join(p *Peer, group string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(p)
	if c.count == c.limit {
		c.evictLocked()
	}
	if c.groups[group] == nil {
		c.groups[group] = map[*Peer]bool{}
	}
	c.groups[group][p], p.group = true, group
	c.count++
}

func (c *crowd) evictLocked() {
	var largest map[*Peer]bool
	for _, members := range c.groups {
		if len(members) > len(largest) {
			largest = members
		}
	}
	var quietest *Peer
	for p := range largest {
		if quietest == nil || p.heard.Load() < quietest.heard.Load() {
			quietest = p
		}
	}
	c.removeLocked(quietest)
	quietest.end()
}

func (c *crowd) leave(p *Peer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(p)
}

func (c *crowd) removeLocked(p *Peer) {
	if members := c.groups[p.group]; members[p] {
		c.count--
		if delete(members, p); len(members) == 0 {
			delete(c.groups, p.group)
		}
	}
}

// room is the memory that one connection's messages may take.
type room struct {
	own, name, total *semaphore.Weighted
}

// hold is room that has been taken.
type hold struct {
	room   *room
	size   int64
	shared bool
}

// try takes room if there is any now.
func (r *room) try(size int) (h hold, ok bool) {
	n := int64(size)
	switch {
	case r.own.TryAcquire(n):
		return hold{r, n, false}, true
	case !r.name.TryAcquire(n):
		return hold{}, false
	case !r.total.TryAcquire(n):
		r.name.Release(n)
		return hold{}, false
	}
	return hold{r, n, true}, true
}

func (h hold) release() {
	if h.shared {
		h.room.total.Release(h.size)
		h.room.name.Release(h.size)
	} else if h.room != nil {
		h.room.own.Release(h.size)
	}
}
