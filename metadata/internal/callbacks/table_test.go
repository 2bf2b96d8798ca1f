package callbacks

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newTable() *Table {
	return New(1, new(History), nil, func(...state.CacheNote) error { return nil })
}

// client polls only when a test has it do so.
type client struct {
	testing.TB
	table *Table
	last  wire.PollRequest
}

func join(t testing.TB, table *Table, session uint64) *client {
	c := &client{TB: t, table: table, last: wire.PollRequest{Session: session}}
	c.poll()
	return c
}

// poll reports whether the client has lost all its callbacks, and how many recalls it has heard.
func (c *client) poll() (reset bool, recalls int) {
	c.last.Number++
	reply, err := c.table.Poll(context.Background(), &c.last)
	if err != nil {
		c.Fatal(err)
	}
	if reset, c.last.Holder = reply.Holder != c.last.Holder, reply.Holder; reset {
		c.last.Heard = 0
	}
	for _, r := range reply.Recalls {
		c.last.Heard = r.Number
	}
	return reset, len(reply.Recalls)
}

// look takes callbacks on a run of inodes, as of a txid.
func (c *client) look(txid ids.Txid, first, count uint64) {
	attr := new(wire.Attr)
	answer := Answer{Holder: ids.Holder(c.last.Holder), Txid: txid, Sights: []wire.Sight{{Attr: attr}}}
	for attr.Inode = first; attr.Inode < first+count; attr.Inode++ {
		if c.table.Show(context.Background(), answer); !attr.Callback {
			c.Fatalf("no callback on inode %d", attr.Inode)
		}
	}
}

func TestAFullTableRecallsItsOldestHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		table.limit = 100
		oldest, newest := join(t, table, 1), join(t, table, 2)
		oldest.look(1, 100, 60)
		if newest.look(1, 200, 41); table.Count() != 41 {
			t.Fatalf("%d callbacks are left", table.Count())
		}

		// It still trusts what it had, so a change must wait for it.
		began := time.Now()
		change := table.Register(2, 3, []*wire.Notice{{Inode: 100}})
		if change == nil {
			t.Fatal("nobody waits for the holder that was dropped")
		}
		if table.Finish(t.Context(), change); time.Since(began) != term {
			t.Errorf("the change waited for %v", time.Since(began))
		}
		if reset, _ := oldest.poll(); !reset {
			t.Error("the oldest holder was not told to drop everything")
		}
		if reset, recalls := newest.poll(); reset || recalls > 0 {
			t.Errorf("the newest got reset=%t and %d recalls", reset, recalls)
		}
		if err := table.Sweep(func(ids.Session) bool { return true }); err != nil || len(table.first) != 41 {
			t.Errorf("%d keys are left after a sweep, with %v", len(table.first), err)
		}
	})
}

func TestCallbacksOnContentAndSizeOutlastOtherRecalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		c := join(t, table, 1)
		c.look(1, 5, 1)
		for i, step := range []struct {
			content, resized bool
			recalls          int
		}{{false, false, 1}, {false, false, 0}, {true, false, 1}, {true, false, 0}, {true, true, 1}, {true, true, 0}} {
			table.Register(ids.Txid(2+i), 2, []*wire.Notice{{Inode: 5, Content: step.content, Resized: step.resized}})
			if _, recalls := c.poll(); recalls != step.recalls {
				t.Errorf("change %d made %d recalls", i, recalls)
			}
		}
	})
}

func TestADozingHolderIsWaitedForAsIfItsTermRan(t *testing.T) {
	for name, answers := range map[string]bool{"it answers": true, "it is frozen": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				table := newTable()
				c := join(t, table, 1)
				c.look(1, 5, 1)
				c.last.Wait, c.last.Dozing = true, true
				const dropsAfter = 300 * time.Millisecond
				var polling sync.WaitGroup
				defer polling.Wait()
				polling.Go(func() {
					if _, recalls := c.poll(); recalls != 1 {
						t.Errorf("the poll brought %d recalls", recalls)
					}
					if time.Sleep(dropsAfter); answers {
						c.poll()
					}
				})
				time.Sleep(dozeHold / 2)
				began, want := time.Now(), map[bool]time.Duration{true: dropsAfter, false: term}[answers]
				if table.Finish(t.Context(), table.Register(2, 2, []*wire.Notice{{Inode: 5, Content: true}})); time.Since(began) != want {
					t.Errorf("the change waited for %v, not %v", time.Since(began), want)
				}
			})
		})
	}
}

func TestAPollIsHeldForAsLongAsItsHolderCanSpare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := join(t, newTable(), 1)
		for _, want := range []struct {
			brisk, dozing bool
			held          time.Duration
		}{{false, false, wire.CallbackTerm / 4}, {true, false, wire.CallbackTerm / 16}, {true, true, dozeHold}} {
			c.last.Wait, c.last.Brisk, c.last.Dozing = true, want.brisk, want.dozing
			began := time.Now()
			if c.poll(); time.Since(began) != want.held {
				t.Errorf("it was held for %v, want %+v", time.Since(began), want)
			}
		}
	})
}

func TestADozeOutlastsTheEndOfAnEarlierCopyOfItsPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := newTable()
		c := join(t, table, 1)
		c.look(1, 5, 1)
		request := &wire.PollRequest{Session: 1, Number: 2, Holder: c.last.Holder, Wait: true, Dozing: true}
		broken, cut := context.WithCancel(t.Context())
		var polling sync.WaitGroup
		defer polling.Wait()
		for _, ctx := range []context.Context{broken, t.Context()} {
			polling.Go(func() { _, _ = table.Poll(ctx, request) })
			synctest.Wait()
		}
		cut()
		time.Sleep(2 * term)
		if len(table.Register(2, 2, []*wire.Notice{{Inode: 5, Content: true}}).recalls) != 1 {
			t.Error("the change does not wait for the holder")
		}
	})
}

func heapInUse() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

// BenchmarkFullTable fills the table to its bound, with so many holders of each key, and then goes past it.
func BenchmarkFullTable(b *testing.B) {
	for name, sharers := range map[string]uint64{"alone": 1, "pairs": 2, "twenty": 20} {
		b.Run(name, func(b *testing.B) {
			const holders, each = 20, MaxCallbacks / 20
			for b.Loop() {
				before, table := heapInUse(), newTable()
				for i := range uint64(holders) {
					join(b, table, i+1).look(1, 1+i/sharers*each, each)
				}
				if table.Count() != MaxCallbacks {
					b.Fatalf("it holds %d", table.Count())
				}
				used := float64(heapInUse() - before)
				b.ReportMetric(used/MaxCallbacks, "B/callback")
				b.ReportMetric(used/(1<<20), "MiB")
				if join(b, table, holders+1).look(1, 1, 1); table.Count() != MaxCallbacks-each+1 {
					b.Fatalf("past its bound it holds %d", table.Count())
				}
			}
		})
	}
}
