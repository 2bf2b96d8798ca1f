package maintenance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

// threeHosts is what `steadfs init h1 h2 h3` makes, with nn1 active and some daemons down.
func threeHosts(down ...string) facts {
	f := facts{Cluster: &overview.Cluster{Active: "nn1"}, config: config.Default(), report: &wire.ClusterReport{DefaultPolicy: &wire.Layout{Data: 1, Parity: 2}}}
	f.unreadable = func([]string) (*wire.SpareReply, error) { return new(wire.SpareReply), nil }
	for i := 1; i <= 3; i++ {
		address := fmt.Sprint("h", i, ":1")
		for prefix, role := range map[string]string{"nn": config.RoleNameNode, "zkfc-nn": config.RoleZKFC, "jn": config.RoleJournalNode, "dn": config.RoleDataNode} {
			status := &wire.NodeStatus{Name: fmt.Sprint(prefix, i), Role: role, State: wire.StateUp, Ready: true}
			if slices.Contains(down, status.Name) {
				status.State, status.Ready = wire.StateDown, false
			}
			if n := overview.Nodes([]*wire.NodeStatus{status})[0]; i < 3 || !strings.HasSuffix(prefix, "nn") {
				n.Address = address
				f.Nodes = append(f.Nodes, n)
			}
		}
		f.report.Datanodes = append(f.report.Datanodes, &wire.DataNodeReport{Name: fmt.Sprint("dn", i), Free: 1 << 30})
		f.config.JournalNodes = append(f.config.JournalNodes, config.JournalNode{Name: ids.Node(fmt.Sprint("jn", i))})
		f.zooKeeper = append(f.zooKeeper, overview.ZooKeeperServer{Address: address})
	}
	f.Nodes = append(f.Nodes, overview.Node{Name: "mount", Role: config.RoleMount, Host: "h1.example.com"})
	return f
}

func (f facts) node(name string) *overview.Node {
	return &f.Nodes[slices.IndexFunc(f.Nodes, func(n overview.Node) bool { return n.Name == name })]
}

func TestOnlyWhatTheClusterCanDoWithoutMayStop(t *testing.T) {
	needed := func(f *facts) {
		f.unreadable = func([]string) (*wire.SpareReply, error) { return &wire.SpareReply{Unreadable: 2, Example: 7}, nil }
	}
	for _, c := range []struct {
		stop, down string
		edit       func(*facts)
		byHand     bool
		refusal    string
	}{
		{stop: "h1"},
		{stop: "H3"},
		{stop: "nn2 jn1 dn3"},
		{stop: "h2", down: "dn2 jn2"},
		{stop: "jn2 jn3", refusal: "1 of 3 JournalNodes would be left, and the journal needs 2"},
		{stop: "h3", down: "jn1", refusal: "as jn1 is down"},
		{stop: "h3", down: "dn1", refusal: "1 DataNode could take data, as dn1 is down, and writes need 2"},
		{stop: "h1", down: "zkfc-nn2", refusal: "no standby with a working ZKFC"},
		{stop: "h3", edit: func(f *facts) { f.report.Datanodes[0].Free = 0 }, refusal: "writes need 3"},
		{stop: "h1", edit: func(f *facts) { f.zooKeeper[1].Err = errs.Unavailable }, refusal: "ZooKeeper would have no majority"},
		{stop: "h1", edit: func(f *facts) { f.zooKeeper[1].Err = errs.Unavailable }, byHand: true},
		{stop: "h1", edit: func(f *facts) { f.config.HA.Election = config.ElectionManual }, refusal: "does not fail over"},
		{stop: "h1", edit: func(f *facts) { f.config.HA.Election = config.ElectionManual }, byHand: true},
		{stop: "h1", edit: func(f *facts) { f.report = nil }, refusal: "no active NameNode"},
		{stop: "h3", edit: needed},
		{stop: "h3", edit: func(f *facts) { needed(f); f.report.DegradedBlocks = 2 }, refusal: "2 blocks could not be read; blk_7"},
		{stop: "h3", edit: func(f *facts) { needed(f); f.report.Counting = true }, refusal: "could not be read"},
		{stop: "h3", refusal: "cannot say which blocks need dn3", edit: func(f *facts) {
			f.report.MissingBlocks, f.unreadable = 1, func([]string) (*wire.SpareReply, error) { return nil, errs.Unsupported }
		}},
		{stop: "h3", refusal: "jn2 is in maintenance", edit: func(f *facts) { f.node("jn2").MaintenanceUntil = time.Now() }},
		{stop: "nn2", refusal: "nn1 is active but in maintenance", edit: func(f *facts) { f.node("nn1").MaintenanceUntil = time.Now() }},
		{stop: "dn3", down: "nn2", refusal: "no standby", edit: func(f *facts) { f.node("nn1").HostedBy = "dn3" }},
		{stop: "jn3", down: "jn2", refusal: "the journal needs 2", edit: func(f *facts) {
			learner := *f.node("jn1")
			learner.Name = "jn4"
			f.Nodes = append(f.Nodes, learner)
		}},
	} {
		f := threeHosts(strings.Fields(c.down)...)
		if c.edit != nil {
			c.edit(&f)
		}
		a, err := f.judge(strings.Fields(c.stop), c.byHand)
		if err != nil || a.OK != (c.refusal == "") || !strings.Contains(strings.Join(a.Reasons, "\n"), c.refusal) {
			t.Errorf("stopping %s with %q down gives %+v, %v; want %q", c.stop, c.down, a, err, c.refusal)
		}
	}
	for _, typo := range []string{"h4", "h", "", "h1.example.com"} {
		if _, err := threeHosts().judge([]string{"h1", typo}, false); !errors.Is(err, errs.NotFound) || !strings.Contains(err.Error(), "h1, h2, h3") {
			t.Errorf("%q gives %v", typo, err)
		}
	}
}
