package rpc

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/crew"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// calls is the server's end of one calls channel.
type calls struct {
	*Server
	peer  *Peer
	conn  net.Conn
	in    *bufio.Reader
	share share

	sending sync.Mutex

	mu      sync.Mutex
	running map[uint64]context.CancelFunc
}

func (s *Server) serveCalls(ctx context.Context, conn net.Conn) {
	hands := crew.New(2) // there may be thousands of connections
	c := &calls{
		Server: s, peer: PeerOf(ctx), conn: conn, in: bufio.NewReader(conn),
		share: share{turns: &s.turns, start: hands.Do}, running: map[uint64]context.CancelFunc{},
	}
	c.peer.share = &c.share
	defer hands.Dismiss()
	defer c.share.leave()
	defer c.peer.end() // frees handlers stuck in a send
	defer spreadRevocations(c.peer.bundle, c.send)()
	for c.next() == nil {
		c.peer.hear()
	}
}

// spreadRevocations sends the list now and whenever it changes. Both ends of every
// calls channel do, so a list floods the cluster, and a node that was away has it
// with its first connection.
func spreadRevocations(b *credentials.Bundle, send func([]byte)) (stop func()) {
	if b == nil {
		return func() {}
	}
	spread := func() {
		if list := b.Revocations(); list != nil {
			send(rawFrame(frameRevocations, 0, "", list))
		}
	}
	defer spread()
	return b.Watch(spread)
}

// next reads a frame and starts on it. It fails only if the connection must end.
func (c *calls) next() error {
	f, err := readHead(c.in)
	if err != nil {
		return err
	}
	c.mu.Lock()
	earlier, count := c.running[f.id], len(c.running)
	c.mu.Unlock()
	switch {
	case f.typ == frameCancel && f.size == 0:
		if earlier != nil {
			earlier()
		}
		return nil
	case f.typ == frameRevocations && f.size <= MaxClientMessage && c.peer.bundle != nil:
		return c.peer.Within(f.size, func() error { return c.learn(f) })
	case f.typ != frameCall || earlier != nil:
		return errors.New("bad frame")
	}
	h, refusal := c.admit(f, count)
	if refusal != nil {
		c.send(errorFrame(f.id, refusal))
		_, err := c.in.Discard(f.size)
		return err
	}
	if err := c.peer.promptly(h, func() error { return f.readBody(c.in) }); err != nil {
		h.release()
		return err
	}
	ctx, cancel := context.WithCancel(c.peer.life)
	c.mu.Lock()
	c.running[f.id] = cancel
	c.mu.Unlock()
	end := func() {
		c.mu.Lock()
		delete(c.running, f.id)
		c.mu.Unlock()
		cancel()
		h.release()
	}
	method := c.methods[f.label]
	var reply proto.Message
	var failure error
	c.share.take(method.lane, method.work, turn{
		serve: func(yield func()) {
			if yield != nil {
				ctx = pace.OnSleep(ctx, yield)
			}
			reply, failure = c.dispatch(ctx, f)
		},
		answer: func() {
			c.answer(f.id, reply, failure)
			end()
		},
		drop: end,
	})
	return nil
}

func (c *calls) learn(f frame) error {
	if err := f.readBody(c.in); err != nil {
		return err
	}
	if err := c.peer.bundle.Learn(f.body); err != nil {
		c.warn("cannot take a revocation list", "from", c.peer.Name, "error", err)
	}
	return nil
}

// admit decides on a call before its body is read.
func (c *calls) admit(f frame, running int) (hold, error) {
	method, served := c.methods[f.label]
	if !served {
		return hold{}, errs.Unsupported.Errorf("this node has no method %q", f.label)
	}
	if c.peer.Role != credentials.Node {
		if err := c.peer.may(method.role, f.label); err != nil {
			return hold{}, err
		}
		if c.peer.Volumes.Limited() && !method.confined {
			return hold{}, errs.Denied.Errorf("the certificate of %q is limited to volumes, and %s is not: use other credentials", c.peer.Name, f.label)
		}
		if f.size > MaxClientMessage {
			return hold{}, errs.TooBig.Errorf("a request of %d bytes is over the limit of %d", f.size, MaxClientMessage)
		}
	}
	if running >= MaxCalls {
		return hold{}, errs.Overloaded.Errorf("%d calls are already running", MaxCalls)
	}
	h, ok := c.peer.room.try(callRoom + f.size)
	if !ok {
		return h, errs.Overloaded.Errorf("the server has no room for a request of %d bytes", f.size)
	}
	return h, nil
}

func (c *calls) dispatch(ctx context.Context, f frame) (proto.Message, error) {
	if size := decodedSize(f.body); size > callRoom/2 && c.peer.Role != credentials.Node {
		if size > maxDecoded {
			return nil, errs.TooBig.Errorf("a request of %d bytes has too many items", f.size)
		}
		h, ok := c.peer.room.try(size)
		if !ok {
			return nil, errs.Overloaded.Errorf("the server has no room to decode a request of %d bytes", f.size)
		}
		defer h.release()
	}
	reply, err := c.methods[f.label].serve(ctx, f.body)
	if errs.KindOf(err) == errs.Internal && (ctx.Err() != nil || errors.Is(err, context.Canceled)) {
		err = errs.Unavailable.Errorf("the server is stopping: %w", err)
	}
	return reply, err
}

func (c *calls) answer(id uint64, reply proto.Message, err error) {
	var b []byte
	if err == nil {
		b, err = encodeFrame(frameReply, id, "", reply)
	}
	var h hold
	if len(b) > callRoom {
		var ok bool
		if h, ok = c.peer.room.try(len(b)); !ok { // not Overloaded, as the call has run
			err = errs.Unavailable.Errorf("the server has no room for a reply of %d bytes", len(b))
		}
	}
	defer h.release()
	if err != nil {
		b = errorFrame(id, err)
	}
	_ = c.peer.promptly(h, func() error {
		c.send(b)
		return nil
	})
}

func (c *calls) send(b []byte) {
	c.sending.Lock()
	defer c.sending.Unlock()
	if _, err := c.conn.Write(b); err != nil {
		c.peer.end()
	}
}
