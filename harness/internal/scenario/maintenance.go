package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "ok-to-stop",
		Story: "`ok-to-stop` says yes only where the cluster goes on serving all its data, a directory with a weaker layout included, and else says why not.",
		Run:   okToStop,
	}, rig.Scenario{
		Name:  "maintenance",
		Story: "Maintenance hands over the preferred active, and through a failover holds off failback and rebuilding, until its time is up.",
		Run:   maintenanceMode,
	}, rig.Scenario{
		Name:  "restart-each-host",
		Story: "The rolling upgrade of docs/maintenance.md restarts three hosts on loopback under a writer; it stops at a host that does not come back.",
		Needs: []rig.Need{rig.ZooKeeper}, Lacks: maintenancePage.lacks,
		Run: restartEachHost,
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

const maintenancePage manualPage = "docs/maintenance.md"

func restartEachHost(t *rig.T) {
	hosts, operator := initOnLoopback(t)
	for _, h := range hosts {
		h.start()
	}
	hosts[0].awaitWell()
	dir := t.NewDir("mount")
	mount := t.Start(t.Binary, "mount", dir, "--config", operator)
	t.Await("the mount", func() bool { return mountpoint.MountedType(dir) != "" })
	writer := t.StartWriter(dir, "file")

	// ssh leaves a file for this scenario to act on, and returns once that has gone.
	orders := t.NewDir("orders")
	script := `binary=$1 orders=$2
		steadfs() { if [ "$2" = end ]; then set -- "$@" --wait "$patience"; fi; "$binary" "$@"; }
		ssh() { touch "$orders/$1"; while [ -e "$orders/$1" ]; do sleep 0.05; done; }
		patience=$3
		` + strings.NewReplacer("prod/steadfs.toml", operator, "host1", hosts[0].Host, "host2", hosts[1].Host, "host3", hosts[2].Host).Replace(maintenancePage.blocks(t, 1)[0])
	stop := func(h *loopbackHost) (done func()) {
		order := filepath.Join(orders, h.Host)
		t.Await("the turn of "+h.Host, func() bool { return second(os.Stat(order)) == nil })
		h.node.Signal(syscall.SIGTERM)
		h.node.Wait().OK()
		writer.AwaitProgress()
		return func() { t.Must(os.Remove(order)) }
	}
	loop := t.StartShell(script, t.Binary, orders, "1m")
	for _, h := range hosts {
		done := stop(h)
		h.start()
		done()
	}
	printed := loop.Wait().OK().Stdout
	t.Step("%s", printed)
	t.Expect("every-host", strings.Count(printed, "Out of maintenance") == 3 && strings.Contains(printed, "has handed over"), "the loop printed %s", printed)

	t.Step("the first host stays away")
	loop = t.StartShell(script, t.Binary, orders, "1s")
	stop(hosts[0])()
	expectOutput(t, loop.Wait(), 0, "still down, unwell or behind: nn1, zkfc-nn1, jn1, dn1")
	expectOutput(t, t.Steadfs("ok-to-stop", hosts[2].Host, "--config", operator), 1, "as jn1 is in maintenance, and the journal needs 2")
	t.Check("no-errors", writer.Stop())
	t.Check("durability", writer.Verify(dir))
	mount.Signal(syscall.SIGTERM)
	t.Check("no-errors", mount.Wait().Err())
}

// initOnLoopback returns three hosts, none started, and the operator's config file.
func initOnLoopback(t *rig.T) (hosts []*loopbackHost, operator string) {
	// Not from the seed: two runs at once must not share addresses.
	network, out := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)), filepath.Join(t.Dir, "prod")
	var plan struct{ Hosts []*loopbackHost }
	t.Steadfs("init", network+"1", network+"2", network+"3", "--zookeeper", t.StartZooKeeper().Address, "--data-dir", "data", "--out", out, "--json").OK().JSON(&plan)
	for _, h := range plan.Hosts {
		h.t = t
	}
	return plan.Hosts, filepath.Join(out, "steadfs.toml")
}
