package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// inodesAtOnce is the numbers that a session is given. It keeps its last keptRanges.
	inodesAtOnce = 4 << 10
	keptRanges   = 8
)

// Owners knows which session has which directory exclusively, with the records in flight.
type Owners interface {
	// Owner is zero if no session has it.
	Owner(dir ids.Inode) ids.Session
	// Owned lists the directories that sessions have.
	Owned() []ids.Inode
	// Own gives a directory to a session in the record with this txid, if no other is using it.
	Own(dir ids.Inode, volume ids.Volume, session ids.Session, txid ids.Txid) (given, alone bool)
	// OwnNew is Own for a directory that the record makes, which no other can be using.
	OwnNew(dir ids.Inode, session ids.Session, txid ids.Txid)
}

// ExclusiveError means that a call did not run, and can once a directory has been given back.
type ExclusiveError struct{ Dir ids.Inode }

func (e ExclusiveError) Error() string {
	return fmt.Sprintf("another client has directory %d exclusively", e.Dir)
}

// SetOwners keeps a session's change out of others' directories. Unless generous, it is given none.
func (tx *Tx) SetOwners(owners Owners, generous bool) { tx.owners, tx.generous = owners, generous }

func (tx *Tx) noteOwner(n *Inode) {
	if tx.owners != nil && n.isDir() {
		if owner := tx.owners.Owner(ids.Inode(n.number())); owner != 0 && uint64(owner) != tx.session.GetId() {
			tx.foreign = ids.Inode(n.number())
		}
	}
}

// offer gives the caller those of the directories that it can have. Nothing may fail after it.
func (tx *Tx) offer(reply *wire.Changed, dirs ...*Inode) {
	if !tx.generous || tx.limits.Squashed() || tx.foreign != 0 || tx.view.Level() < wire.LevelHolds {
		return
	}
	for _, dir := range dirs {
		if !dir.isDir() || !tx.mayOwn(dir) {
			continue
		}
		if given, alone := tx.owners.Own(ids.Inode(dir.number()), ids.Volume(dir.Attr.Volume), ids.Session(tx.session.Id), tx.txid); given {
			lease := &wire.Lease{Inode: dir.number(), Grant: tx.giveLease(dir)}
			reply.Exclusive = append(reply.Exclusive, &wire.Exclusive{Lease: lease, Alone: alone})
		}
	}
}

func (tx *Tx) giveInodes() *wire.InodeRange {
	totals, s := tx.editTotals(), tx.session
	given := &wire.InodeRange{First: totals.LastInode + 1, Count: inodesAtOnce}
	totals.LastInode += inodesAtOnce
	s.Inodes = append(s.Inodes[max(len(s.Inodes)+1-keptRanges, 0):], given)
	return given
}

func within(ranges []*wire.InodeRange, inode uint64) bool {
	return slices.ContainsFunc(ranges, func(r *wire.InodeRange) bool { return inode-r.First < r.Count })
}

// WasGiven reports whether a session has lately been given a number for a new inode.
func (v View) WasGiven(id ids.Session, inode uint64) bool {
	s, err := v.Session(id)
	return err == nil && within(s.Inodes, inode)
}

// takeNumber returns the number for a new inode: the one asked for, unless that is zero.
func (tx *Tx) takeNumber(asked uint64) (uint64, error) {
	if asked == 0 {
		tx.editTotals().LastInode++
		return tx.totals.LastInode, nil
	}
	if !within(tx.session.Inodes, asked) || tx.view.has(inodeTable.key(asked)) {
		return 0, errs.Fenced.Errorf("session %d cannot make inode %d", tx.session.Id, asked)
	}
	return asked, nil
}

// AsStep makes the change one that a client decided at a time, unless that is nil, while it
// had some directories.
func (tx *Tx) AsStep(when *wire.Time, under []*wire.Lease) error {
	if when.GetNanos() >= 1e9 {
		return errs.Invalid.Errorf("a time has %d nanoseconds", when.Nanos)
	}
	tx.now = cmp.Or(when, tx.now)
	for _, l := range under {
		if !tx.holds(l.Inode, l.Grant) {
			return errs.Fenced.Errorf("session %d lost its right to change directory %d by itself", tx.session.Id, l.Inode)
		}
	}
	return nil
}

// Exclusives returns the leases on directories.
func (v View) Exclusives() map[ids.Inode]Lease {
	all := map[ids.Inode]Lease{}
	for key, value := range v.Scan(LeaseTable.within()) {
		if stored := new(StoredLease); v.decode(key, value, stored) && stored.Directory {
			all[ids.Inode(field(key, 0))] = Lease{ids.Session(stored.Session), ids.Grant(stored.Grant)}
		}
	}
	return all
}
