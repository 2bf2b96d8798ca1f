package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/client/compactor"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/internal/testkit/simnet"
	"github.com/steadfs/steadfs/journal"
	"github.com/steadfs/steadfs/metadata"
)

type cluster struct {
	*run
	config  *config.Config
	net     *simnet.Net
	latency map[[2]*node]time.Duration
	// electionDisk is the store that the ZKFCs share. It never fails.
	electionDisk *memdisk.Disk
	nodes        []*node
	// guests become members for a while, each once. admitted counts those that have.
	guests   []*node
	admitted int
	// judge is a client that starts when the faults have stopped.
	judge   *node
	history *workload.Load
	// observer and service reach every node, whatever the faults.
	observer rpc.Endpoint
	service  *nameservice.Service

	// Guarded by the run's mutex.
	active *node
	epoch  uint64
	// epochs says when each began to be served.
	epochs []time.Duration
}

func newCluster(r *run) *cluster {
	c := &cluster{run: r, config: shortTimers(r.Storm), net: simnet.New(), electionDisk: memdisk.New(), latency: map[[2]*node]time.Duration{}}
	dice := r.Dice(1000)
	add := func(role, host string, body func(context.Context, daemon.Env, *process) error) *node {
		n := &node{cluster: c, role: role, host: host, name: ids.Node(host), body: body, disk: memdisk.New(), luck: r.Dice(uint64(2000 + len(c.nodes)))}
		c.nodes = append(c.nodes, n)
		return n
	}
	plain := func(run func(context.Context, daemon.Env) error) func(context.Context, daemon.Env, *process) error {
		return func(ctx context.Context, env daemon.Env, _ *process) error { return run(ctx, env) }
	}
	for i := range pick(dice, 2, 2, 3) {
		n := add(config.RoleNameNode, fmt.Sprint("nn", i+1), runNameNode)
		zkfc := add(config.RoleZKFC, "zkfc-"+n.host, plain(ha.Run))
		n.state, zkfc.name, zkfc.disk = c.newStateFS(), n.name, c.electionDisk
		c.config.NameNodes = append(c.config.NameNodes, config.NameNode{Name: n.name, Address: n.address(), ZKFCAddress: zkfc.address(), Dir: "/data"})
	}
	for i := range pick(dice, 3, 3, 5) {
		n := add(config.RoleJournalNode, fmt.Sprint("jn", i+1), plain(journal.RunNode))
		c.config.JournalNodes = append(c.config.JournalNodes, config.JournalNode{Name: n.name, Address: n.address(), Dir: "/data"})
	}
	for i := range pick(dice, 5, 6) {
		n := add(config.RoleDataNode, fmt.Sprint("dn", i+1), plain(blocks.RunDataNode))
		c.config.DataNodes = append(c.config.DataNodes, config.DataNode{Name: n.name, Address: n.address(), Dirs: []string{"/data"}})
	}
	for i := range 4 {
		add(config.RoleMount, fmt.Sprint("client", i+1), runClient).disk = nil
	}
	c.judge, c.nodes = c.nodes[len(c.nodes)-1], c.nodes[:len(c.nodes)-1]
	slowest := pick(dice, 200*time.Microsecond, time.Millisecond, 3*time.Millisecond)
	for _, from := range c.nodes {
		for _, to := range c.nodes {
			c.latency[[2]*node{from, to}] = between(dice, 20*time.Microsecond, slowest)
		}
	}
	for _, n := range c.nodes {
		c.delay(n, 0)
	}
	c.makeGuests()
	c.observer = c.config.Endpoint(c.net.Host("observer"))
	c.service = nameservice.Connect(c.config, c.observer.Network)
	return c
}

