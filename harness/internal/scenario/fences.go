package scenario

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// How a deposed active is kept from doing harm.
func init() {
	register(rig.Scenario{
		Name:  "deposed-active-cannot-write",
		Story: "A deposed active wakes, still thinks that it leads, and appends; the journal refuses it.",
		CI:    true,
		Run:   deposedActiveCannotWrite,
	}, rig.Scenario{
		Name:  "deposed-active-cannot-order",
		Story: "A deposed active wakes, still thinks that it leads, and orders shards rebuilt; the DataNodes ignore it.",
		Run:   deposedActiveCannotOrder,
	}, rig.Scenario{
		Name:  "deposed-active-cannot-answer",
		Story: "A deposed active wakes, still thinks that it leads, and is all that a mount can reach; the mount gets no stale answer.",
		CI:    true,
		Run:   deposedActiveCannotAnswer,
	}, rig.Scenario{
		Name:  "fencing-fails",
		Story: "While every fencing method fails or hangs nobody is promoted, and status says why; once one works, the writer goes on.",
		Run:   fencingFails,
	}, rig.Scenario{
		Name:  "sshfence",
		Story: "sshfence refuses a host with the wrong key; with the right one it kills the frozen active and nothing else.",
		Needs: []rig.Need{rig.SSH},
		Run:   sshFence,
	})
}

// deposeUnawares freezes the active until another has taken over. Once thawed, it
// can send to the JournalNodes, but no daemon can give it the news.
func deposeUnawares(c *rig.Cluster) (old *rig.Node) {
	old = c.Active()
	old.Freeze()
	c.Block(c.Nodes(config.RoleJournalNode, config.RoleZKFC, config.RoleDataNode), []*rig.Node{old})
	c.AwaitFailover(old)
	return old
}

func expectUnaware(t *rig.T, c *rig.Cluster, old *rig.Node) {
	state := c.Status(old).State
	t.Expect("still-thinks-it-leads", state == wire.StateActive, "%s is %s, so no fence was tested", old.Name, state)
}

func deposedActiveCannotWrite(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true, MountFlags: []string{"--cache-time", "0"}})
	session, err := wire.OpenSession.Call(t.Soon(), c.Service, &wire.SessionInfo{})
	t.Must(err)
	// It has one append in flight to each JournalNode, so none must be left unanswered.
	for _, n := range c.JournalNodes() {
		awaitCaughtUp(t, c, n)
	}
	t.Sleep(200 * time.Millisecond)
	old := deposeUnawares(c)
	old.Thaw()
	conn := c.Config.Endpoint(rpc.TCP{}).Client(old.Address)
	defer conn.Close()
	answered := t.Go(func() {
		_, err := wire.Create.Call(t.Soon(), conn, &wire.CreateRequest{
			Call: &wire.Call{Session: session.Session, Sequence: 1}, Parent: uint64(ids.Root), Name: []byte("usurped"), Mode: 0o100644,
		})
		t.Expect("journal-refuses", err != nil && !errors.Is(err, context.DeadlineExceeded), "a create on the deposed active gave %v", err)
	})
	t.Sleep(500 * time.Millisecond)
	expectUnaware(t, c, old)
	c.Heal()
	answered()

	// Had it reached the journal, or stayed in the old active, it would show now.
	c.Steadfs("haadmin", "-failover", c.Active().Name, old.Name).OK()
	_, err = os.Stat(c.Mount.Path("usurped"))
	t.Expect("journal-refuses", errors.Is(err, os.ErrNotExist), "looking for the deposed active's file gave %v", err)
	t.Expect("journal-refuses", !strings.Contains(c.Steadfs("admin", "journal").OK().Stdout, "usurped"), "the journal has the deposed active's record")
	c.CheckSound()
}

// shardFiles lists the sealed shards on every DataNode, and counts the others.
func shardFiles(c *rig.Cluster) (sealed []string, unsealed int) {
	for _, n := range c.DataNodes() {
		paths, _ := n.Files()
		for _, path := range paths {
			switch filepath.Ext(path) {
			case ".sealed":
				sealed = append(sealed, path)
			case ".open", ".partial":
				unsealed++
			}
		}
	}
	return sealed, unsealed
}

// writeSealed writes files of 1 MiB through a mount that it then ends, and returns
// their shards once all are sealed.
func writeSealed(t *rig.T, c *rig.Cluster, files int) (shards []string) {
	for i := range files {
		m := c.AddMount()
		t.Must(rig.Pattern(i).WriteFile(m.Path(fmt.Sprint("sealed-", i)), 1<<20))
		m.Stop()
	}
	t.Await("every shard to be sealed", func() bool {
		sealed, unsealed := shardFiles(c)
		shards = sealed
		return unsealed == 0 && c.Report().Orders == 0
	})
	return shards
}

func verifySealed(t *rig.T, c *rig.Cluster, files int) {
	for i := range files {
		t.Check("right-bytes", rig.Pattern(i).VerifyFile(c.Mount.Path(fmt.Sprint("sealed-", i)), 1<<20))
	}
}

func withoutCompaction(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = time.Hour }

