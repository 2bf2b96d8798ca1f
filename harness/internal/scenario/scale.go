package scenario

import (
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

func init() {
	for _, s := range []rig.Scenario{
		{Name: "scale-files", Story: "Measures memory, latency, failover, restart and checkpoints at 100,000 files and at 10 million.", Run: scaleFiles},
		{Name: "scale-directory", Story: "Measures filling and listing a directory of 100,000 entries and of a million.", Run: scaleDirectory},
		{Name: "scale-big-file", Story: "Measures writing and reading a file of 2 GiB and of 20 GiB.", Run: scaleBigFile},
		{Name: "scale-writers", Story: "Measures the mount's memory under 100 writers and slow DataNodes.", Run: scaleWriters},
		{Name: "scale-reports", Story: "Measures the longest call while 200 simulated DataNodes report 5 million shards and 1,000 sessions renew.", Run: scaleReports},
		{Name: "scale-idle", Story: "Measures the processor time and memory of an idle cluster.", Run: scaleIdle},
	} {
		s.Benchmark, s.Limit = true, 2*time.Hour
		register(s)
	}
}

// shareOut has some workers call do with each number from first up to end.
func shareOut(t *rig.T, workers, first, end int, do func(i int)) {
	var taken atomic.Int64
	var waits []func()
	for range workers {
		waits = append(waits, t.Go(func() {
			for i := first + int(taken.Add(1)) - 1; i < end; i = first + int(taken.Add(1)) - 1 {
				do(i)
			}
		}))
	}
	for _, wait := range waits {
		wait()
	}
}

func seconds(work func()) float64 {
	began := time.Now()
	work()
	return time.Since(began).Seconds()
}

func medianOf(trials int, measure func(trial int) float64) float64 {
	all := make([]float64, trials)
	for i := range all {
		all[i] = measure(i)
	}
	slices.Sort(all)
	return all[trials/2]
}

// mebibytes reads a figure, such as VmHWM, from a process's file in /proc.
func mebibytes(t *rig.T, n *rig.Node, file, field string) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", n.Pid(), file))
	t.Must(err)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	var kibibytes float64
	_, err = fmt.Sscan(rest, &kibibytes)
	t.Must(err)
	return kibibytes / 1024
}

func uncachedClient(t *rig.T, c *rig.Cluster) (client *vfs.Client, hangUp func()) {
	env := daemon.Env{Config: c.Config, Network: rpc.TCP{}, Log: slog.New(slog.DiscardHandler)}
	client, err := vfs.Connect(t.Soon(), env, vfs.Options{Uncached: true})
	t.Must(err)
	return client, func() { _ = client.Close() } // it has no file open
}

func makeNode(t *rig.T, client *vfs.Client, dir vfs.Inode, number int, mode uint32) vfs.Inode {
	attr, err := client.Make(t.Context(), dir, fmt.Sprint("name-", number), vfs.Node{Mode: mode})
	t.Must(err)
	return attr.Inode
}

func scaleDirectory(t *rig.T) {
	c := t.Cluster(rig.Options{})
	client, hangUp := uncachedClient(t, c)
	defer hangUp()
	for _, entries := range []int{100_000, 1_000_000} {
		dir := makeNode(t, client, vfs.Root, entries, 0o40755)
		took := seconds(func() { shareOut(t, 200, 0, entries, func(i int) { makeNode(t, client, dir, i, 0o100644) }) })
		t.Measure(fmt.Sprintf("filling %d entries", entries), took, "s")
		t.Measure(fmt.Sprintf("listing %d entries", entries), seconds(func() {
			listed, err := os.ReadDir(c.Mount.Path(fmt.Sprint("name-", entries)))
			t.Expect("all-there", len(listed) == entries, "%d are listed: %v", len(listed), err)
		}), "s")
	}
	t.Measure("the mount's peak memory", mebibytes(t, c.Mount, "status", "VmHWM"), "MiB")
}

func scaleBigFile(t *rig.T) {
	c := t.Cluster(rig.Options{})
	for _, gibibytes := range []int64{2, 20} {
		path, pattern := c.Mount.Path(fmt.Sprint(gibibytes)), rig.Pattern(gibibytes)
		t.Measure(fmt.Sprintf("writing %d GiB", gibibytes), seconds(func() { t.Must(pattern.WriteFile(path, gibibytes<<30)) }), "s")
		t.Measure(fmt.Sprintf("reading %d GiB", gibibytes), seconds(func() { t.Check("right-bytes", pattern.VerifyFile(path, gibibytes<<30)) }), "s")
		t.Must(os.Remove(path))
	}
}

func scaleWriters(t *rig.T) {
	const writers, size = 100, 16 << 20
	c := t.Cluster(rig.Options{Network: true})
	c.DelayLinks(c.DataNodes(), []*rig.Node{c.Mount}, 50*time.Millisecond)
	shareOut(t, writers, 0, writers, func(i int) { t.Must(rig.Pattern(i).WriteFile(c.Mount.Path(fmt.Sprint(i)), size)) })
	t.Measure("the mount's peak memory", mebibytes(t, c.Mount, "status", "VmHWM"), "MiB")
	c.Heal()
	for i := range writers {
		t.Check("right-bytes", rig.Pattern(i).VerifyFile(c.Mount.Path(fmt.Sprint(i)), size))
	}
}

func scaleIdle(t *rig.T) {
	const window = 20 * time.Second
	c := t.Cluster(rig.Options{})
	nodes := rig.Without(c.Nodes(), c.ZooKeeper)
	busy := func() (total time.Duration) {
		for _, n := range nodes {
			total += n.ProcessorTime()
		}
		return total
	}
	t.Sleep(2 * time.Second) // past the start
	before := busy()
	t.Sleep(window)
	t.Measure("processor time", 100*(busy()-before).Seconds()/window.Seconds(), "% of a core")
	var memory float64
	for _, n := range nodes {
		memory += mebibytes(t, n, "smaps_rollup", "Pss") // the binary's pages count once
	}
	t.Measure("memory", memory, "MiB")
	t.Check("ready", c.Ready())
}
