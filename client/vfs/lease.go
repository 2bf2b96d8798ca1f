package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// trustLease is less than the shortest time in which a lease can be taken by force.
const trustLease = 400 * time.Millisecond

// writerTurn is the longest that a busy writer keeps a lease which another wants. Handing
// it over takes a few milliseconds.
const writerTurn = 20 * time.Millisecond

// commitsInATurn ends it sooner for a writer that syncs, whose every write keeps the others waiting.
const commitsInATurn = 8

// lease is one grant of the right to write a file.
type lease struct {
	session   *session.Session
	grant     ids.Grant   // zero until the create that asks for it is committed
	confirmed uptime.Time // when it was last known to stand
	used      bool
	recalled  bool
	// smallSyncs counts the latest syncs that each had little to commit.
	smallSyncs int
	// unfinished, unless nil, reports whether the system call of the last append may have
	// more to append. The lease is not given up before then.
	unfinished func() bool
	// It is not given up before keptUntil, while one of the keepers is open.
	keepers   []*Handle
	keptUntil uptime.Time
	timed     bool
	// A writer keeps it until turnEnds, for as long as writes keeps rising.
	turnEnds uptime.Time
	writes   int
	commits  int
	watched  bool
	// limited means that the file is under a quota. From reservedAt it may grow to reserved bytes.
	limited    bool
	reserved   int64
	reservedAt uptime.Time
	// reserving, unless nil, is closed when the call that asks for more has ended.
	reserving chan struct{}
}

// void reports whether commits under the lease are sure to fail.
func (l *lease) void() bool {
	return l.session.Context().Err() != nil || l.grant != 0 && l.session.Fence() > ids.Txid(l.grant)
}

type acquisition struct {
	done chan struct{}
	err  error
}

