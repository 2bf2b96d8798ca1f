package sessions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// lockKept is how long a lock that has become free is kept for the waiter that was told so.
const lockKept = hold

// lockQueues has the waiters for each file's locks, oldest first. A lock that nothing
// held stands in the way of is kept for the first that waits for it, so nobody can slip
// in before that one has taken it. Like waits, it has at most an entry for each call
// that is waiting or has just returned.
type lockQueues struct {
	mu    sync.Mutex
	files map[ids.Inode][]*locker
}

type locker struct {
	inode ids.Inode
	lock  *wire.Lock
	// It has had its place since one time, and loses it at another unless it asks again.
	since, until time.Duration
}

func (l *locker) wants(lock *wire.Lock) bool {
	return ownerOf(l.lock) == ownerOf(lock) && l.lock.Flock == lock.Flock && l.lock.Type == lock.Type && l.lock.First == lock.First && l.lock.Last == lock.Last
}

func (q *lockQueues) removeLocked(inode ids.Inode, leaves func(*locker) bool) {
	if queue := slices.DeleteFunc(q.files[inode], leaves); len(queue) > 0 {
		q.files[inode] = queue
	} else {
		delete(q.files, inode)
	}
}

func (q *lockQueues) prune(now time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for inode := range q.files {
		q.removeLocked(inode, func(l *locker) bool { return l.until < now })
	}
}

func (t *Table) leaveQueue(inode ids.Inode, lock *wire.Lock) {
	t.lockQueues.mu.Lock()
	defer t.lockQueues.mu.Unlock()
	t.lockQueues.removeLocked(inode, func(l *locker) bool { return l.wants(lock) })
}

// keptLocked reports whether a lock conflicts with one that is kept for an earlier waiter.
func (t *Table) keptLocked(v state.View, inode ids.Inode, wanted *wire.Lock) bool {
	var kept []*wire.Lock
	clashes := func(l *wire.Lock) bool {
		return slices.ContainsFunc(kept, func(k *wire.Lock) bool { return state.Conflict(k, l) })
	}
	for _, l := range t.lockQueues.files[inode] {
		if l.wants(wanted) {
			break
		}
		if l.until >= t.clock.Now() && !clashes(l.lock) && len(t.blockers(v, inode, l.lock)) == 0 {
			kept = append(kept, l.lock)
		}
	}
	return clashes(wanted)
}

// SetLock answers wire.SetLock.
func (t *Table) SetLock(ctx context.Context, r *wire.SetLockRequest) (*wire.Changed, error) {
	if peer := rpc.PeerOf(ctx); peer.Role == credentials.ReadOnly && r.Lock.GetType() == wire.Lock_WRITE {
		return nil, errs.ReadOnly.Errorf("the certificate of %q is read-only, and takes no write locks", peer.Name)
	}
	inode, wanted := ids.Inode(r.Inode), cmp.Or(r.Lock, new(wire.Lock))
	wanted.Session = r.Call.GetSession()
	changed, err := pipeline.Once(ctx, t.pipeline, r.Call, func(tx *state.Tx) (*wire.Changed, error) {
		tx.View().Classify(inode, wanted)
		t.lockQueues.mu.Lock()
		defer t.lockQueues.mu.Unlock()
		if t.keptLocked(tx.View(), inode, wanted) {
			return nil, errs.Busy
		}
		return tx.SetLock(r, t.Lapsed)
	})
	// The place goes only now that readers see the lock, or the next would be told to take it.
	if !errors.Is(err, errs.Busy) {
		t.leaveQueue(inode, wanted)
	}
	return changed, err
}

// blockers returns the locks that SetLock would not take by force.
func (t *Table) blockers(v state.View, inode ids.Inode, wanted *wire.Lock) []*wire.Lock {
	return slices.DeleteFunc(v.Blockers(inode, wanted), func(held *wire.Lock) bool {
		return held.Session != wanted.Session && t.Lapsed(ids.Session(held.Session))
	})
}

// GetLock answers wire.GetLock.
func (t *Table) GetLock(ctx context.Context, q *wire.LockQuery) (*wire.Lock, error) {
	return pipeline.Read(ctx, t.pipeline, func(v state.View) (*wire.Lock, error) {
		if blockers := t.blockers(v, ids.Inode(q.Inode), cmp.Or(q.Lock, new(wire.Lock))); len(blockers) > 0 {
			return blockers[0], nil
		}
		return new(wire.Lock), nil
	})
}

// AwaitLock answers wire.AwaitLock.
func (t *Table) AwaitLock(ctx context.Context, q *wire.LockQuery) (reply *wire.Awaited, err error) {
	inode, wanted := ids.Inode(q.Inode), cmp.Or(q.Lock, new(wire.Lock))
	defer func() {
		if q.Leave || errors.Is(err, errs.Deadlock) || rpc.Connection(ctx).Err() != nil {
			t.leaveQueue(inode, wanted)
			t.waits.signal(inode)
		}
	}()
	if q.Leave {
		return new(wire.Awaited), nil
	}
	return t.await(ctx, inode, hold, func(v state.View) (bool, error) {
		v.Classify(inode, wanted)
		queues := &t.lockQueues
		queues.mu.Lock()
		defer queues.mu.Unlock()
		if ctx.Err() != nil { // its leaving may have been here already
			return false, ctx.Err()
		}
		i := slices.IndexFunc(queues.files[inode], func(l *locker) bool { return l.wants(wanted) })
		if i < 0 {
			// Only the newcomer to a cycle is refused. As on Linux, flock never is.
			if !wanted.Flock && t.waitsForLocked(v, inode, wanted, ownerOf(wanted), map[lockOwner]bool{}) {
				return false, errs.Deadlock
			}
			i, queues.files[inode] = len(queues.files[inode]), append(queues.files[inode], &locker{inode: inode, lock: wanted, since: t.clock.Now()})
		}
		queues.files[inode][i].until = t.clock.Now() + lockKept
		return len(t.blockers(v, inode, wanted)) == 0 && !t.keptLocked(v, inode, wanted), nil
	})
}

type lockOwner struct {
	session ids.Session
	owner   uint64
}

func ownerOf(l *wire.Lock) lockOwner { return lockOwner{ids.Session(l.Session), l.Owner} }

// waitsForLocked reports whether a wanted lock waits, through any chain of waiters, for an owner.
func (t *Table) waitsForLocked(v state.View, inode ids.Inode, wanted *wire.Lock, target lockOwner, seen map[lockOwner]bool) bool {
	for _, held := range t.blockers(v, inode, wanted) {
		holder := ownerOf(held)
		if holder == target {
			return true
		}
		if seen[holder] {
			continue
		}
		seen[holder] = true
		for _, queue := range t.lockQueues.files {
			for _, next := range queue {
				if ownerOf(next.lock) == holder && !next.lock.Flock && t.waitsForLocked(v, next.inode, next.lock, target, seen) {
					return true
				}
			}
		}
	}
	return false
}
