package active

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	moment = time.Millisecond
	// longest is the most that a silent holder may cost.
	longest = 1200*time.Millisecond + moment
)

// holder is a session with a cache, which polls only when a test has it do so.
type holder struct {
	*client
	last wire.PollRequest
}

func (w *world) holder() *holder {
	h := &holder{client: w.connect()}
	h.poll()
	h.poll()
	return h
}

// poll reports that all it had heard is done, and returns the new recalls' subjects.
func (h *holder) poll() (subjects []string) {
	r := &h.last
	r.Session, r.Number, r.Reopened = h.id, r.Number+1, true
	reply := ask(h.world, wire.Poll, r)
	if reply.Holder != r.Holder {
		r.Holder, r.Heard = reply.Holder, 0
	}
	for _, recall := range reply.Recalls {
		r.Heard, subjects = recall.Number, append(subjects, fmt.Sprintf("%d/%s", recall.Notice.Inode, recall.Notice.Name))
	}
	r.Txid, r.RemainingMs = reply.Txid, uint32(wire.CallbackTerm.Milliseconds())
	return subjects
}

func (h *holder) hears(want ...string) {
	h.Helper()
	synctest.Wait()
	if diff := cmp.Diff(want, h.poll()); diff != "" {
		h.Fatalf("recalls (-want +got):\n%s", diff)
	}
}

func (h *holder) look(name string) *wire.Attr {
	return ask(h.world, wire.Lookup, &wire.LookupRequest{Parent: root, Name: []byte(name), Holder: h.last.Holder})
}

func (c *client) chmod(inode uint64) error {
	return try(c.world, wire.SetAttr, &wire.SetAttrRequest{Call: c.next(), Inode: inode, Change: &wire.AttrChange{Mode: new(uint32(0o600))}})
}

func TestNobodySeesAChangeUntilEveryHolderHasDropped(t *testing.T) {
	simulate(t, func(w *world) {
		h, maker := w.holder(), w.connect()
		if absent := h.look("f"); absent.Inode != 0 || !absent.NameCallback {
			w.Fatalf("got %v", absent)
		}
		making := w.start(func() error { return try(w, wire.Create, maker.creating("f")) })
		making.waits(moment)
		looking := w.start(func() error { return w.lookup("f") })
		listing := w.start(func() error { return try(w, wire.ReadDir, &wire.ReadDirRequest{Inode: root}) })
		h.hears("1/f")
		for _, call := range []pending{making, looking, listing} {
			call.waits(moment)
		}
		w.refused(w.lookup("other"), errs.NotFound)
		h.last.Unsettled = []uint64{h.last.Heard}
		h.hears()
		w.must(errors.Join(looking.ends(moment), listing.ends(moment)))
		making.waits(moment)
		h.last.Unsettled = nil
		h.hears()
		w.must(making.ends(moment))
	})
}

// A cache takes a directory with no entries for a listing.
func TestAnEmptiedDirectoryIsNotCachedWhileItsLastNameIs(t *testing.T) {
	simulate(t, func(w *world) {
		h, reader, remover := w.holder(), w.holder(), w.connect()
		remover.create("f")
		h.look("f")
		removing := w.start(func() error { return remover.remove("f") })
		removing.waits(moment)
		expect := func(callback bool) {
			w.Helper()
			if dir := ask(w, wire.GetAttr, &wire.InodeRequest{Inode: root, Holder: reader.last.Holder}); dir.Entries != 0 || dir.Callback != callback {
				w.Fatalf("got %v", dir)
			}
		}
		expect(false)
		h.poll()
		h.poll()
		w.must(removing.ends(moment))
		expect(true)
	})
}

