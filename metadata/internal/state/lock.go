package state

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func sameOwner(a, b *wire.Lock) bool {
	return a.Session == b.Session && a.Owner == b.Owner && a.Flock == b.Flock
}

func overlap(a, b *wire.Lock) bool { return a.First <= b.Last && b.First <= a.Last }

// Conflict reports whether one lock stands in the way of another.
func Conflict(held, wanted *wire.Lock) bool {
	exclusive := held.Type == wire.Lock_WRITE || wanted.Type == wire.Lock_WRITE || (held.Local || wanted.Local) && held.Session != wanted.Session
	return wanted.Type != wire.Lock_NONE && held.Flock == wanted.Flock && !sameOwner(held, wanted) && overlap(held, wanted) && exclusive
}

// Blockers returns the locks that stand in the way of wanted.
func (v View) Blockers(inode ids.Inode, wanted *wire.Lock) []*wire.Lock {
	return slices.DeleteFunc(v.locksNear(uint64(inode), nearTo(wanted)).locks, func(held *wire.Lock) bool { return !Conflict(held, wanted) })
}

// sharedMemory has the read locks by which known programs say that they use a file as
// memory that they share. Machines cannot share memory.
var sharedMemory = []struct {
	suffix string
	at     uint64
}{
	{"-shm", 128},   // SQLite in WAL mode
	{"lock.mdb", 0}, // LMDB
	{".mdb-lock", 0},
}

// Classify marks a wanted lock as local if it guards shared memory.
func (v View) Classify(inode ids.Inode, wanted *wire.Lock) {
	for _, known := range sharedMemory {
		if wanted.GetType() == wire.Lock_READ && !wanted.Flock && wanted.First == known.at && wanted.Last == known.at {
			n, _ := v.Inode(uint64(inode))
			wanted.Local = wanted.Local || bytes.HasSuffix(n.GetName(), []byte(known.suffix))
		}
	}
}

// SetLock answers wire.SetLock. Locks of a session that has lapsed do not stand
// in the way: they are taken by force.
func (tx *Tx) SetLock(r *wire.SetLockRequest, lapsed func(ids.Session) bool) (*wire.Changed, error) {
	n, err := tx.source(r.Inode)
	if err != nil {
		return nil, err
	}
	if !ids.Inode(r.Inode).Live() { // nobody can change it, so every lock is as good as held
		return tx.replyWithinReach(n), nil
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
	part := tx.view.locksNear(r.Inode, nearTo(wanted))
	if part.locks = withLock(part.locks, wanted); part.count() > wire.MaxLocks {
		return nil, errs.NoLocks.Errorf("a file has at most %d locked ranges", wire.MaxLocks)
	}
	tx.putLocks(part, wanted.Session)
	return tx.replyWithinReach(n), nil
}

// withLock cuts wanted's range out of its owner's locks and then, unless it is
// an unlock, adds it, joined with neighbours of its type.
func withLock(locks []*wire.Lock, wanted *wire.Lock) []*wire.Lock {
	var kept []*wire.Lock
	for _, held := range locks {
		adjacent := (wanted.First > 0 && held.Last == wanted.First-1) || (held.First > 0 && wanted.Last == held.First-1)
		switch {
		case sameOwner(held, wanted) && held.Type == wanted.Type && held.Local == wanted.Local && (adjacent || overlap(held, wanted)):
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
