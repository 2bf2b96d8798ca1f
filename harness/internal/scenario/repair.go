package scenario

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// dataNodePause is the most that a DataNode's failure may cost a call.
const dataNodePause = 2 * time.Second

func init() {
	register(rig.Scenario{
		Name:  "datanode-dies-or-freezes",
		Story: "A DataNode is killed, and another frozen, under a writer and a reader, which pause for at most 2 s.",
		Run: func(t *rig.T) {
			failUnderLoad(t, rig.Options{}, dataNodeFault{"kill", (*rig.Node).Kill}, dataNodeFault{"freeze", (*rig.Node).Freeze})
		},
	}, rig.Scenario{
		Name:  "datanode-disk-stalls",
		Story: "A DataNode's disk stalls under a writer and a reader, which pause for at most 2 s.",
		Needs: []rig.Need{rig.Root},
		Run: func(t *rig.T) {
			failUnderLoad(t, rig.Options{Disks: true}, dataNodeFault{"stall", (*rig.Node).StallDisk})
		},
	}, rig.Scenario{
		Name:  "three-datanodes",
		Story: "Three DataNodes keep taking writes with one down, and the third copy is made when it returns.",
		Run:   threeDataNodes,
	}, rig.Scenario{
		Name:  "lose-two-then-two-more",
		Story: "Of seven DataNodes two are lost, then after repair two more, and every file reads; when all return, the surplus goes.",
		Run:   loseTwoThenTwoMore,
	}, rig.Scenario{
		Name:  "lose-any-two",
		Story: "Files of every boundary size read back with each pair of five DataNodes down.",
		Run:   loseAnyTwo,
	}, rig.Scenario{
		Name:  "urgent-repair",
		Story: "A silent DataNode is waited for, unless a block is one loss from unreadable: that is rebuilt at once, at the set rate.",
		Run:   urgentRepair,
	})
}

type dataNodeFault struct {
	name   string
	inject func(*rig.Node)
}

// readAcross reads a pattern's file, calls midway after the first read, and
// returns the longest that a read took.
func readAcross(t *rig.T, path string, f collected, midway func()) (longest time.Duration) {
	file, err := os.Open(path)
	t.Must(err)
	buffer := make([]byte, 1<<20)
	for at := int64(0); at < f.size; at += int64(len(buffer)) {
		began := time.Now()
		_, err := io.ReadFull(file, buffer)
		longest = max(longest, time.Since(began))
		t.Must(err)
		if t.Expect("right-bytes", bytes.Equal(buffer, f.pattern.Bytes(at, len(buffer))), "wrong bytes from %d", at); at == 0 {
			midway()
		}
	}
	t.Must(file.Close())
	return longest
}

func failUnderLoad(t *rig.T, o rig.Options, faults ...dataNodeFault) {
	c := t.Cluster(o)
	files := newCollection(t, c)
	files.write("big", 96<<20)
	for _, fault := range faults {
		var victim *rig.Node
		for _, b := range blocksBelow(c, "/big") {
			victim = c.Node(b.Shards[0].Node) // it has a data column
		}
		mount := c.AddMount() // it has no grudge against any node
		writer := t.StartWriter(mount.Dir, "under-"+fault.name)
		writer.TakeStall()
		read := readAcross(t, c.AddMount().Path("big"), files.files["big"], func() { fault.inject(victim) })
		t.Sleep(5 * time.Second) // long enough for the writer to try the node again
		writer.AwaitProgress()
		for call, pause := range map[string]time.Duration{"read": read, "write": writer.TakeStall()} {
			t.Measure(fmt.Sprintf("longest %s after a %s", call, fault.name), pause.Seconds(), "s")
			t.Expect("short-pause", pause <= dataNodePause, "a %s took %v after a %s", call, pause, fault.name)
		}
		t.Expect("hit", strings.Contains(mount.Log(), "a write failed"), "the writer never met the %s", fault.name)
		t.Check("no-errors", writer.Stop())
		t.Check("durability", writer.Verify(c.AddMount().Dir))
		c.Heal()
		t.Await(victim.Name+" to take shards", func() bool { r := reportOn(c, victim); return r.State == wire.DataNodeLive && !r.Unwritable })
	}
	c.CheckSound()
}