// shortTimers also makes the journal tiny, so that it is trimmed and leaves
// NameNodes behind. The timers of failover are as they ship.
func shortTimers(storm bool) *config.Config {
	cfg := config.Default()
	cfg.Cluster, cfg.HA.LockDir = "simulated", "/election"
	cfg.Journal = config.Journal{CheckpointEvery: config.Duration{Duration: time.Second}, Keep: 64 << 10, Cap: 256 << 10}
	cfg.Leases.SoftLimit.Duration, cfg.Leases.HardLimit.Duration = 2*time.Second, 6*time.Second
	s := &cfg.Storage
	s.DeadAfter.Duration, s.SealIdle.Duration, s.CompactEvery.Duration = 4*time.Second, time.Second, 700*time.Millisecond
	s.ScrubEvery.Duration = 10 * time.Second
	if storm {
		s.DeadAfter.Duration = time.Minute
	}
	return cfg
}

func runNameNode(ctx context.Context, env daemon.Env, p *process) error {
	return metadata.Run(ctx, env, metadata.WithStateFS(p.state), metadata.WhileActive(func(term context.Context) { compactor.Run(term, env) }))
}

func (n *node) address() string { return n.host + ":1" }

func (c *cluster) of(roles ...string) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !slices.Contains(roles, n.role) })
}

func without(nodes []*node, these ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return slices.Contains(these, n) })
}

// zkfc follows its NameNode in the list.
func (c *cluster) zkfc(n *node) *node { return c.nodes[slices.Index(c.nodes, n)+1] }

func (c *cluster) mounts() (mounts []*workload.Mount) {
	for _, n := range c.of(config.RoleMount) {
		mounts = append(mounts, n.mount())
	}
	return mounts
}

func (c *cluster) start() {
	for _, n := range c.of(config.RoleNameNode) {
		c.Go(func() { c.watch(n) })
	}
	c.startAll()
}

func (c *cluster) startAll() {
	for _, n := range c.nodes {
		n.start()
	}
	for _, n := range c.nodes {
		n.awaitWell()
	}
}

func (c *cluster) stop() {
	c.service.Close()
	c.net.Heal()
}

// awaitWell also starts a node that has given up.
func (n *node) awaitWell() {
	n.await(func() error {
		if n.start(); n.role == config.RoleMount {
			return errIf(n.process.Load().client.Load() == nil, "%s has no session", n.host)
		}
		status, err := ask(n, wire.Status)
		return errors.Join(err, errIf(!status.GetReady(), "%s is not ready: %s", n.host, status.GetProblem()))
	})
	n.hurt.Store(false)
}

func ask[Reply any](n *node, method rpc.Method[wire.Empty, Reply]) (*Reply, error) {
	conn := n.observer.Client(n.address())
	defer conn.Close()
	return call(n.cluster, conn, method)
}

func call[Reply any](c *cluster, to rpc.Caller, method rpc.Method[wire.Empty, Reply]) (*Reply, error) {
	ctx, cancel := context.WithTimeout(c.life, time.Second)
	defer cancel()
	return method.Call(ctx, to, new(wire.Empty))
}

func errIf(wrong bool, format string, args ...any) error {
	if wrong {
		return fmt.Errorf(format, args...)
	}
	return nil
}

// watch counts failovers, and checks that no epoch has two actives.
func (c *cluster) watch(n *node) {
	conn := c.observer.Client(n.address())
	defer conn.Close()
	for version := uint64(0); ; {
		state, err := wire.Watch.Call(c.life, conn, &wire.WatchRequest{Version: version, HoldMs: 60_000})
		if version = state.GetVersion(); err != nil {
			c.Sleep(50 * time.Millisecond)
		}
		var shared bool
		c.note(func(r *Result) {
			if shared = state.GetActive() && state.Epoch == c.epoch && c.active != n; !state.GetActive() || state.Epoch <= c.epoch {
				return
			}
			if c.active != nil && c.active != n {
				r.Failovers++
			}
			c.active, c.epoch, c.epochs = n, state.Epoch, append(c.epochs, c.Elapsed())
		})
		c.Expect("one-active-per-epoch", !shared, "two NameNodes were active in epoch %d", state.GetEpoch())
	}
}

// lastActive is the NameNode that served under the highest epoch so far.
func (c *cluster) lastActive() (n *node, epoch uint64) {
	c.await(func() error {
		c.note(func(*Result) { n, epoch = c.active, c.epoch })
		return errIf(n == nil, "no NameNode has become active")
	})
	return n, epoch
}
