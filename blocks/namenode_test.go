package blocks_test

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// nameNode is a mock that records reports and gives the orders it is told to.
// It fails the test if a DataNode breaks the rules of a heartbeat stream.
type nameNode struct {
	cluster *cluster
	name    string
	stop    func()

	mu        sync.Mutex
	epoch     uint64
	version   uint64
	changed   chan struct{}
	nodes     map[string]*report
	lastOrder uint64
	orders    map[string][]*wire.Order
	results   map[uint64]result
}

type report struct {
	last       *wire.HeartbeatRequest
	shards     map[uint64]*wire.Shard
	streams    int
	heartbeats int
}

// result has the shard as it was known when the result arrived.
type result struct {
	err    error
	shards map[uint64]*wire.Shard
}

func (n *nameNode) start() {
	n.locked(func() {
		n.version, n.changed = n.version+1, make(chan struct{})
		n.nodes, n.orders, n.results = map[string]*report{}, map[string][]*wire.Order{}, map[uint64]result{}
	})
	c := n.cluster
	server := c.config.Endpoint(c.network(n.name)).Server(quiet)
	wire.Heartbeat.Handle(server, n.heartbeat)
	wire.Watch.Handle(server, n.watch)
	listener, err := c.network(n.name).Listen(c.address(n.name))
	c.must(err)
	n.stop = background(func(ctx context.Context) { server.Serve(ctx, listener) })
}

func (n *nameNode) locked(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

// become makes it active under epoch, or standby for zero.
func (n *nameNode) become(epoch uint64) {
	n.locked(func() {
		n.epoch = epoch
		n.announce()
	})
}

func (n *nameNode) announce() {
	n.version++
	close(n.changed)
	n.changed = make(chan struct{})
}

func (n *nameNode) watch(ctx context.Context, r *wire.WatchRequest) (*wire.NameNodeState, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if changed := n.changed; r.Version == n.version {
		n.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(time.Duration(r.HoldMs) * time.Millisecond):
		case <-ctx.Done():
		}
		n.mu.Lock()
	}
	return &wire.NameNodeState{Version: n.version, Active: n.epoch != 0, Epoch: n.epoch}, nil
}

func (n *nameNode) heartbeat(_ context.Context, h *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	r := n.nodes[h.Node]
	switch {
	case h.Sequence == 0:
		fresh := &report{shards: map[uint64]*wire.Shard{}, streams: 1}
		if r != nil {
			fresh.streams += r.streams
		}
		r, n.nodes[h.Node] = fresh, fresh
	case r == nil || r.last.Stream != h.Stream:
		return &wire.HeartbeatReply{Epoch: n.epoch, Restart: true}, nil
	case h.Sequence != r.last.Sequence+1 || r.last.Reported && !h.Reported || h.Epoch < r.last.Epoch:
		n.cluster.t.Errorf("heartbeat %v follows %v", h, r.last)
	}
	if len(h.Shards) > 2000 {
		n.cluster.t.Errorf("a heartbeat has %d shards", len(h.Shards))
	}
	r.last = h
	r.heartbeats++
	for _, s := range h.Shards {
		if r.shards[s.Block] = s; s.State == wire.Shard_GONE {
			delete(r.shards, s.Block)
		}
	}
	for _, o := range h.Results {
		got := result{shards: map[uint64]*wire.Shard{}}
		for block, s := range r.shards {
			got.shards[block] = s
		}
		if o.Error != "" {
			got.err = errors.New(o.Error)
		}
		n.results[o.Id] = got
	}
	orders := n.orders[h.Node]
	delete(n.orders, h.Node)
	return &wire.HeartbeatReply{Epoch: n.epoch, Orders: orders}, nil
}

// send gives an order; wait returns its result.
func (n *nameNode) send(node string, o *wire.Order) (wait func() result) {
	n.locked(func() {
		n.lastOrder++
		o.Id, n.orders[node] = n.lastOrder, append(n.orders[node], o)
		n.announce() // prompts a heartbeat
	})
	return func() (got result) {
		n.cluster.t.Helper()
		n.cluster.await("the result of an order", time.Minute, func() (ok bool) {
			n.locked(func() { got, ok = n.results[o.Id] })
			return ok
		})
		return got
	}
}

func (n *nameNode) order(node string, kind wire.Order_Kind, b *wire.Block, column uint32, instance uint64) error {
	n.cluster.t.Helper()
	return n.send(node, &wire.Order{Kind: kind, Block: b, Column: column, Instance: instance})().err
}

// shard is nil if the node has reported none.
func (n *nameNode) shard(node string, b *wire.Block) (s *wire.Shard) {
	n.locked(func() {
		if r := n.nodes[node]; r != nil {
			s = r.shards[b.Id]
		}
	})
	return s
}

func (n *nameNode) report(node string) (r report) {
	n.locked(func() {
		if n.nodes[node] != nil {
			r = *n.nodes[node]
		}
	})
	return r
}
