package scenario

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const stallTrials = 20

// stall is one row of the table in docs/failover.md.
type stall struct {
	name, fault string
	options     rig.Options
	// failsOver says whether each trial should end with another active.
	failsOver bool
	// zooKeeper is settings for zoo.cfg, beyond the rig's.
	zooKeeper []string
	prepare   func(*rig.T, *rig.Cluster)
	inflict   func(c *rig.Cluster, active *rig.Node, trial int)
}

func stalls() []stall {
	ofActive := func(fault func(*rig.Node)) func(*rig.Cluster, *rig.Node, int) {
		return func(_ *rig.Cluster, active *rig.Node, _ int) { fault(active) }
	}
	ofJournalNode := func(fault func(*rig.Node)) func(*rig.Cluster, *rig.Node, int) {
		return func(c *rig.Cluster, _ *rig.Node, trial int) { fault(c.JournalNodes()[trial%3]) }
	}
	handOver := func(c *rig.Cluster, active *rig.Node, _ int) {
		c.Steadfs("haadmin", "-failover", active.Name, c.Standby().Name).OK()
	}
	kill, stop := ofActive((*rig.Node).Kill), ofActive((*rig.Node).Stop)
	freezeHost := func(c *rig.Cluster, active *rig.Node, _ int) { c.ZKFC(active).Freeze(); active.Freeze() }
	freezeServer := func(zooKeeper func(*rig.Cluster) *rig.Node) func(*rig.Cluster, *rig.Node, int) {
		return func(c *rig.Cluster, active *rig.Node, trial int) {
			for _, n := range []*rig.Node{zooKeeper(c), c.ZKFC(active), active, c.JournalNodes()[trial%3], c.DataNodes()[trial%3]} {
				n.Freeze()
			}
		}
	}
	threeServers := rig.Options{Ensemble: true, DataNodes: 3}
	network, disks, ensemble := rig.Options{Network: true}, rig.Options{Disks: true}, rig.Options{Ensemble: true}
	return []stall{
		{name: "active-killed", fault: "the active is killed", failsOver: true, inflict: kill},
		{name: "active-killed-ten-mounts", fault: "the active is killed while ten mounts hold callbacks", failsOver: true, prepare: holdCallbacks, inflict: kill},
		{name: "active-stopped", fault: "the active gets SIGTERM", failsOver: true, inflict: stop},
		{name: "handover", fault: "haadmin fails over", failsOver: true, inflict: handOver},
		{name: "million-files", fault: "the active of a million files is killed, stopped or handed over, by turns", failsOver: true, prepare: createMillion,
			inflict: func(c *rig.Cluster, active *rig.Node, trial int) {
				[]func(*rig.Cluster, *rig.Node, int){kill, stop, handOver}[trial%3](c, active, trial)
			}},
		{name: "active-frozen", fault: "the active freezes", failsOver: true, inflict: ofActive((*rig.Node).Freeze)},
		{name: "disk-stalled", fault: "the active's disk stalls", options: disks, failsOver: true, inflict: ofActive((*rig.Node).StallDisk)},
		{name: "disk-full", fault: "the active's disk fills", options: disks, failsOver: true, inflict: ofActive((*rig.Node).FillDisk)},
		{name: "journal-cut", fault: "the active is cut from the JournalNodes", options: network, failsOver: true,
			inflict: func(c *rig.Cluster, active *rig.Node, _ int) { c.Partition([]*rig.Node{active}, c.JournalNodes()) }},
		{name: "host-frozen", fault: "the active and its ZKFC freeze", failsOver: true, inflict: freezeHost},
		{name: "host-frozen-stock-tick", fault: "the active and its ZKFC freeze, under Debian's tickTime", zooKeeper: []string{"tickTime=2000"},
			failsOver: true, inflict: freezeHost},
		{name: "server-frozen", fault: "one of three servers freezes, with the active and a ZooKeeper follower", options: threeServers,
			failsOver: true, inflict: freezeServer(followerInUse)},
		{name: "server-frozen-with-leader", fault: "one of three servers freezes, with the active and ZooKeeper's leader", options: threeServers,
			zooKeeper: []string{"syncLimit=2"}, failsOver: true, inflict: freezeServer((*rig.Cluster).ZooKeeperLeader)},
		{name: "host-cut", fault: "the active and its ZKFC are cut off", options: network, failsOver: true,
			inflict: func(c *rig.Cluster, active *rig.Node, _ int) { c.Isolate(active, c.ZKFC(active)) }},
		{name: "journalnode-killed", fault: "a JournalNode is killed", inflict: ofJournalNode((*rig.Node).Kill)},
		{name: "journalnode-frozen", fault: "a JournalNode freezes", inflict: ofJournalNode((*rig.Node).Freeze)},
		{name: "journalnode-slow", fault: "a JournalNode is 200 ms away", options: network,
			inflict: func(c *rig.Cluster, _ *rig.Node, trial int) { c.Delay(c.JournalNodes()[trial%3], 200*time.Millisecond) }},
		{name: "standby-lost", fault: "the standby and its ZKFC are killed",
			inflict: func(c *rig.Cluster, _ *rig.Node, _ int) { c.KillAll(c.Standby(), c.ZKFC(c.Standby())) }},
		{name: "zookeeper-leader-killed", fault: "ZooKeeper's leader is killed", options: ensemble,
			inflict: func(c *rig.Cluster, _ *rig.Node, _ int) { c.ZooKeeperLeader().Kill() }},
		{name: "zookeeper-down", fault: "all of ZooKeeper is killed",
			inflict: func(c *rig.Cluster, _ *rig.Node, _ int) { c.ZooKeeper.Kill() }},
	}
}

