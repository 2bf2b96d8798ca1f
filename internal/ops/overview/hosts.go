package overview

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Machine is the host that a node is on, in lower case.
func (n Node) Machine() string { return strings.ToLower(cmp.Or(n.Host, config.Machine(n.Address))) }

// Sound reports whether a daemon does its part, and has caught up.
func (n Node) Sound() bool {
	return n.ready && n.Lag <= maxLag && !n.stuck && (n.Holds == nil || n.Holds.Liveness == wire.DataNodeLive)
}

// Host is a machine and what runs on it.
type Host struct {
	Name  string
	Nodes []Node
}

// Hosts groups the nodes by machine: servers first, then those that only mount.
func (c *Cluster) Hosts() []Host {
	here, _ := os.Hostname()
	byName := map[string][]Node{}
	for _, n := range c.Nodes {
		name := n.Machine()
		if name == "" || name == "localhost" || name == "127.0.0.1" || name == "::1" {
			name = strings.ToLower(here)
		}
		byName[name] = append(byName[name], n)
	}
	var servers, clients []Host
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if h := (Host{name, byName[name]}); h.Nodes[0].Role == config.RoleMount {
			clients = append(clients, h)
		} else {
			servers = append(servers, h)
		}
	}
	return append(servers, clients...)
}

// MarkMaintenance marks the nodes that may be stopped, and returns their names by when that ends.
func (c *Cluster) MarkMaintenance(absences []*wire.Absence) map[time.Time][]string {
	names := map[time.Time][]string{}
	for _, a := range absences {
		if i := slices.IndexFunc(c.Nodes, func(n Node) bool { return n.Name == a.Node }); i >= 0 {
			until := time.Unix(a.Until.GetSeconds(), 0).UTC()
			c.Nodes[i].MaintenanceUntil, names[until] = until, append(names[until], a.Node)
		}
	}
	return names
}

func (c *Cluster) noteMaintenance(absences []*wire.Absence) {
	names := c.MarkMaintenance(absences)
	for _, until := range slices.SortedFunc(maps.Keys(names), time.Time.Compare) {
		c.Notes = append(c.Notes, fmt.Sprintf("in maintenance until %s: %s", until.Format(time.DateTime+" MST"), strings.Join(names[until], ", ")))
	}
}

// InMaintenance reports whether the node may be stopped at any time.
func (n Node) InMaintenance() bool { return !n.MaintenanceUntil.IsZero() }

// ZooKeeperProbe asks one server. See ha.ProbeServer.
type ZooKeeperProbe func(ctx context.Context, env daemon.Env, server string) (granted time.Duration, open bool, err error)

// ZooKeeperServer is how one server of the ensemble answered.
type ZooKeeperServer struct {
	Address string
	// Err is nil if it serves, which it does only as part of a majority.
	Err error
	// Granted is the session timeout that it gives.
	Granted time.Duration
}

// ZooKeeper asks every server of the election's ensemble, if there is one.
func ZooKeeper(ctx context.Context, env daemon.Env, probe ZooKeeperProbe) []ZooKeeperServer {
	if env.Config.HA.Election != config.ElectionZooKeeper {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*survey.Patience)
	defer cancel()
	addresses := env.Config.HA.ZooKeeper.Servers()
	servers := make([]ZooKeeperServer, len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			granted, _, err := probe(ctx, env, address)
			servers[i] = ZooKeeperServer{address, err, granted}
		})
	}
	asking.Wait()
	return servers
}
