package overview

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// wellCluster has nn1 active, nn2, three JournalNodes and five DataNodes.
func wellCluster() *findings {
	cfg, layout := config.Default(), &wire.Layout{Data: 3, Parity: 2}
	f := &findings{config: cfg, report: &wire.ClusterReport{Blocks: 10, DefaultPolicy: layout, WriteLayout: layout}}
	cfg.NameNodes = []config.NameNode{{Name: "nn1"}, {Name: "nn2"}}
	cfg.JournalNodes = []config.JournalNode{{Name: "jn1"}, {Name: "jn2"}, {Name: "jn3"}}
	for i := range 5 {
		name := fmt.Sprint("dn", i+1)
		cfg.DataNodes = append(cfg.DataNodes, config.DataNode{Name: ids.Node(name)})
		f.report.Datanodes = append(f.report.Datanodes, &wire.DataNodeReport{Name: name, State: wire.DataNodeLive})
	}
	f.nodes = cfg.Nodes()
	for _, n := range f.nodes {
		f.answers = append(f.answers, &wire.NodeStatus{Name: string(n.Name), Role: n.Role, State: wire.StateUp, Ready: true, Txid: 10 * maxLag})
	}
	f.answer("nn1").State, f.answer("nn2").State = wire.StateActive, wire.StateStandby
	return f
}

func (f *findings) answer(name string) *wire.NodeStatus {
	return f.answers[slices.IndexFunc(f.answers, func(a *wire.NodeStatus) bool { return a.Name == name })]
}

func (f *findings) kill(names ...string) {
	for _, name := range names {
		a := f.answer(name)
		a.State, a.Ready, a.Txid, a.Problem = wire.StateDown, false, 0, "refused"
		for _, d := range f.report.Datanodes {
			if d.Name == name {
				d.State = wire.DataNodeSilent
			}
		}
	}
}

// cutOff keeps nodes from answering, while the active still hears them.
func (f *findings) cutOff(names ...string) {
	for _, name := range names {
		a := f.answer(name)
		a.State, a.Ready, a.Problem = wire.StateDown, false, "no answer"
	}
}

