package sessions

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// Waits lists who waits for whom, the longest first. It gives no paths, and of each party only its session.
func (t *Table) Waits(v state.View) (all []*wire.Wait) {
	now := t.clock.Now()
	add := func(w *wire.Wait, holder ids.Session, since time.Duration) {
		w.Holder, w.WaitedMs, w.HolderSilentMs = &wire.Party{Session: uint64(holder)}, (now - since).Milliseconds(), t.silence(holder).Milliseconds()
		all = append(all, w)
	}
	for inode, queue := range t.waits.copy() {
		holder := v.Lease(inode).Holder
		for _, p := range queue {
			if holder != 0 && holder != p.session && now-p.asked <= placeKept {
				add(&wire.Wait{Kind: wire.WaitLease, Inode: uint64(inode), Waiter: &wire.Party{Session: uint64(p.session)}}, holder, p.since)
			}
		}
	}
	for inode, r := range t.recalled() {
		if lease := v.Lease(inode); lease.Grant == r.grant && v.DirectoryOf(inode) == inode {
			add(&wire.Wait{Kind: wire.WaitDirectory, Inode: uint64(inode)}, lease.Holder, r.since)
		}
	}
	for _, l := range t.lockQueues.copy() {
		if held := t.blockers(v, l.inode, l.lock); len(held) > 0 && l.until >= now {
			w := &wire.Wait{Kind: wire.WaitLock, Inode: uint64(l.inode), Waiter: &wire.Party{Session: l.lock.Session}, Wanted: l.lock, Held: held[0]}
			if l.lock.Flock {
				w.Kind = wire.WaitFlock
			}
			add(w, ids.Session(held[0].Session), l.since)
		}
	}
	slices.SortFunc(all, func(a, b *wire.Wait) int {
		return cmp.Or(cmp.Compare(b.WaitedMs, a.WaitedMs), cmp.Compare(a.Inode, b.Inode))
	})
	return all
}

func (w *waits) copy() map[ids.Inode][]place {
	w.mu.Lock()
	defer w.mu.Unlock()
	queues := map[ids.Inode][]place{}
	for inode, queue := range w.queues {
		queues[inode] = slices.Clone(queue)
	}
	return queues
}

func (q *lockQueues) copy() (all []locker) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, queue := range q.files {
		for _, l := range queue {
			all = append(all, locker{inode: l.inode, lock: proto.CloneOf(l.lock), since: l.since, until: l.until})
		}
	}
	return all
}

// recalled returns the latest recall of each inode.
func (t *Table) recalled() map[ids.Inode]recall {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := map[ids.Inode]recall{}
	for _, p := range t.known {
		for inode, r := range p.recalls {
			if r.grant > all[inode].grant {
				all[inode] = r
			}
		}
	}
	return all
}
