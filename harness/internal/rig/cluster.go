package rig

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/netfault"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Options describe a cluster. The zero value is what `steadfs up` makes.
type Options struct {
	NameNodes, JournalNodes, DataNodes int
	// Election overrides the run's. Under "manual" nothing is active or mounted at first.
	Election string
	// Policy overrides the run's HA policy. Any but replicated has its own election.
	Policy string
	// Ensemble makes ZooKeeper three voting servers and, last, an observer.
	Ensemble bool
	// Quick shortens the timers of leases, repair, scrubbing and compaction to
	// a few seconds. Those of failover stay as they ship.
	Quick bool
	// Network sends all traffic through a switch, for network faults. It costs speed.
	Network bool
	// Disks gives each node a volume of DiskSize (default 2 GiB), for full and
	// stalled disks and power cuts. The scenario must need Root.
	Disks    bool
	DiskSize int64
	// Configure has the last word on the config file.
	Configure func(*config.Config)
	// MountFlags are for the first mount.
	MountFlags []string
}

// Cluster is real daemons and mounts. Nothing restarts them but the scenario.
type Cluster struct {
	// Config is as the daemons read it.
	Config *config.Config
	// Mount is the first mount.
	Mount *Node
	// ZooKeeper is nil under another election, and with Options.Ensemble.
	ZooKeeper *Node
	// Service sends wire's calls to the active NameNode, past any network fault.
	Service *nameservice.Service

	t       *T
	options Options
	local   local.Cluster
	ports   local.Ports
	network *netfault.Switch
	// store is the shared store's volume, under that policy with Options.Disks.
	store *diskfault.Volume

	mu    sync.Mutex
	nodes []*Node
	// cuts are the network faults in force, as functions that end them.
	cuts []func()
}

// Cluster starts a cluster, and returns once all of it is ready and mounted.
func (t *T) Cluster(o Options) *Cluster {
	c := &Cluster{t: t, options: o, local: local.Cluster{Dir: t.NewDir("cluster"), Binary: t.Binary}}
	t.Must(os.Mkdir(c.local.LogDir(), 0o700))
	t.atEnd(c.ports.Close)
	if o.Network {
		var err error
		c.network, err = netfault.NewSwitch(t.Seed)
		t.Must(err)
		t.atEnd(c.network.Close)
	}
	c.configure()
	if o.Network {
		c.network.Trust(c.Config.Endpoint(rpc.TCP{}))
	}
	c.Service = nameservice.Connect(c.Config, rpc.TCP{})
	t.atEnd(c.Service.Close)
	t.WatchFailovers(c.Config)
	t.Step("starting %d NameNodes, %d JournalNodes and %d DataNodes, with policy %s and election %s",
		len(c.Config.NameNodes), len(c.Config.JournalNodes), len(c.Config.DataNodes), c.Config.HA.Policy, c.Config.HA.Election)
	for _, n := range c.Config.Nodes() {
		c.addDaemon(n)
	}
	for _, n := range slices.Backward(c.Nodes()) {
		n.Start()
	}
	if c.Config.HA.Election != config.ElectionManual {
		c.AwaitReady()
		c.Mount = c.AddMount(o.MountFlags...)
	}
	return c
}

func (t *T) atEnd(f func()) {
	t.Go(func() {
		<-t.ctx.Done()
		f()
	})
}

func (c *Cluster) configure() {
	o := c.options
	cfg, err := local.NewConfig(local.Shape{NameNodes: o.NameNodes, JournalNodes: o.JournalNodes, DataNodes: o.DataNodes}, &c.ports)
	c.t.Must(err)
	cfg.HA.Election = cmp.Or(o.Election, c.t.Election)
	if local.SetPolicy(cfg, cmp.Or(o.Policy, c.t.Policy)); cfg.HA.Election == config.ElectionZooKeeper {
		cfg.HA.ZooKeeper = c.addZooKeeper()
	}
	if o.Quick {
		shortenTimers(cfg)
	}
	if o.Configure != nil {
		o.Configure(cfg)
	}
	if o.Disks {
		for i, n := range cfg.NameNodes {
			cfg.NameNodes[i].Dir = onVolume(n.Dir)
		}
		for i, n := range cfg.JournalNodes {
			cfg.JournalNodes[i].Dir = onVolume(n.Dir)
		}
		for _, n := range cfg.DataNodes {
			n.Dirs[0] = onVolume(n.Dirs[0])
		}
		if cfg.HA.Policy == config.PolicySharedStore {
			c.store = c.newVolume(filepath.Join(c.local.Dir, cfg.HA.JournalDir))
			cfg.HA.JournalDir = onVolume(cfg.HA.JournalDir)
		}
	}
	c.Config, err = c.local.Create(cfg)
	c.t.Must(err)
}

