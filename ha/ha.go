// Package ha is the failover controller (ZKFC), the operator's hand on it, and the
// HA policies.
//
// A ZKFC runs beside each NameNode. While its NameNode is healthy it stands for
// the election's lock; the winner fences the previous active and promotes its
// own. A standby's ZKFC does not wait for the lock to lapse once the JournalNodes
// have stopped hearing its holder.
//
// The election only decides who should lead. The journal's epochs are what
// make that safe, so losing the election service demotes nobody.
package ha

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/ha/internal/controller"
	"github.com/steadfs/steadfs/ha/internal/election"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

// Run is the ZKFC of the NameNode env.Name.
func Run(ctx context.Context, env daemon.Env) error {
	if !env.Config.HA.Elects() {
		return NoElection(env.Config)
	}
	n, err := findNameNode(env.Config, env.Name)
	if err != nil {
		return err
	}
	// Holding the address proves that any lock in this name is a dead predecessor's.
	listener, err := env.Network.Listen(n.ZKFCAddress)
	if err != nil {
		return fmt.Errorf("%w: is %s already running?", err, n.ZKFCName())
	}
	e, err := join(env)
	if err != nil {
		_ = listener.Close()
		return err
	}
	defer e.Close()
	controller.New(env, e).Serve(ctx, listener)
	return nil
}

// NoElection is what Run returns for a cluster that does not elect.
func NoElection(cfg *config.Config) error {
	if cfg.HA.Policy == config.PolicyStandalone {
		return errs.Unsupported.Errorf("the standalone policy has no ZKFC: run only the NameNode, or see 'steadfs convert'")
	}
	return errs.Unsupported.Errorf(`automatic failover is off: set election = "file" or "zookeeper" in [ha], or use 'steadfs haadmin'`)
}

func join(env daemon.Env) (election.Election, error) {
	if env.Config.HA.Election == config.ElectionZooKeeper {
		return election.OpenZooKeeper(env), nil
	}
	return election.OpenFile(env.Config, env.Disk, env.Name)
}

// Probe checks promptly that the cluster's election can be joined. ZooKeeper
// out of reach is errs.Unavailable.
func Probe(ctx context.Context, cfg *config.Config) error {
	switch cfg.HA.Election {
	case config.ElectionFile:
		return election.ProbeFile(cfg, disk.OS{})
	case config.ElectionZooKeeper:
		return election.ProbeZooKeeper(ctx, cfg, rpc.TCP{})
	}
	return nil
}

// ProbeServer is Probe for one ZooKeeper server. It returns the session timeout that
// it grants, which is how long a lost host keeps the lock, and whether anyone may
// change the cluster's znode.
func ProbeServer(ctx context.Context, env daemon.Env, server string) (granted time.Duration, open bool, err error) {
	cfg := *env.Config
	cfg.HA.ZooKeeper = config.Ensemble{server + cfg.HA.ZooKeeper.Chroot()}
	found, err := election.InspectZooKeeper(ctx, &cfg, env.Network)
	return found.Granted, found.Open, err
}

// FormatZK creates the cluster's znode and returns its path. One that exists is
// errs.Exists, unless force clears it and gives it the configured ACL. Running
// ZKFCs take that in their stride.
func FormatZK(ctx context.Context, env daemon.Env, force bool) (znode string, err error) {
	if kind := env.Config.HA.Election; kind != config.ElectionZooKeeper {
		return "", errs.Unsupported.Errorf(`the election is %q, which has nothing to format: set election = "zookeeper" in [ha]`, kind)
	}
	return election.Znode(env.Config), election.FormatZooKeeper(ctx, env.Config, env.Network, force)
}

func findNameNode(cfg *config.Config, name ids.Node) (config.NameNode, error) {
	members := cfg.Members()
	if i := slices.IndexFunc(members, func(n config.NameNode) bool { return n.Name == name }); i >= 0 {
		return members[i], nil
	}
	var names []string
	for _, n := range cfg.NameNodes {
		names = append(names, string(n.Name))
	}
	return config.NameNode{}, errs.Invalid.Errorf("there is no NameNode named %q: use one of %s", name, strings.Join(names, ", "))
}
