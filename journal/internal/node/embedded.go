package node

import (
	"context"
	"net"
	"sync"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/journal/internal/protocol"
)

// Embedded is a JournalNode inside another process, which only Endpoint reaches.
type Embedded struct {
	Endpoint rpc.Endpoint
	node     *node
	stop     context.CancelFunc
	running  sync.WaitGroup
}

// Embed serves the log in dir as env.Name, until Close. Every answer is withheld
// unless owned then returns nil. A damaged log is refused, as nothing can rebuild it.
func Embed(env daemon.Env, dir string, owned func() error) (*Embedded, error) {
	n := newNode(env, dir)
	n.owned, n.alone = owned, true
	log, err := n.open()
	if err != nil {
		return nil, err
	}
	n.adopt(log)
	network := newPipes()
	ctx, stop := context.WithCancel(context.Background())
	e := &Embedded{Endpoint: rpc.Endpoint{Network: network, Cluster: env.Config.Cluster}, node: n, stop: stop}
	server := e.Endpoint.Server(env.Log)
	n.handle(server)
	e.running.Go(func() { server.Serve(ctx, network) })
	e.running.Go(func() {
		if n.use(ctx, log); pace.Sleep(ctx, reopenAfter) {
			_ = n.keepOpen(ctx) // its own files cannot be too new
		}
	})
	return e, nil
}

// GetState answers protocol.GetState.
func (e *Embedded) GetState(ctx context.Context, r *protocol.StateRequest) (*protocol.State, error) {
	return e.node.getState(ctx, r)
}

// Read answers protocol.Read.
func (e *Embedded) Read(ctx context.Context, r *protocol.ReadRequest) (*protocol.ReadReply, error) {
	return e.node.read(ctx, r)
}

// Close stops the node and closes its log.
func (e *Embedded) Close() {
	e.stop()
	e.running.Wait()
}

// pipes is a network in memory with one listener: itself.
type pipes struct {
	conns chan net.Conn
	life  context.Context
	end   context.CancelFunc
}

func newPipes() *pipes {
	life, end := context.WithCancel(context.Background())
	return &pipes{make(chan net.Conn), life, end}
}

func (p *pipes) Dial(ctx context.Context, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.conns <- far:
		return near, nil
	case <-p.life.Done():
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.life.Done():
		return nil, net.ErrClosed
	}
}

func (p *pipes) Listen(string) (net.Listener, error) { return p, nil }
func (p *pipes) Addr() net.Addr                      { return &net.UnixAddr{Net: "pipe"} }

func (p *pipes) Close() error {
	p.end()
	return nil
}
