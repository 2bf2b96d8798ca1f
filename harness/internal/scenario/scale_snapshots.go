package scenario

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/bench"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name: "scale-snapshots", Story: "Measures a snapshot, a diff and a conversion at a million files.",
		Benchmark: true, Limit: time.Hour, Run: scaleSnapshots,
	}, rig.Scenario{
		Name: "cost-of-snapshots", Story: "Runs the benchmarks in turn in a volume with no history, and in one with undo and 100 snapshots.",
		Benchmark: true, Limit: time.Hour, Run: costOfSnapshots,
	})
}

func scaleSnapshots(t *rig.T) {
	const each = 1000
	c := t.Cluster(rig.Options{})
	client, hangUp := uncachedClient(t, c)
	defer hangUp()
	top := makeNode(t, client, vfs.Root, 0, 0o40755)
	shareOut(t, 200, 0, each, func(d int) {
		dir := makeNode(t, client, top, d, 0o40755)
		for i := range each {
			makeNode(t, client, dir, i, 0o100644)
		}
	})
	writer := t.StartWriter(c.Mount.Path("name-0"), "stream")
	stall := func(during string) {
		writer.AwaitProgress()
		t.Measure("longest write "+during, writer.TakeStall().Seconds()*1e3, "ms")
	}
	t.Measure("conversion", seconds(func() {
		_, err := vfs.Administer(t.Context(), client, wire.CreateVolume, &wire.VolumeRequest{Inode: uint64(top)})
		t.Must(err)
	}), "s")
	stall("during the conversion")
	t.Expect("all-there", viewVolume(c, "/name-0").Inodes > each*each, "the volume is %+v", viewVolume(c, "/name-0"))
	awaitCaughtUp(t, c, c.Standby())
	writer.TakeStall()
	t.Sleep(time.Second)
	stall("with no snapshot")
	var last *wire.SnapshotInfo
	took := make([]float64, 100)
	for i := range took {
		took[i] = 1e3 * seconds(func() {
			var err error
			last, err = vfs.Administer(t.Context(), client, wire.CreateSnapshot, &wire.SnapshotRequest{Inode: uint64(top), Name: fmt.Append(nil, i)})
			t.Must(err)
		})
		t.Sleep(10 * time.Millisecond)
	}
	stall("during 100 snapshots")
	slices.Sort(took)
	t.Measure("median snapshot", took[len(took)/2], "ms")
	t.Measure("slowest snapshot", took[len(took)-1], "ms")
	t.Check("no-errors", writer.Stop())
	t.Must(os.Remove(c.Mount.Path("name-0/name-7/name-7")))
	t.Measure("diff of two changes", 1e3*seconds(func() {
		diff, err := wire.Diff.Call(t.Soon(), c.Service, &wire.DiffRequest{From: last.Id})
		t.Expect("diff", len(diff.GetDifferences()) == 2, "the diff is %v: %v", diff, err)
	}), "ms")
}

// costOfSnapshots takes a new snapshot after each workload, so that the next finds all files in one.
func costOfSnapshots(t *rig.T) {
	const rounds = 15
	c := t.Cluster(rig.Options{})
	c.Steadfs("volume", "create", "/plain", "--undo", "0").OK()
	c.Steadfs("volume", "create", "/kept").OK()
	client, hangUp := uncachedClient(t, c)
	defer hangUp()
	kept, err := client.Lookup(t.Soon(), vfs.Root, "kept")
	t.Must(err)
	taken := 0
	snapshot := func() {
		taken++
		_, err := vfs.Administer(t.Soon(), client, wire.CreateSnapshot, &wire.SnapshotRequest{Inode: uint64(kept.Inode), Name: fmt.Append(nil, taken)})
		t.Must(err)
	}
	for range 100 {
		snapshot()
	}
	figures := map[[2]string][]float64{}
	for i := range 2 * rounds {
		volume := []string{"plain", "kept", "kept", "plain"}[i%4]
		t.Must(bench.Run(t.Context(), c.Mount.Path(volume), bench.Options{Scale: 0.1}, func(r bench.Result) {
			t.Expect("no-errors", r.Error == "", "%s: %s", r.Name, r.Error)
			if r.Unit == "s" {
				r.Value = 1 / r.Value
			}
			if figures[[2]string{volume, r.Name}] = append(figures[[2]string{volume, r.Name}], r.Value); volume == "kept" {
				snapshot()
			}
		}))
	}
	for _, name := range bench.Names() {
		median := func(volume string) float64 {
			return medianOf(rounds, func(i int) float64 { return figures[[2]string{volume, name}][i] })
		}
		t.Measure(name+" with snapshots", 100*median("kept")/median("plain"), "% of the speed without")
	}
}
