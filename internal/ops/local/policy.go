package local

import (
	"context"
	"fmt"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
)

// SetPolicy changes cfg's HA policy, and adds the nodes that it then lacks, without
// addresses. On a cluster that has data, only a conversion may do so.
func SetPolicy(cfg *config.Config, policy string) {
	if policy == "" || policy == cfg.HA.Policy {
		return
	}
	cfg.SetPolicy(policy)
	switch policy {
	case config.PolicyReplicated:
		cfg.HA.LockDir = lockDir
		grow(cfg, Shape{NameNodes: defaultShape.NameNodes, JournalNodes: defaultShape.JournalNodes})
	case config.PolicySharedStore:
		cfg.HA.JournalDir = "journal"
		grow(cfg, Shape{NameNodes: defaultShape.NameNodes})
	}
}

// HoldStopped keeps the cluster from starting until release. It fails if any of it runs.
func (c Cluster) HoldStopped(ctx context.Context) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	gate, err := c.enterGate(ctx)
	if err != nil {
		return nil, err
	}
	// A host that has just died may have left a backup that has yet to take its record.
	latch, err := c.closeLatch(ctx)
	if err != nil {
		_ = gate.Close()
		return nil, err
	}
	defer func() { _ = latch.Close() }()
	running, err := c.running()
	if err == nil && len(running) > 0 {
		err = fmt.Errorf("the cluster is running: run 'steadfs down --dir %s' first", c.Dir)
	}
	if err != nil {
		_ = gate.Close()
		return nil, err
	}
	return func() { _ = gate.Close() }, nil
}

// checkPolicy refuses options that contradict the cluster's policy, or each other.
func checkPolicy(cfg *config.Config, o UpOptions) error {
	switch policy := cfg.HA.Policy; {
	case o.Policy != "" && o.Policy != policy:
		return fmt.Errorf("the cluster's HA policy is %s: leave out --ha-policy, or stop it and run 'steadfs convert %s'", policy, o.Policy)
	case len(o.ZooKeeper) > 0 && policy == config.PolicySharedStore:
		return fmt.Errorf("the %s policy elects by the lock in its journal's directory: leave out --zookeeper", policy)
	case len(o.ZooKeeper) > 0 && policy == config.PolicyStandalone:
		return fmt.Errorf("the %s policy has no election: leave out --zookeeper", policy)
	case o.JournalNodes > 0 && policy != config.PolicyReplicated:
		return fmt.Errorf("the %s policy has no JournalNodes: leave out --journalnodes", policy)
	case o.NameNodes > 1 && policy == config.PolicyStandalone:
		return fmt.Errorf("the %s policy has one NameNode: leave out --namenodes", policy)
	case o.Backups == nil || *o.Backups == 0:
	case policy == config.PolicyStandalone:
		return fmt.Errorf("the %s policy has no standby: leave out --colocated-backups", policy)
	case *o.Backups*max(len(cfg.DataNodes), o.DataNodes) > config.MaxPlaces:
		return fmt.Errorf("that is over %d backups in all: lower --colocated-backups", config.MaxPlaces)
	}
	return nil
}
