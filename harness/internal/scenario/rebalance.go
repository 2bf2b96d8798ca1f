package scenario

import (
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "rebalance-onto-a-failing-node",
		Story: "A new DataNode cannot reach the others: `admin rebalance` ends with an error that names it, and succeeds once it can.",
		Run:   rebalanceOntoAFailingNode,
	})
}

func rebalanceOntoAFailingNode(t *rig.T) {
	const files = 4
	c := t.Cluster(rig.Options{Network: true, Configure: withoutCompaction})
	writeSealed(t, c, files)
	old, added := c.DataNodes(), c.AddDataNode()
	awaitDataNodes(t, c, wire.DataNodeLive, added)

	heal := c.Partition([]*rig.Node{added}, old)
	began := t.Elapsed()
	expectOutput(t, c.Steadfs("admin", "rebalance"), 1, added.Name+" keeps failing", "rebalance again")
	t.Measure("time to give up", (t.Elapsed() - began).Seconds(), "s")
	heal()
	expectOutput(t, c.Steadfs("admin", "rebalance"), 0, "The cluster is balanced")
	t.Expect("balanced", reportOn(c, added).Shards > 0, "%s got no shard", added.Name)
	verifySealed(t, c, files)
	c.CheckSound()
}
