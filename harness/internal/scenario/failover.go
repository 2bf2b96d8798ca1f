package scenario

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Who becomes active, by hand and when a failover meets a second fault.
func init() {
	register(rig.Scenario{
		Name:  "manual-failover",
		Story: "With no election and no ZKFC, haadmin alone moves the active role under a writer, from a well, a frozen and a dead NameNode.",
		Run:   manualFailover,
	}, rig.Scenario{
		Name:  "three-namenodes",
		Story: "Of three NameNodes, haadmin promotes the one named; then two are killed in turn, and the last serves.",
		Run:   threeNameNodes,
	}, rig.Scenario{
		Name:  "kill-new-active-in-recovery",
		Story: "The NameNode that is taking over is killed too, at each step of its recovery; the next loses nothing.",
		Run:   killNewActiveInRecovery,
	}, rig.Scenario{
		Name:  "failover-with-late-reports",
		Story: "The standby takes over before it hears that surplus shards were deleted and new ones written; it deletes no good shard.",
		Run:   failoverWithLateReports,
	}, rig.Scenario{
		Name:  "rolling-restart",
		Story: "Every daemon is restarted in turn under two writers, first by SIGTERM and then by SIGKILL.",
		Run:   rollingRestart,
	})
}

// expectHAAdmin runs haadmin, and checks its exit code and that it says something.
func expectHAAdmin(t *rig.T, c *rig.Cluster, code int, says string, args ...string) {
	out := c.Steadfs(append([]string{"haadmin"}, args...)...)
	said := out.Stdout + out.Stderr
	t.Expect("haadmin", out.Code == code && strings.Contains(said, says), "%q exited with %d and said %q; want %d and %q", args, out.Code, said, code, says)
}

func manualFailover(t *rig.T) {
	c := t.Cluster(rig.Options{Election: config.ElectionManual})
	nn1, nn2 := c.Node("nn1"), c.Node("nn2")
	awaitHealthy := func(n *rig.Node) {
		t.Await(n.Name+" to be healthy", func() bool { return c.Steadfs("haadmin", "-checkHealth", n.Name).Code == 0 })
	}
	awaitHealthy(nn1)
	expectHAAdmin(t, c, 0, "standby", "-getServiceState", "nn1")
	expectHAAdmin(t, c, 0, "", "-transitionToActive", "nn1")
	c.AwaitReady()
	writer := t.StartWriter(c.AddMount().Dir, "file")
	expectHAAdmin(t, c, 0, fmt.Sprintf("%-50s active\n%-50s standby\n", nn1.Address, nn2.Address), "-getAllServiceState")
	expectHAAdmin(t, c, 255, "nn1 is already active", "-transitionToActive", "nn2")
	expectHAAdmin(t, c, 0, "Failover from nn1 to nn2 successful", "-failover", "nn1", "nn2")
	writer.AwaitProgress()

	expectHAAdmin(t, c, 0, "", "-transitionToStandby", "nn2")
	expectPause(t, writer, 200*time.Millisecond)
	expectHAAdmin(t, c, 0, "", "-transitionToActive", "nn2")
	nn2.Freeze()
	expectHAAdmin(t, c, 0, "successful", "-failover", "nn2", "nn1")
	writer.AwaitProgress()
	nn2.Thaw()
	c.AwaitReady()

	nn1.Kill()
	expectHAAdmin(t, c, 255, "Health check failed", "-checkHealth", "nn1")
	expectHAAdmin(t, c, 255, "Failover failed", "-failover", "nn2", "nn1")
	expectHAAdmin(t, c, 0, "successful", "-failover", "nn1", "nn2")
	finishWriter(t, c, writer)
}

func threeNameNodes(t *rig.T) {
	c := t.Cluster(rig.Options{NameNodes: 3})
	writer := t.StartWriter(c.Mount.Dir, "file")
	for _, to := range rig.Without(c.NameNodes(), c.Active()) {
		expectHAAdmin(t, c, 255, "Refusing to manually manage HA state", "-transitionToActive", to.Name)
		expectHAAdmin(t, c, 0, "Failover to "+to.Name+" successful", "-failover", c.Active().Name, to.Name)
		writer.AwaitProgress()
		t.Expect("haadmin", c.Active() == to, "%s is not active", to.Name)
	}
	for range 2 {
		old := c.Active()
		c.KillAll(old, c.ZKFC(old))
		c.AwaitFailover(old)
		writer.AwaitProgress()
	}
	finishWriter(t, c, writer)
}

