package rpc

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/steadfs/steadfs/internal/base/doze"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Revoke hands a daemon a revocation list, if any, and returns the one that it
// then has in force and saved. Every server with credentials answers it.
var Revoke = Method[wrapperspb.BytesValue, wrapperspb.BytesValue]{Name: "Node.Revoke", Role: credentials.Admin}

// Server answers the calls and channels registered with it.
type Server struct {
	endpoint Endpoint
	tls      *tls.Config
	log      *slog.Logger
	// warnings is sparing, as a refused peer dials again and again.
	warnings rate.Sometimes
	methods  map[string]handler
	channels map[string]channel

	turns              turns
	strangers, members crowd
	totalRoom          *semaphore.Weighted
	// nameRooms has a *semaphore.Weighted for each name that has authenticated.
	nameRooms sync.Map
	// unaccepted is the last failure to accept a connection.
	unaccepted atomic.Pointer[failure]
}

type failure struct {
	err error
	at  time.Time
}

// troubleLasts spans many tries to accept, so a failure that lasts is reported without a gap.
const troubleLasts = time.Second

// Trouble says why the server cannot accept connections now, or returns nil.
func (s *Server) Trouble() error {
	if f := s.unaccepted.Load(); f != nil && time.Since(f.at) < troubleLasts {
		return fmt.Errorf("it cannot accept connections: %w", f.err)
	}
	return nil
}

type channel struct {
	serve func(context.Context, net.Conn)
	need  credentials.Role
	bulk  bool
	// open means that the dialer needs no certificate.
	open bool
}

// Server returns a server with no methods but Revoke.
func (e Endpoint) Server(log *slog.Logger) *Server {
	doze.Rouse()
	s := &Server{
		endpoint: e, log: log, warnings: rate.Sometimes{Interval: time.Minute},
		methods:   map[string]handler{},
		turns:     turns{rest: restAmong(runtime.GOMAXPROCS(0))},
		strangers: crowd{limit: MaxStrangers, groups: map[string]map[*Peer]bool{}},
		members:   crowd{limit: MaxConnections, groups: map[string]map[*Peer]bool{}},
		totalRoom: semaphore.NewWeighted(totalRoom),
	}
	s.channels = map[string]channel{CallsChannel: {serve: s.serveCalls, need: credentials.ReadOnly}}
	if b := e.Credentials; b != nil {
		s.tls = b.MutualTLS()
		Revoke.Handle(s, func(_ context.Context, list *wrapperspb.BytesValue) (*wrapperspb.BytesValue, error) {
			if err := b.Learn(list.Value); err != nil {
				return nil, err
			}
			return wrapperspb.Bytes(b.Revocations()), b.Save()
		})
	}
	return s
}

// HandleChannel serves the byte streams that nodes open to a channel with
// Endpoint.Dial. The connection is closed when serve returns or its context ends.
func (s *Server) HandleChannel(name string, serve func(context.Context, net.Conn)) {
	s.channels[name] = channel{serve: serve, need: credentials.Node}
}

// HandleBulk is HandleChannel for a channel that clients may open too, and that
// is not encrypted on loopback. The dialer must speak first, and serve must run
// each request through Peer.Within.
func (s *Server) HandleBulk(name string, serve func(context.Context, net.Conn)) {
	s.channels[name] = channel{serve: serve, need: credentials.ReadOnly, bulk: true}
}

// Serve runs until ctx ends, then closes l and waits for every handler.
func (s *Server) Serve(ctx context.Context, l net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.unaccepted.Store(&failure{err, time.Now()})
			s.warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors: let some close
			continue
		}
		running.Go(func() { s.ServeConn(ctx, conn) })
	}
}

func (s *Server) warn(what string, args ...any) { s.warnings.Do(func() { s.log.Warn(what, args...) }) }

// ServeConn serves one connection until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, raw net.Conn) {
	p := &Peer{bundle: s.endpoint.Credentials, conn: raw}
	p.life, p.end = context.WithCancel(context.WithValue(ctx, peerKey{}, p))
	defer p.end()
	context.AfterFunc(p.life, func() { _ = raw.Close() })
	c, conn, err := s.receive(p)
	if errors.Is(err, errs.Untrusted) || errors.Is(err, errs.Denied) {
		s.warn("refused a connection", "from", raw.RemoteAddr(), "error", err)
	}
	if err != nil {
		return
	}
	if c.open {
		s.serveStranger(p, c, conn)
		return
	}
	if p.bundle != nil {
		defer untilRevoked(p.bundle, p.Serial, p.end)()
	}
	if c.need == credentials.Node {
		p.heard.Store(neverQuiet)
	}
	s.members.join(p, p.Name)
	defer s.members.leave(p)
	share, _ := s.nameRooms.LoadOrStore(p.Name, semaphore.NewWeighted(nameRoom))
	p.room = room{semaphore.NewWeighted(ownRoom), share.(*semaphore.Weighted), s.totalRoom}
	c.serve(p.life, conn)
}

// receive takes a stranger through the greetings and the handshake.
func (s *Server) receive(p *Peer) (channel, net.Conn, error) {
	defer time.AfterFunc(greetingTimeout, p.end).Stop()
	host, _, _ := net.SplitHostPort(p.conn.RemoteAddr().String())
	p.hear()
	s.strangers.join(p, host)
	defer s.strangers.leave(p)
	theirs, err := readGreeting(p.conn)
	if err != nil {
		return channel{}, nil, err
	}
	s.strangers.join(p, host+" greeted") // apart from a flood of silent connections
	c, known := s.channels[theirs.channel]
	if !known {
		theirs.channel = ""
	}
	// A refused peer is still greeted, so that it can say why it was refused.
	if err := s.endpoint.greeting(theirs.channel).write(p.conn); err != nil || !known {
		return c, nil, errs.Unsupported
	}
	if err := s.endpoint.admit(theirs, host); err != nil {
		return c, nil, err
	}
	if p.bundle == nil {
		p.Role = credentials.Node
		return c, p.conn, nil
	}
	if c.open {
		return c, tls.Server(&metered{Conn: p.conn, left: handshakeBytes}, s.endpoint.Credentials.ServerTLS()), nil
	}
	conn, err := s.authenticate(p, theirs.channel, c)
	return c, conn, err
}
