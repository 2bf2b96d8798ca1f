// Package chaos runs the workloads on real mounts under overlapping random
// faults, which stay within what the promises tolerate.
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
	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/cluster/config"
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

// Scenario is chaos with faults for so long.
func Scenario(duration time.Duration) rig.Scenario {
	return rig.Scenario{
		Name:      "chaos",
		Story:     fmt.Sprintf("Three mounts, one with write-behind, work through %s of overlapping faults, and every call is checked.", duration),
		AnyPolicy: true,
		Limit:     2*duration + 10*time.Minute,
		Run:       func(t *rig.T) { run(t, duration) },
	}
}

func run(t *rig.T, duration time.Duration) {
	noDisks := rig.Root.Lacking()
	if noDisks != nil {
		t.LeaveOut("full disks, stalled disks and power cuts", noDisks)
	}
	if t.Election != config.ElectionZooKeeper {
		t.LeaveOut("ZooKeeper's faults", cmp.Or(rig.ZooKeeper.Lacking(), errors.New("the run does not elect through it")))
	}
	endure(t, rig.Options{Network: true, Disks: noDisks == nil}, func(n *nemesis) { n.run(duration) })
}

// endure keeps the workloads going through some faults, and runs every checker.
func endure(t *rig.T, o rig.Options, faults func(*nemesis)) {
	o.DataNodes, o.Quick = 6, true
	c := t.Cluster(o)
	mounts := []*workload.Mount{workOn(c.Mount), workOn(c.AddMount()), workOn(c.AddMount("--write-behind"))}
	mounts[2].WriteBehind = true
	empty := c.Stored()
	t.Must(os.Mkdir(c.Mount.Path(workDir), 0o755))
	// The pace leaves the cluster processor time in which to heal.
	load := workload.Start(t, mounts, workload.Options{Pace: 10 * time.Millisecond, Shelf: 20, LargestFile: 4 << 20, Dir: t.Dir})
	defer func() { _ = load.Save() }() // the verdict does not rest on the file
	t.Go(func() { watchMachine(t, load) })
	volumes, tenant, claims, unseen := startVolumes(t, c), startTenant(t, c), startClaims(t, c), startUnseen(t, c)
	t.Sleep(warmUp)
	busy := countGoroutines(c)

	backups := &backups{t: t, c: c}
	faulty, stop := context.WithCancel(t.Context())
	awaitVolumes, awaitTenant := t.Go(func() { volumes.run(faulty) }), t.Go(func() { tenant.run(faulty) })
	awaitClaims, awaitUnseen := t.Go(func() { claims.run(faulty) }), t.Go(func() { unseen.run(faulty) })
	faults(&nemesis{t: t, c: c, load: load, disks: o.Disks, backups: backups})
	stop()
	t.Step("the faults have stopped")
	c.Heal()
	t.Check("holds", backups.take()) // the one to keep, if the faults failed every other
	load.Stop()                      // first, as reading a long run's snapshots beside it would take many minutes
	awaitVolumes()
	awaitTenant()
	awaitClaims()
	awaitUnseen()
	unseen.finish()
	claims.finish()
	tenant.finish()
	volumes.finish()
	explainStalls(t, c, load)

	c.CheckSound()
	t.Step("checking the history against what a new mount sees")
	load.Judge(workOn(c.AddMount()))
	checkTidy(t, c, backups, empty, busy)
}

func countGoroutines(c *rig.Cluster) map[*rig.Node]int {
	counts := map[*rig.Node]int{}
	for _, n := range rig.Without(c.Nodes(), c.ZooKeeper) {
		counts[n] = n.Goroutines()
	}
	// A standby may end as the active, which has more to do.
	active := counts[c.Active()]
	for _, n := range c.NameNodes() {
		counts[n] = max(counts[n], active)
	}
	return counts
}

// checkTidy deletes everything, and checks that all it took is given back.
func checkTidy(t *rig.T, c *rig.Cluster, backups *backups, empty int64, busy map[*rig.Node]int) {
	t.Step("deleting everything, and looking for leaks")
	t.Check("no-leaked-lease-or-lock", t.Eventually(settleLimit, c.NothingHeld))
	if t.Failed() {
		return // the data is evidence
	}
	t.Must(os.RemoveAll(filepath.Join(c.Mount.Dir, workDir)))
	if backups.check(); t.Failed() {
		return
	}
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
