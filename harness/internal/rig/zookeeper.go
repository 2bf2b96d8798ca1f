package rig

import (
	"path/filepath"
	"slices"

	"github.com/steadfs/steadfs/internal/testkit/zkserver"
)

// RoleZooKeeper is the role of ZooKeeper's servers.
const RoleZooKeeper = "zookeeper"

// newZooKeepers prepares real servers. Package zkserver would fork them from
// this process, which a restart with files open on a mount does not survive.
func (t *T) newZooKeepers(voters, observers int) (nodes []*Node) {
	ensemble, err := zkserver.Prepare(t.NewDir(RoleZooKeeper), voters, observers)
	t.Must(err)
	t.atEnd(ensemble.Stop)
	for _, s := range ensemble.Servers {
		nodes = append(nodes, &Node{
			Name: filepath.Base(s.Dir()), Role: RoleZooKeeper, Address: s.Address, Dir: filepath.Join(s.Dir(), "data"),
			t: t, log: filepath.Join(s.Dir(), "log"), args: s.Args(),
		})
	}
	return nodes
}

// newZooKeeper prepares a server that needs no other, so Start can wait for it.
func (t *T) newZooKeeper() *Node {
	n := t.newZooKeepers(1, 0)[0]
	n.Name, n.ready = RoleZooKeeper, func() bool { return n.ZooKeeperMode() != "" }
	return n
}

// StartZooKeeper starts a server that belongs to no Cluster.
func (t *T) StartZooKeeper() *Node {
	n := t.newZooKeeper()
	n.Start()
	return n
}

func (c *Cluster) addZooKeeper() (addresses []string) {
	if c.options.Ensemble {
		for _, n := range c.t.newZooKeepers(3, 1) {
			addresses = append(addresses, c.add(n).Address)
		}
		return addresses
	}
	c.ZooKeeper = c.add(c.t.newZooKeeper())
	return []string{c.ZooKeeper.Address}
}

// ZooKeeperMode is a server's part, as zkserver names them; empty unless it serves.
func (n *Node) ZooKeeperMode() string { return (&zkserver.Server{Address: n.Address}).Mode(n.t.ctx) }

// ZooKeeperLeader waits for a leader of Options.Ensemble.
func (c *Cluster) ZooKeeperLeader() *Node {
	servers, i := c.Nodes(RoleZooKeeper), 0
	c.t.Await("ZooKeeper to have a leader", func() bool {
		i = slices.IndexFunc(servers, func(n *Node) bool { return n.Running() && n.ZooKeeperMode() == zkserver.Leader })
		return i >= 0
	})
	return servers[i]
}
