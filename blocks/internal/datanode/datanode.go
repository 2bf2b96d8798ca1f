// Package datanode is the daemon round a store: it serves shard bytes, reports
// to every NameNode and carries out the active's orders.
//
// Heartbeats and status never wait for a disk, and no NameNode waits for another.
package datanode

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/blocks/internal/transfer"
	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
)

type node struct {
	env       daemon.Env
	config    config.DataNode
	store     *store.Store
	pool      *fetch.Pool
	repairs   *store.Throttle
	reporters []*reporter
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
	for _, nameNode := range env.Config.Members() {
		r := newReporter(n, nameNode)
		n.reporters = append(n.reporters, r)
		n.running.Go(func() { r.run(ctx) })
	}
	server := env.Endpoint().Server(env.Log)
	wire.Status.Handle(server, n.status)
	server.HandleBulk(transfer.Channel, n.serveShards)
	env.Log.Info("serving shards", "address", n.config.Address)
	server.Serve(ctx, listener)
	return nil
}

func (n *node) status(context.Context, *wire.Empty) (*wire.NodeStatus, error) {
	status := n.env.Status(config.RoleDataNode, n.config.Dirs[0])
	status.Epoch = uint64(n.store.Epoch())
	var states []standing
	for _, r := range n.reporters {
		states = append(states, standing(r.standing.Load()))
	}
	status.Ready = slices.Contains(states, reported) && !slices.Contains(states, reporting)
	usage := n.store.Usage()
	status.Store = &wire.StoreStatus{
		Capacity: usage.Capacity, Used: usage.Used, Free: usage.Free, FailedDisks: uint32(len(usage.Failed)), DamagedShards: usage.Damaged,
		ReadBytes: n.counts.read.Load(), WrittenBytes: n.counts.written.Load(), RebuiltShards: n.counts.rebuilt.Load(),
	}
	switch {
	case len(usage.Failed) > 0:
		status.Problem = fmt.Sprintf("disk failed: %s: repair it, or replace it and restart %s", strings.Join(usage.Failed, ", "), n.env.Name)
	case usage.Unwritable:
		status.Problem = "its disks are stalled: check them"
	case usage.Free == 0:
		status.Problem = "it is full: delete files, or add a disk or a DataNode"
	case !slices.Contains(states, reported) && !slices.Contains(states, reporting):
		status.Problem = "no NameNode answers it: start one, or check the network"
	}
	return status, nil
}
