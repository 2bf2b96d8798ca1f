package journal_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/journal"
)

func TestOneBadNodeStallsNothing(t *testing.T) {
	for name, fault := range map[string]func(*cluster){
		"killed":       func(c *cluster) { c.stop(0) },
		"frozen":       func(c *cluster) { c.net.Partition("j0", "a", "b", "standby") },
		"slow":         func(c *cluster) { c.net.Delay("j0", "a", time.Second); c.net.Delay("j0", "b", time.Second) },
		"disk stalled": func(c *cluster) { c.stallDisk(0) },
		"disk failed":  func(c *cluster) { c.disks[0].SetHook(func(_, _ string) error { return syscall.EIO }) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(c *cluster) {
				a := c.takeOver("a")
				c.must(a.Confirm(c.briefly()))
				fault(c)
				c.within(0, func() {
					c.commitOnMajority(a, "one")
					c.commitOnMajority(a, "two")
					c.must(a.Confirm(c.briefly()))
				})
				c.within(50*time.Millisecond, func() {
					enough := errors.New("enough")
					c.wantError(c.connect("standby").Tail(c.briefly(), 2, func([]journal.Record) error { return enough }), enough)
				})
				c.within(110*time.Millisecond, func() {
					b := c.takeOver("b")
					c.wantHistory(b, "one", "two")
					c.must(b.Confirm(c.briefly()))
				})
			})
		})
	}
}

func TestCallsWaitForAMajorityAndResume(t *testing.T) {
	simulate(t, 5, func(c *cluster) {
		c.net.Partition("a", "j0")
		q := c.connect("a")
		c.wantError(q.Reachable(), errs.Unavailable)
		c.net.Heal()
		c.await("a blank journal is reachable", func() bool { return q.Reachable() == nil })
		w := c.lead(q, journal.LeadOptions{})
		c.stop(0, 1)
		c.commit(w, "one")
		c.stop(2)
		time.Sleep(c.config.HA.HealthTimeout.Duration / 2)
		c.must(q.Reachable())
		c.wantUncommitted(w, "two")
		c.wantError(q.Reachable(), errs.Unavailable)
		c.start(0)
		c.within(50*time.Millisecond, func() { c.commit(w, "three") })
		c.wantTail(q, 0, "one", "two", "three")
		c.must(q.Reachable())
	})
}

func TestFormattingDoesNotInterruptReachable(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.net.Delay("j0", "standby", 300*time.Millisecond)
		c.net.Delay("j1", "standby", 300*time.Millisecond)
		q := c.connect("standby")
		c.await("a blank journal is reachable", func() bool { return q.Reachable() == nil })
		c.takeOver("a")
		for range 300 {
			time.Sleep(10 * time.Millisecond)
			c.must(q.Reachable())
		}
	})
}

func TestANewWriterWaitsOnlyForWhatIsLeftOfAConfirmation(t *testing.T) {
	confirmations := map[string]func(*cluster, *journal.Writer){
		"a ping":    func(c *cluster, a *journal.Writer) { c.must(a.Confirm(c.briefly())) },
		"an append": func(c *cluster, a *journal.Writer) { c.commitOnMajority(a, "one") },
		"a node that has restarted since": func(c *cluster, a *journal.Writer) {
			c.must(a.Confirm(c.briefly()))
			synctest.Wait()
			c.net.Partition("a", "j0", "j1", "j2")
			c.stop(1)
			c.start(1)
		},
	}
	for name, confirm := range confirmations {
		for _, silence := range []time.Duration{0, 40 * time.Millisecond, 400 * time.Millisecond} {
			t.Run(fmt.Sprint(name, ", ", silence, " ago"), func(t *testing.T) {
				simulate(t, 3, func(c *cluster) {
					c.takeOver("a").Close()
					// Only j1 is in both majorities.
					c.net.Partition("a", "j2")
					c.net.Partition("b", "j0")
					a, standby := c.takeOver("a"), c.connect("b")
					time.Sleep(time.Second)
					time.Sleep(pace.Next(pace.Beat) + 130*time.Millisecond) // well after a ping
					confirmed := time.Now()
					confirm(c, a)
					synctest.Wait()
					c.net.Partition("a", "j0", "j1")
					time.Sleep(silence)
					b := c.lead(standby, journal.LeadOptions{})
					want := max(110*time.Millisecond, time.Since(confirmed))
					c.must(b.Confirm(c.briefly()))
					if took := time.Since(confirmed); took != want {
						c.Errorf("b served %v after a was confirmed, want %v", took, want)
					}
				})
			})
		}
	}
}