func init() {
	for _, s := range stalls() {
		needs := []rig.Need{rig.ZooKeeper}
		if s.options.Disks {
			needs = append(needs, rig.Root)
		}
		register(rig.Scenario{
			Name: "stall-" + s.name, Story: fmt.Sprintf("Measures a syncing writer's longest stall in %d trials in which %s.", stallTrials, s.fault),
			Needs: needs, Benchmark: true, Limit: 15 * time.Minute, Run: s.measure,
		})
	}
	register(rig.Scenario{
		Name:  "stall-datanode-frozen",
		Story: fmt.Sprintf("Measures the longest stall of a syncing writer, and of a reader, in %d trials in which a DataNode that they use freezes.", stallTrials),
		Needs: []rig.Need{rig.ZooKeeper}, Benchmark: true, Limit: 15 * time.Minute,
		Run: measureFrozenDataNode,
	}, rig.Scenario{
		Name:  "load-causes-no-failover",
		Story: "Ten minutes of streams, small files and busy loops on every core cause no failover.",
		Needs: []rig.Need{rig.ZooKeeper}, Benchmark: true, Limit: 20 * time.Minute,
		Run: loadCausesNoFailover,
	})
}

func (s stall) measure(t *rig.T) {
	c := t.Cluster(s.options)
	if s.zooKeeper != nil {
		c.TuneZooKeeper(s.zooKeeper...)
	}
	if s.prepare != nil {
		s.prepare(t, c)
	}
	reader, dice := c.AddMount(), t.Dice(0)
	var during, healing []float64
	before := t.Failovers()
	for trial := range stallTrials {
		name := fmt.Sprint("trial-", trial)
		writer, old := t.StartWriter(c.Mount.Dir, name), c.Active()
		awaitSettledIn(t)
		t.Sleep(time.Duration(dice.IntN(300)) * time.Millisecond) // so that the fault meets every timer at any phase
		writer.TakeStall()
		s.inflict(c, old, trial)
		if s.failsOver {
			c.AwaitFailover(old)
		} else {
			t.Sleep(c.Config.HA.SessionTimeout.Duration) // the longest timeout
		}
		writer.AwaitProgress()
		during = append(during, writer.TakeStall().Seconds()*1000)
		t.Sleep(time.Second) // a fault that ends sooner is a false alarm, after which the long timeouts apply
		c.Heal()
		writer.AwaitProgress()
		healing = append(healing, writer.TakeStall().Seconds()*1000)
		t.Step("trial %d: %.0f ms, and %.0f ms while healing", trial+1, during[trial], healing[trial])

		t.Check("no-errors", writer.Stop())
		t.Check("durability", writer.Verify(reader.Dir))
		t.Must(os.Remove(c.Mount.Path(name)))
	}
	want := 0
	if s.failsOver {
		want = stallTrials
	}
	t.Expect("no-needless-failover", t.Failovers()-before == want, "there were %d failovers, not %d", t.Failovers()-before, want)
	measureStalls(t, "stall", during)
	t.Measure("worst stall while healing", slices.Max(healing), "ms")
}

func measureStalls(t *rig.T, what string, ms []float64) {
	slices.Sort(ms)
	t.Measure("median "+what, (ms[stallTrials/2-1]+ms[stallTrials/2])/2, "ms")
	t.Measure("worst "+what, slices.Max(ms), "ms")
}

// followerInUse is the follower whose loss costs most: the one that the standby's
// ZKFC has its session with, if that is a follower.
func followerInUse(c *rig.Cluster) *rig.Node {
	log, voters := c.ZKFC(c.Standby()).Log(), c.Nodes(rig.RoleZooKeeper)[:3]
	return slices.MaxFunc(rig.Without(voters, c.ZooKeeperLeader()), func(a, b *rig.Node) int {
		return strings.LastIndex(log, "server="+a.Address) - strings.LastIndex(log, "server="+b.Address)
	})
}