func TestCheckLevels(t *testing.T) {
	for name, c := range map[string]struct {
		befall func(*findings)
		want   Level
	}{
		"well":       {func(*findings) {}, LevelOK},
		"a warning":  {func(f *findings) { f.answer("dn1").Problem = "a|b\nc" }, LevelWarning},
		"degraded":   {func(f *findings) { f.report.DegradedBlocks, f.report.LeastTolerance = 1, 1 }, LevelWarning},
		"endangered": {func(f *findings) { f.report.DegradedBlocks = 1 }, LevelCritical},
		"unreadable": {func(f *findings) { f.report.MissingBlocks = 1 }, LevelCritical},
		"full":       {func(f *findings) { f.report.Full = true }, LevelCritical},
		"no active":  {func(f *findings) { f.kill("nn1"); f.report = nil }, LevelCritical},
		"denied":     {func(f *findings) { f.report, f.err = nil, errs.Denied }, LevelUnknown},
	} {
		f := wellCluster()
		c.befall(f)
		if got, line := f.describe(nil).Check(); got != c.want || strings.Count(line, "|") != 1 || strings.Contains(line, "\n") {
			t.Errorf("%s: level %d, not %d: %q", name, got, c.want, line)
		}
	}
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		befall   func(*findings)
		verdict  Verdict
		survives *Losses
		warning  string
	}{
		"all is well":           {func(*findings) {}, Safe, &Losses{2, 1, 1}, ""},
		"a ZKFC is down":        {func(f *findings) { f.kill("zkfc-nn2") }, Safe, &Losses{2, 1, 1}, "zkfc-nn2 is down: refused"},
		"the standby is down":   {func(f *findings) { f.kill("nn2") }, Degraded, &Losses{2, 1, 0}, "nn2 is down"},
		"a JournalNode is down": {func(f *findings) { f.kill("jn2") }, Degraded, &Losses{2, 0, 1}, "jn2 is down"},
		"a JournalNode lags":    {func(f *findings) { f.answer("jn3").Txid = 0 }, Degraded, &Losses{2, 0, 1}, "jn3 is 500,000 records behind"},
		"learners cannot be spared in a voter's place": {func(f *findings) {
			f.config.JournalNodes[1].Standing, f.config.JournalNodes[2].Standing = config.Learner, config.Departing
		}, Safe, &Losses{2, 0, 1}, ""},
		"blocks are degraded": {func(f *findings) {
			f.report.DegradedBlocks, f.report.LeastTolerance, f.report.PeakWeakBlocks = 4, 1, 7
		}, Degraded, &Losses{1, 1, 1}, "4 blocks are degraded, 3 healed"},
		"new blocks would be weak": {func(f *findings) { f.report.WriteLayout = &wire.Layout{Data: 1, Parity: 1} }, Degraded, &Losses{1, 1, 1}, "writes are degraded"},
		"a block is missing":       {func(f *findings) { f.report.MissingBlocks = 1 }, Unreadable, &Losses{0, 1, 1}, "1 block cannot be read"},
		"a loss is not yet counted": {func(f *findings) {
			f.kill("dn1")
			f.report.Counting = true
		}, Unknown, nil, "dn1 is down"},
		"a decommissioned node is stopped": {func(f *findings) {
			f.kill("dn1")
			f.report.Datanodes[0].Drained = true
		}, Safe, &Losses{2, 1, 1}, ""},
		"the active cannot hear a node":   {func(f *findings) { f.report.Datanodes[1].State = wire.DataNodeDead }, Safe, &Losses{2, 1, 1}, "dn2 runs, but nn1 gets no heartbeats"},
		"a live DataNode does not answer": {func(f *findings) { f.cutOff("dn1") }, Degraded, &Losses{1, 1, 1}, "dn1 is down"},
		"too many do not":                 {func(f *findings) { f.cutOff("dn1", "dn2", "dn3") }, Unknown, nil, "dn3 is down"},
		"reads of one disk hang": {func(f *findings) {
			f.answer("dn1").Store, f.answer("dn1").Problem = &wire.StoreStatus{StuckDisks: 1}, "reads hang"
		}, Degraded, &Losses{1, 1, 1}, "dn1: reads hang"},
		"a DataNode cannot serve": {func(f *findings) {
			f.kill("dn1")
			f.report.Datanodes[0].Trouble, f.report.DegradedBlocks, f.report.LeastTolerance = "too many open files", 1, 1
		}, Degraded, &Losses{1, 1, 1}, "dn1: it cannot serve its shards: too many open files"},
		"it is full": {func(f *findings) {
			f.report.WriteLayout, f.report.Full, f.report.WriteRefusal = nil, true, "5 DataNodes are full"
		}, Full, &Losses{2, 1, 1}, "writes fail: 5 DataNodes are full"},
		"it is nearly full, with a hold": {func(f *findings) {
			f.space, f.report.Holds = &wire.Space{Total: 100, Free: 9}, []*wire.Hold{{Id: 7, Label: []byte("monday"), Kept: 2048}}
		}, Safe, &Losses{2, 1, 1}, "hold 7 (monday) keeps 2.0 KiB"},
		"a hold, with room": {func(f *findings) {
			f.space, f.report.Holds = &wire.Space{Total: 100, Free: 10}, []*wire.Hold{{Id: 7}}
		}, Safe, &Losses{2, 1, 1}, ""},
		"no DataNode takes writes": {func(f *findings) { f.report.WriteLayout = nil }, Unwritable, &Losses{2, 1, 1}, "too few DataNodes"},
		"the journal takes no writes": {func(f *findings) {
			f.kill("jn1")
			f.answer("jn2").Ready = false
		}, Unwritable, &Losses{2, 0, 1}, "jn1 is down"},
		"the namespace is blank": {func(f *findings) { f.report.Doubt = &wire.Doubt{Shards: 5} }, Mismatched, nil, "steadfs admin restore"},
		"and that is not yet known": {func(f *findings) {
			f.report.Blocks, f.report.Counting, f.report.Datanodes[0].Shards = 0, true, 1
		}, Unknown, nil, ""},
		"it was restored": {func(f *findings) {
			f.report.Doubt, f.report.WriteRefusal = &wire.Doubt{Restored: true, Shards: 5, Bytes: 2048}, "safe mode"
		}, Unwritable, &Losses{2, 1, 1}, "deletes for good what the backup does not know: 5 shards (2.0 KiB)"},
		"from too old a backup": {func(f *findings) {
			f.report.Doubt, f.report.MissingBlocks = &wire.Doubt{Restored: true}, 1
		}, Unreadable, &Losses{0, 1, 1}, "restore a newer backup"},
		"the reason for an exit is the newest": {func(f *findings) {
			f.kill("zkfc-nn2", "jn3", "dn4", "dn5")
			f.answer("nn1").Exits = []*wire.Exit{{Name: "dn5", Reason: "old", AgeMs: 9000}}
			f.answer("jn1").Exits = []*wire.Exit{{Name: "dn5", Reason: "new", AgeMs: 2000}}
		}, Degraded, &Losses{2, 0, 1}, "dn5 is down: it stopped 2 s ago: new"},
		"nobody is active": {func(f *findings) {
			f.kill("nn1", "dn1", "dn2", "dn3")
			f.report = nil
		}, Unavailable, nil, "4 nodes are down; the first is nn1"},
		"the active is stuck":    {func(f *findings) { f.report, f.err = nil, context.DeadlineExceeded }, Unavailable, nil, "nn1 is active but does not report"},
		"the caller may not ask": {func(f *findings) { f.report, f.err = nil, errs.Denied }, Unknown, nil, ""},
	} {
		f := wellCluster()
		c.befall(f)
		got := f.describe(nil)
		warnings := strings.Join(got.Warnings, "\n")
		if got.Verdict != c.verdict || !cmp.Equal(got.Survives, c.survives) || !strings.Contains(warnings, c.warning) || (c.warning == "") != (warnings == "") {
			t.Errorf("%s: %s, surviving %+v, with warnings %q", name, got.Verdict, got.Survives, warnings)
		}
	}
}

func TestANewEpochOfTheSameNameNodeIsNoFailover(t *testing.T) {
	var from []string
	for _, term := range Terms(&wire.ClusterReport{Terms: []*wire.Term{{Namenode: "nn1"}, {Namenode: "nn1"}, {Namenode: "nn2"}}}) {
		from = append(from, term.From)
	}
	if diff := cmp.Diff([]string{"nn1", "", ""}, from); diff != "" {
		t.Error(diff)
	}
}