func TestANewWriterServesOnlyAfterTheOldOneHasStopped(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		c.must(a.Confirm(c.briefly()))
		// The last confirmation arrives late, and must count from when it was asked for.
		for i := range 3 {
			c.net.Delay(host(i), "a", 90*time.Millisecond)
		}
		time.Sleep(time.Second)
		c.must(a.Confirm(c.briefly()))
		time.Sleep(20 * time.Millisecond)
		c.net.Cut("a", "j1")
		c.net.Cut("a", "j2")
		c.net.Partition("b", "j0")
		c.must(c.takeOver("b").Confirm(c.briefly()))
		c.wantError(a.Confirm(c.briefly()), context.DeadlineExceeded)
	})
}

func TestASuspendEndsAConfirmation(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		var slept atomic.Int64
		q := journal.ConnectSuspendable(c.env("a"), &slept)
		defer q.Close()
		a := c.lead(q, journal.LeadOptions{})
		time.Sleep(time.Second)
		c.must(a.Confirm(c.briefly()))
		c.net.Partition("a", "j0", "j1", "j2")
		c.takeOver("b")
		slept.Add(int64(time.Minute))
		c.wantError(a.Confirm(c.briefly()), context.DeadlineExceeded)
	})
}

func TestConfirmNeverWaitsForADisk(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		for i := range 3 {
			c.stallDisk(i)
		}
		c.wantUncommitted(w, "stuck")
		c.within(0, func() { c.must(w.Confirm(c.briefly())) })
		if !c.status(0).Ready {
			c.Fatal("j0 gave no status")
		}
	})
}

func TestAnIdleWriterNoticesThatItIsDeposed(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		a := c.takeOver("a")
		time.Sleep(time.Second)
		c.takeOver("b")
		c.within(pace.Beat, func() { <-a.Done() })
		c.wantError(a.Confirm(c.briefly()), errs.Fenced)
		_, err := a.Append([]byte("late"))
		c.wantError(err, errs.Fenced)
	})
}

func TestASpareNodeTakesBatchesUntilItIsNeeded(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		const commits, slowSync = 250, 500 * time.Microsecond
		w := c.takeOver("a")
		c.commit(w, "settled")
		// A quick node is late once, and so is the first to be left alone.
		resume := c.stallDisk(1)
		c.commitOnMajority(w, "late")
		resume()
		var syncs atomic.Int32
		c.disks[2].SetHook(func(op, path string) error {
			if op == "Sync" && !strings.HasSuffix(path, "witness") {
				time.Sleep(slowSync)
				syncs.Add(1)
			}
			return nil
		})
		for range commits {
			time.Sleep(time.Millisecond)
			last := c.commitOnMajority(w, "one a millisecond")
			if behind := last - ids.Txid(c.status(2).Txid); behind > 101 {
				c.Fatalf("it is %d ms behind", behind)
			}
		}
		if n := syncs.Load(); n > commits/2 {
			c.Errorf("the slowest node made %d syncs for %d commits", n, commits)
		}
		c.stallDisk(0)
		c.within(journal.Linger+slowSync, func() { c.commitOnMajority(w, "needed") })
	})
}

func TestABatchCostsOneSyncAndOnlyOneIsUnsynced(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		c.commit(w, "settled")
		c.stop(1)
		var writes, syncs atomic.Int32
		c.disks[0].SetHook(func(op, path string) error {
			if strings.HasSuffix(path, "witness") { // no commit waits for it
				return nil
			}
			if op == "Sync" {
				time.Sleep(time.Millisecond)
				syncs.Add(1)
			} else if op != "WriteAt" || writes.Add(1) != syncs.Load()+1 {
				c.Errorf("%s after %d writes and %d syncs", op, writes.Load(), syncs.Load())
			}
			return nil
		})
		for range 100 {
			c.append(w, "small")
		}
		c.commit(w, "last")
		if n := syncs.Load(); n < 1 || n > 2 {
			c.Errorf("%d syncs", n)
		}
		c.disks[0].SetHook(nil)
	})
}

func (c *cluster) fill(w *journal.Writer, records int) (last ids.Txid) {
	for i := range records {
		last = c.commit(w, fmt.Sprintf("%4000d", i))
	}
	return last
}

