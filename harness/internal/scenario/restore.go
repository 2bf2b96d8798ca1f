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
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Backups that restore, and commands that destroy nothing unseen.
func init() {
	register(rig.Scenario{
		Name:  "backup-holds-its-blocks",
		Story: "After a backup, files are deleted, the rest compacted and DataNodes lost; the restore gives every file as it was.",
		Run:   backupHoldsItsBlocks,
	}, rig.Scenario{
		Name:  "backup-of-narrow-blocks",
		Story: "Files are written, backed up and removed while two DataNodes run; when the others return, the backup's blocks get a third copy.",
		Run:   backupOfNarrowBlocks,
	}, rig.Scenario{
		Name:  "expired-backup",
		Story: "A hold that expires or is dropped gives its space back, and a restore of its backup names the missing files before it starts.",
		Run:   expiredBackup,
	}, rig.Scenario{
		Name:  "restore-under-node",
		Story: "The manual's steps restore a backup on three hosts that `steadfs node` runs.",
		Needs: []rig.Need{rig.ZooKeeper},
		Run:   restoreUnderNode,
	}, rig.Scenario{
		Name:  "nothing-destroyed-unseen",
		Story: "fsck -delete with DataNodes down, and leaving safe mode with blank NameNodes, say what they would destroy and refuse.",
		Run:   nothingDestroyedUnseen,
	})
}

type holdView struct {
	ID        uint64
	KeptBytes int64 `json:"kept_bytes"`
}

func viewHolds(c *rig.Cluster) (holds []holdView) {
	c.Steadfs("admin", "holds", "--json").OK().JSON(&holds)
	return holds
}

func loseMetadata(c *rig.Cluster) {
	c.Mount.Stop()
	for _, n := range c.Nodes(config.RoleNameNode, config.RoleJournalNode) {
		n.WipeDisk()
	}
}

func backupOfNarrowBlocks(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	c.KillAll(c.DataNodes()[2:]...)
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), 64<<10))
	c.Steadfs("admin", "backup", filepath.Join(t.Dir, "backup")).OK()
	t.Must(os.Remove(c.Mount.Path("file")))
	t.Await("only the hold to keep the block", func() bool { return viewHolds(c)[0].KeptBytes > 0 })
	c.Heal()
	c.CheckSound()
	kept := viewHolds(c)[0].KeptBytes
	t.Expect("holds", kept >= 3*64<<10, "the hold keeps %d bytes, which is not three copies", kept)
}

func backupHoldsItsBlocks(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 6})
	files := newCollection(t, c)
	for i := range 100 {
		files.write(fmt.Sprint("file", i), 32<<10)
	}
	backup, before := filepath.Join(t.Dir, "backup"), blocksBelow(c, "/")
	expectOutput(t, c.Steadfs("admin", "backup", c.Mount.Path("backup")), 1, "would be lost with the metadata")
	expectOutput(t, c.Steadfs("admin", "backup", backup), 0, "keeps its blocks until "+time.Now().Add(7*24*time.Hour).Format("2006-01-"))
	for i := range 30 {
		t.Must(os.Remove(c.Mount.Path(fmt.Sprint("file", i))))
	}
	t.Must(rig.Pattern(7).WriteFile(c.Mount.Path("file99"), 40<<10))
	t.Await("the compactor to move every file", func() bool {
		for id := range blocksBelow(c, "/") {
			if _, old := before[id]; old {
				return false
			}
		}
		return true
	})
	awaitRest(t, c)
	holds := viewHolds(c)
	t.Expect("holds", len(holds) == 1 && holds[0].KeptBytes > 0, "the holds are %+v", holds)

	t.Step("losing, one after another, every DataNode that first held those blocks")
	for _, b := range before {
		for _, s := range b.Shards {
			n := c.Node(s.Node)
			n.WipeDisk()
			awaitRepair(t, c, n)
			n.Start()
			c.AwaitReady()
		}
		break
	}
	c.CheckSound()

	loseMetadata(c)
	expectOutput(t, c.Steadfs("admin", "restore", backup, "--name", "nn1"), 0, "have every block")
	c.Heal()
	files.verify()
	expectOutput(t, c.Steadfs("admin", "safemode", "leave"), 1, "written after the backup", "add -force")
	c.Steadfs("admin", "safemode", "leave", "-force").OK()
	awaitRest(t, c)
	files.verify()
	t.Expect("holds", len(viewHolds(c)) == 1, "the restore did not keep the backup's hold")
	c.CheckSound()
}

