package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// totalFaults leave nothing of their victim to be heard.
var totalFaults = []string{"kill", "kill at a write", "power cut", "isolate", "freeze", "silence"}

// ail returns what records a fault, once its victims are well again.
func (n *nemesis) ail(kind string, victims []*node) (over func()) {
	from := n.Elapsed()
	return func() {
		a := workload.Ailment{Kind: kind, Total: slices.Contains(totalFaults, kind), From: from, Until: n.Elapsed()}
		if kind == "blackout" || kind == "roll back" {
			a.Node, a.Role = "the cluster", workload.Everything
			n.load.Ail(a)
			return
		}
		for _, v := range victims {
			a.Node, a.Role = v.host, v.role
			n.load.Ail(a)
		}
	}
}

// silence cuts off the active's host, for about as long as it takes to be suspected.
func (n *nemesis) silence(active *node, dice *rand.Rand) {
	defer n.announce("silence", active, n.zkfc(active))()
	defer n.split(active, n.zkfc(active))()
	n.Sleep(between(dice, 300*time.Millisecond, 900*time.Millisecond))
}

// flap breaks the active's link to the JournalNodes again and again.
func (n *nemesis) flap(active *node, dice *rand.Rand) {
	defer n.announce("flap", active)()
	for range 5 {
		mend := n.block([]*node{active}, n.of(config.RoleJournalNode))
		n.Sleep(between(dice, 200*time.Millisecond, 700*time.Millisecond))
		mend()
		n.Sleep(between(dice, 0, 300*time.Millisecond))
	}
}

// explainStalls logs the long calls, and checks liveness.
func (c *cluster) explainStalls() {
	var epochs []time.Duration
	c.note(func(*Result) { epochs = c.epochs })
	for _, s := range c.history.Explain(workload.TimingOf(c.config, epochs)) {
		c.log.Info("a long stall", "call", s.String())
	}
}