// takingOver returns a NameNode that has been told to lead and does not yet serve.
func takingOver(t *rig.T, c *rig.Cluster) *rig.Node {
	for _, n := range c.NameNodes() {
		conn := c.Config.Endpoint(rpc.TCP{}).Client(n.Address)
		state, _ := wire.Watch.Call(t.Soon(), conn, &wire.WatchRequest{}) // one that is down does not lead
		if conn.Close(); state.GetLeading() && !state.Active {
			return n
		}
	}
	return nil
}

func killNewActiveInRecovery(t *rig.T) {
	c := t.Cluster(rig.Options{NameNodes: 3, Network: true})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	for _, step := range []struct {
		name    string
		reached func(then, now *wire.NodeStatus) bool
	}{
		{"before it has a promise", func(_, _ *wire.NodeStatus) bool { return true }},
		{"with its promises", func(then, now *wire.NodeStatus) bool { return now.Epoch > then.Epoch }},
		{"with its opening record written", func(then, now *wire.NodeStatus) bool { return now.Epoch > then.Epoch && now.Txid > then.Txid }},
	} {
		t.Step("the new active will die %s", step.name)
		old := c.Active()
		// The logs differ, so there is something to recover; and each step is slow.
		c.Partition([]*rig.Node{old}, jn[:1])
		writer.AwaitProgress()
		c.DelayLinks(jn, rig.Without(c.NameNodes(), old), 300*time.Millisecond)
		old.Kill()
		then := c.Status(jn[2])
		var next *rig.Node
		t.Await("a takeover to get that far", func() bool {
			next = takingOver(t, c)
			return next != nil && step.reached(then, c.Status(jn[2]))
		})
		next.Kill()
		c.HealNetwork()
		writer.AwaitProgress()
		c.Heal()
	}
	finishWriter(t, c, writer)
}

func failoverWithLateReports(t *rig.T) {
	const files = 6
	c := t.Cluster(rig.Options{DataNodes: 6, Network: true, Configure: func(cfg *config.Config) {
		withoutCompaction(cfg)
		// Late nodes must not seem silent, or urgent repair would move good shards.
		cfg.Storage.Heartbeat.Duration, cfg.Storage.DeadAfter.Duration = time.Second, 4*time.Second
	}})
	needed := len(writeSealed(t, c, files))
	shards := func() (count int) {
		sealed, _ := shardFiles(c)
		return len(sealed)
	}
	old, standby, away := c.Active(), c.Standby(), c.DataNodes()[:1]
	_, held := away[0].Files()
	t.Expect("surplus", held > 0, "%s holds no shard", away[0].Name)

	// The active rebuilds a DataNode's shards, which the standby knows to be surplus.
	rejoin := c.Partition([]*rig.Node{old}, away)
	t.Await("surplus shards", func() bool { return shards() > needed && c.Redundant() == nil && c.Report().Orders == 0 })
	c.DelayLinks(c.DataNodes(), []*rig.Node{standby}, 1200*time.Millisecond)
	rejoin()
	t.Await("the active to delete the surplus", func() bool { return shards() == needed })
	good, _ := shardFiles(c)
	writer := t.StartWriter(c.Mount.Dir, "file")
	old.Kill()
	c.AwaitFailover(old)
	writer.AwaitProgress()
	t.Sleep(4 * time.Second) // for several rounds of late reports and orders

	finishWriter(t, c, writer)
	left, _ := shardFiles(c)
	for _, path := range good {
		t.Expect("no-good-shard-deleted", slices.Contains(left, path), "%s is gone", path)
	}
	verifySealed(t, c, files)
}

func rollingRestart(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	writers := []*rig.Writer{t.StartWriter(c.Mount.Dir, "first"), t.StartWriter(c.AddMount().Dir, "second")}
	for _, end := range []func(*rig.Node){(*rig.Node).Stop, (*rig.Node).Kill} {
		for _, n := range rig.Without(c.Nodes(), c.Nodes(config.RoleMount)...) {
			end(n)
			writers[0].AwaitProgress()
			n.Start()
			c.AwaitReady()
		}
	}
	t.Check("no-errors", writers[1].Stop())
	t.Check("durability", writers[1].Verify(c.Mount.Dir))
	finishWriter(t, c, writers[0])
}