// measureFrozenDataNode mounts afresh for each trial, as a mount avoids a node that
// has lately been slow.
func measureFrozenDataNode(t *rig.T) {
	const size, step = 48 << 20, 64 << 10
	c := t.Cluster(rig.Options{})
	t.Must(rig.Pattern(1).WriteFile(c.Mount.Path("read"), size))
	mount, dice := c.AddMount(), t.Dice(0)
	var writing, reading []float64
	for trial := range stallTrials {
		name := fmt.Sprint("trial-", trial)
		writer := t.StartWriter(mount.Dir, name)
		t.Sleep(time.Duration(dice.IntN(300)) * time.Millisecond)
		writer.TakeStall()
		c.DataNodes()[trial%5].Freeze() // each has a column of every long write
		writer.AwaitProgress()
		writing = append(writing, writer.TakeStall().Seconds()*1000)
		t.Check("no-errors", writer.Stop())
		t.Check("durability", writer.Verify(c.Mount.Dir))
		t.Must(os.Remove(mount.Path(name)))
		mount.Stop()
		c.Heal()

		file, err := os.Open(mount.Path("read"))
		t.Must(err)
		var longest time.Duration
		for at, got := int64(0), make([]byte, step); at < size; at += step {
			if at == size/8 {
				holderOfColumn(t, c, "read", trial%3).Freeze()
			}
			began := time.Now()
			_, err := file.ReadAt(got, at)
			longest = max(longest, time.Since(began))
			t.Must(err)
			t.Expect("right-bytes", bytes.Equal(got, rig.Pattern(1).Bytes(at, step)), "wrong bytes at offset %d", at)
		}
		t.Must(file.Close())
		reading = append(reading, longest.Seconds()*1000)
		t.Step("trial %d: %.0f ms for the writer, and %.0f ms for the reader", trial+1, writing[trial], reading[trial])
		mount.Stop()
		c.Heal()
	}
	measureStalls(t, "stall of the writer", writing)
	measureStalls(t, "stall of the reader", reading)
}

// holderOfColumn is the DataNode with a column of the longest block of a file in the root.
func holderOfColumn(t *rig.T, c *rig.Cluster, name string, column int) *rig.Node {
	file, err := wire.Lookup.Call(t.Soon(), c.Service, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte(name)})
	t.Must(err)
	extents, err := wire.GetExtents.Call(t.Soon(), c.Service, &wire.ExtentsRequest{Inode: file.Inode})
	t.Must(err)
	longest := slices.MaxFunc(extents.Blocks, func(a, b *wire.Block) int { return cmp.Compare(a.Length, b.Length) })
	return c.Node(longest.Shards[column].Node)
}

// createMillion makes a thousand directories of a thousand empty files. It calls
// the NameNode directly, which is many times faster than a mount.
func createMillion(t *rig.T, c *rig.Cluster) {
	const workers, each = 125, 1000
	t.Step("creating a million files")
	var next atomic.Int64
	var waits []func()
	for range workers {
		waits = append(waits, t.Go(func() {
			for dir := next.Add(1); dir <= each; dir = next.Add(1) {
				createMany(t, c, fmt.Sprint("dir-", dir), each)
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
	t.Measure("inodes", float64(c.Report().Inodes), "")
	awaitCaughtUp(t, c, c.Standby())
}

func createMany(t *rig.T, c *rig.Cluster, dir string, files int) {
	session, err := wire.OpenSession.Call(t.Context(), c.Service, &wire.SessionInfo{})
	t.Must(err)
	var sequence uint64
	call := func() *wire.Call {
		sequence++
		return &wire.Call{Session: session.Session, Sequence: sequence, Floor: sequence}
	}
	parent, err := wire.Create.Call(t.Context(), c.Service, &wire.CreateRequest{Call: call(), Parent: uint64(ids.Root), Name: []byte(dir), Mode: 0o40755})
	t.Must(err)
	for i := range files {
		_, err := wire.Create.Call(t.Context(), c.Service, &wire.CreateRequest{Call: call(), Parent: parent.Attr.Inode, Name: fmt.Append(nil, "file-", i), Mode: 0o100644})
		t.Must(err)
	}
	_, err = wire.CloseSession.Call(t.Context(), c.Service, &wire.SessionRequest{Call: call()})
	t.Must(err)
}

func loadCausesNoFailover(t *rig.T) {
	c := t.Cluster(rig.Options{})
	epoch, end := c.Status(c.Active()).Epoch, time.Now().Add(10*time.Minute)
	var waits []func()
	repeat := func(work func()) {
		waits = append(waits, t.Go(func() {
			for time.Now().Before(end) {
				work()
			}
		}))
	}
	for i := range runtime.NumCPU() {
		mount := c.AddMount()
		t.StartShell("while :; do :; done")
		repeat(func() {
			path := mount.Path(fmt.Sprint("stream-", i))
			t.Must(rig.Pattern(i).WriteFile(path, 256<<20))
			t.Check("right-bytes", rig.Pattern(i).VerifyFile(path, 256<<20))
			t.Must(os.Remove(path))
		})
		repeat(func() {
			dir := mount.Path(fmt.Sprint("tree-", i))
			t.Must(os.Mkdir(dir, 0o755))
			for file := range 500 {
				began := time.Now()
				t.Must(rig.Pattern(file).WriteFile(fmt.Sprint(dir, "/", file), int64(file)*64))
				t.Called(began, file*64)
			}
			t.Must(os.RemoveAll(dir))
		})
	}
	for _, wait := range waits {
		wait()
	}
	now := c.Status(c.Active()).Epoch
	t.Expect("no-failover", now == epoch, "the epoch went from %d to %d", epoch, now)
	c.CheckSound()
}