// onVolume leaves room on a volume, beside the node's directory, for ballast.
func onVolume(dir string) string { return filepath.Join(dir, "data") }

func shortenTimers(cfg *config.Config) {
	s := &cfg.Storage
	s.Heartbeat.Duration, s.DeadAfter.Duration = 200*time.Millisecond, 3*time.Second
	s.SealIdle.Duration, s.CompactEvery.Duration = time.Second, time.Second
	s.ScrubEvery.Duration, s.ScrubRate = 5*time.Second, 64<<20
	cfg.Leases.SoftLimit.Duration, cfg.Leases.HardLimit.Duration = 3*time.Second, 10*time.Second
	cfg.Journal.CheckpointEvery.Duration = time.Second
}

func (c *Cluster) add(n *Node) *Node {
	if c.network != nil {
		c.network.Plug(n.Name, n.Address)
		if n.Role != RoleZooKeeper { // it is not steadfs, so its own dials are direct
			n.args = slices.Insert(n.args, 1, "harness", "plugged", c.network.Address(), n.Name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = append(c.nodes, n)
	return n
}

func (c *Cluster) addDaemon(n config.Node) *Node {
	node := &Node{
		Name: string(n.Name), Role: n.Role, Address: n.Address, Dir: n.Dir, t: c.t,
		args: append([]string{c.t.Binary}, c.local.DaemonArgs(n)...), log: c.local.LogPath(string(n.Name)),
	}
	if c.options.Disks && n.Dir != "" {
		node.volume = c.newVolume(filepath.Dir(n.Dir))
	}
	return c.add(node)
}

func (c *Cluster) newVolume(path string) *diskfault.Volume {
	v := &diskfault.Volume{Path: path, Run: func(args ...string) error { return c.t.Run(args...).Err() }}
	c.t.Must(v.Create(cmp.Or(c.options.DiskSize, 2<<30)))
	return v
}

// AddMount mounts the cluster once more, with flags for `steadfs mount`.
func (c *Cluster) AddMount(flags ...string) *Node {
	path := c.t.NewDir("mount")
	n := &Node{Name: filepath.Base(path), Role: config.RoleMount, Dir: path, t: c.t, log: c.local.LogPath(filepath.Base(path))}
	n.args = append([]string{c.t.Binary, "mount", path, "--config", c.ConfigPath(), "--wait", Patience.String()}, flags...)
	n.ready = func() bool { return mountpoint.Inspect(path) == mountpoint.Serving }
	c.add(n).Start()
	return n
}

// AddDataNode adds an empty DataNode to the config file, and starts it.
func (c *Cluster) AddDataNode() *Node {
	c.Reconfigure(func(cfg *config.Config) {
		local.GrowDataNodes(cfg, len(cfg.DataNodes)+1)
		if dirs := cfg.DataNodes[len(cfg.DataNodes)-1].Dirs; c.options.Disks {
			dirs[0] = onVolume(dirs[0])
		}
		c.t.Must(c.ports.Assign(cfg))
	})
	nodes := c.Config.Nodes()
	n := c.addDaemon(nodes[len(nodes)-1])
	n.Start()
	return n
}

// Reconfigure edits the config file. A daemon sees that when it next starts.
func (c *Cluster) Reconfigure(change func(*config.Config)) {
	c.t.Must(config.Edit(c.ConfigPath(), change))
	cfg, err := config.Load(c.ConfigPath())
	c.t.Must(err)
	c.Config = cfg
}

// MoveJournalNode gives a JournalNode that is down a new address in the config file.
func (c *Cluster) MoveJournalNode(n *Node) {
	address, err := c.ports.Next()
	c.t.Must(err)
	c.t.Step("move %s to %s", n.Name, address)
	c.Reconfigure(func(cfg *config.Config) { cfg.JournalNodes[slices.Index(c.JournalNodes(), n)].Address = address })
	if n.Address = address; c.network != nil {
		c.network.Plug(n.Name, address)
	}
}

// ConfigPath is the cluster's config file.
func (c *Cluster) ConfigPath() string { return c.local.ConfigPath() }

// Steadfs runs a steadfs command on this cluster, past any network fault.
func (c *Cluster) Steadfs(args ...string) Output {
	return c.t.Steadfs(append(slices.Clone(args), "--config", c.ConfigPath())...)
}

// Nodes lists the nodes that have one of roles, or all: mounts and ZooKeeper too.
func (c *Cluster) Nodes(roles ...string) []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *Node) bool { return len(roles) > 0 && !slices.Contains(roles, n.Role) })
}