func expiredBackup(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: keepBlocks})
	files := newCollection(t, c)
	files.writeApart("kept", 1, 1<<20)
	awaitRest(t, c)
	small := c.Stored()
	files.writeApart("gone", 2, 1<<20)
	short, long := filepath.Join(t.Dir, "short"), filepath.Join(t.Dir, "long")
	refused(t, c.Steadfs("admin", "backup", short, "--hold", "7"), "not a length of time", "30d")
	c.Steadfs("admin", "backup", long, "--hold", "30d").OK()
	c.Steadfs("admin", "backup", short, "--hold", "1s").OK()
	files.remove("gone0")
	files.remove("gone1")
	t.Await("one hold to expire, and the other to keep both files", func() bool {
		holds := viewHolds(c)
		return len(holds) == 1 && holds[0].KeptBytes > 2<<20 && c.Report().Orphans == 0
	})
	id := fmt.Sprint(viewHolds(c)[0].ID)
	expectOutput(t, c.Steadfs("admin", "holds"), 0, id, long)
	expectOutput(t, c.Steadfs("status"), 0, "hold")
	expectOutput(t, c.Steadfs("admin", "holds", "drop", "1"), 1, "there is no hold")
	expectOutput(t, c.Steadfs("admin", "holds", "drop", id), 1, "could then not be restored", "add -force")
	c.Steadfs("admin", "holds", "drop", id, "-force").OK()
	t.Await("the space to return", func() bool { return c.Stored() <= small+64<<10 })
	c.CheckSound()

	loseMetadata(c)
	c.DataNodes()[0].Stop() // its directory is read instead
	expectOutput(t, c.Steadfs("admin", "restore", long, "--name", "nn1"), 1, "unless it was dropped", "2 files will be missing 2.0 MiB")
	expectOutput(t, c.Steadfs("admin", "restore", short, "--name", "nn1"), 1, "hold expired", "2 files will be missing", "/gone0", "/gone1", "add -force")
	c.Steadfs("admin", "restore", short, "--name", "nn1", "-force").OK()
	c.Heal()
	files.verify()
	t.Check("fsck", t.Eventually(rig.Patience, func() error {
		if corrupt := viewFsck(c).CorruptFiles; !slices.Equal(corrupt, []string{"/gone0", "/gone1"}) {
			return fmt.Errorf("the corrupt files are %q", corrupt)
		}
		return nil
	}))
}

func restoreUnderNode(t *rig.T) {
	// Not from the seed: two runs at once must not share addresses.
	network := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250))
	var plan struct{ Hosts []*loopbackHost }
	t.Steadfs("init", network+"1", network+"2", network+"3", "--zookeeper", t.StartZooKeeper().Address,
		"--nameservice", "prod", "--data-dir", "data", "--out", filepath.Join(t.Dir, "prod"), "--json").OK().JSON(&plan)
	first := plan.Hosts[0]
	steadfs := func(args ...string) rig.Output { return t.Steadfs(append(args, "--config", first.config())...) }
	stop := func(hosts ...*loopbackHost) {
		for _, h := range hosts {
			h.node.Signal(syscall.SIGTERM)
		}
		for _, h := range hosts {
			t.Check("clean-exit", h.node.Wait().Err())
		}
	}
	metadataDirs := func(h *loopbackHost) []string {
		dirs, _ := filepath.Glob(filepath.Join(h.Dir, "data", "[nj]*node")) // the pattern is well formed
		return dirs
	}
	for _, h := range plan.Hosts {
		h.t = t
		h.start()
	}
	first.awaitWell()
	local, backup := filepath.Join(t.Dir, "file"), filepath.Join(t.Dir, "backup")
	t.Must(rig.Pattern(1).WriteFile(local, 1<<20))
	steadfs("fs", "put", local, "/file").OK()
	steadfs("admin", "backup", backup).OK()
	steadfs("fs", "rm", "/file").OK()

	t.Step("stopping every host, and renaming the directories of NameNodes and JournalNodes")
	stop(plan.Hosts...)
	lost := map[*loopbackHost][]string{}
	for _, h := range plan.Hosts {
		lost[h] = metadataDirs(h)
		for _, dir := range lost[h] {
			t.Must(os.Rename(dir, dir+".old"))
		}
	}
	for _, h := range plan.Hosts[1:] {
		h.start()
	}
	t.Await("the other hosts' DataNodes", func() bool {
		return first.listed("dn2").State == wire.StateUp && first.listed("dn3").State == wire.StateUp
	})
	refused(t, steadfs("admin", "restore", backup, "--name", "nn1"), "its files are gone", "steadfs node --format")
	for _, dir := range lost[first] {
		first.run("node", "--format", dir).OK()
	}
	expectOutput(t, steadfs("admin", "restore", backup, "--name", "nn1"), 0, "have every block")
	first.start()
	for _, h := range plan.Hosts[1:] {
		for _, dir := range lost[h] {
			h.run("node", "--format", dir).OK()
		}
	}
	t.Must(t.Eventually(2*rig.Patience, func() error { return steadfs("fsck").Err() }))
	steadfs("admin", "safemode", "leave", "-force").OK()
	steadfs("fs", "get", "/file", local+".restored").OK()
	t.Check("right-bytes", rig.Pattern(1).VerifyFile(local+".restored", 1<<20))
	first.awaitWell()
	stop(plan.Hosts...)
}

