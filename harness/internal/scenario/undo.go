package scenario

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "undo-by-hand",
		Story: "A removed tree, a half-removed one and an overwritten file come back. Only an admin can read what undo keeps, and turning it off frees that.",
		Run:   undoByHand,
	}, rig.Scenario{
		Name:  "undo-yields",
		Story: "Undo keeps most of a small cluster. df counts that as free, and a writer that needs it gets no ENOSPC.",
		Run:   undoYields,
	}, rig.Scenario{
		Name:  "snapshot-loses-bytes",
		Story: "The only blocks of a removed file are lost. fsck names the snapshot that has them, reading gives EIO, and deleting the snapshot makes the cluster healthy.",
		Run:   snapshotLosesBytes,
	})
}

func undoSnapshots(t *rig.T, c *rig.Cluster) []*wire.SnapshotInfo {
	reply, err := wire.ListSnapshots.Call(t.Soon(), c.Service, &wire.SnapshotsRequest{Inode: uint64(ids.Root), Undo: true})
	t.Must(err)
	return reply.Snapshots
}

// awaitUndo waits until the root's newest undo snapshot has all that has been done.
func awaitUndo(t *rig.T, c *rig.Cluster) (newest *wire.SnapshotInfo) {
	t.Await("an undo snapshot", func() bool {
		all := undoSnapshots(t, c)
		if len(all) == 0 {
			return false
		}
		newest = all[len(all)-1]
		diff, err := wire.Diff.Call(t.Soon(), c.Service, &wire.DiffRequest{From: newest.Id})
		return err == nil && len(diff.Differences) == 0
	})
	return newest
}

func undoByHand(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	m, original, empty := c.Mount, t.NewDir("original"), c.Stored()
	expectOutput(t, c.Steadfs("volume", "list"), 0, "24h")
	c.Steadfs("volume", "set", "/", "--undo", "5m").OK() // so that a snapshot follows a change within seconds
	t.Shell(`cd "$1"; mkdir -p a/b; for i in 1 2 3; do head -c 2000000 /dev/urandom >a/b/$i; echo $i >a/$i; done; cp -a a "$2"; echo first >"$2/file"`, original, m.Dir).OK()
	awaitUndo(t, c)
	expectOutput(t, c.Steadfs("undo", m.Path("never")), 1, "nothing to bring back")
	expectOutput(t, c.Steadfs("undo", m.Path("file")), 1, "--list")
	for _, story := range []struct{ remove, undo string }{{"a", "a"}, {"a/b/2 a/1", "a"}, {"a", "a/b/3"}, {"a/b/3", ""}} {
		t.Step("rm -r %s; undo /%s", story.remove, story.undo)
		t.Shell(`cd "$1"; rm -r $2`, m.Dir, story.remove).OK()
		awaitUndo(t, c)
		expectOutput(t, c.Steadfs("undo", m.Path(story.undo)), 0, "Restored")
		if story.undo == "a/b/3" {
			c.Steadfs("undo", "/a").OK()
		}
		expectSameTree(t, "brought-back", m.Path("a"), original+"/a")
		awaitUndo(t, c)
	}

	t.Step("a snapshot falls in the middle of a removal")
	t.Shell(`cd "$1"; rm -r a/b`, m.Dir).OK()
	if awaitUndo(t, c).AmidRemovals { // unless the machine was too slow for that
		t.Must(os.RemoveAll(m.Path("a")))
	}
	c.Steadfs("undo", "/a").OK()
	expectSameTree(t, "brought-back", m.Path("a"), original+"/a")

	t.Step("what was only renamed is not copied back, and hard links stay one file")
	t.Shell(`cd "$1"; mkdir -p r/sub; cd r; echo 1 >moved; echo 2 >sub/gone; echo 3 >one; ln one two`, m.Dir).OK()
	awaitUndo(t, c)
	t.Shell(`cd "$1"/r; mv moved renamed; mv sub bus; rm bus/gone two`, m.Dir).OK()
	c.Steadfs("undo", "/r").OK()
	expectOutput(t, t.Shell(`cd "$1"/r; echo "[" $(find * | sort) $(stat -c %h one) "]"`, m.Dir), 0, "[ bus bus/gone one renamed two 2 ]")

	t.Step("an overwritten file")
	t.Must(os.WriteFile(m.Path("file"), []byte("the second\n"), 0o644))
	newest := awaitUndo(t, c)
	type version struct {
		At   time.Time
		Size int64
	}
	var versions []version
	c.Steadfs("undo", "/file", "--list", "--json").OK().JSON(&versions)
	first := slices.IndexFunc(versions, func(v version) bool { return v.Size == 6 })
	if first < 0 || versions[0].Size != 11 {
		t.Fatalf("the versions are %v", versions)
	}
	at := versions[first].At.Format(time.RFC3339)
	expectOutput(t, c.Steadfs("undo", "/file", "--at", at), 1, "--overwrite")
	expectOutput(t, c.Steadfs("undo", "/file", "--at", "3h"), 1, "at that time")
	expectOutput(t, c.Steadfs("undo", "/file", "--at", "noon"), 1, "not a time")
	c.Steadfs("undo", "/file", "--at", at, "--to", "/old").OK()
	expectOutput(t, t.Shell(`cd "$1"; cat old file`, m.Dir), 0, "first\nthe second\n")
	c.Steadfs("undo", "/file", "--at", at, "--overwrite").OK()
	expectOutput(t, t.Shell(`cd "$1"; cat file file; ls .snapshot`, m.Dir), 2, "first\nfirst\n")

	t.Step("a client's certificate reads none of it")
	alice := newHolder(t, c, "alice")
	for _, command := range [][]string{{"undo", "/file", "--list"}, {"snapshot", "create", "/", "s"}, {"volume", "set", "/", "--undo", "0"}} {
		t.Expect("admins-only", alice.steadfs(command...).Code == 1, "%q succeeded", command)
	}
	stranger := nameservice.Connect(alice.cfg, rpc.TCP{})
	defer stranger.Close()
	_, err := wire.ReadDir.Call(t.Soon(), stranger, &wire.ReadDirRequest{Inode: newest.Root})
	expectError(t, "admins-only", "listing an undo snapshot", err, errs.Denied)

	t.Shell(`rm -r "$1"/*`, m.Dir).OK()
	t.Await("the files to leave the usage", func() bool { return viewVolume(c, "/").Bytes == 0 })
	c.CheckSound()
	t.Expect("kept", c.Stored() > empty+6000000, "undo keeps only %d bytes", c.Stored()-empty)
	c.Steadfs("volume", "set", "/", "--undo", "0").OK()
	t.Await("the space to return", func() bool { return c.Stored() < empty+64<<10 })
	expectOutput(t, c.Steadfs("undo", "/a"), 1, "nothing to bring back")
	c.Steadfs("volume", "create", "/inner").OK()
	t.Expect("stays-off", viewVolume(c, "/inner").UndoSeconds == 0, "a new volume has undo where that was turned off")
}

