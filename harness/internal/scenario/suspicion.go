package scenario

import (
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// Suspicion by the journal: what it must notice, and what it must not mistake.
func init() {
	register(rig.Scenario{
		Name:  "silent-active",
		Story: "An active that most JournalNodes stop hearing is replaced long before its lock lapses; one that only a few have lost is not.",
		CI:    true, BothElections: true,
		Run: silentActive,
	}, rig.Scenario{
		Name:  "no-false-alarms",
		Story: "Latency, packet loss and a pause of every process cause no failover, and a link that flaps or fails one way at most one.",
		Run:   noFalseAlarms,
	})
}

// awaitSettledIn lets a new active's first second, in which it is not suspected, pass
// so far that it makes no silence longer.
func awaitSettledIn(t *rig.T) {
	if terms := t.Terms(); len(terms) > 0 {
		t.Sleep(time.Duration(terms[len(terms)-1].At*float64(time.Second)) + 600*time.Millisecond - t.Elapsed())
	}
}

func silentActive(t *rig.T) {
	// No lock lapses within the rig's patience.
	c := t.Cluster(rig.Options{Network: true, Configure: func(cfg *config.Config) { cfg.HA.SessionTimeout.Duration = time.Minute }})
	writer, active := t.StartWriter(c.Mount.Dir, "file"), c.Active()
	awaitSettledIn(t)
	heal := c.Partition([]*rig.Node{active}, c.JournalNodes()[:1])
	t.Sleep(time.Second)
	heal()
	t.Expect("no-false-alarm", t.Failovers() == 0, "one JournalNode deposed %s", active.Name)

	c.ZKFC(active).Freeze()
	active.Freeze()
	c.AwaitFailover(active)
	writer.AwaitProgress()
	c.Heal()
	finishWriter(t, c, writer)
}

func noFalseAlarms(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true})
	writer, journal := t.StartWriter(c.Mount.Dir, "file"), c.JournalNodes()
	causes := func(most int, what string, fault func(active []*rig.Node)) {
		awaitSettledIn(t)
		before := t.Failovers()
		fault([]*rig.Node{c.Active()})
		c.Heal()
		t.Sleep(time.Second) // for an alarm that the healing sets off
		writer.AwaitProgress()
		failovers := t.Failovers() - before
		t.Measure("failovers from "+what, float64(failovers), "")
		t.Expect("no-false-alarm", failovers <= most, "%s caused %d failovers", what, failovers)
	}
	const lasts, latency = 5 * time.Second, 200 * time.Millisecond
	flap := func(cut func() (heal func())) {
		for range 6 {
			heal := cut()
			t.Sleep(600 * time.Millisecond)
			heal()
			t.Sleep(400 * time.Millisecond)
		}
	}
	causes(0, "latency at the active", func(active []*rig.Node) { c.Delay(active[0], latency); t.Sleep(lasts) })
	causes(0, "latency everywhere", func([]*rig.Node) { c.DelayLinks(c.Nodes(), c.Nodes(), latency); t.Sleep(lasts) })
	causes(0, "packet loss", func([]*rig.Node) { c.LosePackets(50); t.Sleep(3 * lasts) })
	causes(0, "pauses of every process", func([]*rig.Node) {
		for _, pause := range []time.Duration{500 * time.Millisecond, time.Second, 1500 * time.Millisecond} {
			for _, n := range c.Nodes() {
				n.Freeze()
			}
			t.Sleep(pause)
			c.Heal()
			t.Sleep(time.Second)
		}
	})
	causes(0, "a standby's flapping link", func([]*rig.Node) { flap(func() func() { return c.Isolate(c.Standby()) }) })
	causes(0, "the journal's flapping link", func([]*rig.Node) { flap(func() func() { return c.Isolate(journal...) }) })
	causes(1, "the active's flapping link", func(active []*rig.Node) { flap(func() func() { return c.Partition(active, journal) }) })
	causes(1, "a link that fails outwards", func(active []*rig.Node) { c.Block(active, journal); t.Sleep(lasts) })
	causes(1, "a link that fails inwards", func(active []*rig.Node) { c.Block(journal, active); t.Sleep(lasts) })
	finishWriter(t, c, writer)
}