func TestASilentHolderIsWaitedForOnce(t *testing.T) {
	simulate(t, func(w *world) {
		h, maker := w.holder(), w.connect()
		h.look("f")
		h.look("g")
		first := w.start(func() error { return try(w, wire.Create, maker.creating("f")) })
		first.waits(wire.CallbackTerm)
		w.must(first.ends(longest - wire.CallbackTerm))
		w.must(w.start(func() error { return try(w, wire.Create, maker.creating("g")) }).ends(moment))
		h.hears("1/f", "1/g")
	})
}

func TestALaterChangeAndARepeatedCallWaitForTheSameRecall(t *testing.T) {
	simulate(t, func(w *world) {
		h, maker := w.holder(), w.connect()
		h.look("f")
		request := maker.creating("f")
		w.start(func() error { return try(w, wire.Create, request) }).waits(moment)
		again, removing := w.start(func() error { return try(w, wire.Create, request) }), w.start(func() error { return maker.remove("f") })
		again.waits(moment)
		removing.waits(moment)
		h.hears("1/f")
		h.hears()
		w.must(errors.Join(again.ends(moment), removing.ends(moment)))
	})
}

func TestAValueThatIsAboutToChangeGetsNoCallback(t *testing.T) {
	simulate(t, func(w *world) {
		h, owner := w.holder(), w.connect()
		f := owner.create("f").Attr.Inode
		w.paper.edit(func() { w.paper.stalled = true })
		changing := w.start(func() error { return owner.chmod(f) })
		changing.waits(moment)
		if old := h.look("f"); old.Callback || !old.NameCallback {
			w.Fatalf("got %v", old)
		}
		w.paper.edit(func() { w.paper.stalled = false })
		changing.waits(moment) // a kernel keeps a mode with no time limit
		h.hears("2/")
		h.hears()
		w.must(changing.ends(moment))
	})
}

func TestANewActiveWaitsForHoldersAndTellsThemWhatTheyMissed(t *testing.T) {
	simulate(t, func(w *world) {
		h, maker := w.holder(), w.connect()
		h.look("f")
		h.look("g")
		request := maker.creating("f")
		w.start(func() error { return try(w, wire.Create, request) }).waits(moment)
		w.takeOver()
		again, looking := w.start(func() error { return try(w, wire.Create, request) }), w.start(func() error { return w.lookup("f") })
		looking.waits(moment)
		h.hears("1/", "2/", "1/f")
		again.waits(moment)
		looking.waits(moment)
		h.hears()
		w.must(errors.Join(again.ends(moment), looking.ends(moment)))

		// Its kernel may still have what the last active gave.
		making := w.start(func() error { return try(w, wire.Create, maker.creating("g")) })
		h.hears("1/", "3/", "1/g")
		making.waits(moment)
		h.hears()
		w.must(making.ends(moment))
	})
}

func TestANewActiveWaitsOnlyForThoseThatWereLive(t *testing.T) {
	simulate(t, func(w *world) {
		resting := w.holder()
		w.holder()
		w.takeOver()
		waiting := w.start(func() error { return w.lookup("f") })
		resting.last.Resting = true
		resting.poll()
		waiting.waits(wire.CallbackTerm)
		w.refused(waiting.ends(longest-wire.CallbackTerm), errs.NotFound)
		time.Sleep(time.Second)
		w.takeOver()
		w.refused(w.start(func() error { return w.lookup("f") }).ends(moment), errs.NotFound)
	})
}

func TestActivesShareTheWaitForASilentHolder(t *testing.T) {
	simulate(t, func(w *world) {
		const epoch = 4*countDownEvery + moment
		w.holder()
		maker := w.connect()
		for range 4 {
			w.takeOver()
			time.Sleep(epoch)
		}
		w.takeOver()
		making := w.start(func() error { return try(w, wire.Create, maker.creating("f")) })
		making.waits(longest - moment - 4*epoch)
		w.must(making.ends(5 * moment))
	})
}