func undoYields(t *rig.T) {
	const capacity, size = 48 << 20, 30 << 20 // the cluster holds about 140 MiB
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		for i := range cfg.DataNodes {
			cfg.DataNodes[i].Capacity = capacity
		}
	}})
	c.Steadfs("volume", "set", "/", "--undo", "5m").OK()
	free := freeSpace(t, c.Mount.Dir)
	for i := range 3 {
		name := c.Mount.Path(fmt.Sprint("old", i))
		t.Must(rig.Pattern(i).WriteFile(name, size))
		awaitUndo(t, c)
		t.Must(os.Remove(name))
	}
	t.Await("undo to keep the three files", func() bool { return viewVolume(c, "/").UndoBytes == 3*size })
	t.Check("df", t.Eventually(rig.Patience, func() error {
		if now := freeSpace(t, c.Mount.Dir); now < free*95/100 {
			return fmt.Errorf("df offered %d bytes, and now %d", free, now)
		}
		return nil
	}))
	t.Check("no-enospc", rig.Pattern(7).WriteFile(c.Mount.Path("new"), 2*size))
	expectOutput(t, c.Steadfs("undo", "/old0"), 1, "nothing to bring back")
	if c.Steadfs("undo", "/old1", "--list").OK().Stdout != c.Steadfs("undo", "/old0", "--list").OK().Stdout {
		expectOutput(t, c.Steadfs("undo", "/old2", "--list"), 0, "30 MiB") // none yields before an older one
	}
	t.Check("no-enospc", rig.Pattern(8).WriteFile(c.Mount.Path("newer"), 2*size))
	t.Check("right-bytes", rig.Pattern(7).VerifyFile(c.Mount.Path("new"), 2*size))
	c.CheckSound()
}

func snapshotLosesBytes(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("file"), 3<<20))
	c.Steadfs("snapshot", "create", "/", "s").OK()
	t.Must(os.Remove(c.Mount.Path("file")))
	t.Await("the file to be freed", func() bool { return c.Report().Orphans == 0 })
	expectOutput(t, c.Steadfs("fsck", "/", "-verify"), 0, "HEALTHY")
	for _, n := range c.DataNodes() {
		n.WipeDisk()
	}
	c.Heal()
	t.Await("the loss to be counted", func() bool { return c.Report().MissingBlocks > 0 })
	expectOutput(t, c.Steadfs("fsck", "/"), 1, `snapshot "s" of "/" has bytes`)
	expectOutput(t, c.Steadfs("fsck", "/.snapshot/s"), 1, "/.snapshot/s/file")
	expectOutput(t, t.Shell(`cat "$1" >/dev/null`, c.Mount.Path(".snapshot/s/file")), 1, "Input/output error")
	c.Steadfs("snapshot", "delete", "/", "s", "--force").OK()
	t.Await("the blocks to go", func() bool { return c.Report().Blocks == 0 })
	expectOutput(t, c.Steadfs("fsck", "/"), 0, "HEALTHY")
	c.CheckSound()
}
