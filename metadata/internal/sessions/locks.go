package sessions

import (
	"context"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// SetLock answers wire.SetLock.
func (t *Table) SetLock(ctx context.Context, r *wire.SetLockRequest) (*wire.Changed, error) {
	if peer := rpc.PeerOf(ctx); peer.Role == credentials.ReadOnly && r.Lock.GetType() == wire.Lock_WRITE {
		return nil, errs.ReadOnly.Errorf("the certificate of %q is read-only, and takes no write locks", peer.Name)
	}
	return pipeline.Once(ctx, t.pipeline, r.Call, func(tx *state.Tx) (*wire.Changed, error) { return tx.SetLock(r, t.Lapsed) })
}

// blockers returns the locks that SetLock would not take by force.
func (t *Table) blockers(v state.View, q *wire.LockQuery) []*wire.Lock {
	if q.Lock == nil {
		return nil
	}
	return slices.DeleteFunc(v.Blockers(ids.Inode(q.Inode), q.Lock), func(held *wire.Lock) bool {
		return held.Session != q.Lock.Session && t.Lapsed(ids.Session(held.Session))
	})
}

// GetLock answers wire.GetLock.
func (t *Table) GetLock(ctx context.Context, q *wire.LockQuery) (*wire.Lock, error) {
	return pipeline.Read(ctx, t.pipeline, func(v state.View) (*wire.Lock, error) {
		if blockers := t.blockers(v, q); len(blockers) > 0 {
			return blockers[0], nil
		}
		return new(wire.Lock), nil
	})
}

// AwaitLock answers wire.AwaitLock.
func (t *Table) AwaitLock(ctx context.Context, q *wire.LockQuery) (*wire.Awaited, error) {
	w := &t.waits
	defer func() {
		w.locking.Lock()
		defer w.locking.Unlock()
		delete(w.lockers, q)
	}()
	return t.await(ctx, ids.Inode(q.Inode), hold, func(v state.View) (bool, error) {
		if len(t.blockers(v, q)) == 0 {
			return true, nil
		}
		w.locking.Lock()
		defer w.locking.Unlock()
		// Only the newcomer to a cycle is refused. As on Linux, flock never is.
		if _, waiting := w.lockers[q]; waiting || q.Lock.Flock {
			return false, nil
		}
		if t.waitsFor(v, q, ownerOf(q.Lock), map[lockOwner]bool{}) {
			return false, errs.Deadlock
		}
		w.lockers[q] = struct{}{}
		return false, nil
	})
}

type lockOwner struct {
	session ids.Session
	owner   uint64
}

func ownerOf(l *wire.Lock) lockOwner { return lockOwner{ids.Session(l.Session), l.Owner} }

// waitsFor reports whether a query waits, through any chain of waiters, for an owner.
func (t *Table) waitsFor(v state.View, q *wire.LockQuery, target lockOwner, seen map[lockOwner]bool) bool {
	for _, held := range t.blockers(v, q) {
		holder := ownerOf(held)
		if holder == target {
			return true
		}
		if seen[holder] {
			continue
		}
		seen[holder] = true
		for next := range t.waits.lockers {
			if ownerOf(next.Lock) == holder && t.waitsFor(v, next, target, seen) {
				return true
			}
		}
	}
	return false
}