func nothingDestroyedUnseen(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: keepBlocks})
	files := newCollection(t, c)
	files.writeApart("file", 2, 8*defaultStripe)
	awaitRest(t, c)

	t.Step("three DataNodes stay down until they count as dead")
	c.KillAll(c.DataNodes()[:3]...)
	awaitDataNodes(t, c, wire.DataNodeDead, c.DataNodes()[:3]...)
	expectOutput(t, c.Steadfs("fsck", "-move", "-delete"), 1, "deletes 2 files, with 3.0 MiB", "dn1, dn2, dn3", "add -force")
	// script(1) gives the command a terminal.
	atTerminal := func(answer, command string) rig.Output {
		return t.Shell(`echo "$1" | script -qec "'$2' --config '$3' $4" /dev/null`, answer, t.Binary, c.ConfigPath(), command)
	}
	expectOutput(t, atTerminal("n", "fsck -delete"), 1, "Go on?", "nothing was changed")

	t.Step("they come back while fsck waits for its answer, which is yes")
	back := filepath.Join(t.Dir, "back")
	asking := t.StartShell(`(until [ -e "$1" ]; do sleep 0.1; done; echo y) | script -qec "'$2' --config '$3' fsck -delete" /dev/null`, back, t.Binary, c.ConfigPath())
	t.Await("the question", func() bool { return strings.Contains(asking.Stdout(), "Go on?") })
	c.Heal()
	awaitDataNodes(t, c, wire.DataNodeLive, c.DataNodes()...)
	files.verify()
	t.Must(os.WriteFile(back, nil, 0o600))
	expectOutput(t, asking.Wait(), 1, "can be read again")
	files.verify()
	awaitRest(t, c)

	t.Step("the NameNodes and JournalNodes start blank")
	shards, _ := shardFiles(c)
	loseMetadata(c)
	c.Heal()
	t.Await("safe mode", func() bool { return c.Report().Doubt.GetBlocks() == 2 })
	var status struct{ Verdict string }
	c.Steadfs("status", "--json").JSON(&status)
	t.Expect("verdict", status.Verdict != "" && status.Verdict != "safe", "the verdict is %q", status.Verdict)
	c.Steadfs("admin", "safemode", "enter").OK() // must not pass for the operator's own
	expectOutput(t, c.Steadfs("admin", "safemode", "leave"), 1, "deletes 2 blocks, with 5.0 MiB", "only copy", "add -force")
	_, err := wire.SetSafeMode.Call(t.Soon(), c.Service, new(wire.SafeModeRequest))
	t.Expect("nothing-deleted", err != nil, "the NameNode left safe mode for a caller that had not agreed to the loss")
	left, _ := shardFiles(c)
	t.Expect("nothing-deleted", slices.Equal(left, shards), "%q are left of %q", left, shards)
	expectOutput(t, atTerminal("y", "admin safemode leave"), 0, "Go on?", "Safe mode is OFF")
	t.Await("the shards to go", func() bool {
		left, _ = shardFiles(c)
		return len(left) == 0
	})
}