func deposedActiveCannotOrder(t *rig.T) {
	c := t.Cluster(rig.Options{DataNodes: 6, Network: true, Configure: func(cfg *config.Config) {
		withoutCompaction(cfg)
		cfg.Storage.Heartbeat.Duration, cfg.Storage.DeadAfter.Duration = time.Second, 4*time.Second
	}})
	before := writeSealed(t, c, 4)
	// Heartbeats would soon give it the news, so it has its orders ready when it wakes.
	old, standby := c.Active(), c.Standby()
	c.Partition([]*rig.Node{old}, c.DataNodes()[:1])
	t.Await("the active to miss a DataNode", func() bool { return c.Report().Datanodes[0].State != "live" })
	release := c.Block(c.DataNodes(), []*rig.Node{old})
	t.Await("the active to plan rebuilds", func() bool {
		r := c.Report()
		return r.Datanodes[0].State == wire.DataNodeDead && r.Orders > 0 && !r.Counting // a recount counts as an order
	})
	old.Freeze()
	c.Block(c.Nodes(config.RoleJournalNode, config.RoleZKFC), []*rig.Node{old})
	c.Steadfs("haadmin", "-failover", old.Name, standby.Name).OK()
	epoch := c.Status(standby).Epoch
	t.Await("the DataNodes to hear of the new epoch", func() bool {
		return !slices.ContainsFunc(c.DataNodes(), func(n *rig.Node) bool { return c.Status(n).Epoch < epoch })
	})
	release()
	old.Thaw()
	t.Await("a DataNode to refuse an order", func() bool {
		return slices.ContainsFunc(c.DataNodes(), func(n *rig.Node) bool { return strings.Contains(n.Log(), "the order is from epoch") })
	})
	after, unsealed := shardFiles(c)
	t.Expect("datanodes-ignore", slices.Equal(before, after) && unsealed == 0, "the shards went from %q to %q and %d more", before, after, unsealed)
	c.Heal()
	verifySealed(t, c, 4)
	c.CheckSound()
}

func deposedActiveCannotAnswer(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true})
	t.Must(os.WriteFile(c.Mount.Path("file"), []byte("stale"), 0o644))
	reader := c.AddMount("--cache-time", "0")
	_, err := os.ReadFile(reader.Path("file"))
	t.Must(err)
	c.Partition([]*rig.Node{reader}, []*rig.Node{c.Standby()})
	old := deposeUnawares(c)
	t.Must(os.WriteFile(c.Mount.Path("file"), []byte("fresh"), 0o644))

	var healed atomic.Bool
	answered := t.Go(func() {
		got, err := os.ReadFile(reader.Path("file"))
		t.Expect("no-stale-answer", string(got) == "fresh" && healed.Load(), "the mount read %q (%v); healed: %v", got, err, healed.Load())
	})
	t.Sleep(100 * time.Millisecond) // so that the call is the first thing that it sees
	old.Thaw()
	t.Sleep(500 * time.Millisecond)
	expectUnaware(t, c, old)
	healed.Store(true)
	c.Heal()
	answered()
	c.CheckSound()
}

func expectNobodyActive(t *rig.T, c *rig.Cluster) {
	for _, n := range c.NameNodes() {
		t.Expect("nobody-promoted", !n.Running() || c.Status(n).State == wire.StateStandby, "%s was promoted with no fence", n.Name)
	}
}

func fencingFails(t *rig.T) {
	dir := t.NewDir("fence")
	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) {
		cfg.HA.FenceTimeout.Duration = 500 * time.Millisecond
		cfg.HA.Fencing = []string{"shell(sleep 600)", fmt.Sprintf(`shell(cd '%s'; cat power-switch; echo "$target_namenodeid $target_address" > fenced)`, dir)}
	}})
	writer, old := t.StartWriter(c.Mount.Dir, "file"), c.Active()
	old.Kill()
	for _, text := range []string{"cannot fence " + old.Name, "not finished within the fence-timeout", "power-switch"} {
		awaitStatusText(t, c, text)
	}
	expectPause(t, writer, 2*time.Second)
	expectNobodyActive(t, c)

	t.Must(os.WriteFile(filepath.Join(dir, "power-switch"), nil, 0o600))
	c.AwaitFailover(old)
	target, err := os.ReadFile(filepath.Join(dir, "fenced"))
	t.Expect("target-passed", string(target) == old.Name+" "+old.Address+"\n", "the command was given %q (%v)", target, err)
	finishWriter(t, c, writer)
}

func sshFence(t *rig.T) {
	var ports local.Ports
	defer ports.Close()
	address, err := ports.Next()
	t.Must(err)
	_, port, _ := net.SplitHostPort(address)
	dir := t.NewDir("ssh")
	trust := func(key string) {
		t.Shell(`cd "$1"; echo "[127.0.0.1]:$2 $(cat "$3.pub")" > known; mv known known_hosts`, dir, port, key).OK()
	}
	t.Shell(`cd "$1"; for key in host user stranger; do ssh-keygen -q -t ed25519 -N '' -f $key; done
		[ "$(id -u)" != 0 ] || mkdir -p /run/sshd`, dir).OK()
	trust("stranger")
	t.Start(rig.SSHD, "-De", "-f", os.DevNull, "-h", dir+"/host", "-o", "ListenAddress="+address, "-o", "AuthorizedKeysFile="+dir+"/user.pub",
		"-o", "AuthenticationMethods=publickey", "-o", "PidFile=none", "-o", "StrictModes=no")

	c := t.Cluster(rig.Options{Configure: func(cfg *config.Config) {
		cfg.HA.Fencing, cfg.HA.SSHKey, cfg.HA.SSHKnownHosts = []string{"sshfence(:" + port + ")"}, dir+"/user", dir+"/known_hosts"
	}})
	writer, old := t.StartWriter(c.Mount.Dir, "file"), c.Active()
	old.Freeze()
	awaitStatusText(t, c, "key mismatch")
	expectNobodyActive(t, c)

	old.MayExit() // any other death fails no-crash
	trust("host")
	c.AwaitFailover(old)
	t.Await(old.Name+" to be dead", func() bool { return !old.Alive() })
	finishWriter(t, c, writer)
}
