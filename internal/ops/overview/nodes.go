package overview

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Node is a daemon or a mount.
type Node struct {
	Name    string `json:"name"`
	Role    string `json:"role"`
	State   string `json:"state"`
	Pid     int64  `json:"pid"`
	Dir     string `json:"dir"`
	Host    string `json:"host,omitempty"`
	Address string `json:"address,omitempty"`
	// HostedBy is the node whose offer carries a backup and its ZKFC.
	HostedBy string `json:"hosted_by,omitempty"`
	// Web is the URL of its metrics and health, without the token.
	Web   string `json:"web,omitempty"`
	Epoch uint64 `json:"epoch,omitempty"`
	Txid  uint64 `json:"txid,omitempty"`
	// Lag is how many records a standby or a JournalNode is behind the furthest NameNode.
	Lag     uint64 `json:"lag,omitempty"`
	Problem string `json:"problem,omitempty"`
	// A daemon that answers gives its release, and when its certificate expires.
	Version            string    `json:"version,omitempty"`
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	MaintenanceUntil   time.Time `json:"maintenance_until,omitzero"`
	// Holds is what the active knows of a DataNode.
	Holds *Holding `json:"holds,omitempty"`

	ready, voteless bool
	// stuck means that some of a DataNode's reads hang.
	stuck bool
	// These say what Problem is for a node that is down: why its process ended, that
	// it is frozen, or what its heartbeats say keeps it from serving.
	exited, frozen, troubled bool
}

// Holding is a DataNode's part of the storage.
type Holding struct {
	// Liveness is live, silent or dead.
	Liveness      string `json:"liveness"`
	Rack          string `json:"rack,omitempty"`
	Draining      bool   `json:"draining,omitempty"`
	Drained       bool   `json:"drained,omitempty"`
	CapacityBytes int64  `json:"capacity_bytes"`
	UsedBytes     int64  `json:"used_bytes"`
	FreeBytes     int64  `json:"free_bytes"`
	Shards        uint64 `json:"shards"`
}

// Down reports whether the node gave no answer.
func (n Node) Down() bool { return n.State == wire.StateDown }

// Nodes describes daemons by their answers alone.
func Nodes(answers []*wire.NodeStatus) []Node {
	var newest uint64
	for _, a := range answers {
		if a.Role == config.RoleNameNode {
			newest = max(newest, a.Txid)
		}
	}
	nodes := make([]Node, len(answers))
	for i, a := range answers {
		nodes[i] = Node{Name: a.Name, Role: a.Role, State: a.State, Pid: a.Pid, Dir: a.Dir, Epoch: a.Epoch, Txid: a.Txid, Problem: a.Problem, ready: a.Ready}
		if nodes[i].stuck, nodes[i].Version = a.Store.GetStuckDisks() > 0, a.Version; a.CertificateExpires != 0 {
			nodes[i].CertificateExpires = time.Unix(a.CertificateExpires, 0).UTC()
		}
		if reason, age := survey.LastExit(answers, a.Name); reason != "" && nodes[i].Down() {
			nodes[i].exited, nodes[i].Problem = true, fmt.Sprintf("it stopped %d s ago: %s", int(age.Seconds()), reason)
		}
		if a.State == wire.StateStandby || a.Role == config.RoleJournalNode && a.State == wire.StateUp {
			nodes[i].Lag = newest - min(a.Txid, newest)
		}
	}
	return nodes
}

func (f findings) daemons() []Node {
	nodes := Nodes(f.answers)
	hosts := map[ids.Node]string{}
	for _, m := range f.config.Members() {
		hosts[m.Name] = string(m.Host)
	}
	for i, n := range f.nodes {
		nodes[i].Address, nodes[i].Web, nodes[i].HostedBy = n.Address, web.URL(n), hosts[n.Entry]
		nodes[i].voteless = n.Role == config.RoleJournalNode && !f.config.Voters().Has(n.Name)
	}
	for _, d := range f.report.GetDatanodes() {
		i := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == d.Name })
		if i < 0 { // this host's config file is older than the node
			i, nodes = len(nodes), append(nodes, Node{Name: d.Name, Role: config.RoleDataNode, State: wire.StateUp, Address: d.Address, ready: d.State == wire.DataNodeLive})
			if d.State != wire.DataNodeLive {
				nodes[i].State, nodes[i].Problem = wire.StateDown, "it sends no heartbeats"
			}
		}
		if d.Trouble != "" {
			nodes[i].troubled, nodes[i].exited, nodes[i].Problem = true, false, "it cannot serve its shards: "+d.Trouble
		}
		nodes[i].Holds = &Holding{d.State, d.Rack, d.Draining, d.Drained, d.Capacity, d.Used, d.Free, d.Shards}
	}
	return nodes
}

// mounts lists each mount once: a dead mount's session outlives it, so one that
// has been mounted again has several.
func mounts(sessions []*wire.SessionReport) []Node {
	here, _ := os.Hostname()
	slices.SortFunc(sessions, func(a, b *wire.SessionReport) int { return cmp.Compare(a.Session, b.Session) })
	nodes := map[string]Node{}
	for _, s := range sessions {
		host, path := s.Info.GetHost(), string(s.Info.GetMountpoint())
		n := Node{Name: mountpoint.NameOn(host, path), Role: config.RoleMount, State: wire.StateUp, Pid: s.Info.GetPid(), Dir: path, Host: host}
		if !s.Answered {
			if nodes[n.Name].State == wire.StateUp || host == here && mountpoint.MountedType(path) == "" {
				continue
			}
			n.State, n.Pid, n.Problem = wire.StateDown, 0, fmt.Sprintf("silent for %d s", s.SilentMs/1000)
		}
		if path != "" {
			nodes[n.Name] = n
		}
	}
	return slices.SortedFunc(maps.Values(nodes), func(a, b Node) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.Dir, b.Dir)) })
}

// addLocal adds what only this machine knows: the pids of nodes that do not
// answer, the last words of those that have ended, and the mounts that no NameNode has listed.
func (c *Cluster) addLocal(here *local.Cluster) {
	processes, _ := here.Processes() // without the records, the nodes' own answers still stand
	for _, p := range processes {
		i := slices.IndexFunc(c.Nodes, func(n Node) bool { return n.Name == p.Name })
		if i < 0 && p.Role == config.RoleMount && mountpoint.MountedType(string(p.Mountpoint)) != "" {
			n := Node{Name: p.Name, Role: p.Role, State: wire.StateUp, Pid: int64(p.Pid), Dir: string(p.Mountpoint)}
			if p.Pid == 0 || p.Frozen() {
				n.State, n.Problem = wire.StateDown, "its process has died"
			}
			i, c.Nodes = len(c.Nodes), append(c.Nodes, n)
		}
		if i >= 0 && p.Web != "" {
			c.Nodes[i].Web = p.Web
		}
		if i >= 0 && c.Nodes[i].Down() {
			if c.Nodes[i].Pid = int64(p.Pid); p.Frozen() {
				c.Nodes[i].frozen, c.Nodes[i].Problem = true, fmt.Sprintf("frozen: run 'kill -CONT %d'", p.Pid)
			}
		}
	}
	for i, n := range c.Nodes {
		if !n.Down() || n.Pid != 0 || n.exited {
			continue
		}
		if words := here.ExitReason(n.Name); words != "" {
			c.Nodes[i].exited, c.Nodes[i].Problem = true, "it stopped: "+words
		}
	}
}

// Having returns the nodes that have one of roles.
func (c *Cluster) Having(roles ...string) []Node {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(n Node) bool { return !slices.Contains(roles, n.Role) })
}
