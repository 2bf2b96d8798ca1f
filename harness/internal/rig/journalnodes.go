package rig

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// AbsentJournalNodes is a change to a config that lists more JournalNodes, at
// addresses of the run's own. It starts none.
func (c *Cluster) AbsentJournalNodes(names ...string) func(*config.Config) {
	return func(cfg *config.Config) {
		for _, name := range names {
			address, err := c.ports.Next()
			c.t.Must(err)
			cfg.JournalNodes = append(cfg.JournalNodes, config.JournalNode{Name: ids.Node(name), Address: address, Dir: c.t.NewDir(name)})
		}
	}
}

// ListJournalNodes adds blank JournalNodes to the config file, as if that were the
// way to grow the journal, and starts them. undo kills them and takes them out again.
func (c *Cluster) ListJournalNodes(names ...string) (added []*Node, undo func()) {
	before := len(c.Config.JournalNodes)
	c.Reconfigure(c.AbsentJournalNodes(names...))
	for _, n := range c.Config.Nodes() {
		if slices.Contains(names, string(n.Name)) {
			added = append(added, c.addDaemon(n))
			added[len(added)-1].Start()
		}
	}
	return added, func() {
		c.KillAll(added...)
		c.Reconfigure(func(cfg *config.Config) { cfg.JournalNodes = cfg.JournalNodes[:before] })
		c.mu.Lock()
		defer c.mu.Unlock()
		c.nodes = Without(c.nodes, added...)
	}
}
