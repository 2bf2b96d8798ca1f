package state

import (
	"cmp"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A file's locks are one list while they are few. Beyond that they lie in pages, and the
// list says what range each page spans, so a call reads and writes only those near its own.
const lockPageSize = 64

// lockPart is some of a file's locks, to be changed and put back.
type lockPart struct {
	inode uint64
	locks []*wire.Lock
	// loaded are the pages whose locks it has, and others the rest.
	loaded, others []*LockPage
}

func (p lockPart) count() int {
	count := len(p.locks)
	for _, page := range p.others {
		count += int(page.Count)
	}
	return count
}

func (v View) lockList(inode uint64) *Locks {
	list := new(Locks)
	v.load(LockTable.key(inode), list)
	return list
}

// nearTo picks the pages that may have a lock which overlaps l or adjoins it.
func nearTo(l *wire.Lock) func(*LockPage) bool {
	return func(p *LockPage) bool { return max(p.First, 1)-1 <= l.Last && max(l.First, 1)-1 <= p.Last }
}

func (v View) locksNear(inode uint64, near func(*LockPage) bool) lockPart {
	list := v.lockList(inode)
	part := lockPart{inode: inode, locks: list.Locks}
	for _, page := range list.Pages {
		if !near(page) {
			part.others = append(part.others, page)
			continue
		}
		stored := new(Locks)
		if !v.load(lockPageTable.key(inode, page.Number), stored) {
			v.Fail(errs.Corrupt.Errorf("inode %d lists a page of locks that does not exist", inode))
		}
		part.loaded, part.locks = append(part.loaded, page), append(part.locks, stored.Locks...)
	}
	return part
}

func (v View) locks(inode uint64) []*wire.Lock {
	return v.locksNear(inode, func(*LockPage) bool { return true }).locks
}

// putLocks stores a file's locks after a change to those of one session.
func (tx *Tx) putLocks(part lockPart, session uint64) {
	for _, page := range part.loaded {
		tx.txn.Delete(lockPageTable.key(part.inode, page.Number))
	}
	list := &Locks{Locks: part.locks, Pages: part.others}
	if len(list.Locks) > lockPageSize && tx.view.Level() >= wire.LevelHolds {
		tx.moveToPages(part.inode, list)
	}
	if len(list.Locks)+len(list.Pages) == 0 {
		tx.txn.Delete(LockTable.key(part.inode))
	} else {
		tx.put(LockTable.key(part.inode), list)
	}
	if slices.ContainsFunc(list.Locks, func(l *wire.Lock) bool { return l.Session == session }) || slices.ContainsFunc(list.Pages, holding(session)) {
		tx.txn.Set(lockIndex.key(session, part.inode), nil)
	} else {
		tx.txn.Delete(lockIndex.key(session, part.inode))
	}
}

func holding(session uint64) func(*LockPage) bool {
	return func(p *LockPage) bool { return slices.Contains(p.Sessions, session) }
}

// moveToPages makes pages that are at least half full.
func (tx *Tx) moveToPages(inode uint64, list *Locks) {
	slices.SortStableFunc(list.Locks, func(a, b *wire.Lock) int { return cmp.Compare(a.First, b.First) })
	var number uint64
	for _, page := range list.Pages {
		number = max(number, page.Number)
	}
	for left := (len(list.Locks) + lockPageSize - 1) / lockPageSize; left > 0; left-- {
		locks := list.Locks[:len(list.Locks)/left]
		list.Locks, number = list.Locks[len(locks):], number+1
		page := &LockPage{Number: number, First: locks[0].First, Count: uint32(len(locks))}
		for _, l := range locks {
			if page.Last = max(page.Last, l.Last); !slices.Contains(page.Sessions, l.Session) {
				page.Sessions = append(page.Sessions, l.Session)
			}
		}
		list.Pages = append(list.Pages, page)
		tx.put(lockPageTable.key(inode, number), &Locks{Locks: locks})
	}
}

func (tx *Tx) dropLocks(inode, session uint64) {
	part := tx.view.locksNear(inode, holding(session))
	part.locks = slices.DeleteFunc(part.locks, func(l *wire.Lock) bool { return l.Session == session })
	tx.putLocks(part, session)
}

func (tx *Tx) dropAllLocks(inode uint64) {
	part := tx.view.locksNear(inode, func(*LockPage) bool { return true })
	for _, l := range part.locks {
		tx.putLocks(lockPart{inode: inode, loaded: part.loaded}, l.Session)
		part.loaded = nil
	}
}
