package rpc

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/codec"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Client calls one server over one connection, dialled when needed. It is safe
// for concurrent use, and no call outlasts its context, whatever the peer does.
type Client struct {
	endpoint Endpoint
	address  string
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup

	mu   sync.Mutex
	link *link
}

// link is one connection and the calls waiting on it.
type link struct {
	life context.Context // its cause is the error that calls get
	end  context.CancelCauseFunc
	wake chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]waiter
	unsent  []outgoing // at most a call or a cancel for each of MaxCalls
	// conn is nil until it has been dialled, and while it is being written to.
	conn net.Conn
	// queued counts all bytes that were to be sent, and read those that the peer has shown it has read.
	queued, read int
}

type waiter struct {
	answer chan frame
	// end is the count of queued bytes with its call.
	end int
}

// maxUnread is less than a socket or a pipe holds, so writing that much cannot wait for the peer.
const maxUnread = 12 << 10

type outgoing struct {
	id    uint64
	bytes []byte
}

// Client returns a client of the server at address. Close it.
func (e Endpoint) Client(address string) *Client {
	life, end := context.WithCancel(context.Background())
	return &Client{endpoint: e, address: address, life: life, end: end}
}

// Address is the server's address.
func (c *Client) Address() string { return c.address }

// Close fails all calls and waits for the client's goroutines.
func (c *Client) Close() {
	c.mu.Lock()
	c.end()
	c.mu.Unlock()
	c.running.Wait()
}

// Call implements Caller. When ctx ends it returns ctx's error.
func (c *Client) Call(ctx context.Context, method string, request, reply proto.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l, err := c.connect()
	if err != nil {
		return err
	}
	id, answer, err := l.start(method, request)
	if err != nil {
		return err
	}
	var f frame
	select {
	case f = <-answer:
	case <-ctx.Done():
		l.abandon(id)
		return ctx.Err()
	case <-l.life.Done():
		select {
		case f = <-answer:
		default:
			return c.failure(context.Cause(l.life))
		}
	}
	if f.typ == frameError {
		return errs.Kind(f.label).Errorf("%s", f.body)
	}
	return codec.Unmarshal(f.body, reply)
}

func (c *Client) failure(cause error) error {
	if errs.KindOf(cause) != errs.Internal {
		return cause
	}
	// Not wrapped: a cancelled link must not look like the caller's own context.
	return errs.Unavailable.Errorf("connection to %s lost: %s", c.address, cause.Error())
}

func (c *Client) connect() (*link, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.life.Err() != nil {
		return nil, c.failure(net.ErrClosed)
	}
	if c.link == nil || c.link.life.Err() != nil {
		l := &link{wake: make(chan struct{}, 1), waiting: map[uint64]waiter{}}
		l.life, l.end = context.WithCancelCause(c.life)
		c.link = l
		c.running.Go(func() { l.end(c.run(l)) })
	}
	return c.link, nil
}

func (c *Client) run(l *link) error {
	conn, err := c.endpoint.Dial(l.life, c.address, CallsChannel)
	if errors.Is(err, errs.Untrusted) {
		return err
	} else if err != nil {
		return errs.KindOf(err).Errorf("%s", err.Error())
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(l.life, func() { _ = conn.Close() })()
	bundle := c.endpoint.Credentials
	defer spreadRevocations(bundle, func(b []byte) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.queueLocked(0, b)
	})()
	c.running.Go(func() { l.end(l.send(conn)) })
	for in := bufio.NewReaderSize(conn, 16<<10); ; {
		f, err := readHead(in)
		if err == nil {
			err = f.readBody(in)
		}
		if err != nil {
			return err
		}
		if f.typ == frameRevocations && bundle != nil {
			_ = bundle.Learn(f.body) // if it cannot be saved, the next connection brings it again
			continue
		}
		l.mu.Lock()
		w := l.waiting[f.id]
		delete(l.waiting, f.id)
		l.read = max(l.read, w.end)
		l.mu.Unlock()
		if w.answer != nil {
			w.answer <- f
		}
	}
}

func (l *link) start(method string, request proto.Message) (uint64, chan frame, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) >= MaxCalls || len(l.unsent) >= MaxCalls {
		return 0, nil, errs.Overloaded.Errorf("%d calls are already waiting", MaxCalls)
	}
	l.lastID++
	b, err := encodeFrame(frameCall, l.lastID, method, request)
	if err != nil {
		return 0, nil, err
	}
	id, answer := l.lastID, make(chan frame, 1)
	l.waiting[id] = waiter{answer, l.queued + len(b)}
	if conn := l.conn; conn == nil || len(l.unsent) > 0 || l.queued+len(b)-l.read > maxUnread {
		l.queueLocked(id, b)
	} else { // writing here spares a hand-off
		l.conn, l.queued = nil, l.queued+len(b)
		l.mu.Unlock()
		if _, err := conn.Write(b); err != nil {
			l.end(err)
		}
		l.mu.Lock()
		l.returnLocked(conn)
	}
	return id, answer, nil
}

// returnLocked lets others write to the connection.
func (l *link) returnLocked(conn net.Conn) {
	if l.conn = conn; len(l.unsent) > 0 {
		l.wakeLocked()
	}
}

func (l *link) abandon(id uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.waiting, id)
	for i, o := range l.unsent {
		if o.id == id {
			l.unsent = append(l.unsent[:i], l.unsent[i+1:]...)
			return
		}
	}
	l.queueLocked(id, rawFrame(frameCancel, id, "", nil))
}

func (l *link) queueLocked(id uint64, b []byte) {
	l.unsent, l.queued = append(l.unsent, outgoing{id, b}), l.queued+len(b)
	l.wakeLocked()
}

func (l *link) wakeLocked() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// send does all the writing that could wait, so that a peer which stops reading blocks no caller.
func (l *link) send(conn net.Conn) error {
	out := bufio.NewWriterSize(conn, maxRecord)
	for {
		l.mu.Lock()
		batch := l.unsent
		l.unsent = nil
		l.mu.Unlock()
		for _, o := range batch {
			_, _ = out.Write(o.bytes) // Flush has the error
		}
		if err := out.Flush(); err != nil {
			return err
		}
		l.mu.Lock()
		l.returnLocked(conn)
		l.mu.Unlock()
		if !l.take() {
			return nil
		}
	}
}

// take waits until something is queued and nobody is writing, and reports whether the link goes on.
func (l *link) take() bool {
	for taken := false; !taken; {
		select {
		case <-l.wake:
		case <-l.life.Done():
			return false
		}
		l.mu.Lock()
		taken, l.conn = l.conn != nil, nil
		l.mu.Unlock()
	}
	return true
}
