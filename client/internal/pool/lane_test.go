package pool

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

// cramped is a cluster that, once full, has room only after a block has been sealed.
type cramped struct {
	rpc.Caller
	full   atomic.Bool
	sealed context.Context
	seal   func()
}

func (c *cramped) Call(ctx context.Context, method string, request, reply proto.Message) error {
	if method == wire.Release.Name {
		defer c.seal()
	} else if method == wire.Allocate.Name && c.full.Load() {
		select {
		case <-c.sealed.Done():
		case <-ctx.Done():
		}
	}
	return c.Caller.Call(ctx, method, request, reply)
}

func TestAHeldBlockIsSealedWhileItsWriterWaitsForRoom(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cluster, err := clustertest.Start()
	must(err)
	defer func() { must(cluster.Stop()) }()
	env, log := cluster.Env(""), slog.New(slog.DiscardHandler)
	service := nameservice.Connect(env.Config, env.Network)
	defer service.Close()
	nameNodes := &cramped{Caller: service}
	nameNodes.sealed, nameNodes.seal = context.WithCancel(t.Context())
	sessions, err := session.Open(ctx, nameNodes, session.Options{Log: log})
	must(err)
	defer func() { must(sessions.Close(t.Context())) }()
	s, err := sessions.Current(ctx)
	must(err)
	client := blocks.NewClient(env.Endpoint(), log)
	defer client.Close()
	p := New(client, 100*time.Millisecond, log)
	defer p.Close()

	first, err := p.Store(ctx, s, Kind{Packed: true}, [][]byte{[]byte("held until the next is committed")})
	must(err)
	defer first.Done(nil)
	nameNodes.full.Store(true)
	p.mu.Lock()
	for b := range p.open {
		p.retireLocked(b)
	}
	p.mu.Unlock()
	next, err := p.Store(ctx, s, Kind{Packed: true}, [][]byte{[]byte("needs room")})
	must(err)
	next.Done(nil)
}
