package scenario

import (
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "kill-active-during-write",
		Story: "The active NameNode is killed under a writer that syncs; the writer only pauses, and every byte reads back.",
		CI:    true, BothElections: true, AnyPolicy: true,
		Run: killActiveDuringWrite,
	})
}

func killActiveDuringWrite(t *rig.T) {
	c := t.Cluster(rig.Options{})
	writer := t.StartWriter(c.Mount.Dir, "file")
	t.Sleep(500 * time.Millisecond)

	victim := c.Active()
	victim.Kill()
	if t.Policy == config.PolicyStandalone {
		victim.Start()
	} else {
		c.AwaitFailover(victim)
	}
	writer.AwaitProgress()
	t.Sleep(500 * time.Millisecond)

	t.Check("no-errors", writer.Stop())
	t.Step("reading every byte through a new mount")
	t.Check("durability", writer.Verify(c.AddMount().Dir))
	c.Heal()
	c.CheckSound()
}
