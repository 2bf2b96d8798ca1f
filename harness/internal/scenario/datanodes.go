package scenario

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "racks",
		Story: "Blocks spread over three racks and favour the emptier nodes, so a whole rack can be lost.",
		Run:   racks,
	}, rig.Scenario{
		Name:  "dead-disk",
		Story: "A DataNode loses one of its two disks under a writer; it stays up, and the shards are rebuilt.",
		Run:   deadDisk,
	}, rig.Scenario{
		Name:  "disk-reserve",
		Story: "Writes that would fill the disks get ENOSPC and leave the reserve free.",
		Needs: []rig.Need{rig.Root},
		Run:   diskReserve,
	}, rig.Scenario{
		Name:  "grow-and-drain",
		Story: "Under a writer, a DataNode is added, the cluster is rebalanced, and two nodes are decommissioned.",
		Run:   growAndDrain,
	}, rig.Scenario{
		Name:  "safe-mode",
		Story: "In safe mode, by command or at start-up, nothing is rebuilt or deleted.",
		Run:   safeMode,
	}, rig.Scenario{
		Name:  "fsck-verdicts",
		Story: "fsck takes paths in every form, deletes nothing that may return, and exits 2 when it cannot check.",
		Run:   fsckVerdicts,
	})
}

func racks(t *rig.T) {
	c := t.Cluster(rig.Options{DataNodes: 9, Configure: func(cfg *config.Config) {
		keepBlocks(cfg)
		for i := range cfg.DataNodes {
			cfg.DataNodes[i].Rack, cfg.DataNodes[i].Capacity = fmt.Sprint("rack", i/3), 2<<30
			if i%3 == 0 {
				cfg.DataNodes[i].Capacity = 32 << 20
			}
		}
	}})
	files := newCollection(t, c)
	files.writeApart("file-", 12, 2<<20)
	for _, b := range blocksBelow(c, "/") {
		perRack := map[string]int{}
		for _, s := range b.Shards {
			perRack[s.Rack]++
			t.Expect("spread", perRack[s.Rack] <= (len(b.Shards)+2)/3, "block %d is crowded: %+v", b.ID, b.Shards)
		}
	}
	onSmall := 0
	for i := 0; i < 9; i += 3 {
		onSmall += len(shardsOn(c.DataNodes()[i], "b*"))
	}
	t.Expect("weighted", onSmall*8 < countShards(c), "the small nodes got %d of %d shards", onSmall, countShards(c))
	expectOutput(t, c.Steadfs("fsck", "-racks"), 0, ":/rack2/dn8")
	c.KillAll(c.DataNodes()[:3]...)
	files.verify()
}

func deadDisk(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		keepBlocks(cfg)
		cfg.DataNodes[0].Dirs = append(cfg.DataNodes[0].Dirs, cfg.DataNodes[0].Dirs[0]+"b")
	}})
	node, files := c.DataNodes()[0], newCollection(t, c)
	second := c.Config.DataNodes[0].Dirs[1]
	t.Await("both disks to hold shards", func() bool {
		files.writeApart(fmt.Sprint("file-", len(files.files), "-"), 1, 2<<20)
		there, _ := os.ReadDir(second + "/shards")
		return len(there) > 0 && len(shardsOn(node, "b*")) > 0
	})
	writer := t.StartWriter(c.Mount.Dir, "log")
	t.Fault("dead-disk", node.Name)()
	t.Must(os.Rename(second, second+".dead"))
	t.Await("the disk to be given up", func() bool { return reportOn(c, node).FailedDisks == 1 })
	expectOutput(t, c.Steadfs("status"), 0, "disk failed: "+second)
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())
	awaitRepair(t, c)
	expectNoBadShard(t, c)

	t.Step("the disk is replaced")
	node.Restart()
	c.AwaitReady()
	t.Expect("replaced", reportOn(c, node).FailedDisks == 0, "the new disk is not used")
	c.CheckSound()
	c.KillAll(c.DataNodes()[3:]...)
	files.verify()
	t.Check("durability", writer.Verify(c.AddMount().Dir))
}

