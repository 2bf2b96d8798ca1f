package scenario

import (
	"fmt"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/rig"
)

// filled is a cluster with directories of a thousand files.
type filled struct {
	*rig.Cluster
	t      *rig.T
	client *vfs.Client
	files  int
	dirs   []vfs.Inode
}

const filesInDir = 1000

func (f *filled) measure(what string, value float64, unit string) {
	f.t.Measure(fmt.Sprintf("%s at %d files", what, f.files), value, unit)
}

func (f *filled) fill() {
	t := f.t
	f.dirs = make([]vfs.Inode, f.files/filesInDir)
	took := seconds(func() {
		shareOut(t, 200, 0, len(f.dirs), func(d int) {
			f.dirs[d] = makeNode(t, f.client, vfs.Root, d, 0o40755)
			for i := range filesInDir {
				makeNode(t, f.client, f.dirs[d], i, 0o100644)
			}
		})
	})
	f.measure("loading", float64(f.files)/took, "files/s")
	t.Expect("all-there", f.Report().Inodes > uint64(f.files), "there are %d inodes", f.Report().Inodes)
	f.measure("peak memory", mebibytes(t, f.Active(), "status", "VmHWM"), "MiB")
	awaitCaughtUp(t, f.Cluster, f.Standby())
}

func (f *filled) measureStalls() {
	writer := f.t.StartWriter(f.Mount.Dir, "stream")
	f.t.Sleep(f.Config.Journal.CheckpointEvery.Duration * 5 / 2)
	f.measure("longest stall across checkpoints", writer.TakeStall().Seconds()*1e3, "ms")
	f.measure("failover stall", medianOf(7, func(int) float64 {
		old := f.Active()
		writer.TakeStall()
		old.Kill()
		f.AwaitFailover(old)
		writer.AwaitProgress()
		defer f.Heal()
		return writer.TakeStall().Seconds() * 1e3
	}), "ms")
	f.t.Check("no-errors", writer.Stop())
}

// byTurns measures a call's median on each cluster. They take short turns, as a machine's
// speed drifts more in the half hour of filling than the calls differ.
func byTurns(clusters []*filled, what string, trials int, call func(f *filled, trial int)) {
	const turn = 200
	took := make([][]float64, len(clusters))
	for first := 0; first < trials; first += turn {
		for i, f := range clusters {
			for trial := range turn {
				took[i] = append(took[i], seconds(func() { call(f, first+trial) }))
			}
		}
	}
	for i, f := range clusters {
		f.measure(what, medianOf(len(took[i]), func(trial int) float64 { return took[i][trial] * 1e6 }), "µs")
	}
}

func scaleFiles(t *rig.T) {
	var clusters []*filled
	for _, files := range []int{100_000, 10_000_000} {
		c := t.Cluster(rig.Options{})
		client, hangUp := uncachedClient(t, c)
		defer hangUp()
		f := &filled{Cluster: c, t: t, client: client, files: files}
		f.fill()
		f.measureStalls()
		clusters = append(clusters, f)
	}
	dice := t.Dice(0)
	lookUp := func(f *filled, _ int) {
		_, err := f.client.Lookup(t.Context(), f.dirs[dice.IntN(len(f.dirs))], fmt.Sprint("name-", dice.IntN(filesInDir)))
		t.Must(err)
	}
	byTurns(clusters, "lookup just after the failovers", 20_000, lookUp) // the NameNodes are still reading their tables
	byTurns(clusters, "lookup of a random file", 300_000, lookUp)        // about a minute
	byTurns(clusters, "create in a random directory", 5000, func(f *filled, trial int) {
		makeNode(t, f.client, f.dirs[dice.IntN(len(f.dirs))], filesInDir+trial, 0o100644)
	})
	for _, f := range clusters {
		f.measure("peak memory after the lookups", mebibytes(t, f.Active(), "status", "VmHWM"), "MiB")
		f.KillAll(f.NameNodes()...)
		f.measure("restart", seconds(func() { f.Heal(); lookUp(f, 0) }), "s")
	}
}
