package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/harness/internal/netfault"
	"github.com/steadfs/steadfs/harness/internal/report"
)

// LosePackets loses one in so many packets on every link, for TCP to send again.
func (c *Cluster) LosePackets(oneIn int) (heal func()) {
	return c.cut("packet-loss", fmt.Sprint("one in ", oneIn), c.Nodes(), c.Nodes(), false, netfault.Fault{ResendOneIn: oneIn})
}

// TuneZooKeeper restarts ZooKeeper with settings such as "tickTime=2000".
func (c *Cluster) TuneZooKeeper(settings ...string) {
	servers := c.Nodes(RoleZooKeeper)
	c.KillAll(servers...)
	for _, n := range servers {
		path := filepath.Join(filepath.Dir(n.Dir), "zoo.cfg")
		before, err := os.ReadFile(path)
		c.t.Must(err)
		// Of two settings of a key, the last counts.
		c.t.Must(os.WriteFile(path, fmt.Appendln(before, strings.Join(settings, "\n")), 0o600))
	}
	c.Heal()
}

// Terms lists the epochs so far, each with its active.
func (t *T) Terms() []report.Term {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.result.Timeline.Terms)
}

// Stalled reports calls that took long, and why.
func (t *T) Stalled(stalls []report.Stall) {
	t.note(func(r *report.Result) { r.Stalls = append(r.Stalls, stalls...) })
	for _, s := range stalls[:min(len(stalls), 5)] {
		t.Step("%s", s)
	}
}

// FaultOf is the kind of the last fault so far that names a node as its target.
func (t *T) FaultOf(n *Node) (kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range slices.Backward(t.result.Faults) {
		if slices.Contains(strings.FieldsFunc(f.Target, func(r rune) bool { return r == ' ' || r == ',' }), n.Name) {
			return f.Kind
		}
	}
	return ""
}
