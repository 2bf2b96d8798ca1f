package journal_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/memdisk"
	"github.com/steadfs/steadfs/journal"
)

// seating is the config under a roster of so many voters, and then so many learners.
func (c *cluster) seating(number uint64, voters, learners int) *config.Config {
	r := &wire.Roster{Version: 1, Policy: config.PolicyReplicated, VotersNumber: number}
	for i := range voters + learners {
		r.Members = append(r.Members, &wire.Member{Name: host(i), Role: config.RoleJournalNode, Address: host(i) + ":1", Dirs: []string{dir}, Voter: i < voters})
	}
	return c.config.Under(r)
}

// startLearner starts a blank node, under a config that lists it.
func (c *cluster) startLearner(cfg *config.Config) {
	i, usual := len(c.disks), c.config
	c.disks, c.stops, c.config = append(c.disks, memdisk.New()), append(c.stops, nil), cfg
	c.start(i)
	c.Cleanup(func() { c.stop(i) })
	c.config = usual
}

func (c *cluster) reseat(q *journal.Quorum, w *journal.Writer, cfg *config.Config) *journal.Writer {
	c.Helper()
	c.must(q.SetNodes(cfg))
	time.Sleep(time.Second)
	c.wantError(w.Err(), journal.ErrRenew)
	return c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()})
}

// grow adds a voter as a NameNode does.
func (c *cluster) grow(q *journal.Quorum, w *journal.Writer) *journal.Writer {
	voters, number := w.Voters()
	count := len(voters.Names())
	c.startLearner(c.seating(number, count, 1))
	w = c.reseat(q, w, c.seating(number, count, 1))
	c.await("the learner is in step", func() bool { return slices.Contains(w.InStep(c.briefly()), ids.Node(host(count))) })
	return c.reseat(q, w, c.seating(number+1, count+1, 0))
}

func TestALearnerCountsTowardsNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.startLearner(c.seating(0, 3, 1))
		c.startLearner(c.seating(0, 3, 2))
		w = c.reseat(q, w, c.seating(0, 3, 2))
		c.commit(w, "one")
		if got := w.InStep(c.briefly()); len(got) != 5 {
			c.Fatalf("in step are %v", got)
		}
		c.stop(0, 1)
		c.wantUncommitted(w, "on a voter and two learners")
		c.wantError(w.Confirm(c.briefly()), context.DeadlineExceeded)
	})
}

func TestAMajorityOfAnOldSetRefusesItsWriter(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.grow(q, c.grow(q, c.lead(q, journal.LeadOptions{})))
		// j0 and j1 are a majority of the first set, and the other three of the last.
		c.net.Partition("a", host(0))
		c.net.Partition("a", host(1))
		c.net.Partition("stale", host(2))
		c.commit(w, "on the other three")
		c.wantNoTakeover("stale")

		c.net.Heal()
		stale := c.connect("stale too")
		time.Sleep(time.Second)
		c.must(stale.SetNodes(c.seating(0, 3, 2))) // the addresses, from a roster that is two changes old
		w = c.lead(stale, journal.LeadOptions{})
		if voters, number := w.Voters(); len(voters.Names()) != 5 || number != 2 {
			c.Fatalf("it leads under set %d: %s", number, voters)
		}
		c.wantHistory(w, "on the other three")
	})
}