// NameNodes lists the NameNodes.
func (c *Cluster) NameNodes() []*Node { return c.Nodes(config.RoleNameNode) }

// JournalNodes lists the JournalNodes.
func (c *Cluster) JournalNodes() []*Node { return c.Nodes(config.RoleJournalNode) }

// DataNodes lists the DataNodes.
func (c *Cluster) DataNodes() []*Node { return c.Nodes(config.RoleDataNode) }

// Node finds a node by name, such as "jn2".
func (c *Cluster) Node(name string) *Node {
	nodes := c.Nodes()
	i := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		c.t.Fatalf("the cluster has no node %q", name)
	}
	return nodes[i]
}

// ZKFC is the controller beside a NameNode.
func (c *Cluster) ZKFC(nameNode *Node) *Node { return c.Node("zkfc-" + nameNode.Name) }

// Status asks a daemon how it is, past any network fault.
func (c *Cluster) Status(n *Node) *wire.NodeStatus {
	return survey.Ask(c.t.ctx, c.Config.Endpoint(rpc.TCP{}), config.Node{Name: ids.Node(n.Name), Role: n.Role, Address: n.Address})
}

// Active waits until a NameNode that runs says that it is active. If several do,
// it returns the one with the highest epoch.
func (c *Cluster) Active() *Node {
	var active *wire.NodeStatus
	c.t.Await("an active NameNode", func() bool {
		var all []*wire.NodeStatus
		for _, n := range c.NameNodes() {
			if n.Running() {
				all = append(all, c.Status(n))
			}
		}
		active = survey.Active(all)
		return active != nil
	})
	return c.Node(active.Name)
}

// Standby returns the first NameNode other than the active.
func (c *Cluster) Standby() *Node { return Without(c.NameNodes(), c.Active())[0] }

// AwaitFailover waits until a NameNode other than from is active, and returns it.
func (c *Cluster) AwaitFailover(from *Node) (active *Node) {
	c.t.Await("a NameNode to take over from "+from.Name, func() bool {
		active = c.Active()
		return active != from
	})
	return active
}

// Without returns those of nodes that are not among others.
func Without(nodes []*Node, others ...*Node) []*Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return slices.Contains(others, n) })
}

// Ready says what keeps the daemons that run from all doing their part.
func (c *Cluster) Ready() error {
	var err error
	active := 0
	for _, n := range Without(c.Nodes(), c.Nodes(config.RoleMount)...) {
		if !n.Running() {
			continue
		}
		if n.Role == RoleZooKeeper {
			if n.ZooKeeperMode() == "" {
				err = errors.Join(err, fmt.Errorf("%s is not serving", n.Name))
			}
			continue
		}
		status := c.Status(n)
		if !status.Ready {
			err = errors.Join(err, fmt.Errorf("%s is not ready: %s", n.Name, status.Problem))
		}
		if n.Role == config.RoleNameNode && status.State == wire.StateActive {
			active++
		}
	}
	if active != 1 {
		err = errors.Join(err, fmt.Errorf("%d NameNodes are active", active))
	}
	return err
}

// AwaitReady waits until Ready has no complaint.
func (c *Cluster) AwaitReady() {
	if err := c.t.Eventually(Patience, c.Ready); err != nil {
		c.t.Fatalf("the cluster is not ready %w", err)
	}
}

// Report is the active NameNode's view of DataNodes and blocks.
func (c *Cluster) Report() *wire.ClusterReport {
	report, err := wire.Report.Call(c.t.Soon(), c.Service, &wire.Empty{})
	c.t.Must(err)
	return report
}

// Soon is a context for one call, which ends after Patience.
func (t *T) Soon() context.Context {
	ctx, cancel := context.WithTimeout(t.ctx, Patience)
	context.AfterFunc(ctx, cancel)
	return ctx
}
