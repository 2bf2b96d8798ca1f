package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

// What can befall JournalNodes, each under a writer.
func init() {
	register(rig.Scenario{
		Name:  "journalnode-mends",
		Story: "A JournalNode is away, torn, damaged, wiped and moved in turn; each time it is mended with no failover, and then carries a majority.",
		Run:   journalNodeMends,
	}, rig.Scenario{
		Name:  "five-journalnodes",
		Story: "Of five JournalNodes two may go, even across a failover; with three gone calls wait, and resume when one returns.",
		Run:   fiveJournalNodes,
	}, rig.Scenario{
		Name:  "journal-majority-lost",
		Story: "Two of three JournalNodes are lost for longer than a lease lasts; calls wait, status says why, and the writer resumes.",
		Run:   journalMajorityLost,
	}, rig.Scenario{
		Name:  "lagging-frozen-and-killed",
		Story: "One JournalNode lags far behind, another freezes and the active is killed; nothing acknowledged is lost.",
		Run:   laggingFrozenAndKilled,
	}, rig.Scenario{
		Name:  "kill-all-journalnodes",
		Story: "All JournalNodes are killed mid-write and restarted in each order, with and without the active.",
		Run:   killAllJournalNodes,
	})
}

// finishWriter is the end of most stories of failover.
func finishWriter(t *rig.T, c *rig.Cluster, writer *rig.Writer) {
	writer.AwaitProgress()
	t.Check("no-errors", writer.Stop())
	c.Heal()
	t.Check("durability", writer.Verify(c.AddMount().Dir))
	c.CheckSound()
}

// expectPause checks that nothing is acknowledged for a time, bar one call whose
// answer was on its way, and that nothing fails.
func expectPause(t *rig.T, writer *rig.Writer, d time.Duration) {
	before, _ := writer.Syncs()
	t.Sleep(d)
	after, err := writer.Syncs()
	t.Check("no-errors", err)
	t.Expect("calls-wait", after <= before+1, "%d writes were acknowledged while none could commit", after-before)
}

// awaitStatusText waits for `steadfs status` to say something.
func awaitStatusText(t *rig.T, c *rig.Cluster, text string) {
	t.Check("status-says-why", t.Eventually(rig.Patience, func() error {
		if said := c.Steadfs("status").Stdout; !strings.Contains(said, text) {
			return fmt.Errorf("status does not say %q:\n%s", text, said)
		}
		return nil
	}))
}

func awaitCaughtUp(t *rig.T, c *rig.Cluster, n *rig.Node) {
	goal := c.Status(c.Active()).Txid
	t.Await(n.Name+" to catch up", func() bool {
		s := c.Status(n)
		return s.Ready && s.Problem == "" && s.Txid >= goal
	})
}

// newestSegment returns the path and content of a JournalNode's last segment.
func newestSegment(t *rig.T, n *rig.Node) (string, []byte) {
	paths, err := filepath.Glob(n.Path("segment-*"))
	t.Must(err)
	path := slices.Max(paths)
	content, err := os.ReadFile(path)
	t.Must(err)
	return path, content
}

func journalNodeMends(t *rig.T) {
	c := t.Cluster(rig.Options{})
	writer := t.StartWriter(c.Mount.Dir, "file")
	for i, fault := range []struct {
		inflict func(*rig.Node)
		// logged shows that the node met the fault.
		logged string
	}{
		{func(*rig.Node) {}, "opened the log"},
		{func(n *rig.Node) {
			path, content := newestSegment(t, n)
			content[len(content)-1] ^= 1 // as if only the last sector of a batch had been written
			t.Fault("torn-tail", n.Name)()
			t.Must(os.WriteFile(path, content, 0o600))
		}, "condition=TORN"},
		{func(n *rig.Node) {
			path, content := newestSegment(t, n)
			content[512+40] ^= 1 // in its first record
			t.Fault("flipped-bits", n.Name)()
			t.Must(os.WriteFile(path, content, 0o600))
		}, "condition=LOST"},
		{(*rig.Node).WipeDisk, "condition=BLANK"},
		{c.MoveJournalNode, "condition=WHOLE"},
		{func(n *rig.Node) { n.WipeDisk(); c.MoveJournalNode(n) }, "condition=BLANK"},
	} {
		// Each victim's absence leaves the last victim in the only majority.
		n := c.JournalNodes()[i%3]
		n.Kill()
		fault.inflict(n)
		writer.AwaitProgress()
		before := len(n.Log())
		n.Start()
		awaitCaughtUp(t, c, n)
		t.Expect("fault-noticed", strings.Contains(n.Log()[before:], fault.logged), "%s did not log %q", n.Name, fault.logged)
	}
	t.Expect("no-failover", t.Failovers() == 0, "there were %d failovers", t.Failovers())
	c.KillAll(c.JournalNodes()[0], c.Active()) // the standby must have followed the moves too
	finishWriter(t, c, writer)
}

func fiveJournalNodes(t *rig.T) {
	c := t.Cluster(rig.Options{JournalNodes: 5})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	jn[0].Freeze()
	jn[1].WipeDisk()
	writer.AwaitProgress()
	old := c.Active()
	old.Kill()
	c.AwaitFailover(old)
	writer.AwaitProgress()

	jn[2].Kill()
	jn[1].Start() // it is blank, so it must not make the third
	expectPause(t, writer, 2*time.Second)
	jn[0].Thaw()
	awaitCaughtUp(t, c, jn[1])
	c.KillAll(jn[2], jn[3])
	finishWriter(t, c, writer)
}

func journalMajorityLost(t *rig.T) {
	c := t.Cluster(rig.Options{Quick: true})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	jn[0].Kill()
	jn[1].Freeze()
	awaitStatusText(t, c, "no majority of JournalNodes")
	expectPause(t, writer, c.Config.Leases.HardLimit.Duration+time.Second)
	jn[0].Start()
	finishWriter(t, c, writer)
}

func laggingFrozenAndKilled(t *rig.T) {
	c := t.Cluster(rig.Options{Network: true})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	old, standby := c.Active(), c.Standby()
	c.Partition([]*rig.Node{old}, jn[:1])
	// The standby lags too, so that only the third JournalNode has every record.
	rejoin := c.Partition([]*rig.Node{standby}, jn[1:])
	for range 5 {
		writer.AwaitProgress()
	}
	c.KillAll(old)
	jn[1].Freeze()
	lagging, leading := c.Status(jn[0]).Txid, c.Status(jn[2]).Txid
	t.Expect("lagging", lagging+100 < leading, "%s has txid %d and %s %d", jn[0].Name, lagging, jn[2].Name, leading)
	rejoin()
	c.AwaitFailover(old)
	finishWriter(t, c, writer)
}

func killAllJournalNodes(t *rig.T) {
	c := t.Cluster(rig.Options{})
	jn, writer := c.JournalNodes(), t.StartWriter(c.Mount.Dir, "file")
	for _, withActive := range []bool{false, true} {
		for _, order := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			victims := slices.Clone(jn)
			if withActive {
				victims = append(victims, c.Active())
			}
			c.KillAll(victims...)
			first, second := jn[order[0]], jn[order[1]]
			first.Start()
			expectPause(t, writer, 300*time.Millisecond)
			second.Start()
			t.Await("two JournalNodes to open", func() bool { return c.Status(first).Ready && c.Status(second).Ready })
			// A kill can tear a batch, and a takeover then needs the third node.
			if torn := c.Status(first).Problem != "" || c.Status(second).Problem != ""; !torn {
				writer.AwaitProgress()
			}
			c.Heal()
			writer.AwaitProgress()
		}
	}
	finishWriter(t, c, writer)
}
