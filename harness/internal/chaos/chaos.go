// Package chaos runs recorded workloads from several mounts under overlapping
// random faults, and then judges the record.
//
// The faults stay within what the promises tolerate, so nothing acknowledged may
// be lost, and a call may fail only if its own mount was the victim. A call that
// failed may or may not have taken effect, and the checkers allow for both.
package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/config"
)

const (
	// MaxDuration bounds a run, whose history is checked in memory.
	MaxDuration = time.Hour
	// warmUp is the time without faults in which goroutines are counted.
	warmUp = time.Second
	// settleLimit is how long the cluster has to heal or to tidy up.
	settleLimit = 90 * time.Second
	// workDir is where the workloads work, so that a bare mount point fails their calls.
	workDir = "work"
)

// workload is one kind of use, by many workers at once.
type workload interface {
	// step does a little work.
	step(w *worker)
	// check runs once the faults have stopped, with a worker on a new mount.
	check(w *worker)
}

// Scenario is chaos with faults for so long.
func Scenario(duration time.Duration) rig.Scenario {
	return rig.Scenario{
		Name:  "chaos",
		Story: fmt.Sprintf("Three mounts work through %s of overlapping faults, and every call is checked.", duration),
		Limit: 2*duration + 10*time.Minute,
		Run:   func(t *rig.T) { run(t, duration) },
	}
}

func run(t *rig.T, duration time.Duration) {
	noDisks := rig.Root.Lacking()
	if noDisks != nil {
		t.LeaveOut("full disks, stalled disks and power cuts", noDisks)
	}
	if t.Election != config.ElectionZooKeeper {
		t.LeaveOut("ZooKeeper's faults", cmp.Or(rig.ZooKeeper.Lacking(), errors.New("the election is by file lock")))
	}
	const uncached = "--cache-time=0"
	c := t.Cluster(rig.Options{DataNodes: 6, Quick: true, Network: true, Disks: noDisks == nil, MountFlags: []string{uncached}})
	mounts := []*rig.Node{c.Mount, c.AddMount(uncached), c.AddMount()}
	empty := c.Stored()
	t.Must(os.Mkdir(c.Mount.Path(workDir), 0o755))
	h := newHistory(t)
	defer h.close()

	names := new(names)
	workloads := []workload{names, new(registers), new(appends), newFiles(mounts)}
	working, stop := context.WithCancel(t.Context())
	defer stop()
	var workers []func()
	for _, load := range workloads {
		for _, mount := range mounts {
			// A cached name may be a second old, so it is not linearizable.
			if load != workload(names) || mount != mounts[2] {
				w := &worker{history: h, mount: mount, dice: t.Dice(uint64(100 + len(workers)))}
				workers = append(workers, t.Go(func() { w.repeat(working, load) }))
			}
		}
	}
	t.Sleep(warmUp)
	busy := countGoroutines(c)

	(&nemesis{t: t, c: c, history: h, disks: noDisks == nil}).run(duration)
	t.Step("the faults have stopped")
	c.Heal()
	stop()
	for _, wait := range workers {
		wait()
	}

	c.CheckSound()
	t.Step("checking the history against what a new mount sees")
	judge := &worker{history: h, mount: c.AddMount(uncached)}
	for _, load := range workloads {
		load.check(judge)
	}
	t.Check("no-errors", h.unexcused())
	checkTidy(t, c, empty, busy)
}

func countGoroutines(c *rig.Cluster) map[*rig.Node]int {
	counts := map[*rig.Node]int{}
	for _, n := range rig.Without(c.Nodes(), c.ZooKeeper) {
		counts[n] = n.Goroutines()
	}
	return counts
}

// checkTidy deletes everything, and checks that all it took is given back.
func checkTidy(t *rig.T, c *rig.Cluster, empty int64, busy map[*rig.Node]int) {
	t.Step("deleting everything, and looking for leaks")
	t.Check("no-leaked-lease-or-lock", t.Eventually(settleLimit, c.NothingHeld))
	if t.Failed() {
		return // the data is evidence
	}
	t.Must(os.RemoveAll(filepath.Join(c.Mount.Dir, workDir)))
	t.Check("space", t.Eventually(settleLimit, func() error {
		// The allowance is for the DataNodes' own records.
		if stored, orphans := c.Stored(), c.Report().Orphans; stored > empty+64<<10 || orphans > 0 {
			return fmt.Errorf("with no file left, the DataNodes hold %d bytes, not %d, and there are %d orphans", stored, empty, orphans)
		}
		return nil
	}))
	for n, before := range busy {
		t.Check("no-leaked-goroutine", t.Eventually(settleLimit, func() error {
			// The allowance is for connections that the warm-up had no need of.
			if now := n.Goroutines(); now > before+40 {
				return fmt.Errorf("%s has %d goroutines when idle, and had %d when busy; their stacks are in its log", n.Name, now, before)
			}
			return nil
		}))
	}
}
