package journal_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/journal"
)

func (c *cluster) setCapacity(bytes int64, nodes ...int) {
	time.Sleep(time.Second) // for the spares
	for _, i := range nodes {
		c.disks[i].SetCapacity(bytes)
	}
	time.Sleep(2 * time.Second)
}

func TestFullDisksGoOnAsFastAsTheyAreTrimmed(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.setCapacity(0, 0, 1, 2)
		c.wantError(q.Full(), errs.NoSpace)
		if s := c.status(0); !s.Ready || !s.JournalFull || !strings.Contains(s.Problem, "is full") || !q.Tight() {
			c.Fatalf("j0 reports %v", s)
		}
		for i := range 100 { // thirty segments
			last := c.fill(w, 1)
			if w.Trim(last, last); i%30 == 0 {
				c.stop(i / 30 % 3)
				c.start(i / 30 % 3)
			}
		}
		c.must(w.Err())
		c.setCapacity(1<<30, 0, 1, 2)
		if q.Full() != nil || q.Tight() || c.status(0).Problem != "" {
			c.Fatalf("with room again: %v, and j0 reports %v", q.Full(), c.status(0))
		}
	})
}

// exhaust appends until the JournalNodes take no more, and returns the last committed txid.
func (c *cluster) exhaust(w *journal.Writer) ids.Txid {
	for {
		txid := c.append(w, fmt.Sprintf("%4000d", 0))
		if _, err := w.Committed(c.briefly(), txid-1); err != nil {
			return txid - 1
		}
	}
}

func TestAJournalWithNoRoomLeftIsStillReadAndTakenOver(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		a := c.lead(q, journal.LeadOptions{})
		c.setCapacity(0, 0, 1, 2)
		last := c.exhaust(a)
		c.must(errors.Join(a.Confirm(c.briefly()), q.Reachable()))
		for range 3 { // the tail of the segment, to the last sector
			a = c.takeOver("a")
		}
		for range 4 {
			b := c.lead(c.connect("b"), journal.LeadOptions{Checkpoint: last})
			if b.Epoch() != a.Epoch()+1 {
				c.Fatalf("epoch %d follows %d", b.Epoch(), a.Epoch())
			}
			a, last = b, c.exhaust(b)
		}
		// A standby that never checkpoints is left behind.
		a.Trim(0, last)
		c.commit(a, "removal")
	})
}

func TestAFullMinorityRefusesNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.setCapacity(0, 0)
		last := c.fill(w, 20)
		c.must(q.Full())
		c.disks[0].SetCapacity(1 << 30)
		c.awaitWhole(0, last)
		c.must(w.Err())
	})
}

func TestAJournalThatFillsItsOwnDiskMakesRoom(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.setCapacity(112<<10, 0, 1, 2) // less than journal.keep and the spares
		for range 50 {
			last := c.fill(w, 1)
			w.Trim(last, last)
			time.Sleep(2 * time.Second)
			c.must(q.Full())
		}
	})
}