// acquireLocked starts asking for the lease on h's behalf. With last, it is only for a loose append.
func (f *file) acquireLocked(h *Handle, last bool) *acquisition {
	a := &acquisition{done: make(chan struct{})}
	f.acquiring, h.leased = a, true
	begun := f.loose != nil
	f.background(func() {
		defer close(a.done)
		var changed *wire.Changed
		var err error
		if last {
			err = f.commitLoose(h)
		}
		if !last || errors.Is(err, errs.Busy) {
			changed, err = f.acquire(h, begun)
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.acquiring, a.err = nil, err
		if errors.Is(err, errs.Fenced) {
			h.err = err
		}
		if changed != nil {
			f.learnLocked(changed.Attr)
			f.takeLeaseLocked(h.session, changed)
		}
		if f.tightenLocked(err); last {
			f.submitLocked(finishTail)
		}
		f.settleLocked()
	})
	return a
}

// acquire waits its turn for as long as anyone wants the lease.
func (f *file) acquire(h *Handle, begun bool) (*wire.Changed, error) {
	s := h.session
	if err := f.client.ahead.settle(s.Context(), f.inode); err != nil {
		return nil, s.Explain(err)
	}
	for ready := true; ; {
		if ready {
			ticket := f.client.cache.Ticket()
			changed, err := wire.Acquire.Call(actingAs(s.Context(), h.user), s.With(session.Terms{Holder: ticket.Holder}), &wire.AcquireRequest{Inode: uint64(f.inode), Fence: uint64(h.fence), Begun: begun})
			if f.client.cache.Changed(ticket, cache.Outcome{Changed: changed}); !errors.Is(err, errs.Busy) {
				return changed, err
			}
		}
		turn, err := wire.AwaitLease.Call(s.Context(), s, &wire.AwaitLeaseRequest{Session: uint64(s.ID()), Inode: uint64(f.inode)})
		f.mu.Lock()
		wanted := f.wanting > 0 || begun
		f.mu.Unlock()
		if ready = turn.GetReady(); err != nil || !ready && !wanted {
			return nil, err
		}
	}
}

func (f *file) takeLeaseLocked(s *session.Session, changed *wire.Changed) {
	grant := ids.Grant(changed.Grant)
	recalled := f.client.releases.isRecalled(f.inode, grant) // a recall can overtake its lease
	f.lease = &lease{session: s, grant: grant, confirmed: uptime.Now(), recalled: recalled, limited: changed.Limited}
}

// leavingLocked reports whether the lease is to go once all is committed. A
// recalled lease first serves one write, so that racing writers all advance.
func (f *file) leavingLocked() bool {
	return f.writers == 0 || f.lease.recalled && (f.lease.used || f.wanting == 0) && f.lease.turnEnds == 0 && !f.lease.kept()
}

// keepLeaseLocked never delays a recall twice. A caller that would be left under half of
// its time waits for the next lease instead, and gets errUnlocked.
func (h *Handle) keepLeaseLocked(ctx context.Context, most time.Duration) error {
	f, l := h.file, h.file.lease
	if most == 0 {
		return nil
	}
	fixed := l.recalled && l.keptUntil != 0
	if fixed && l.keptUntil.Before(uptime.Now().Add(most/2)) {
		changed := f.changed.next()
		f.mu.Unlock()
		defer f.mu.Lock()
		return cmp.Or(await(ctx, changed), errUnlocked)
	}
	if !l.kept() { // their time is over
		l.keepers = nil
	}
	if l.keepers = append(l.keepers, h); !fixed {
		l.keptUntil = uptime.Now().Add(most)
	}
	return nil
}

func isReleased(h *Handle) bool { return h.released.Load() }

func (l *lease) kept() bool {
	l.keepers = slices.DeleteFunc(l.keepers, isReleased)
	return len(l.keepers) > 0 && uptime.Now().Before(l.keptUntil)
}

// awaitKeepers sees to a recalled lease whose keepers stay open.
func (f *file) awaitKeepers(l *lease, until uptime.Time) {
	over := !pace.Sleep(f.client.life, -uptime.Since(until))
	f.mu.Lock()
	defer f.mu.Unlock()
	if l.timed = false; over {
		l.keepers = nil
	}
	f.settleLocked()
}

// settleLocked gives up a lease that is no longer needed or is wanted back.
func (f *file) settleLocked() {
	l := f.lease
	if l != nil && l.recalled && l.turnEnds != 0 && l.turnEnds.Before(uptime.Now()) {
		l.turnEnds = 0
	}
	if l != nil && l.recalled && l.kept() {
		if until := l.keptUntil; !l.timed {
			l.timed = true
			f.background(func() { f.awaitKeepers(l, until) })
		}
		return
	}
	if l == nil || !f.leavingLocked() && (!l.recalled || l.turnEnds == 0) {
		return
	}
	if (l.unfinished != nil || l.turnEnds != 0) && f.writers > 0 {
		if !l.watched {
			l.watched = true
			f.background(func() { f.awaitAppend(l) })
		}
		return
	}
	if f.submitLocked(finishTail); len(f.queue) == 0 {
		f.releaseLocked()
	} else if l.recalled {
		f.client.changeLog.hurry()
	}
}

// awaitAppend gives up a lease once its turn is over, or its writer has paused, and the
// append that is under way has ended. A caller that
// stops in the middle of one keeps others waiting no longer than appendPatience.
func (f *file) awaitAppend(l *lease) {
	const appendPatience, pollEvery, idleAfter = time.Second, 100 * time.Microsecond, 500 * time.Microsecond
	f.mu.Lock()
	defer f.mu.Unlock()
	for seen := -1; l.turnEnds.After(uptime.Now()) && f.client.life.Err() == nil && (l.writes != seen || len(f.queue) > 0); {
		seen = l.writes
		f.mu.Unlock()
		pace.Sleep(f.client.life, idleAfter)
		f.mu.Lock()
	}
	l.turnEnds = 0
	// It counts its own sleeps, so that a pause of this process is not blamed on the caller.
	for waited := time.Duration(0); l.unfinished != nil && waited < appendPatience; {
		unfinished, sleep := l.unfinished, max(pollEvery, waited/8)
		f.mu.Unlock()
		goesOn := unfinished() && pace.Sleep(f.client.life, sleep)
		waited += sleep
		if f.mu.Lock(); !goesOn {
			break
		}
	}
	l.unfinished, l.watched = nil, false
	f.settleLocked()
}

func (f *file) releaseLocked() {
	f.client.releases.addLease(f.inode, f.lease)
	f.lease = nil
	f.changed.fire()
}

// recallLeases takes the list of leases that the NameNode wants back.
func (c *Client) recallLeases(_ *session.Session, leases []*wire.Lease) {
	if c.resuming.Load() { // they are asked for again
		return
	}
	recalled := make(map[Inode]ids.Grant, len(leases))
	for _, l := range leases {
		recalled[Inode(l.Inode)] = ids.Grant(l.Grant)
	}
	c.releases.setRecalled(recalled)
	for inode := range recalled {
		c.ahead.leave(inode)
	}
	for inode, grant := range recalled {
		if f := c.files.get(inode); f != nil {
			f.mu.Lock()
			if f.lease != nil && f.lease.grant == grant {
				f.lease.recalled = true
				f.settleLocked()
			}
			f.mu.Unlock()
		}
	}
}

// checkLease finds out whether the lease that other handles share has been
// lost, so that the loss falls on them and not on a handle opened afterwards.
func (f *file) checkLease(ctx context.Context, s *session.Session) error {
	f.mu.Lock()
	l := f.lease
	if l == nil || l.session == s && !l.void() && uptime.Since(l.confirmed) < trustLease {
		f.mu.Unlock()
		return nil
	}
	if len(f.queue) == 0 {
		f.dirtyLocked() // even an empty commit names its grant
	}
	last := f.submitLocked(finishTail)
	f.mu.Unlock()
	f.client.changeLog.hurry()
	return await(ctx, last.done)
}
