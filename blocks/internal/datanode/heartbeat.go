package datanode

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// pageSize bounds the shards in one heartbeat.
	pageSize = 2000
	// heartbeatTimeout is long because a failure costs a full report.
	heartbeatTimeout = 5 * time.Second
	// maxResults bounds the results kept for a NameNode that does not answer.
	maxResults = 2 * maxOrders

	watchHold = 10 * time.Second
	// maxRedial is how long a NameNode's return can go unnoticed.
	maxRedial = 100 * time.Millisecond
	// vacantRedial is the same for a backup's place, which heartbeats try as well.
	vacantRedial = time.Second
)

// standing is how far a NameNode knows this node.
type standing int32

const (
	reporting standing = iota
	reported
	unanswered
)

// reporter keeps one NameNode informed.
type reporter struct {
	node *node
	// life is the node's, so that an order outlasts the removal of the NameNode that gave it.
	life     context.Context
	name     ids.Node
	redial   time.Duration
	conn     *rpc.Client
	wake     chan struct{}
	standing atomic.Int32
	// place is this node's among the configured DataNodes.
	place int

	mu      sync.Mutex
	results []*wire.OrderResult
}

func newReporter(life context.Context, n *node, to config.NameNode) *reporter {
	r := &reporter{node: n, life: life, name: to.Name, redial: maxRedial, conn: n.env.Endpoint().Client(to.Address), wake: make(chan struct{}, 1)}
	r.place = slices.IndexFunc(n.env.Config.DataNodes, func(d config.DataNode) bool { return d.Name == n.config.Name })
	if to.Host != "" {
		r.redial = vacantRedial
		r.standing.Store(int32(unanswered))
	}
	return r
}

func (r *reporter) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

func (r *reporter) run(ctx context.Context) {
	defer r.conn.Close()
	r.node.running.Go(func() { r.watch(ctx) })
	for {
		progressed, err := r.stream(ctx)
		if ctx.Err() != nil {
			return
		}
		if errs.KindOf(err) == errs.Stale {
			r.standing.Store(int32(reporting))
		} else if was := standing(r.standing.Swap(int32(unanswered))); was == reported {
			r.node.env.Log.Warn("a NameNode does not answer heartbeats", "namenode", r.name, "error", err)
		} else if was == reporting { // as at any start, since daemons start in no order
			r.node.env.Log.Info("waiting for a NameNode", "namenode", r.name, "error", err)
		}
		if !progressed {
			r.rest(ctx)
		}
	}
}

func (r *reporter) rest(ctx context.Context) {
	cfg := r.node.env.Config
	pace.SleepUntil(ctx, pace.Turn(cfg.Storage.Heartbeat.Duration, r.place, len(cfg.DataNodes)), r.wake)
}

// watch prompts a heartbeat when the NameNode comes back or changes its role.
func (r *reporter) watch(ctx context.Context) {
	var version uint64
	for pause := time.Millisecond; ctx.Err() == nil; {
		state, err := wire.Watch.Call(ctx, r.conn, &wire.WatchRequest{Version: version, HoldMs: uint32(watchHold.Milliseconds())})
		if err == nil && state.GetVersion() != version {
			r.signal()
		}
		if version = state.GetVersion(); version != 0 {
			pause = time.Millisecond
			continue
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		pause = min(2*pause, r.redial)
	}
}

// stream sends one stream of heartbeats until it fails. It has progressed if it
// got beyond its full report.
func (r *reporter) stream(ctx context.Context) (progressed bool, err error) {
	n := r.node
	// Ask something cheap first, since a full report copies the whole index.
	if standing(r.standing.Load()) == unanswered {
		if _, err := wire.Watch.Call(ctx, r.conn, &wire.WatchRequest{}); err != nil {
			return false, err
		}
	}
	feed := n.store.Subscribe(r.signal)
	defer feed.Close()
	id, complete := rand.Uint64()|1, false
	for sequence := uint64(0); ctx.Err() == nil; sequence++ {
		request, drained := r.compose(feed)
		request.Stream, request.Sequence, request.Reported = id, sequence, complete || drained
		reply, err := r.send(ctx, request)
		if err != nil {
			return complete, err
		}
		n.store.Hear(ids.Epoch(reply.GetEpoch()))
		if reply.GetRestart() {
			return complete, errs.Stale
		}
		if complete = request.GetReported(); complete {
			r.standing.Store(int32(reported))
		} else {
			r.standing.Store(int32(reporting))
		}
		r.forget(len(request.GetResults()))
		for _, o := range reply.GetOrders() {
			n.accept(r.life, order{o, ids.Epoch(reply.GetEpoch()), r})
		}
		if drained {
			r.rest(ctx)
		}
	}
	return false, ctx.Err()
}

func (r *reporter) send(ctx context.Context, request *wire.HeartbeatRequest) (*wire.HeartbeatReply, error) {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	return wire.Heartbeat.Call(ctx, r.conn, request)
}

func (r *reporter) compose(feed *store.Feed) (request *wire.HeartbeatRequest, drained bool) {
	// Results are taken before shards, so that none overtakes the change it caused.
	r.mu.Lock()
	results := slices.Clone(r.results)
	r.mu.Unlock()
	shards, drained, epoch := feed.Take(pageSize)
	if !drained {
		results = nil
	}
	self, usage := r.node.config, r.node.store.Usage()
	return &wire.HeartbeatRequest{
		Node:        string(self.Name),
		Address:     self.Address,
		Rack:        self.Rack,
		Shards:      shards,
		Results:     results,
		Epoch:       uint64(epoch),
		Capacity:    usage.Capacity,
		Used:        usage.Used,
		Free:        usage.Free,
		ReclaimRoom: usage.ReclaimRoom,
		Ballast:     usage.Ballast,
		Shortens:    true,
		Volume:      usage.Volume,
		Unwritable:  usage.Unwritable,
		FailedDisks: uint32(len(usage.Failed)),
		Trouble:     r.node.trouble(r.node.store.Health()),
	}, drained
}

func (r *reporter) forget(results int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.results = slices.Delete(r.results, 0, results)
}

func (r *reporter) add(result *wire.OrderResult) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.results) < maxResults {
		r.results = append(r.results, result)
	}
	r.signal()
}
