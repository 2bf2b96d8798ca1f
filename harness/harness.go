// Package harness tests SteadFS's promises on real processes and real mounts.
//
// A run starts its own cluster on loopback, in a directory of its own, and
// leaves no process or mount however it ends. A check that cannot reach a
// verdict fails. A seed fixes a run's choices, but not the kernel's timing.
package harness

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/chaos"
	"github.com/steadfs/steadfs/harness/internal/netfault"
	"github.com/steadfs/steadfs/harness/internal/report"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/harness/internal/scenario"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
)

type (
	// Scenario is a story to run.
	Scenario = rig.Scenario
	// Settings are what the user chooses about a run.
	Settings = rig.Settings
	// Result is the outcome of a run.
	Result = report.Result
)

// ErrLacking marks the error of a run that needs what this machine lacks.
var ErrLacking = rig.ErrLacking

// Scenarios lists the stories by name.
func Scenarios() []Scenario { return scenario.All() }

// Find returns the scenario with this name.
func Find(name string) (Scenario, error) {
	all := Scenarios()
	i := slices.IndexFunc(all, func(s Scenario) bool { return s.Name == name })
	if i < 0 {
		return Scenario{}, fmt.Errorf("there is no scenario %q: 'steadfs harness list' names them", name)
	}
	return all[i], nil
}

// Chaos is the scenario that injects random faults for so long.
func Chaos(duration time.Duration) (Scenario, error) {
	if duration < time.Second || duration > chaos.MaxDuration {
		return Scenario{}, fmt.Errorf("a duration of %s is out of range: use 1s to %s, and more seeds for longer", duration, chaos.MaxDuration)
	}
	return chaos.Scenario(duration), nil
}

// HasZooKeeper reports whether runs can elect through ZooKeeper here.
func HasZooKeeper() bool { return rig.ZooKeeper.Lacking() == nil }

// Run performs a scenario and writes its report. The error is for a run that
// could not start or be cleared away; what the scenario found is in the result.
func Run(ctx context.Context, s Scenario, o Settings) (*Result, error) { return rig.Run(ctx, s, o) }

// Helper is what `steadfs harness helper DIR` must call: the process that starts
// the others of the run in dir, and clears them away.
func Helper(dir string, orders io.Reader, notices io.Writer) error {
	return rig.Helper(dir, orders, notices)
}

// Network is what `steadfs harness plugged SWITCH NODE COMMAND...` must give its
// command: the network as that node sees it, through the switch at that address.
func Network(switchAddress, node string) rpc.Network { return netfault.Network(switchAddress, node) }

// Flood is what `steadfs harness flood CONFIG KIND` must call: a client that floods a run's NameNode until ctx ends.
func Flood(ctx context.Context, configFile, kind string, out io.Writer) error {
	return scenario.Flood(ctx, configFile, kind, out)
}
