package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "scrubber-mends-shards",
		Story: "Shard files are flipped, shortened and deleted; with no reader and no spare node, they are rebuilt.",
		Run:   scrubberMends,
	}, rig.Scenario{
		Name:  "readers-report-damage",
		Story: "With no scrubber, flipped, shortened and deleted shards are masked, and rebuilt once a reader or fsck --verify meets them.",
		Run:   readersReportDamage,
	}, rig.Scenario{
		Name:  "scrub-during-appends",
		Story: "The scrubber runs without rest under two writers and raises no alarm.",
		Run:   scrubDuringAppends,
	}, rig.Scenario{
		Name:  "beyond-repair",
		Story: "A file loses part of three shards: that part gives EIO, fsck names the file, -move saves the rest and -delete removes it.",
		Run:   beyondRepair,
	})
}

func withoutScrubbing(cfg *config.Config) {
	keepBlocks(cfg)
	cfg.Storage.ScrubEvery.Duration = time.Hour
}

// shardDamages each spoil one shard file.
var shardDamages = []func(t *rig.T, n *rig.Node, path string){
	func(t *rig.T, n *rig.Node, path string) { n.FlipBits(t.Dice(1), path) },
	func(t *rig.T, _ *rig.Node, path string) { t.Must(os.Truncate(path, 1000)) },
	func(t *rig.T, _ *rig.Node, path string) { t.Must(os.Remove(path)) },
}

// spoil damages the shards that match a pattern, in each way in turn, and returns
// a condition that holds once every one has been replaced.
func spoil(t *rig.T, nodes []*rig.Node, pattern string) (mended func() error) {
	var spoilt []string
	before := 0
	for _, n := range nodes {
		before += len(shardsOn(n, "*.sealed"))
		for _, path := range shardsOn(n, pattern) {
			shardDamages[len(spoilt)%len(shardDamages)](t, n, path)
			spoilt = append(spoilt, path)
		}
	}
	if len(spoilt) < len(shardDamages) {
		t.Fatalf("only %d shards match %s", len(spoilt), pattern)
	}
	t.Step("spoilt %d shards", len(spoilt))
	return func() error {
		var now []string
		for _, n := range nodes {
			now = append(now, shardsOn(n, "*.sealed")...)
		}
		if len(now) != before || slices.ContainsFunc(spoilt, func(path string) bool { return slices.Contains(now, path) }) {
			return fmt.Errorf("%q have not all been replaced: there are %q", spoilt, now)
		}
		return nil
	}
}

func expectNoBadShard(t *rig.T, c *rig.Cluster) {
	view := viewFsck(c, "--verify")
	t.Expect("fsck", view.Status == "HEALTHY" && view.BadShards+view.DegradedBlocks == 0, "fsck finds %+v", view)
}

func scrubberMends(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) {
		keepBlocks(cfg)
		cfg.Storage.ScrubEvery.Duration = time.Second
	}})
	files := newCollection(t, c)
	files.writeApart("file-", 3, 8*defaultStripe)
	awaitRest(t, c)
	t.Check("mended", t.Eventually(rig.Patience, spoil(t, c.DataNodes()[:2], "*.sealed")))
	awaitRest(t, c)
	expectNoBadShard(t, c)
	c.KillAll(c.DataNodes()[3:]...)
	files.verify()
}

func readersReportDamage(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: withoutScrubbing})
	files := newCollection(t, c)
	files.writeApart("file-", 3, 8*defaultStripe)
	awaitRest(t, c)
	mended := spoil(t, c.DataNodes(), "*-c[01]-*")
	files.verify()
	t.Check("mended", t.Eventually(rig.Patience, mended))
	awaitRest(t, c)

	t.Step("parity is read only by fsck --verify")
	mended = spoil(t, c.DataNodes(), "*-c[34]-*")
	expectOutput(t, c.Steadfs("fsck", "--verify"), 0, "has a bad shard", "is HEALTHY")
	t.Check("mended", t.Eventually(rig.Patience, mended))
	awaitRest(t, c)
	expectNoBadShard(t, c)
	c.CheckSound()
}

