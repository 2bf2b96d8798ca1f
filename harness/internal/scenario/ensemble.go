package scenario

import (
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/testkit/zkserver"
)

// The election under a real ensemble: three voting servers and an observer.
func init() {
	register(rig.Scenario{
		Name:  "zookeeper-ensemble",
		Story: "Failover works through an observer and digest auth; losing ZooKeeper's leader, its quorum or its znodes demotes nobody.",
		Needs: []rig.Need{rig.ZooKeeper},
		Run:   zooKeeperEnsemble,
	}, rig.Scenario{
		Name:  "silent-first-address",
		Story: "The first NameNode, JournalNode, DataNode and ZooKeeper server are frozen; restarts, mounts and failovers go on without them.",
		Needs: []rig.Need{rig.ZooKeeper},
		Run:   silentFirstAddress,
	})
}

func zooKeeperEnsemble(t *rig.T) {
	c := t.Cluster(rig.Options{Ensemble: true, Network: true, Configure: func(cfg *config.Config) { cfg.HA.ZooKeeperAuth = "steadfs:secret" }})
	servers, writer := c.Nodes(rig.RoleZooKeeper), t.StartWriter(c.Mount.Dir, "file")
	t.Expect("observer", servers[3].ZooKeeperMode() == zkserver.Observer, "%s is not an observer", servers[3].Name)
	failOver := func() {
		old := c.Active()
		old.Kill()
		c.AwaitFailover(old)
		writer.AwaitProgress()
		old.Start()
		c.AwaitReady()
	}
	demotesNobody := func(fault func()) {
		epoch := c.Status(c.Active()).Epoch
		fault()
		t.Sleep(2 * c.Config.HA.SessionTimeout.Duration)
		writer.AwaitProgress()
		c.Heal()
		now := c.Status(c.Active()).Epoch
		t.Expect("demotes-nobody", now == epoch, "the epoch went from %d to %d", epoch, now)
	}
	demotesNobody(func() { c.ZooKeeperLeader().Kill() })
	demotesNobody(func() { c.ZooKeeperLeader().Freeze() })
	demotesNobody(func() { c.KillAll(servers[:2]...) })
	demotesNobody(func() {
		refused := c.Steadfs("zkfc", "-formatZK", "-nonInteractive")
		t.Expect("formatZK", refused.Code == 2, "formatting again with no -force exited with %d", refused.Code)
		c.Steadfs("zkfc", "-formatZK", "-force").OK()
	})

	t.Step("giving up zookeeper-auth for the nodes' own secret")
	c.Reconfigure(func(cfg *config.Config) { cfg.HA.ZooKeeperAuth = "" })
	c.Steadfs("zkfc", "-formatZK", "-force").OK()
	c.AwaitReady()

	t.Step("leaving the ZKFCs only the observer")
	c.Partition(c.Nodes(config.RoleZKFC), servers[:3])
	failOver()
	c.Heal()

	t.Step("with no ZooKeeper there is no failover but by hand, until it returns")
	old, standby := c.Active(), c.Standby()
	c.KillAll(servers...)
	old.Kill()
	awaitStatusText(t, c, "cannot reach ZooKeeper")
	expectNobodyActive(t, c)
	t.Shell(`echo Y | "$1" haadmin -transitionToActive "$2" --forcemanual --config "$3"`, t.Binary, standby.Name, c.ConfigPath()).OK()
	writer.AwaitProgress()
	standby.Kill()
	old.Start()
	for _, n := range servers {
		n.Start()
	}
	finishWriter(t, c, writer)
}

func silentFirstAddress(t *rig.T) {
	c := t.Cluster(rig.Options{NameNodes: 3, DataNodes: 6, Ensemble: true})
	zk, nn := c.Nodes(rig.RoleZooKeeper), c.NameNodes()
	if c.ZooKeeperLeader() == zk[0] {
		zk[0].Restart()
		c.AwaitReady()
	}
	if c.Active() == nn[0] {
		c.Steadfs("haadmin", "-failover", nn[0].Name, nn[1].Name).OK()
	}
	for _, n := range []*rig.Node{nn[0], c.JournalNodes()[0], c.DataNodes()[0], zk[0]} {
		n.Freeze()
	}
	timed := func(what string, do func()) {
		began := time.Now()
		do()
		t.Measure(what, time.Since(began).Seconds()*1000, "ms")
	}
	var mount *rig.Node
	timed("mount", func() { mount = c.AddMount() })
	for _, n := range []*rig.Node{c.ZKFC(nn[1]), c.ZKFC(nn[2]), rig.Without(nn[1:], c.Active())[0]} {
		timed("restart of "+n.Name, func() {
			n.Restart()
			t.Await(n.Name+" to be ready", func() bool { return c.Status(n).Ready })
		})
	}
	writer := t.StartWriter(mount.Dir, "file")
	// Until then the frozen one can win the election, which costs a health-timeout.
	t.Await("the first ZKFC to stand down", func() bool { return !c.Status(c.ZKFC(nn[0])).Ready })
	old := c.Active()
	writer.TakeStall()
	old.Kill()
	c.AwaitFailover(old)
	writer.AwaitProgress()
	t.Measure("stall in a failover", writer.TakeStall().Seconds()*1000, "ms")
	finishWriter(t, c, writer)
}
