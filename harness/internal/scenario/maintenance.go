package scenario

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "ok-to-stop",
		Story: "`ok-to-stop` says yes only where the cluster goes on serving all its data, a directory with a weaker layout included, and else says why not.",
		CI:    true,
		Run:   okToStop,
	}, rig.Scenario{
		Name:  "maintenance",
		Story: "Maintenance hands over the preferred active, and through a failover holds off failback and rebuilding, until its time is up.",
		Run:   maintenanceMode,
	})
}

func okToStop(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: keepBlocks})
	const size = 6 << 20
	yes := func(targets ...string) {
		expectOutput(t, c.Steadfs(append([]string{"ok-to-stop", "--wait", rig.Patience.String()}, targets...)...), 0, "OK to stop")
	}
	no := func(why string, targets ...string) {
		out := c.Steadfs(append([]string{"ok-to-stop"}, targets...)...)
		t.Step("%s", out.Stdout+out.Stderr)
		expectOutput(t, out, 1, why)
	}
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("wide"), size))
	yes("dn1", "dn2", "jn1", c.Active().Name)
	no("could not be read", "dn1", "dn2", "dn3")
	no("the journal needs 2", "jn1", "jn2")
	no("no standby", "nn1", "nn2")
	no("NOT OK", "127.0.0.1")
	no("neither a host nor a node", "dn9")

	t.Step("a directory that survives one loss needs two of its three DataNodes")
	t.Must(os.Mkdir(c.Mount.Path("weak"), 0o755))
	c.Steadfs("ec", "-setPolicy", "-path", "/weak", "-policy", "RS-2-1").OK()
	t.Must(rig.Pattern(2).WriteFile(c.Mount.Path("weak", "file"), size))
	checked, err := wire.Fsck.Call(t.Soon(), c.Service, &wire.FsckRequest{Path: []byte("/weak")})
	t.Must(err)
	shards := checked.Blocks[slices.IndexFunc(checked.Blocks, func(b *wire.BlockHealth) bool { return b.Block.Layout.Data == 2 })].Block.Shards
	first, other := shards[0].Node, shards[1].Node
	no("could not be read", first, other)

	t.Step("what is in maintenance, or down, counts as stopped")
	c.Steadfs("maintenance", "start", first, "jn1").OK()
	no(first+" is in maintenance", other)
	expectOutput(t, c.Steadfs("maintenance", "start", "jn2"), 1, "jn1 is in maintenance", "has not begun")
	expectOutput(t, c.Steadfs("maintenance", "end", first, "jn1"), 0, "Out of maintenance")
	active := c.Active()
	yes(first, "jn1", active.Name)
	c.KillAll(c.Node(first), c.Node("jn1"), active)
	c.AwaitFailover(active)
	no(first+" is down", other)
	no("jn1 is down", "jn3")
	fresh := c.AddMount()
	t.Check("serves", rig.Pattern(1).VerifyFile(fresh.Path("wide"), size))
	t.Check("serves", rig.Pattern(2).VerifyFile(fresh.Path("weak", "file"), size))
	t.Check("serves", rig.Pattern(3).WriteFile(fresh.Path("new"), size))
	c.Active().Kill()
	no("no active NameNode", "dn5")
}

func maintenanceMode(t *rig.T) {
	c := t.Cluster(rig.Options{DataNodes: 6, NameNodes: 3, Quick: true, Configure: func(cfg *config.Config) {
		cfg.HA.Preferred, cfg.HA.FailbackDelay.Duration = "nn1", time.Second
	}})
	preferred := c.Node("nn1")
	t.Await("the preferred NameNode to lead", func() bool { return c.Active() == preferred })
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), 12<<20))
	awaitRest(t, c)
	checked, err := wire.Fsck.Call(t.Soon(), c.Service, &wire.FsckRequest{Path: []byte("/file")})
	t.Must(err)
	away := c.Node(checked.Blocks[0].Block.Shards[0].Node)
	rebuilt := func() (shards uint64) {
		for _, n := range rig.Without(c.DataNodes(), away) {
			shards += c.Status(n).Store.GetRebuiltShards()
		}
		return shards
	}
	awaitDead := func() {
		t.Await(away.Name+" to be dead", func() bool {
			return slices.ContainsFunc(c.Report().Datanodes, func(d *wire.DataNodeReport) bool {
				return d.Name == away.Name && d.State == wire.DataNodeDead && d.Free == 0
			})
		})
		t.Sleep(c.Config.Storage.DeadAfter.Duration) // in which nothing is to happen
	}

	expectOutput(t, c.Steadfs("maintenance", "start", "nn1", away.Name, "--for", "8d"), 2, "from 1s to 7d")
	expectOutput(t, c.Steadfs("maintenance", "start", "nn1", away.Name, "--for", "1h"), 0, "nn1 has handed over to nn", "In maintenance until")
	away.Stop()
	awaitDead()
	t.Expect("no-failback", c.Active() != preferred, "nn1 is active again during its maintenance")
	status := c.Steadfs("status").OK().Stdout
	t.Step("%s", status)
	t.Expect("status", strings.Contains(status, "Note: "+away.Name+" is down for maintenance") && !strings.Contains(status, away.Name+" is down:"), "status says %s", status)

	t.Step("the active crashes")
	preferred.Stop()
	crashed := c.Active()
	crashed.Kill()
	c.AwaitFailover(crashed)
	awaitDead()
	t.Expect("no-rebuild", rebuilt() == 0 && c.Report().DegradedBlocks > 0, "%d shards were rebuilt during maintenance", rebuilt())
	expectOutput(t, c.Steadfs("maintenance", "list"), 0, away.Name, "nn1")
	expectOutput(t, c.Steadfs("maintenance", "end", away.Name, "--wait", "0"), 1, "still down", away.Name)

	t.Step("the NameNode returns, and the DataNode's time runs out")
	crashed.Start()
	preferred.Start()
	expectOutput(t, c.Steadfs("maintenance", "end", "nn1"), 0, "Out of maintenance: nn1")
	t.Await("nn1 to take over again", func() bool { return c.Active() == preferred })
	c.Steadfs("maintenance", "start", away.Name, "--for", "2s").OK()
	t.Check("rebuilds-afterwards", t.Eventually(rig.Patience, func() error {
		if rebuilt() == 0 {
			return fmt.Errorf("nothing has been rebuilt:\n%s", c.Steadfs("status").Stdout)
		}
		return c.Redundant()
	}))
	c.Heal()
	t.Check("durability", rig.Pattern(1).VerifyFile(c.AddMount().Path("file"), 12<<20))
	c.CheckSound()
}