func TestAHolderThatChecksInLateHasAWholeTermAgain(t *testing.T) {
	for _, between := range []int{0, 1} {
		simulate(t, func(w *world) {
			h, maker := w.holder(), w.connect()
			w.takeOver()
			time.Sleep(wire.CallbackTerm)
			for range between {
				w.takeOver()
			}
			h.poll()
			time.Sleep(2 * countDownEvery)
			h.poll()
			w.takeOver()
			making := w.start(func() error { return try(w, wire.Create, maker.creating("f")) })
			making.waits(wire.CallbackTerm)
			w.must(making.ends(longest - wire.CallbackTerm))
		})
	}
}

func TestASilentHolderKeepsOnlyTheOrphansThatItHasSeen(t *testing.T) {
	simulate(t, func(w *world) {
		h, maker := w.holder(), w.connect()
		inodes := map[string]uint64{}
		for _, name := range []string{"seen", "unseen"} {
			request := maker.creating(name)
			request.Lease = false
			inodes[name] = ask(w, wire.Create, request).Attr.Inode
		}
		h.look("seen")
		w.must(errors.Join(maker.remove("seen"), maker.remove("unseen")))
		time.Sleep(2 * w.node.Config.Leases.SoftLimit.Duration)
		w.must(try(w, wire.GetAttr, &wire.InodeRequest{Inode: inodes["seen"]}))
		w.refused(try(w, wire.GetAttr, &wire.InodeRequest{Inode: inodes["unseen"]}), errs.Stale)
	})
}

func TestAChangeThatWasCheckedAgainstAnOldCopyIsRefused(t *testing.T) {
	simulate(t, func(w *world) {
		c := w.connect()
		f := c.create("f").Attr
		remove := func(check *wire.Check) error {
			call := c.next()
			call.Checks = []*wire.Check{check}
			return try(w, wire.Remove, &wire.RemoveRequest{Call: call, Parent: root, Name: []byte("f")})
		}
		w.must(c.chmod(f.Inode))
		now := ask(w, wire.GetAttr, &wire.InodeRequest{Inode: f.Inode})
		w.refused(remove(&wire.Check{Inode: f.Inode, AccessVersion: f.AccessVersion}), errs.Outdated)
		w.refused(remove(&wire.Check{Inode: c.create("g").Attr.Inode, Dir: root, Name: []byte("f")}), errs.Outdated)
		w.must(remove(&wire.Check{Inode: f.Inode, AccessVersion: now.AccessVersion, Dir: root, Name: []byte("f")}))
	})
}

func TestWaitersGetALockInOrder(t *testing.T) {
	simulate(t, func(w *world) {
		first, latecomer := w.connect(), w.connect()
		f := first.create("f").Attr.Inode
		lock := func(c *client, typ wire.Lock_Type) *wire.Lock { return &wire.Lock{Type: typ, Session: c.id, Last: 9} }
		set := func(c *client, typ wire.Lock_Type) error {
			return try(w, wire.SetLock, &wire.SetLockRequest{Call: c.next(), Inode: f, Lock: lock(c, typ)})
		}
		w.must(set(first, wire.Lock_WRITE))
		var waiters []*client
		var turns []pending
		for range 4 {
			c := w.connect()
			waiters, turns = append(waiters, c), append(turns, w.start(func() error {
				for {
					if turn, err := wire.AwaitLock.Call(context.Background(), w.conn, &wire.LockQuery{Inode: f, Lock: lock(c, wire.Lock_WRITE)}); err != nil || turn.Ready {
						return err
					}
				}
			}))
			time.Sleep(300 * time.Millisecond)
		}
		holder := first
		for i, c := range waiters {
			w.must(errors.Join(set(holder, wire.Lock_NONE), turns[i].ends(moment)))
			w.refused(set(latecomer, wire.Lock_WRITE), errs.Busy)
			if i < len(waiters)-1 {
				turns[i+1].waits(moment)
				w.must(set(c, wire.Lock_WRITE))
				holder = c
			}
		}
		time.Sleep(2 * time.Second) // the last never takes it
		w.must(set(latecomer, wire.Lock_WRITE))
	})
}
