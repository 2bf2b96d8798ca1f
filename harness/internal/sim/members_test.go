package sim

import (
	"errors"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// keepBareMajority kills as many JournalNodes as the journal can do without.
func (c *cluster) keepBareMajority() {
	all := c.of(config.RoleJournalNode)
	for _, n := range all[:len(all)/2] {
		n.kill()
	}
}

func TestALearnerThatNeverStartsCostsNoMajority(t *testing.T) {
	tell(t, func(c *cluster) {
		learner := c.enrol(config.RoleJournalNode)
		c.Sleep(3 * time.Second)
		c.keepBareMajority()
		c.timedWrite("without it")
		learner.resign()
		learner.awaitRoster("left", func(r *wire.Roster) bool { return r.HasRemoved(learner.host) && r.VotersNumber == 0 })
	})
}

func TestANameNodeThatSleptThroughEveryChangeTakesOver(t *testing.T) {
	tell(t, func(c *cluster) {
		active, _ := c.lastActive()
		sleepers := without(c.of(config.RoleNameNode), active)
		for _, n := range sleepers {
			n.kill()
		}
		for range 3 {
			c.enrol(config.RoleJournalNode).awaitJoined()
		}
		for _, n := range c.of(config.RoleJournalNode) {
			n.resign()
			n.awaitGone()
		}
		c.timedWrite("under the last voters")
		active.kill()
		c.guests[0].kill()
		sleepers[0].awaitWell()
		c.timedWrite("after")
		_, err := wire.Lookup.Call(c.life, c.service, &wire.LookupRequest{Parent: uint64(ids.Root), Name: []byte("under the last voters")})
		c.Check("durability", err)

		// A removed node that has forgotten it finds out.
		removed := c.of(config.RoleJournalNode)[0]
		removed.known = nil
		removed.start()
		removed.awaitGone()
	})
}

func TestARemovedDataNodeIsRefused(t *testing.T) {
	tell(t, func(c *cluster) {
		_, b := c.timedWrite("before")
		n := c.holder(b)
		n.resign()
		n.awaitGone()
		_, err := wire.Heartbeat.Call(c.life, c.service, &wire.HeartbeatRequest{Node: n.host, Address: n.address()})
		c.Expect("story", errors.Is(err, errs.Denied), "its heartbeat gives %v", err)
		c.checkSound()
	})
}
