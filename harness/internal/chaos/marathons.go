package chaos

import (
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/harness/internal/workload"
)

// Marathons are chaos's workloads and checkers under one fault, many times over.
func Marathons() []rig.Scenario {
	return []rig.Scenario{{
		Name: "thousand-failovers", Story: "Three mounts work through 1,000 failovers from crashes, freezes and cuts, and every call is checked.",
		Benchmark: true, Limit: time.Hour,
		Run: func(t *rig.T) { endure(t, rig.Options{Network: true}, func(n *nemesis) { n.failovers(1000) }) },
	}, {
		Name: "hundred-power-cuts", Story: "Three mounts work through 100 power cuts of every machine, and every call is checked.",
		Needs: []rig.Need{rig.Root}, Benchmark: true, Limit: time.Hour,
		Run: func(t *rig.T) { endure(t, rig.Options{Disks: true}, func(n *nemesis) { n.blackouts(100) }) },
	}}
}

func (n *nemesis) failovers(count int) {
	for dice := n.t.Dice(0); n.t.Failovers() < count; {
		n.t.Sleep(between(dice, 20*time.Millisecond, 200*time.Millisecond))
		active, from := n.c.Active(), n.t.Elapsed()
		host := []*rig.Node{active, n.c.ZKFC(active)}
		freeze := func(nodes ...*rig.Node) {
			for _, n := range nodes {
				n.Freeze()
			}
		}
		switch roll := dice.IntN(100); {
		case roll < 6:
			active.Freeze()
		case roll < 12:
			freeze(host...)
		case roll < 18:
			freeze(append(host, pick(dice, n.c.JournalNodes()), pick(dice, n.c.DataNodes()))...)
		case roll < 24:
			n.c.Isolate(host...)
		case roll < 30:
			n.c.Partition(host[:1], n.c.JournalNodes())
		case roll < 45:
			n.c.Steadfs("haadmin", "-failover", active.Name, n.c.Standby().Name).OK()
		case roll < 55:
			active.Stop()
		default:
			active.Kill()
		}
		n.c.AwaitFailover(active)
		n.t.Sleep(between(dice, 0, 100*time.Millisecond))
		n.c.Heal()
		n.record(workload.Ailment{Kind: "the loss", Node: active.Name, Role: active.Role, Total: true, From: from})
	}
}

func (n *nemesis) blackouts(count int) {
	dice := n.t.Dice(0)
	for range count {
		n.t.Sleep(between(dice, 200*time.Millisecond, 1500*time.Millisecond))
		n.blackout()
	}
}
