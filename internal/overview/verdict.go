package overview

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/web"
	"github.com/steadfs/steadfs/internal/wire"
)

// Verdict says whether the data is safe.
type Verdict string

// The verdicts.
const (
	// Safe means that blocks and metadata have all the redundancy that is configured.
	Safe Verdict = "safe"
	// Degraded means that everything can be read, but survives fewer losses.
	Degraded Verdict = "degraded"
	// Unreadable means that some blocks have too few shards on live DataNodes.
	Unreadable Verdict = "unreadable"
	// Unavailable means that no NameNode serves.
	Unavailable Verdict = "unavailable"
	// Unknown means that a NameNode serves, but has not said.
	Unknown Verdict = "unknown"
)

// Losses is how many more nodes of each role can be lost, all at once, with no
// loss of data. A directory with a layout of its own may survive more or fewer DataNodes.
type Losses struct {
	DataNodes    int `json:"datanodes"`
	JournalNodes int `json:"journalnodes"`
	NameNodes    int `json:"namenodes"`
}

const (
	// maxLag is well above what a busy cluster commits while it is being asked.
	maxLag = 50_000
	// maxDownWarnings is how many nodes that are down get a line each.
	maxDownWarnings = 3
)

func (c *Cluster) warn(format string, args ...any) {
	c.Warnings = append(c.Warnings, fmt.Sprintf(format, args...))
}

func (c *Cluster) judge(f findings) {
	switch {
	case c.Active == "":
		c.Verdict, c.Summary = Unavailable, "No NameNode is active, so the data can be neither used nor checked."
		c.warn("no NameNode is active, so calls wait")
	case f.report != nil:
		c.weigh(f.config, f.report)
		c.Warnings = append(c.Warnings, c.Storage.Warnings()...)
	case errors.Is(f.err, errs.Denied):
		c.Verdict, c.Summary = Unknown, "These credentials may not ask about blocks: use an admin's or a node's."
	default:
		c.Verdict, c.Summary = Unavailable, fmt.Sprintf("%s is active but does not answer, so calls wait.", c.Active)
	}
	if f.err != nil && !errors.Is(f.err, errs.Denied) {
		c.warn("%s is active but does not report on mounts and blocks (%v): check that most JournalNodes are up", c.Active, f.err)
	}
	c.warnOfNodes()
	if f.report.GetDegradedBlocks() > 0 && slices.ContainsFunc(f.report.Datanodes, func(d *wire.DataNodeReport) bool { return d.State == wire.DataNodeSilent }) {
		c.Notes = append(c.Notes, fmt.Sprintf("repair waits %s for a DataNode to return, unless one more loss would make a block unreadable", f.config.Storage.DeadAfter.Duration))
	}
	if !slices.ContainsFunc(f.nodes, func(n config.Node) bool { return !web.Loopback(n.Address) }) {
		c.Notes = append(c.Notes, "every node is on one machine, so the data does not survive the loss of that machine's disk")
	} else if c.Policy != config.PolicyReplicated {
		c.Notes = append(c.Notes, fmt.Sprintf("the %s policy has one copy of the journal, which is as safe as the storage under it", c.Policy))
	}
	for _, o := range c.Offers {
		if o.State == wire.StateUp && o.Problem != "" {
			c.warn("%s could not start a backup: %s", o.Host, o.Problem)
		}
	}
}

func (c *Cluster) weigh(cfg *config.Config, r *wire.ClusterReport) {
	nameNodes, journalNodes := c.Having(config.RoleNameNode), c.Having(config.RoleJournalNode)
	wantedNameNodes := len(cfg.NameNodes)
	if len(c.Offers) > 0 {
		wantedNameNodes = max(wantedNameNodes, 1+cfg.HA.Standbys)
	}
	parity := r.DefaultPolicy.Value().Parity
	c.Survives = &Losses{
		DataNodes:    parity,
		JournalNodes: max(sound(journalNodes)-len(journalNodes)/2-1, 0),
		NameNodes:    max(sound(nameNodes)-1, 0),
	}
	if r.WriteLayout != nil {
		c.Survives.DataNodes = min(parity, r.WriteLayout.Value().Parity)
	}
	if r.DegradedBlocks > 0 {
		c.Survives.DataNodes = min(c.Survives.DataNodes, int(r.LeastTolerance))
	}
	allLive := !slices.ContainsFunc(r.Datanodes, func(d *wire.DataNodeReport) bool { return d.State != wire.DataNodeLive && !d.Drained })
	switch {
	case r.MissingBlocks > 0:
		c.Survives.DataNodes = 0
		c.Verdict, c.Summary = Unreadable, fmt.Sprintf("%d of %s cannot be read now.", r.MissingBlocks, Count(r.Blocks, "block"))
	case r.DegradedBlocks == 0 && r.Counting && !allLive:
		c.Survives = nil
		c.Verdict, c.Summary = Unknown, "A DataNode is away, and its blocks are still being counted."
	case r.DegradedBlocks > 0 || c.Survives.DataNodes < parity || sound(journalNodes) < len(journalNodes) || sound(nameNodes) < wantedNameNodes:
		c.Verdict, c.Summary = Degraded, "All data can be read, but has less redundancy than it should. "+c.survival()
	default:
		c.Verdict, c.Summary = Safe, "All data has its full redundancy. "+c.survival()
	}
}

// sound counts the nodes whose copy of the metadata could be relied on.
func sound(nodes []Node) (count int) {
	for _, n := range nodes {
		if n.ready && n.Lag <= maxLag {
			count++
		}
	}
	return count
}

func (c *Cluster) survival() string {
	var some, none []string
	add := func(n int, noun string) {
		if n > 0 {
			some = append(some, Count(n, noun))
		} else {
			none = append(none, noun)
		}
	}
	add(c.Survives.DataNodes, "DataNode")
	if c.Policy == config.PolicyReplicated {
		add(c.Survives.JournalNodes, "JournalNode")
	}
	add(c.Survives.NameNodes, "NameNode")
	if len(some) == 0 {
		return "It cannot spare another node."
	}
	text := "It survives the loss of " + english.WordSeries(some, "and")
	if len(none) > 0 {
		text += ", but can spare no " + english.WordSeries(none, "or")
	}
	return text + "."
}

func (c *Cluster) warnOfNodes() {
	var down []Node
	for _, n := range c.Nodes {
		switch {
		case n.Down() && n.Holds != nil && n.Holds.Drained:
		case n.Down():
			down = append(down, n)
		case n.Problem != "":
			c.warn("%s: %s", n.Name, n.Problem)
		case n.Lag > maxLag:
			c.warn("%s is %s behind: if that lasts, check its disk and network", n.Name, Count(n.Lag, "record"))
		case n.Holds != nil && n.Holds.Liveness != wire.DataNodeLive:
			c.warn("%s runs, but %s gets no heartbeats from it: check the network between them", n.Name, c.Active)
		case n.Holds != nil && n.Holds.Draining && !n.Holds.Drained:
			c.Notes = append(c.Notes, fmt.Sprintf("%s is being decommissioned, and has %s left", n.Name, Count(n.Holds.Shards, "shard")))
		}
	}
	if len(down) > maxDownWarnings {
		c.warn("%d nodes are down; the first is %s: %s", len(down), down[0].Name, down[0].whyDown())
		return
	}
	for _, n := range down {
		c.warn("%s is down: %s", n.Name, n.whyDown())
	}
}

func (n Node) whyDown() string {
	if n.Pid != 0 || n.Role == config.RoleMount {
		return n.Problem
	}
	return n.Problem + "; start it, or see its log"
}
