package chaos

import (
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// Marathons are chaos's workloads and checkers under one fault, many times over.
func Marathons() []rig.Scenario {
	return []rig.Scenario{{
		Name: "thousand-failovers", Story: "Three mounts work through 1,000 failovers, and every call is checked.",
		Benchmark: true, Limit: time.Hour,
		Run: func(t *rig.T) { endure(t, rig.Options{}, func(n *nemesis) { n.failovers(1000) }) },
	}, {
		Name: "hundred-power-cuts", Story: "Three mounts work through 100 power cuts of every machine, and every call is checked.",
		Needs: []rig.Need{rig.Root}, Benchmark: true, Limit: time.Hour,
		Run: func(t *rig.T) { endure(t, rig.Options{Disks: true}, func(n *nemesis) { n.blackouts(100) }) },
	}}
}

func (n *nemesis) failovers(count int) {
	for dice := n.t.Dice(0); n.t.Failovers() < count; {
		n.t.Sleep(between(dice, 20*time.Millisecond, 200*time.Millisecond))
		active := n.c.Active()
		switch roll := dice.IntN(100); {
		case roll < 2:
			active.Freeze()
		case roll < 10:
			n.c.Steadfs("haadmin", "-failover", active.Name, n.c.Standby().Name).OK()
		case roll < 20:
			active.Stop()
		default:
			active.Kill()
		}
		n.c.AwaitFailover(active)
		n.c.Heal()
	}
}

func (n *nemesis) blackouts(count int) {
	dice := n.t.Dice(0)
	for range count {
		n.t.Sleep(between(dice, 200*time.Millisecond, 1500*time.Millisecond))
		n.blackout()
	}
}