func diskReserve(t *rig.T) {
	const reserve = 16 << 20
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 3, Disks: true, DiskSize: 256 << 20, Configure: func(cfg *config.Config) { cfg.Storage.Reserve = reserve }})
	err := rig.Pattern(1).WriteFile(c.Mount.Path("too-big"), 512<<20)
	t.Expect("enospc", errors.Is(err, syscall.ENOSPC), "the write gave %v", err)
	for _, n := range c.DataNodes() {
		var fs syscall.Statfs_t
		t.Must(syscall.Statfs(n.Dir, &fs))
		free := int64(fs.Bavail) * fs.Bsize
		t.Expect("reserve", free > reserve/2-1<<20 && free < 3*reserve, "%s has %d bytes free", n.Name, free)
	}
	t.Must(os.Remove(c.Mount.Path("too-big")))
	awaitStored(t, c, rig.Patience, 1<<20, 0)
	t.Await("room for writes", func() bool { return c.Report().WriteLayout.Value().Parity == 2 })
	files := newCollection(t, c)
	files.write("fits", 16<<20)
	files.verify()
	c.CheckSound()
}

// trickle appends a little, often, until stopped.
func trickle(t *rig.T, files *collection, name string) (stop func()) {
	f, stopping := holdOpen(t, files.c.Mount.Path(name), nil, false), make(chan struct{})
	written := collected{pattern: rig.Pattern(t.Seed)}
	wait := t.Go(func() {
		for ; ; written.size += 5000 {
			select {
			case <-stopping:
				return
			case <-time.After(20 * time.Millisecond):
			}
			_, err := f.Write(written.pattern.Bytes(written.size, 5000))
			t.Check("no-errors", errors.Join(err, f.Sync()))
		}
	})
	return func() {
		close(stopping)
		wait()
		t.Check("no-errors", f.Close())
		files.files[name] = written
	}
}

func growAndDrain(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	files, old := newCollection(t, c), c.DataNodes()
	files.writeApart("file-", 12, 24*defaultStripe)
	stop := trickle(t, files, "log")

	added := c.AddDataNode()
	awaitDataNodes(t, c, wire.DataNodeLive, added)
	expectOutput(t, c.Steadfs("admin", "rebalance"), 0, "The cluster is balanced")
	for _, n := range old {
		used, least := reportOn(c, n).Used, reportOn(c, added).Used
		t.Expect("balanced", least > used*2/3, "%s holds %d bytes and the new node %d", n.Name, used, least)
	}

	expectOutput(t, c.Steadfs("admin", "decommission", "dn99"), 1, "use one of dn1")
	for i, layout := range []string{"RS-3-2", "RS-2-2"} {
		expectOutput(t, c.Steadfs("admin", "decommission", old[i].Name), 0, "it can be stopped")
		t.Check("drained", t.Eventually(rig.Patience, func() error {
			if left := shardsOn(old[i], "b*"); len(left) > 0 {
				return fmt.Errorf("%s is left", left[0])
			}
			return nil
		}))
		awaitLayout(t, c, "/file-0", layout)
	}
	stop()
	expectOutput(t, c.Steadfs("admin", "report"), 0, "Live datanodes (6):", "decommissioned")
	expectOutput(t, c.Steadfs("admin", "recommission", old[1].Name), 0, "is in service")
	awaitLayout(t, c, "/file-0", "RS-3-2")

	t.Step("the first is removed, and forgotten")
	c.RemoveMember(old[0])
	t.Expect("forgotten", reportOn(c, old[0]) == nil, "it is still listed")
	c.CheckSound()
	c.KillAll(old[1:3]...)
	files.verify()
}

func shardListing(c *rig.Cluster) (paths []string) {
	for _, n := range c.DataNodes() {
		paths = append(paths, shardsOn(n, "b*")...)
	}
	return paths
}