func TestTrimming(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		trim := func(wanted, own, low, high ids.Txid) {
			t.Helper()
			w.Trim(wanted, own)
			time.Sleep(time.Second)
			if first := q.First(); first < low || first > high {
				c.Fatalf("Trim(%d, %d) keeps from %d, want %d to %d", wanted, own, first, low, high)
			}
		}
		// A record takes 4 KiB and a segment holds three: 16 are kept, and the cap is 64.
		last := c.fill(w, 50)
		trim(0, last, 1, 1)
		trim(20, 20, 17, 20)
		last = c.fill(w, 100)
		trim(20, 40, 37, 40)
		trim(20, last, last-64, last-58)
		trim(last, last, last-19, last-15)
		c.wantError(q.Tail(c.briefly(), 20, nil), errs.Trimmed)
		c.wantError(w.CatchUp(c.briefly(), 0, nil), errs.Trimmed)
		if names, _ := c.disks[0].List(dir); len(names) > 14 {
			c.Fatalf("j0 still has %v", names)
		}
	})
}

func TestANodeThatWasAwayIsCaughtUp(t *testing.T) {
	for _, trim := range []bool{false, true} {
		t.Run(fmt.Sprint("trimmed=", trim), func(t *testing.T) {
			simulate(t, 3, func(c *cluster) {
				a := c.takeOver("a")
				c.stop(0)
				c.fill(a, 50)
				last := c.commit(a, "recent")
				if trim {
					a.Trim(last, last)
					time.Sleep(time.Second)
				}
				b := c.takeOver("b")
				c.start(0)
				c.awaitWhole(0, b.Start())
				c.stop(1)
				c.commit(b, "new")
				c.stop(2)
				c.wantTail(c.connect("standby"), last-1, "recent", "new")
			})
		})
	}
}

func TestANodeFurtherBehindThanTheWriterRemembersIsCaughtUp(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		c.stop(0)
		last := c.commit(w, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 18)...)
		c.start(0)
		c.awaitWhole(0, last)
	})
}

func TestANodeMovesWhileServing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		c.net.Partition("a", "j0")
		c.commit(w, "before")
		c.stop(0)
		c.config.JournalNodes[0].Address = "elsewhere:1"
		c.start(0)
		c.wantError(q.SetNodes(&config.Config{JournalNodes: c.config.JournalNodes[:2]}), errs.Invalid)
		c.must(q.SetNodes(c.env("a").Config))
		c.stop(1)
		c.commit(w, "after")
		c.stop(2)
		c.wantTail(q, 0, "before", "after")
	})
}

func TestTwoAddressesOfOneNodeAreNoMajority(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.takeOver("a")
		c.stop(1, 2)
		c.config.JournalNodes[1].Address = c.config.JournalNodes[0].Address
		c.wantNoTakeover("b")
	})
}

func TestAnotherClusterIsRefusedAndDeletesNothing(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		c.commit(c.takeOver("a"), "ours")
		c.config.Cluster = "other"
		stranger := c.connect("stranger")
		c.wantNoTakeover("stranger")
		if err := stranger.Reachable(); err == nil || !strings.Contains(err.Error(), "belongs to cluster") {
			c.Fatalf("Reachable: %v", err)
		}
		c.stop(0)
		env := c.env("j0")
		env.Disk = c.disks[0]
		c.wantError(journal.RunNode(c.briefly(), env), errs.WrongCluster)
		_, err := disk.ReadFile(c.disks[0], dir+"/state")
		c.must(err)

		c.config.Cluster = "test"
		c.start(0)
		c.stop(1, 2)
		c.await("j0 serves", func() bool { return c.status(0).Ready && c.status(0).Txid == 2 })
	})
}

func TestBadAppendsTakeNoTxid(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		w := c.takeOver("a")
		_, err := w.Append(nil)
		c.wantError(err, errs.Invalid)
		_, err = w.Append(make([]byte, journal.MaxRecord+1))
		c.wantError(err, errs.TooBig)
		if txid := c.commit(w, "good"); txid != w.Start()+1 {
			c.Fatalf("got txid %d", txid)
		}
	})
}

func TestCloseEndsEveryWait(t *testing.T) {
	simulate(t, 3, func(c *cluster) {
		q := c.connect("a")
		w := c.lead(q, journal.LeadOptions{})
		time.Sleep(time.Second)
		c.stop(0, 1, 2)
		time.Sleep(time.Second)
		ctx, ended := context.Background(), make(chan error)
		go func() { ended <- q.Tail(ctx, 0, nil) }()
		go func() { ended <- w.CatchUp(ctx, 0, nil) }()
		go func() { ended <- w.Confirm(ctx) }()
		go func() { _, err := w.Committed(ctx, w.Start()); ended <- err }()
		go func() { _, err := q.Lead(ctx, journal.LeadOptions{}); ended <- err }()
		time.Sleep(time.Second)
		q.Close()
		for range 5 {
			if <-ended == nil {
				c.Error("a wait succeeded")
			}
		}
	})
}
