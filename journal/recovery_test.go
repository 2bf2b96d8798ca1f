package journal_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/journal"
)

func TestCommittedRecordsSurviveAPowerCutOfEveryNode(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		big := strings.Repeat("x", journal.MaxRecord)
		c.commit(w, "one", big, "three")
		w.Close()
		for i := range 3 {
			c.cutPower(i, nil)
		}
		c.start(1, 2)
		c.wantHistory(c.takeOver("b"), "one", big, "three")
	})
}

func TestADeposedWriterCommitsNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.commit(a, "kept")
		c.net.Partition("a", "j1", "j2")
		c.net.Partition("b", "j0")
		b := c.takeOver("b")
		lost := c.append(a, "stale")
		c.commit(b, "new")
		c.net.Heal()
		_, err := a.Committed(c.briefly(), lost-1)
		c.wantError(err, errs.Fenced)
		c.wantTail(c.connect("standby"), 0, "kept", "new")
	})
}

// A record on a majority can still be replaced, until a record of the epoch
// that put it there is on a majority too.
func TestNothingIsCommittedBeforeTheOpeningRecord(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.commit(a, "kept")
		c.net.Partition("a", "j1", "j2")
		c.wantUncommitted(a, "in doubt")
		a.Close()

		// b copies the record to j1, whose disk stalls on the opening record.
		c.net.Partition("b", "j2")
		gate, syncs := make(chan struct{}), 0
		c.disks[1].SetHook(func(op, path string) error {
			if op == "Sync" && strings.Contains(path, "spare") { // the name that its segment was opened under
				if syncs++; syncs > 1 {
					<-gate
				}
			}
			return nil
		})
		defer close(gate)
		c.wantNoTakeover("b")
		if got := c.status(1).Txid; got != 3 {
			c.Fatalf("j1 ends at %d, want the record in doubt", got)
		}
		c.wantTail(c.connect("standby"), 0, "kept")
	})
}

func TestRecoveryPrefersTheLaterEpochToTheLongerLog(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.net.Partition("a", "j1", "j2")
		for range 5 {
			c.wantUncommitted(a, "stale")
		}
		c.stop(0)
		a.Close()
		b := c.takeOver("b")
		c.commit(b, "kept")
		b.Close()
		c.stop(2)
		c.start(0)
		c.wantHistory(c.takeOver("c"), "kept")
	})
}

func TestAStaleSuffixIsNeverTailed(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.commit(a, "kept")
		c.net.Partition("a", "j1", "j2")
		c.wantUncommitted(a, "stale")
		c.net.Partition("b", "j0")
		c.net.Partition("standby", "j1", "j2")
		c.commit(c.takeOver("b"), "new", "newer")
		standby := c.connect("standby")
		c.wantTail(standby, 0, "kept")
		c.net.Heal()
		c.net.Partition("standby", "j1", "j2")
		c.wantTail(standby, 0, "kept", "new", "newer")
	})
}

func TestATornNodeNeedsAMajorityWithoutItOrEveryNode(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.stop(2)
		c.commit(a, "acknowledged")
		a.Close()
		c.stop(0, 1)
		c.rot(0, "acknowledged")
		c.start(0, 2)
		if s := c.status(0); !strings.Contains(s.Problem, "torn") {
			c.Fatalf("j0 reports %v", s)
		}
		c.wantNoTakeover("b")
		c.cutPower(0, nil) // the torn bytes are gone, and it must still remember
		c.start(0)
		c.wantNoTakeover("c")

		c.start(1)
		d := c.takeOver("d")
		c.wantHistory(d, "acknowledged")
		c.awaitWhole(0, d.Start())
		c.stop(1)
		c.wantHistory(c.takeOver("e"), "acknowledged")
	})
}

func TestAnIdleWriterCatchesATornNodeUp(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		last := c.commit(w, "last")
		time.Sleep(time.Second)
		c.stop(0)
		c.rot(0, "last")
		c.start(0)
		c.awaitWhole(0, last)
		c.must(w.Err())
	})
}

func TestANodeThatLostDataCountsOnlyAfterANewEpoch(t *testing.T) {
	for name, lose := range map[string]func(*cluster){
		"wiped":   func(c *cluster) { c.wipe(0) },
		"damaged": func(c *cluster) { c.stop(0); c.rot(0, "first"); c.start(0) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(c *cluster) {
				q := c.connect("a")
				w := c.lead(q, journal.LeadOptions{})
				c.stop(2)
				c.commit(w, "first", "second")
				time.Sleep(2 * time.Second)
				lose(c)
				c.wantUncommitted(w, "third")
				c.wantError(w.Confirm(c.briefly()), context.DeadlineExceeded)
				c.wantError(q.Reachable(), errs.Unavailable)
				c.wantNoTakeover("b")
				if c.status(0).Ready {
					c.Fatal("j0 was rebuilt under the old epoch")
				}

				c.start(2)
				c.await("the writer ends", func() bool { return w.Err() != nil })
				c.wantError(w.Err(), journal.ErrRenew)
				w = c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()})
				c.awaitWhole(0, w.Start())
				c.stop(1)
				c.commit(w, "fourth")
				c.stop(2)
				c.wantTail(q, 0, "first", "second", "third", "fourth")
			})
		})
	}
}

