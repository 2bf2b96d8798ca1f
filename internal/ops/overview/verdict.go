package overview

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/web"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Verdict says whether the data is safe. Where several apply, it is the last of these.
type Verdict string

// The verdicts.
const (
	// Safe means that blocks and metadata have all the redundancy that is configured, and that writes are taken.
	Safe Verdict = "safe"
	// Degraded means that everything can be read and written, but survives fewer losses.
	Degraded Verdict = "degraded"
	// Unwritable means that everything can be read, but writes wait or are refused.
	Unwritable Verdict = "unwritable"
	// Full means that everything can be read, but writes fail for lack of space.
	Full Verdict = "full"
	// Unknown means that a NameNode serves, but it is not certain that all can be read.
	Unknown Verdict = "unknown"
	// Unreadable means that some blocks have too few shards that can be served.
	Unreadable Verdict = "unreadable"
	// Mismatched means that the namespace is blank, or older than the DataNodes' blocks, and is no restored one.
	Mismatched Verdict = "mismatched"
	// Unavailable means that no NameNode serves.
	Unavailable Verdict = "unavailable"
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
	// maxReasons is how many of more than that still do, if it is known why they are.
	maxReasons = 10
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
		c.warnOfSpace(f.space)
	case errors.Is(f.err, errs.Denied):
		c.Verdict, c.Summary = Unknown, "These credentials may not ask about blocks: use an admin's or a node's."
	default:
		c.Verdict, c.Summary = Unavailable, fmt.Sprintf("%s is active but does not answer, so calls wait.", c.Active)
	}
	if f.err != nil && !errors.Is(f.err, errs.Denied) {
		c.warn("%s is active but does not report on mounts and blocks (%v): check that most JournalNodes are up", c.Active, f.err)
	}
	c.warnOfNodes()
	if f.report.GetDegradedBlocks() > 0 && slices.ContainsFunc(f.report.Datanodes, func(d *wire.DataNodeReport) bool {
		return d.State == wire.DataNodeSilent && !slices.ContainsFunc(f.absences.GetAbsences(), func(a *wire.Absence) bool { return a.Node == d.Name })
	}) {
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

// weigh asks in turn whether the namespace is the right one, whether all can be
// read, whether writes are taken, and whether redundancy is full.
func (c *Cluster) weigh(cfg *config.Config, r *wire.ClusterReport) {
	tolerance := int(r.DefaultPolicy.GetParity())
	if r.DegradedBlocks > 0 {
		tolerance = min(tolerance, int(r.LeastTolerance))
	}
	doubted := c.doubtedDataNodes()
	someAway := slices.ContainsFunc(r.Datanodes, func(d *wire.DataNodeReport) bool { return d.State != wire.DataNodeLive && !d.Drained })
	someShards := slices.ContainsFunc(r.Datanodes, func(d *wire.DataNodeReport) bool { return d.Shards > 0 })
	switch {
	case r.Doubt != nil && !r.Doubt.Restored:
		c.Verdict = Mismatched
		c.Summary = "The DataNodes hold data that this namespace does not know, so it is blank or out of date. Safe mode keeps that data: restore the metadata."
	case r.MissingBlocks > 0:
		c.Survives = c.losses(0)
		c.Verdict, c.Summary = Unreadable, fmt.Sprintf("%d of %s cannot be read now.", r.MissingBlocks, Count(r.Blocks, "block"))
	case r.DegradedBlocks == 0 && r.Counting && someAway:
		c.Verdict, c.Summary = Unknown, "A DataNode is away, and its blocks are still being counted."
	case r.Counting && (r.Doubt != nil || r.Blocks == 0 && someShards):
		c.Verdict, c.Summary = Unknown, "The DataNodes' blocks are still being compared with the namespace."
	case len(doubted) > tolerance && r.Blocks > 0:
		c.Verdict = Unknown
		c.Summary = fmt.Sprintf("Some data may be unreadable: %s counts on %s, which cannot serve this host.", c.Active, english.WordSeries(doubted, "and"))
	default:
		if r.WriteLayout != nil {
			tolerance = min(tolerance, int(r.WriteLayout.Parity))
		}
		c.Survives = c.losses(max(tolerance-len(doubted), 0))
		c.weighReadable(cfg, r)
	}
}

// weighReadable gives the verdict on a cluster whose data can all be read.
func (c *Cluster) weighReadable(cfg *config.Config, r *wire.ClusterReport) {
	nameNodes, journalNodes := c.Having(config.RoleNameNode), c.voters()
	wantedNameNodes := len(cfg.NameNodes)
	if len(c.Offers) > 0 {
		wantedNameNodes = max(wantedNameNodes, 1+cfg.HA.Standbys)
	}
	c.Verdict, c.Summary = Safe, "All data has its full redundancy. "
	if r.DegradedBlocks > 0 || c.Survives.DataNodes < int(r.DefaultPolicy.GetParity()) || sound(journalNodes) < len(journalNodes) || sound(nameNodes) < wantedNameNodes {
		c.Verdict, c.Summary = Degraded, "All data can be read, but has less redundancy than it should. "
	}
	// The active has just answered, so JournalNodes that are only down from here still serve it.
	journalStuck := 2*sound(journalNodes) <= len(journalNodes) && slices.ContainsFunc(journalNodes, func(n Node) bool { return !n.Down() && !n.ready })
	switch {
	case r.Full:
		c.Verdict, c.Summary = Full, "The cluster is full, so writes fail. "+c.Summary
	case journalStuck:
		c.Verdict, c.Summary = Unwritable, "Changes wait, as too few JournalNodes can store them. "+c.Summary
	case r.WriteLayout == nil:
		c.Verdict, c.Summary = Unwritable, "Writes wait, as too few DataNodes can take them. "+c.Summary
	case r.WriteRefusal != "":
		c.Verdict, c.Summary = Unwritable, "Writes are refused. "+c.Summary
	}
	c.Summary += c.survival()
}

// doubtedDataNodes names those whose shards the active counts, although they have
// just failed to answer or said that their reads hang.
func (c *Cluster) doubtedDataNodes() (names []string) {
	for _, n := range c.Nodes {
		if n.Holds != nil && n.Holds.Liveness == wire.DataNodeLive && !n.Holds.Drained && (n.Down() || n.stuck) {
			names = append(names, n.Name)
		}
	}
	return names
}

// voters leaves out the JournalNodes that are joining or leaving, which count towards no majority.
func (c *Cluster) voters() []Node {
	return slices.DeleteFunc(c.Having(config.RoleJournalNode), func(n Node) bool { return n.voteless })
}

func (c *Cluster) losses(dataNodes int) *Losses {
	journalNodes := c.voters()
	return &Losses{
		DataNodes:    dataNodes,
		JournalNodes: max(sound(journalNodes)-len(journalNodes)/2-1, 0),
		NameNodes:    max(sound(c.Having(config.RoleNameNode))-1, 0),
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

// warnOfSpace warns before the cluster is full; Storage.Warnings does once it is.
func (c *Cluster) warnOfSpace(space *wire.Space) {
	if c.Storage.Full || space.GetFree() >= space.GetTotal()/10 {
		return
	}
	c.warn("the cluster is nearly full, with %s of %s left: %s", size(space.Free), size(space.Total), MakeRoom)
	if advice := c.Storage.HoldsAdvice(); advice != "" {
		c.warn("%s", advice)
	}
}

func (c *Cluster) warnOfNodes() {
	var down []Node
	for _, n := range c.Nodes {
		switch {
		case n.Down() && n.Holds != nil && n.Holds.Drained:
		case n.Down() && n.InMaintenance():
			c.Notes = append(c.Notes, n.Name+" is down for maintenance")
		case n.Down() && !n.troubled:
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
		down = slices.DeleteFunc(down[1:], func(n Node) bool { return !n.exited })
		down = down[:min(len(down), maxReasons)]
	}
	for _, n := range down {
		c.warn("%s is down: %s", n.Name, n.whyDown())
	}
}

func (n Node) whyDown() string {
	switch {
	case n.exited || n.frozen || n.Role == config.RoleMount:
		return n.Problem
	case n.Pid != 0:
		return n.Problem + "; its process runs, so see its log"
	}
	return n.Problem + "; start it, or see its log"
}
