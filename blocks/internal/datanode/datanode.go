// Package datanode is the daemon round a store: it serves shard bytes, reports
// to every NameNode and carries out the active's orders.
//
// Heartbeats and status never wait for a disk, and no NameNode waits for another.
package datanode

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

type node struct {
	env       daemon.Env
	config    config.DataNode
	store     *store.Store
	pool      *fetch.Pool
	repairs   *store.Throttle
	server    *rpc.Server
	trial     daemon.Trial
	reporters *config.Tracker[*reporter]
	running   sync.WaitGroup

	rebuilds, verifications chan order
	mu                      sync.Mutex
	accepted                map[orderID]bool

	counts counts
}

// counts are for monitoring; see wire.StoreStatus.
type counts struct{ read, written, rebuilt atomic.Uint64 }

// Run runs the DataNode that env names until ctx ends.
func Run(ctx context.Context, env daemon.Env) error {
	i := slices.IndexFunc(env.Config.DataNodes, func(n config.DataNode) bool { return n.Name == env.Name })
	if i < 0 {
		return errs.Invalid.Errorf("the config file has no datanode named %q: add it", env.Name)
	}
	n := &node{
		env:           env,
		config:        env.Config.DataNodes[i],
		server:        env.Endpoint().Server(env.Log),
		repairs:       store.NewThrottle(int64(env.Config.Storage.RepairRate)),
		rebuilds:      make(chan order, maxOrders),
		verifications: make(chan order, maxOrders),
		accepted:      map[orderID]bool{},
	}
	var err error
	if n.store, err = store.Open(env, n.config); err != nil {
		return err
	}
	defer n.store.Close()
	listener, err := env.Network.Listen(n.config.Address)
	if err != nil {
		return fmt.Errorf("%w: free the port, or give %s another address", err, env.Name)
	}
	n.pool = fetch.NewPool(env.Endpoint(), env.Log)
	n.pool.Renew = func(_ context.Context, block ids.Block) ([]byte, error) { return n.ownToken(block), nil }
	defer n.pool.Close()
	defer n.running.Wait()

	n.running.Go(func() { n.store.Run(ctx) })
	for range repairWorkers {
		n.running.Go(func() { n.work(ctx, n.rebuilds) })
		n.running.Go(func() { n.work(ctx, n.verifications) })
	}
	n.reporters = config.Track(env.Config, func(to config.NameNode) *reporter { return newReporter(ctx, n, to) })
	n.running.Go(func() { n.reporters.Run(ctx, func(ctx context.Context, r *reporter) { r.run(ctx) }) })
	n.running.Go(func() { env.OnRoster(ctx, func(cfg *config.Config) { n.repairs.Set(int64(cfg.Storage.RepairRate)) }) })
	n.running.Go(func() {
		n.trial.Run(ctx, store.TrialEvery(env.Config.Storage), func() error { return n.dialSelf(ctx) })
	})
	daemon.HandleStatus(n.server, n.status)
	env.ServeRoster(n.server, nil)
	n.server.HandleBulk(transfer.Channel, n.serveShards)
	wire.ListShards.Handle(n.server, func(_ context.Context, r *wire.ShardsRequest) (*wire.ShardsReply, error) {
		return n.store.List(ids.Block(r.After)), nil
	})
	env.Log.Info("serving shards", "address", n.config.Address)
	n.server.Serve(ctx, listener)
	return nil
}

// dialSelf connects as a reader would. Heartbeats show nothing of that, since they
// go out on connections that are already open.
func (n *node) dialSelf(ctx context.Context) error {
	conn, err := n.pool.Dial(ctx, n.config.Address)
	if err != nil {
		return fmt.Errorf("it cannot connect to itself: %w", err)
	}
	return conn.Close()
}

// trouble is wire.HeartbeatRequest.Trouble.
func (n *node) trouble(health store.Health) string {
	if err := cmp.Or(health.Trouble, n.server.Trouble(), n.trial.Failure()); err != nil {
		return wire.Text(daemon.WithCure(err).Error())
	}
	return ""
}

func (n *node) status(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
	status := n.env.Status(config.RoleDataNode, n.config.Dirs[0])
	status.Epoch = uint64(n.store.Epoch())
	var states []standing
	for _, r := range n.reporters.All() {
		states = append(states, standing(r.standing.Load()))
	}
	status.Ready = slices.Contains(states, reported) && !slices.Contains(states, reporting)
	usage, health := n.store.Usage(), n.store.Health()
	status.Store = &wire.StoreStatus{
		Capacity: usage.Capacity, Used: usage.Used, Free: usage.Free, FailedDisks: uint32(len(usage.Failed)), DamagedShards: usage.Damaged,
		ReadBytes: n.counts.read.Load(), WrittenBytes: n.counts.written.Load(), RebuiltShards: n.counts.rebuilt.Load(),
		StuckDisks: uint32(len(health.Stuck)),
	}
	switch trouble := n.trouble(health); {
	case trouble != "":
		status.Ready, status.Problem = false, "it cannot serve its shards: "+trouble
	case len(usage.Failed) > 0:
		status.Problem = fmt.Sprintf("disk failed: %s: repair it, or replace it and restart %s; keep the old disk until no block is degraded or missing",
			strings.Join(usage.Failed, ", "), n.env.Name)
	case len(health.Stuck) > 0:
		status.Problem = fmt.Sprintf("reads of %s hang: check the disk", strings.Join(health.Stuck, ", "))
	case health.Withheld > 0:
		status.Problem = fmt.Sprintf("it cannot read %d of its shards (%v): let it read and write those files, and they count again", health.Withheld, health.Refusal)
	case usage.Unwritable:
		status.Problem = "its disks are stalled: check them"
	case usage.Free == 0:
		status.Problem = "it is full: add a disk or a DataNode, free what other programs keep on its disks, or delete files through a mount, never from its directories"
	case !slices.Contains(states, reported) && !slices.Contains(states, reporting):
		status.Problem = "no NameNode answers it: start one, or check the network"
	}
	return status, nil
}