func TestDamageFoundByAReadIsHealed(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.commit(w, "first", "second")
		c.rot(0, "first")
		c.wantTail(c.connect("standby"), 0, "first", "second")
		c.wantError(w.Err(), journal.ErrRenew)
		c.awaitWhole(0, c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()}).Start())
	})
}

// b holds j0's promise while j0 is wiped and rebuilt under a's lower epoch.
func TestAForgottenPromiseMakesNoMajority(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.awaitWhole(0, w.Start()) // or b would doubt it, and wait for j2
		c.awaitWhole(1, w.Start())
		c.net.Partition("a", "j0")
		c.net.Partition("b", "j2")
		c.net.Delay("j1", "b", 10*time.Millisecond)
		rival, taken := c.connect("b"), make(chan *journal.Writer)
		time.Sleep(time.Second)
		go func() {
			w, _ := rival.Lead(c.briefly(), journal.LeadOptions{AtLeast: 100})
			taken <- w
		}()
		time.Sleep(5 * time.Millisecond)
		c.net.Delay("b", "j1", 400*time.Millisecond) // after its survey, before its promise
		c.net.Delay("j1", "b", 0)
		time.Sleep(10 * time.Millisecond)
		if got := c.status(0).Epoch; got != 100 {
			c.Fatalf("j0 has promised %d", got)
		}
		c.wipe(0)
		c.net.Heal()
		c.net.Partition("b", "j2")
		<-w.Done()
		w = c.lead(q, journal.LeadOptions{Succeeds: w.Epoch()})
		c.awaitWhole(0, w.Start())
		c.net.Partition("a", "j1")
		c.commit(w, "acknowledged")
		w.Close()
		b := <-taken
		if b == nil {
			c.Fatal("b never took over")
		}
		c.wantHistory(b, "acknowledged")
	})
}

func TestSucceedsYieldsToAnotherWriter(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		a := c.lead(q, journal.LeadOptions{})
		c.lead(q, journal.LeadOptions{Succeeds: a.Epoch()})
		c.lead(q, journal.LeadOptions{Succeeds: a.Epoch()}) // its own later epoch is no obstacle
		b := c.takeOver("b")
		_, err := q.Lead(c.briefly(), journal.LeadOptions{Succeeds: b.Epoch() - 1})
		c.wantError(err, errs.Fenced)
		c.commit(b, "undisturbed")
	})
}

func TestABlankJournalIsFormattedOnlyWhenThatLosesNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		_, err := q.Lead(c.briefly(), journal.LeadOptions{Applied: 7})
		c.wantError(err, errs.Corrupt)
		c.stop(2)
		c.wantNoTakeover("b")
		c.start(2)

		w := c.lead(q, journal.LeadOptions{})
		last := c.commit(w, "only copy")
		_, err = c.connect("c").Lead(c.briefly(), journal.LeadOptions{Applied: last + 1, Restore: true})
		c.wantError(err, errs.Corrupt)
		c.must(w.Confirm(c.briefly()))

		c.wipe(0)
		c.wipe(1)
		c.wantNoTakeover("d")
		c.wantTail(q, 0, "only copy")
	})
}

func TestRestoreStartsAfterApplied(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{Applied: 500, Restore: true, AtLeast: 9})
		if w.Start() != 501 || w.Epoch() != 9 {
			c.Fatalf("opened epoch %d at %d", w.Epoch(), w.Start())
		}
		c.commit(w, "restored")
		c.wantTail(q, 500, "restored")
		c.wantError(q.Tail(c.briefly(), 0, nil), errs.Trimmed)
		c.wipe(0)
		<-w.Done()
		c.awaitWhole(0, c.lead(q, journal.LeadOptions{Applied: 502}).Start())
	})
}

func TestRecoveryOutlivesTheNodeThatItAdoptedFrom(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.commit(a, "kept")
		c.net.Partition("a", "j1", "j2")
		c.wantUncommitted(a, "only on j0")
		a.Close()
		c.net.Delay("j2", "b", 20*time.Millisecond)
		c.disks[0].SetHook(func(op, _ string) error {
			if op == "ReadAt" {
				c.net.Partition("j0", "b")
			}
			return nil
		})
		c.wantHistory(c.takeOver("b"), "kept")
	})
}