func scrubDuringAppends(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, Configure: func(cfg *config.Config) { cfg.Storage.ScrubEvery.Duration = 20 * time.Millisecond }})
	writers := []*rig.Writer{t.StartWriter(c.Mount.Dir, "a"), t.StartWriter(c.AddMount().Dir, "b")}
	passes := map[string]bool{}
	t.Await("five passes of the scrubber", func() bool {
		record, _ := os.ReadFile(c.DataNodes()[0].Path("scrub.json")) // absent until the first
		passes[string(record)] = true
		view := viewFsck(c, "--verify")
		t.Expect("no-false-alarm", view.Status == "HEALTHY" && view.BadShards == 0, "fsck finds %+v", view)
		return len(passes) > 5
	})
	for _, w := range writers {
		t.Check("no-errors", w.Stop())
		t.Check("durability", w.Verify(c.AddMount().Dir))
	}
	for _, n := range c.DataNodes() {
		t.Expect("no-false-alarm", !strings.Contains(n.Log(), "level=ERROR"), "%s logged %s", n.Name, n.Log())
	}
	c.CheckSound()
}

func beyondRepair(t *rig.T) {
	const size, frame = 8 * defaultStripe, 4100
	c := t.Cluster(rig.Options{Quick: true, Configure: withoutScrubbing})
	files := newCollection(t, c)
	t.Must(os.Mkdir(c.Mount.Path("dir"), 0o755))
	files.write("dir/victim", size)
	files.write("neighbour", size)
	files.seal()
	awaitRest(t, c)

	t.Step("spoiling the first chunk of the victim's second stripe, in three shards")
	for _, n := range c.DataNodes() {
		for _, path := range shardsOn(n, "*-c[012]-*") {
			f, err := os.OpenFile(path, os.O_WRONLY, 0)
			t.Must(err)
			_, err = f.WriteAt(make([]byte, frame), defaultCell/4096*frame)
			t.Must(errors.Join(err, f.Close()))
		}
	}
	expectOutput(t, c.Steadfs("fsck", "--verify"), 1, "/dir/victim: MISSING 1 blocks", "The filesystem under path '/' is CORRUPT")
	victim := files.files["dir/victim"]
	got, err := os.ReadFile(c.Mount.Path("dir/victim"))
	t.Expect("eio", errors.Is(err, syscall.EIO) && bytes.Equal(got, victim.pattern.Bytes(0, len(got))), "reading gave %d bytes and %v", len(got), err)
	t.Await("the NameNode to hear of it", func() bool { return c.Report().MissingBlocks == 1 })
	corrupt := viewFsck(c).CorruptFiles
	t.Expect("fsck", slices.Equal(corrupt, []string{"/dir/victim"}), "the corrupt files are %q", corrupt)
	expectOutput(t, c.Steadfs("fsck", "/neighbour"), 0, "is HEALTHY")
	expectOutput(t, c.Steadfs("fsck", c.Mount.Path("dir"), "-list-corruptfileblocks"), 1, "\t/dir/victim\n", "under path '/dir' has 1 CORRUPT files")
	expectOutput(t, c.Steadfs("fsck", "/dir", "-files", "-blocks", "-locations"), 1, "MISSING!", "(unusable)")

	c.Steadfs("admin", "safemode", "enter").OK()
	expectOutput(t, c.Steadfs("fsck", "-delete"), 1, "nothing was moved or deleted")
	c.Steadfs("admin", "safemode", "leave").OK()
	expectOutput(t, c.Steadfs("fsck", "-move"), 1, fmt.Sprintf("Saved %d of %d bytes", size-3*4096, size))
	expectOutput(t, c.Steadfs("fsck", "-delete"), 1, "deletes 1 files", "may still be readable", "add -force")
	expectOutput(t, c.Steadfs("fsck", "-delete", "-force"), 1, "Deleted /dir/victim")
	expectOutput(t, c.Steadfs("fsck"), 0, "is HEALTHY")

	mount := c.AddMount()
	runs, err := os.ReadDir(mount.Path("lost+found/dir/victim"))
	t.Must(err)
	saved := 0
	for _, run := range runs {
		offset, err := strconv.ParseInt(run.Name(), 10, 64)
		t.Must(err)
		content, err := os.ReadFile(mount.Path("lost+found/dir/victim", run.Name()))
		t.Must(err)
		t.Expect("salvage", bytes.Equal(content, victim.pattern.Bytes(offset, len(content))), "the run from %d is wrong", offset)
		saved += len(content)
	}
	t.Expect("salvage", len(runs) == 4 && saved == size-3*4096, "%d bytes were saved in %d runs", saved, len(runs))

	t.Step("the compactor moves the neighbour out of the damaged block")
	c.Reconfigure(func(cfg *config.Config) { cfg.Storage.CompactEvery.Duration = 500 * time.Millisecond })
	c.Standby().Restart()
	c.AwaitReady()
	c.Active().Restart()
	c.AwaitReady()
	awaitRest(t, c)
	c.CheckSound()
	delete(files.files, "dir/victim")
	files.verifyThrough(mount)
}
