package rig

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Roster is the config under the active NameNode's roster.
func (c *Cluster) Roster() *config.Config {
	r, err := wire.ReadRoster.Call(c.t.Soon(), c.Service, new(wire.Empty))
	c.t.Must(err)
	c.Config.Learn(r)
	return c.Config.Current()
}

// Enrol begins to add a member with `steadfs member add`, and starts nothing.
func (c *Cluster) Enrol(role string, name ids.Node) Output {
	c.t.Step("member add %s %s", role, name)
	dir := string(name)
	if c.options.Disks {
		dir = onVolume(dir)
	}
	return c.Steadfs("member", "add", role, "--name", string(name), "--dirs", dir, "--detach")
}

// StartMember starts the daemons of an enrolled member, and returns the first.
func (c *Cluster) StartMember(name ids.Node) *Node {
	cfg, err := config.Load(c.ConfigPath())
	c.t.Must(err)
	for _, n := range cfg.Nodes() {
		if n.Entry == name {
			c.addDaemon(n).Start()
		}
	}
	return c.Node(string(name))
}

// AddMember adds a member, and waits until it does its part.
func (c *Cluster) AddMember(role string) *Node {
	name := c.Roster().FreeName(role)
	c.Enrol(role, name).OK()
	n := c.StartMember(name)
	c.t.Await(n.Name+" to answer", func() bool { return c.Status(n).State != wire.StateDown })
	if role == config.RoleNameNode {
		c.t.Await("its ZKFC to answer", func() bool { return c.Status(c.ZKFC(n)).State != wire.StateDown })
	}
	c.Steadfs("member", "add", role, "--name", n.Name).OK()
	return n
}

func (c *Cluster) daemonsOf(n *Node) []*Node {
	return slices.DeleteFunc(c.Nodes(), func(other *Node) bool { return other != n && other.Name != "zkfc-"+n.Name })
}

// Remove runs `steadfs member remove`, after which the member's daemons may retire.
func (c *Cluster) Remove(n *Node, flags ...string) Output {
	c.t.Step("member remove %s", n.Name)
	for _, d := range c.daemonsOf(n) {
		d.leaving.Store(true)
	}
	return c.Steadfs(append([]string{"member", "remove", n.Name}, flags...)...)
}

// Forget waits for a removed member to stop by itself, and takes it out of Nodes.
func (c *Cluster) Forget(n *Node) {
	gone := c.daemonsOf(n)
	c.t.Await(n.Name+" to retire", func() bool { return !slices.ContainsFunc(gone, (*Node).Alive) })
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nodes = Without(c.nodes, gone...)
}

// RemoveMember is Remove, which must succeed, and Forget.
func (c *Cluster) RemoveMember(n *Node) {
	c.Remove(n).OK()
	c.Forget(n)
}
