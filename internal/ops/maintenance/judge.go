// Package maintenance says whether hosts can be stopped, and prepares the cluster for that.
//
// It says yes only on the word of an active NameNode. A node that does not answer, lags,
// or is in maintenance itself counts as stopped already. The JSON names of its types are
// a promise to scripts.
package maintenance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// Answer says whether some hosts or nodes can be stopped.
type Answer struct {
	OK bool `json:"ok"`
	// Nodes are the daemons that would stop.
	Nodes []string `json:"nodes"`
	// Reasons say why not. Notes say what it would cost all the same.
	Reasons []string `json:"reasons"`
	Notes   []string `json:"notes"`
}

// facts is what the cluster said.
type facts struct {
	*overview.Cluster
	config    *config.Config
	zooKeeper []overview.ZooKeeperServer
	// report is nil if no active NameNode gave one.
	report *wire.ClusterReport
	// unreadable asks the active about every block.
	unreadable func(without []string) (*wire.SpareReply, error)
}

// judgement is one question being answered.
type judgement struct {
	facts
	Answer
	targets []string
	// byHand means that the active will hand over before it stops.
	byHand bool
}

func (j *judgement) refuse(format string, args ...any) {
	j.Reasons = append(j.Reasons, fmt.Sprintf(format, args...))
}

func (j *judgement) note(format string, args ...any) {
	j.Notes = append(j.Notes, fmt.Sprintf(format, args...))
}

func among(targets []string, name string) bool {
	return slices.ContainsFunc(targets, func(target string) bool { return strings.EqualFold(strings.Trim(target, "[]"), name) })
}

// pick returns the daemons that targets name, by their own names or their hosts'.
func (f facts) pick(targets []string) (nodes []overview.Node, err error) {
	hosts := map[string]bool{}
	for _, s := range f.config.HA.ZooKeeper.Servers() {
		hosts[strings.ToLower(config.Machine(s))] = true
	}
	known := slices.Collect(maps.Keys(hosts))
	for _, n := range f.Nodes {
		// A mount's host may be a server that the addresses spell otherwise.
		if n.Role == config.RoleMount {
			continue
		}
		known, hosts[n.Machine()] = append(known, n.Name, n.Machine()), true
		if among(targets, n.Name) || among(targets, n.Machine()) || n.HostedBy != "" && among(targets, n.HostedBy) {
			nodes = append(nodes, n)
		}
	}
	for _, target := range targets {
		if target == "" || !slices.ContainsFunc(known, func(name string) bool { return among([]string{target}, name) }) {
			return nil, errs.NotFound.Errorf("%q is neither a host nor a node of %s: use one of %s, or a daemon's name from 'steadfs status'",
				target, f.Nameservice, strings.Join(slices.Sorted(maps.Keys(hosts)), ", "))
		}
	}
	return nodes, nil
}

func names(nodes []overview.Node) []string {
	all := []string{}
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return all
}

func (f facts) judge(targets []string, byHand bool) (Answer, error) {
	stopping, err := f.pick(targets)
	if err != nil {
		return Answer{}, err
	}
	j := &judgement{f, Answer{Nodes: names(stopping), Reasons: []string{}, Notes: []string{}}, targets, byHand}
	if f.report == nil {
		j.refuse("no active NameNode answers, so nothing can be vouched for: see 'steadfs status'")
		return j.Answer, nil
	}
	j.journal()
	j.leadership()
	j.writes()
	j.blocks()
	j.OK = len(j.Reasons) == 0
	return j.Answer, nil
}

func (j *judgement) stops(name string) bool { return slices.Contains(j.Nodes, name) }

func (j *judgement) stays(n overview.Node) bool {
	return n.Sound() && !n.InMaintenance() && !j.stops(n.Name)
}

// staying returns the nodes of a role that would go on, and a clause that says which are out already.
func (j *judgement) staying(role string) (left []overview.Node, already string) {
	var out []string
	for _, n := range j.Having(role) {
		switch {
		case j.stays(n):
			left = append(left, n)
		case j.stops(n.Name) || n.Holds != nil && n.Holds.Drained:
		case n.InMaintenance():
			out = append(out, n.Name+" is in maintenance")
		case n.Down():
			out = append(out, n.Name+" is down")
		default:
			out = append(out, n.Name+" is unwell or behind")
		}
	}
	if len(out) > 0 {
		already = ", as " + english.WordSeries(out, "and")
	}
	return left, already
}

func (j *judgement) journal() {
	voters := j.config.Voters()
	all := len(voters.Names())
	left, already := j.staying(config.RoleJournalNode)
	left = slices.DeleteFunc(left, func(n overview.Node) bool { return !voters.Has(ids.Node(n.Name)) })
	switch needed := all/2 + 1; {
	case all == 0:
	case len(left) < needed:
		j.refuse("%d of %d JournalNodes would be left%s, and the journal needs %d", len(left), all, already, needed)
	case len(left) == needed && len(left) < all:
		j.note("the journal could then spare no other JournalNode")
	}
}