func safeMode(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 7, Configure: keepBlocks})
	files, nodes := newCollection(t, c), c.DataNodes()
	files.writeApart("file-", 6, 2<<20)
	awaitRest(t, c)
	before := shardListing(c)

	expectOutput(t, c.Steadfs("admin", "-safemode", "enter"), 0, "Safe mode is ON")
	err := os.Remove(c.Mount.Path("file-0"))
	t.Expect("read-only", errors.Is(err, syscall.EROFS), "a delete gave %v", err)
	old := c.Active()
	c.KillAll(old, nodes[0])
	c.AwaitFailover(old)
	old.Start()
	awaitDataNodes(t, c, wire.DataNodeDead, nodes[0])
	t.Sleep(time.Second)
	files.verify()
	expectOutput(t, c.Steadfs("admin", "safemode", "get"), 0, "Safe mode is ON")
	t.Expect("hands-off", slices.Equal(shardListing(c), before) && c.Redundant() != nil, "shards changed in safe mode")
	expectOutput(t, c.Steadfs("admin", "safemode", "leave"), 0, "Safe mode is OFF")
	awaitRepair(t, c, nodes[0])
	c.Heal()
	t.Await("the surplus to go", func() bool { return countShards(c) == len(before) })

	t.Step("the NameNodes restart while two DataNodes are away")
	c.Reconfigure(func(cfg *config.Config) { cfg.Storage.DeadAfter.Duration = time.Hour })
	before = shardListing(c)
	c.KillAll(append(c.NameNodes(), nodes[:2]...)...)
	for _, n := range c.NameNodes() {
		n.Start()
	}
	c.AwaitReady()
	expectOutput(t, c.Steadfs("admin", "safemode", "get"), 0, "Safe mode is ON", "dn1, dn2")
	files.remove("file-0")
	t.Sleep(2 * time.Second)
	t.Expect("hands-off", slices.Equal(shardListing(c), before), "shards changed before every report was in")
	c.Heal()
	expectOutput(t, c.Steadfs("admin", "safemode", "wait"), 0, "Safe mode is OFF")
	t.Await("the deleted file's shards to go", func() bool { return countShards(c) < len(before) })
	files.verify()
	c.CheckSound()
}

func fsckVerdicts(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: keepBlocks})
	files := newCollection(t, c)
	t.Must(os.MkdirAll(c.Mount.Path("a/b"), 0o755))
	files.write("a/b/file", 2<<20)
	files.write("a/tiny", 10)
	t.Must(errors.Join(os.Symlink("a/b", c.Mount.Path("near")), os.Symlink(c.Mount.Path("near"), c.Mount.Path("far")),
		os.Symlink("loop", c.Mount.Path("loop")), os.Symlink(t.Dir, c.Mount.Path("out")), os.Symlink(c.Mount.Dir, t.Dir+"/alias")))
	for _, path := range []string{"/a/b", "a/b/", "/near", "/far", c.Mount.Path("a/b"), t.Dir + "/alias/far"} {
		expectOutput(t, c.Steadfs("fsck", path, "-files"), 0, "/a/b/file 2097152 bytes", "under path '/a/b' is HEALTHY")
	}
	expectOutput(t, t.Shell(`cd "$1" && "$2" --config "$3" fsck b`, c.Mount.Path("a"), t.Binary, c.ConfigPath()), 0, "under path '/a/b'")
	for path, why := range map[string]string{"/absent": "does not exist", "/a/tiny/x": "does not exist", "": "empty", "/loop": "too many", "/out": "leads out"} {
		expectOutput(t, c.Steadfs("fsck", path), 2, "FAILED", why)
	}
	expectOutput(t, c.Steadfs("recoverLease", "-path", "/absent", "-retries", "5"), 1, "after 1 try.")
	expectOutput(t, c.Steadfs("recoverLease", "-path", "/a"), 1, "not a regular file")
	foreign := t.Local()
	foreign.Up("--datanodes", "3").OK()
	expectOutput(t, c.Steadfs("fsck", foreign.Mount), 2, "not one of this cluster's")
	foreign.Down().OK()

	t.Step("files on DataNodes that may return are corrupt, but are not deleted")
	c.KillAll(c.DataNodes()[:3]...)
	awaitDataNodes(t, c, wire.DataNodeSilent, c.DataNodes()[:3]...)
	expectOutput(t, c.Steadfs("fsck", "-delete"), 1, "is CORRUPT", "only just gone silent")
	expectOutput(t, c.Steadfs("recoverLease", "-path", "/a/b/file", "-retries", "2"), 1, "after 2 tries.")
	expectOutput(t, c.Steadfs("admin", "report", "-dead"), 0, "Silent datanodes (3):")
	c.Heal()
	files.verify()
	c.CheckSound()
	c.KillAll(c.NameNodes()...)
	expectOutput(t, c.Steadfs("fsck", "--json"), 2, "cannot reach the cluster")
}
