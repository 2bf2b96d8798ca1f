package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// StartDaemon starts a node that is not the supervisor's to run: a backup's. It
// waits out any Down.
func (c Cluster) StartDaemon(ctx context.Context, n config.Node) (*supervisor.Child, error) {
	latch, err := c.lock(ctx, c.runDir(), unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer func() { _ = latch.Close() }()
	return c.start(c.daemonJob(n), latch)
}

func (c Cluster) retiredPath(name string) string { return filepath.Join(c.Dir, "retired", name) }

// MarkRetired keeps the supervisor from restarting a node, until something else starts it.
func (c Cluster) MarkRetired(name string) error {
	path := c.retiredPath(name)
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, nil, 0o600))
}

// setOffers applies UpOptions.Backups. An offer that changes needs new ports.
func setOffers(cfg *config.Config, backups *int) {
	for i, n := range cfg.DataNodes {
		if backups != nil && n.MaxBackups != *backups {
			cfg.DataNodes[i].MaxBackups, cfg.DataNodes[i].PortOffset = *backups, 0
		}
	}
}

func portOf(address string) int {
	_, text, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(text) // a config's addresses have been checked
	return port
}

// offerPorts returns the first port of each DataNode's offer, or zero if it has none.
func offerPorts(cfg *config.Config) []int {
	ports := make([]int, len(cfg.DataNodes))
	for _, h := range cfg.Hosts() {
		if i := slices.IndexFunc(cfg.DataNodes, func(n config.DataNode) bool { return n.Name == h.Name }); i >= 0 {
			ports[i] = portOf(h.Address)
		}
	}
	return ports
}

// anyTaken reports whether something listens on one of count ports from first.
func anyTaken(first, count int) bool {
	for port := first; port < first+count; port++ {
		if supervisor.Taken(loopback(port)) {
			return true
		}
	}
	return false
}

// assignOffers gives ports to each offer that has none.
func (p *Ports) assignOffers(cfg *config.Config) error {
	for i, n := range cfg.DataNodes {
		if n.MaxBackups > 0 && n.PortOffset == 0 {
			first, err := p.span(n.Ports(), usedBy(cfg))
			if err != nil {
				return fmt.Errorf("cannot offer backups: %w", err)
			}
			cfg.DataNodes[i].PortOffset = first - portOf(n.Address)
		}
	}
	return nil
}

// usedBy tells the ports that cfg has given out.
func usedBy(cfg *config.Config) func(port int) bool {
	used := map[int]bool{}
	for _, address := range addresses(cfg) {
		used[portOf(*address)] = true
	}
	for i, first := range offerPorts(cfg) {
		for step := range cfg.DataNodes[i].Ports() {
			used[first+step] = true
		}
	}
	return func(port int) bool { return used[port] }
}
