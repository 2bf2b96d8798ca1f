package rpc

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"storj.io/drpc"
	"storj.io/drpc/drpcserver"

	"github.com/steadfs/steadfs/internal/errs"
)

// Server answers the calls and channels registered with it.
type Server struct {
	endpoint Endpoint
	log      *slog.Logger
	methods  map[string]func(context.Context, []byte) (proto.Message, error)
	channels map[string]func(context.Context, net.Conn)
}

// Server returns a server with no methods.
func (e Endpoint) Server(log *slog.Logger) *Server {
	s := &Server{endpoint: e, log: log, methods: map[string]func(context.Context, []byte) (proto.Message, error){}}
	s.channels = map[string]func(context.Context, net.Conn){callsChannel: s.serveCalls}
	return s
}

// HandleChannel serves the byte streams that Endpoint.Dial opens to channel.
// The connection is closed when serve returns or its context ends.
func (s *Server) HandleChannel(channel string, serve func(context.Context, net.Conn)) {
	s.channels[channel] = serve
}

// Serve runs until ctx ends, then closes l and waits for every handler.
func (s *Server) Serve(ctx context.Context, l net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	slots := make(chan struct{}, MaxConnections)
	for {
		conn, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.log.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond) // out of descriptors: let some close
			continue
		}
		select {
		case slots <- struct{}{}:
			running.Go(func() {
				s.serveConnection(ctx, conn)
				<-slots
			})
		default:
			_ = conn.Close()
		}
	}
}

func (s *Server) serveConnection(ctx context.Context, conn net.Conn) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	impatience := time.AfterFunc(greetingTimeout, cancel)
	peer, err := readGreeting(conn)
	if !impatience.Stop() || err != nil {
		return
	}
	serve := s.channels[peer.channel]
	if serve == nil {
		peer.channel = ""
	}
	// A refused peer is still greeted, so that it can say why it was refused.
	if s.endpoint.greeting(peer.channel).write(conn) != nil || serve == nil {
		return
	}
	if err := s.endpoint.admit(peer, conn.RemoteAddr().String()); err != nil {
		s.log.Debug("refused a connection", "error", err)
		return
	}
	serve(ctx, conn)
}

func (s *Server) serveCalls(ctx context.Context, conn net.Conn) {
	server := drpcserver.NewWithOptions(streamHandler{s, conn}, drpcserver.Options{Manager: streamOptions})
	_ = server.ServeOne(ctx, conn) // it ends only with the connection
}

type connectionKey struct{}

// Connection returns a context that ends with the connection that carried the
// call whose handler was given ctx. It tells of a peer's crash at once.
func Connection(ctx context.Context) context.Context {
	return *ctx.Value(connectionKey{}).(*context.Context)
}

type streamHandler struct {
	*Server
	conn net.Conn
}

func (h streamHandler) HandleRPC(stream drpc.Stream, _ string) error {
	var (
		crew  = crew{work: make(chan func())}
		mu    sync.Mutex
		calls = map[uint64]context.CancelFunc{}
		life  context.Context
	)
	life, end := context.WithCancel(context.WithValue(stream.Context(), connectionKey{}, &life))
	defer crew.dismiss()
	defer func() { _ = h.conn.Close() }() // frees handlers stuck in a send
	defer end()
	for {
		var f frame
		if err := stream.MsgRecv(&f, frameEncoding{}); err != nil {
			return err
		}
		mu.Lock()
		earlier, count := calls[f.id], len(calls)
		mu.Unlock()
		switch {
		case f.typ == frameCancel:
			if earlier != nil {
				earlier()
			}
		case f.typ != frameCall || earlier != nil:
			return errors.New("bad frame")
		case count >= MaxCalls:
			answer(stream, f.id, nil, errs.Overloaded.Errorf("%d calls are already running", MaxCalls))
		default:
			ctx, cancel := context.WithCancel(life)
			mu.Lock()
			calls[f.id] = cancel
			mu.Unlock()
			crew.do(func() {
				reply, err := h.dispatch(ctx, f)
				answer(stream, f.id, reply, err)
				mu.Lock()
				delete(calls, f.id)
				mu.Unlock()
				cancel()
			})
		}
	}
}

func (s *Server) dispatch(ctx context.Context, f frame) (proto.Message, error) {
	serve := s.methods[f.label]
	if serve == nil {
		return nil, errs.Unsupported.Errorf("this node has no method %q", f.label)
	}
	reply, err := serve(ctx, f.body)
	if errs.KindOf(err) == errs.Internal && (ctx.Err() != nil || errors.Is(err, context.Canceled)) {
		err = errs.Unavailable.Errorf("the server is stopping: %w", err)
	}
	return reply, err
}

func answer(stream drpc.Stream, id uint64, reply proto.Message, err error) {
	var b []byte
	if err == nil {
		b, err = encodeFrame(frameReply, id, "", reply)
	}
	if err != nil {
		b, _ = encodeFrame(frameError, id, string(errs.KindOf(err)), nil) // an empty body always encodes
		b = append(b, err.Error()...)
	}
	_ = stream.MsgSend(b, frameEncoding{}) // the receiving loop sees the same failure
}
