package scenario

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(rig.Scenario{
		Name:  "journal-disks-full",
		Story: "Another program keeps every JournalNode's disk full; reads, removals, restarts and a failover go on, other changes get ENOSPC, and all resumes when room returns.",
		Needs: []rig.Need{rig.Root},
		Run:   journalDisksFull,
	})
}

func journalDisksFull(t *rig.T) {
	// Each removal takes a sector or more, so these go round the three segments of 256 KiB and beyond.
	const files = 2400
	c := t.Cluster(rig.Options{Disks: true, Configure: func(cfg *config.Config) { cfg.Journal.Keep = 2 << 20 }})
	jn, name := c.JournalNodes(), func(i int) string { return c.Mount.Path(fmt.Sprint("f", i)) }
	writer := t.StartWriter(c.Mount.Dir, "kept")
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())
	t.Must(os.WriteFile(c.Mount.Path("cut"), make([]byte, 1<<20), 0o644))
	for i := range files {
		t.Must(os.Link(c.Mount.Path("cut"), name(i)))
	}

	// The other program takes whatever the journal gives back.
	fill := func() {
		for _, n := range jn {
			n.FillDisk()
		}
	}
	refused := func() {
		t.Check("refused", t.Eventually(rig.Patience, func() error {
			fill()
			if err := os.Mkdir(c.Mount.Path("new"), 0o755); !errors.Is(err, syscall.ENOSPC) {
				return fmt.Errorf("mkdir: %w", errors.Join(err, os.Remove(c.Mount.Path("new")), errors.New("no ENOSPC")))
			}
			return nil
		}))
	}
	remove := func(from, to int) {
		for i := from; i < to; i++ {
			if t.Check("removals-go-on", os.Remove(name(i))); i%200 == 0 {
				fill()
			}
		}
	}
	old := c.Active()
	epoch := c.Status(old).Epoch
	refused()
	remove(0, files/2)
	t.Expect("no-new-epoch", c.Status(old).Epoch == epoch, "the epoch went from %d to %d", epoch, c.Status(old).Epoch)

	c.KillAll(append(jn, old)...)
	fill()
	for _, n := range jn {
		n.Start()
	}
	c.AwaitFailover(old)
	remove(files/2, files) // with the standby down
	t.Check("removals-go-on", os.Truncate(c.Mount.Path("cut"), 0))
	t.Check("reads-go-on", writer.Verify(c.AddMount().Dir))
	refused()
	t.Check("status-says-why", t.Eventually(rig.Patience, func() error {
		if fill(); !c.Status(jn[0]).JournalFull {
			return fmt.Errorf("%s reports %v", jn[0].Name, c.Status(jn[0]))
		}
		return nil
	}))
	awaitStatusText(t, c, "is full")

	c.Heal()
	t.Check("recovers", t.Eventually(rig.Patience, func() error { return os.Mkdir(c.Mount.Path("new"), 0o755) }))
	c.CheckSound()
}
