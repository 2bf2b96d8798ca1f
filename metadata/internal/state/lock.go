package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (v View) locks(inode uint64) []*wire.Lock {
	all := new(Locks)
	v.load(LockTable.key(inode), all)
	return all.Locks
}

func sameOwner(a, b *wire.Lock) bool {
	return a.Session == b.Session && a.Owner == b.Owner && a.Flock == b.Flock
}

func overlap(a, b *wire.Lock) bool { return a.First <= b.Last && b.First <= a.Last }

func conflict(held, wanted *wire.Lock) bool {
	return wanted.Type != wire.Lock_NONE && held.Flock == wanted.Flock && !sameOwner(held, wanted) &&
		overlap(held, wanted) && (held.Type == wire.Lock_WRITE || wanted.Type == wire.Lock_WRITE)
}

// Blockers returns the locks that stand in the way of wanted.
func (v View) Blockers(inode ids.Inode, wanted *wire.Lock) []*wire.Lock {
	return slices.DeleteFunc(v.locks(uint64(inode)), func(held *wire.Lock) bool { return !conflict(held, wanted) })
}

// SetLock answers wire.SetLock. Locks of a session that has lapsed do not stand
// in the way: they are taken by force.
func (tx *Tx) SetLock(r *wire.SetLockRequest, lapsed func(ids.Session) bool) (*wire.Changed, error) {
	n, err := tx.inode(r.Inode)
	if err != nil {
		return nil, err
	}
	if r.Lock == nil || r.Lock.First > r.Lock.Last || wire.Lock_Type_name[int32(r.Lock.Type)] == "" {
		return nil, errs.Invalid.Errorf("the lock has no range or no type")
	}
	wanted := proto.CloneOf(r.Lock)
	wanted.Session = tx.session.Id
	for _, held := range tx.view.Blockers(ids.Inode(r.Inode), wanted) {
		if held.Session == wanted.Session || !lapsed(ids.Session(held.Session)) {
			return nil, errs.Busy
		}
		if holder := tx.editSession(held.Session); holder.Fence != uint64(tx.txid) {
			tx.noteLostLock(holder, r.Inode)
			tx.dropLocks(r.Inode, held.Session)
		}
	}
	locks := withLock(tx.view.locks(r.Inode), wanted)
	if len(locks) > wire.MaxLocks {
		return nil, errs.NoLocks.Errorf("a file has at most %d locked ranges", wire.MaxLocks)
	}
	tx.putLocks(r.Inode, wanted.Session, locks)
	return tx.reply(n), nil
}

// withLock cuts wanted's range out of its owner's locks and then, unless it is
// an unlock, adds it, joined with neighbours of its type.
func withLock(locks []*wire.Lock, wanted *wire.Lock) []*wire.Lock {
	var kept []*wire.Lock
	for _, held := range locks {
		adjacent := (wanted.First > 0 && held.Last == wanted.First-1) || (held.First > 0 && wanted.Last == held.First-1)
		switch {
		case sameOwner(held, wanted) && held.Type == wanted.Type && (adjacent || overlap(held, wanted)):
			wanted.First, wanted.Last = min(wanted.First, held.First), max(wanted.Last, held.Last)
		case !sameOwner(held, wanted) || !overlap(held, wanted):
			kept = append(kept, held)
		default:
			if held.First < wanted.First {
				before := proto.CloneOf(held)
				before.Last = wanted.First - 1
				kept = append(kept, before)
			}
			if held.Last > wanted.Last {
				held.First = wanted.Last + 1
				kept = append(kept, held)
			}
		}
	}
	if wanted.Type == wire.Lock_NONE {
		return kept
	}
	return append(kept, wanted)
}

// putLocks stores a file's locks after a change to those of one session.
func (tx *Tx) putLocks(inode, session uint64, locks []*wire.Lock) {
	if len(locks) == 0 {
		tx.txn.Delete(LockTable.key(inode))
	} else {
		tx.put(LockTable.key(inode), &Locks{Locks: locks})
	}
	if slices.ContainsFunc(locks, func(l *wire.Lock) bool { return l.Session == session }) {
		tx.txn.Set(lockIndex.key(session, inode), nil)
	} else {
		tx.txn.Delete(lockIndex.key(session, inode))
	}
}

func (tx *Tx) dropLocks(inode, session uint64) {
	tx.putLocks(inode, session, slices.DeleteFunc(tx.view.locks(inode), func(l *wire.Lock) bool { return l.Session == session }))
}