// successors lists the standbys that could take over.
func (j *judgement) successors() (able []overview.Node) {
	left, _ := j.staying(config.RoleNameNode)
	for _, n := range left {
		controller := string(config.NameNode{Name: ids.Node(n.Name)}.ZKFCName())
		controlled := slices.ContainsFunc(j.Having(config.RoleZKFC), func(z overview.Node) bool { return z.Name == controller && j.stays(z) })
		if n.Name != j.Active && (controlled || !j.config.HA.Elects()) {
			able = append(able, n)
		}
	}
	return able
}

func (j *judgement) leadership() {
	_, already := j.staying(config.RoleNameNode)
	standby, elects := len(j.successors()) > 0, j.zooKeeperLasts()
	leaving := slices.ContainsFunc(j.Having(config.RoleNameNode), func(n overview.Node) bool { return n.Name == j.Active && n.InMaintenance() })
	involved := slices.ContainsFunc(j.Having(config.RoleNameNode, config.RoleZKFC), func(n overview.Node) bool { return j.stops(n.Name) })
	switch ha := j.config.HA; {
	case leaving && involved && !standby:
		j.refuse("%s is active but in maintenance, and no standby would be left to take over", j.Active)
	case !j.stops(j.Active):
		if !standby && len(j.Having(config.RoleNameNode)) > 1 {
			j.note("no standby could then take over from %s", j.Active)
		}
	case !standby:
		j.refuse("%s is active, and no standby with a working ZKFC would be left to take over%s", j.Active, already)
	case j.byHand:
	case !ha.Elects() || !ha.FailsOverOnShutdown():
		j.refuse("%s is active, and this cluster does not fail over when it is stopped: run 'steadfs maintenance start' first", j.Active)
	case !elects:
		j.refuse("%s is active, and ZooKeeper would have no majority to elect another: run 'steadfs maintenance start' first", j.Active)
	default:
		j.note("%s is active, so calls would pause for a failover", j.Active)
	}
	if !elects {
		j.note("ZooKeeper would have no majority, so nothing could fail over meanwhile")
	}
}

// zooKeeperLasts reports whether a majority of the ensemble would be left, if there is one.
func (j *judgement) zooKeeperLasts() bool {
	left := 0
	for _, s := range j.zooKeeper {
		// A server that refuses this host's credentials has answered.
		answers := s.Err == nil || errors.Is(s.Err, errs.Denied) || errors.Is(s.Err, errs.Untrusted)
		if host := strings.ToLower(config.Machine(s.Address)); answers && !among(j.targets, host) && !j.hostInMaintenance(host) {
			left++
		}
	}
	return len(j.zooKeeper) == 0 || left > len(j.zooKeeper)/2
}

func (j *judgement) hostInMaintenance(host string) bool {
	daemons := slices.DeleteFunc(slices.Clone(j.Cluster.Nodes), func(n overview.Node) bool { return n.Machine() != host || n.Role == config.RoleMount })
	return len(daemons) > 0 && !slices.ContainsFunc(daemons, func(n overview.Node) bool { return !n.InMaintenance() })
}

func (j *judgement) stopsDataNodes() bool {
	return slices.ContainsFunc(j.Having(config.RoleDataNode), func(n overview.Node) bool { return j.stops(n.Name) })
}

// writes follows the rules by which the NameNode places a block.
func (j *judgement) writes() {
	left, already := j.staying(config.RoleDataNode)
	policy, staying := j.report.DefaultPolicy.Value(), names(left)
	usable, needed := 0, 2
	if j.config.Storage.AllowSingleCopy {
		needed = 1
	}
	for _, d := range j.report.Datanodes {
		switch {
		case !slices.Contains(staying, d.Name) || d.Unwritable || d.Draining:
		case d.Free < wire.FullBelow:
			needed = policy.Parity + 1
		default:
			usable++
		}
	}
	switch {
	case !j.stopsDataNodes() || j.report.Full:
	case usable < needed:
		j.refuse("%s could take data%s, and writes need %d", overview.Count(usable, "DataNode"), already, needed)
	case usable < policy.Shards():
		j.note("new data would be written as %s, and widened to %s afterwards", policy.Narrowed(usable), policy)
	}
}

func (j *judgement) blocks() {
	left, already := j.staying(config.RoleDataNode)
	var without []string
	for _, d := range j.report.Datanodes {
		if !d.Drained && !slices.Contains(names(left), d.Name) {
			without = append(without, d.Name)
		}
	}
	// Looking at every block is slow, and needless if the weakest that there can be would do.
	weakest := slices.MinFunc(ids.Policies, func(a, b ids.Layout) int { return a.Parity - b.Parity }).Parity
	if j.report.DegradedBlocks > 0 {
		weakest = min(weakest, int(j.report.LeastTolerance))
	}
	if !j.stopsDataNodes() || !j.report.Counting && j.report.MissingBlocks == 0 && len(without) <= weakest {
		return
	}
	switch lost, err := j.unreadable(without); {
	case err != nil:
		j.refuse("%s cannot say which blocks need %s (%v): try again once 'steadfs status' says that the data is safe", j.Active, english.WordSeries(without, "and"), err)
	case lost.Unreadable > 0:
		j.refuse("%s could not be read%s; blk_%d is one, and 'steadfs fsck -blocks' shows its files", overview.Count(lost.Unreadable, "block"), already, lost.Example)
	}
}