func threeDataNodes(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 3})
	files, writer := newCollection(t, c), t.StartWriter(c.Mount.Dir, "log")
	c.DataNodes()[0].Kill()
	writer.AwaitProgress()
	files.writeBoundaries("file-")
	t.Check("no-errors", writer.Stop())
	expectOutput(t, c.Steadfs("status"), 0, "writes are degraded from RS-3-2 to replicated-2")
	t.Expect("fsck", viewFsck(c).DegradedBlocks > 0, "fsck finds nothing degraded")
	c.Heal()
	awaitLayout(t, c, "/", "replicated-3")
	c.CheckSound()
	c.KillAll(c.DataNodes()[1:]...)
	files.verify()
	t.Check("durability", writer.Verify(c.AddMount().Dir))
}

func loseTwoThenTwoMore(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 7, Configure: keepBlocks})
	files := newCollection(t, c)
	files.writeBoundaries("file-")
	files.writeApart("apart-", 6, 2<<20)
	awaitRest(t, c)
	before := countShards(c)
	nodes := c.DataNodes()
	slices.SortFunc(nodes, func(a, b *rig.Node) int { return len(shardsOn(b, "b*")) - len(shardsOn(a, "b*")) })

	c.KillAll(nodes[:2]...)
	awaitRepair(t, c, nodes[:2]...)
	c.KillAll(nodes[2:4]...)
	files.verify()
	expectOutput(t, c.Steadfs("fsck", "--verify"), 0, "is HEALTHY")

	t.Step("a file is deleted while they are away, and they return")
	for _, b := range blocksBelow(c, "/apart-5") {
		before -= map[string]int{"RS-3-2": 5, "replicated-3": 3}[b.Layout]
	}
	files.remove("apart-5")
	c.Heal()
	t.Check("surplus-shed", t.Eventually(rig.Patience, func() error {
		if now := countShards(c); now != before {
			return fmt.Errorf("the DataNodes have %d shards, where %d are needed", now, before)
		}
		return nil
	}))
	files.verify()
	c.CheckSound()
}

func countShards(c *rig.Cluster) (count int) {
	for _, n := range c.DataNodes() {
		count += len(shardsOn(n, "b*"))
	}
	return count
}

func loseAnyTwo(t *rig.T) {
	c := t.Cluster(rig.Options{Configure: keepBlocks})
	files := newCollection(t, c)
	files.writeBoundaries("file-")
	files.seal()
	t.Expect("layout", viewFsck(c).CodedBlocks > 0, "nothing is erasure-coded")
	nodes := c.DataNodes()
	for i, a := range nodes {
		for _, b := range nodes[:i] {
			c.KillAll(a, b)
			files.verify()
			a.Start()
			b.Start()
			c.AwaitReady()
		}
	}
	c.CheckSound()
}

func urgentRepair(t *rig.T) {
	const rate, size = 2 << 20, 128 * defaultStripe
	c := t.Cluster(rig.Options{Quick: true, DataNodes: 7, Configure: func(cfg *config.Config) {
		keepBlocks(cfg)
		cfg.Storage.DeadAfter.Duration, cfg.Storage.RepairRate = time.Hour, rate
	}})
	files := newCollection(t, c)
	files.writeApart("file-", 1, size)
	awaitRest(t, c)
	var block blockView
	for _, b := range blocksBelow(c, "/") {
		if b.Layout == "RS-3-2" {
			block = b
		}
	}
	tolerance := func() int { return blocksBelow(c, "/")[block.ID].Tolerance }

	first := c.Node(block.Shards[0].Node)
	first.Kill()
	awaitDataNodes(t, c, wire.DataNodeSilent, first)
	files.write("later", 4<<20)
	for _, b := range blocksBelow(c, "/later") {
		t.Expect("avoided-at-once", b.Tolerance == 2, "a new block survives only %d losses", b.Tolerance)
	}
	awaitRest(t, c)
	t.Expect("patience", tolerance() == 1, "a shard was rebuilt without need")

	began := time.Now()
	c.Node(block.Shards[1].Node).Kill()
	t.Check("urgency", t.Eventually(rig.Patience, func() error {
		if tolerance() < 2 {
			return errors.New("the block is not rebuilt")
		}
		return nil
	}))
	took, least := time.Since(began), size/3*time.Second/rate
	t.Measure("rebuild at 2 MiB/s", took.Seconds(), "s")
	t.Expect("throttle", took > least*2/3, "a shard that should take %v was rebuilt in %v", least, took)
	files.verify()
	c.Heal()
	c.CheckSound()
}
