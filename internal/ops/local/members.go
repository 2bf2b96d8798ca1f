package local

import (
	"context"
	"fmt"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// Spare returns what reserves an address that no node of cfg has, running or not.
func (p *Ports) Spare(cfg *config.Config) func() (string, error) {
	return func() (string, error) {
		port, err := p.span(1, usedBy(cfg))
		return loopback(port), err
	}
}

// StartMember starts those of a new member's daemons that are not running, as there may be no
// supervisor. failed is called if one gives up while no other process has its place.
func (c Cluster) StartMember(ctx context.Context, cfg *config.Config, name ids.Node, failed func(error)) error {
	running, err := c.running()
	for _, n := range cfg.Nodes() {
		if err != nil || n.Entry != name || running[string(n.Name)].Pid != 0 {
			continue
		}
		child, failure := c.StartDaemon(ctx, n)
		if failure != nil {
			return fmt.Errorf("cannot start %s: %w", n.Name, failure)
		}
		go func() {
			if child.Wait(ctx) {
				if now, err := c.running(); err == nil && now[string(n.Name)].Pid == 0 {
					failed(fmt.Errorf("%s cannot start (%w): cure that, or run 'steadfs member remove %s'", n.Name, child.Failure(), name))
				}
			}
		}()
	}
	return err
}
