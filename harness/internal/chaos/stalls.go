package chaos

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/harness/internal/workload"
)

// totalFaults leave nothing of their victim to be heard.
var totalFaults = []string{"kill", "stop", "freeze", "isolate", "power-cut"}

// ailment describes the fault that has just befallen a node.
func (n *nemesis) ailment(victim *rig.Node, from time.Duration) workload.Ailment {
	a := workload.Ailment{Kind: n.t.FaultOf(victim), Node: victim.Name, Role: victim.Role, From: from}
	// A fault that damages a disk kills its node first.
	if a.Total = slices.Contains(totalFaults, a.Kind) || !victim.Alive(); victim.Role == rig.RoleZooKeeper {
		a.Role = workload.Election
	}
	return a
}

// record is for when an ailment's victim is well again.
func (n *nemesis) record(a workload.Ailment) {
	a.Until = n.t.Elapsed()
	n.load.Ail(a)
}

// flap breaks a NameNode's link to the JournalNodes a few times, each for about as
// long as it takes to be suspected.
func (l *lane) flap(n *rig.Node, dice *rand.Rand) (undo func()) {
	for range 3 {
		heal := l.c.Partition([]*rig.Node{n}, l.c.JournalNodes())
		l.t.Sleep(between(dice, 200*time.Millisecond, 700*time.Millisecond))
		heal()
		l.t.Sleep(between(dice, 0, 300*time.Millisecond))
	}
	return func() {}
}

// watchMachine records the times in which this computer could not run a sleeping
// goroutine and sync a byte, since no cluster on it can be blamed for those.
func watchMachine(t *rig.T, load *workload.Load) {
	const every, unusual = 100 * time.Millisecond, 250 * time.Millisecond
	file, err := os.Create(filepath.Join(t.Dir, "pulse"))
	t.Must(err)
	defer func() { _ = file.Close() }()
	for {
		from := t.Elapsed()
		t.Sleep(every)
		_, err := file.WriteAt([]byte{0}, 0)
		t.Must(errors.Join(err, file.Sync()))
		if until := t.Elapsed(); until-from > every+unusual {
			load.Ail(workload.Ailment{Kind: "the machine standing still", Role: workload.Machine, From: from, Until: until})
		}
	}
}

// explainStalls reports the long calls, and checks liveness.
func explainStalls(t *rig.T, c *rig.Cluster, load *workload.Load) {
	var epochs []time.Duration
	for _, term := range t.Terms() {
		epochs = append(epochs, time.Duration(term.At*float64(time.Second)))
	}
	t.Stalled(load.Explain(workload.TimingOf(c.Config, epochs)))
}
