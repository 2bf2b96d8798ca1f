package rig

import (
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
