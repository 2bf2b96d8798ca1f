package state

import (
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// audit checks a state in memory that does not grow with its number of files,
// other than those with several names.
type audit struct {
	View
	problems []string
	totals   *Totals
	counted  Totals
	// dead counts the blocks that only a hold keeps.
	dead uint64
	// names counts the entries that name each file with several links.
	names map[uint64]uint32
	// single sums a hash of each inode that should have one name, less one for
	// each name that it has.
	single  uint64
	seed    maphash.Seed
	tallies map[uint64]*tally
}

// Audit checks the state against itself, and returns up to wire.MaxBatch problems.
func (v View) Audit() []string {
	a := &audit{View: v, totals: v.Totals(), names: map[uint64]uint32{}, seed: maphash.MakeSeed(), tallies: map[uint64]*tally{}}
	for key, value := range v.Scan(inodeTable.within()) {
		if n := new(Inode); v.decode(key, value, n) {
			a.inode(n)
		}
	}
	for b := range v.Blocks(0) {
		a.block(b)
	}
	for inode, count := range a.names {
		n, _ := v.Inode(inode)
		a.check(n.Attr.Links == count, "inode %d counts %d links and has %d names", inode, n.Attr.Links, count)
	}
	a.check(a.single == 0, "an inode that counts one link has no name, or several")
	a.holdings()
	a.holds()
	a.volumesAndHistory()
	a.owners()
	t, c := a.totals, &a.counted
	a.check(t.Inodes == c.Inodes && t.Blocks == c.Blocks && t.Orphans == c.Orphans && t.Sessions == c.Sessions && t.Holds == c.Holds,
		"the totals are {%v} and the tables have {%v}", t, c)
	return a.problems
}

func (a *audit) check(ok bool, format string, args ...any) bool {
	if !ok && len(a.problems) < wire.MaxBatch {
		a.problems = append(a.problems, fmt.Sprintf(format, args...))
	}
	return ok
}

func (a *audit) hash(inode uint64) uint64 {
	return maphash.Bytes(a.seed, binary.BigEndian.AppendUint64(nil, inode))
}

func (n *Inode) hasSeveralNames() bool { return !n.isDir() && n.Attr.Links > 1 }

func (a *audit) inode(n *Inode) {
	inode := n.number()
	a.counted.Inodes++
	a.share(n)
	a.check(inode <= a.totals.LastInode, "inode %d is above the allocation mark", inode)
	a.check((n.Attr.Links == 0) == (n.Orphaned != 0), "inode %d has %d links and orphan txid %d", inode, n.Attr.Links, n.Orphaned)
	switch {
	case n.Orphaned != 0:
		a.counted.Orphans++
		a.check(a.has(orphanTable.key(n.Orphaned, inode)), "orphan %d is not listed", inode)
	case n.hasSeveralNames():
		a.names[inode] += 0
	case ids.Inode(inode) != ids.Root:
		a.single += a.hash(inode)
	}
	if n.isDir() {
		a.directory(n)
	} else {
		a.file(n)
	}
	var size int
	for _, x := range a.xattrs(n) {
		size += len(x.Name) + len(x.Value)
	}
	a.check(size == int(n.Attr.XattrBytes), "inode %d counts %d bytes of xattrs and has %d", inode, n.Attr.XattrBytes, size)
}

func (a *audit) directory(dir *Inode) {
	entries, links := uint64(0), uint32(2)
	for key, value := range a.Scan(EntryTable.within(dir.number())) {
		entries++
		n, err := a.Inode(decodeNumber(value))
		if !a.check(err == nil, "%q in directory %d names no inode", nameOf(key), dir.number()) {
			continue
		}
		if a.entry(dir, n, value); n.hasSeveralNames() {
			a.names[n.number()]++
		} else {
			a.single -= a.hash(n.number())
		}
		if n.isDir() {
			links++
			a.check(n.Attr.Parent == dir.number(), "directory %d lies in %d and names %d as its parent", n.number(), dir.number(), n.Attr.Parent)
		}
	}
	a.check(entries == dir.Attr.Entries, "directory %d counts %d entries and has %d", dir.number(), dir.Attr.Entries, entries)
	a.check(dir.Orphaned != 0 || links == dir.Attr.Links, "directory %d counts %d links and has %d", dir.number(), dir.Attr.Links, links)
}

func (a *audit) file(n *Inode) {
	inode := n.number()
	var end, allocated int64
	var count uint64
	for e := range a.extents(inode, 0, wire.MaxFileSize) {
		a.check(e.Offset >= end && e.Length > 0 && !e.Hole(), "inode %d has an empty or overlapping extent at %d", inode, e.Offset)
		end, allocated, count = e.End(), allocated+e.Length, count+1
		if e.Block != 0 {
			a.check(e.BlockOffset+e.Length <= a.Block(ids.Block(e.Block)).GetLength(), "inode %d at %d names bytes that block %d lacks", inode, e.Offset, e.Block)
			a.check(a.has(referenceTable.key(e.Block, inode, uint64(end))), "block %d has no reference from inode %d at %d", e.Block, inode, e.Offset)
		}
	}
	a.check(end <= n.Attr.Size || (n.Overhang && a.has(overhangTable.key(inode))), "inode %d has extents past its size", inode)
	a.check(allocated == n.Attr.Allocated && count == n.Extents, "inode %d counts %d bytes in %d extents and has %d in %d",
		inode, n.Attr.Allocated, n.Extents, allocated, count)
}

func (a *audit) block(b *Block) {
	a.counted.Blocks++
	var live int64
	for key := range a.Scan(referenceTable.within(b.Id)) {
		e := a.referrer(key)
		a.check(e.GetBlock() == b.Id, "block %d has a reference that inode %d does not make", b.Id, field(key, 1))
		live += e.GetLength()
	}
	a.check(b.Id <= a.totals.LastBlock, "block %d is above the allocation mark", b.Id)
	a.check(live == b.Live, "block %d counts %d live bytes and has %d", b.Id, b.Live, live)
	a.check((b.Live == 0 && b.Sealed()) == (b.Died != 0), "block %d is dead but not freed, or the other way round", b.Id)
	if b.Died != 0 {
		a.dead++
	}
	a.check(b.Sealed() || a.has(OpenBlockTable.key(b.Session, b.Id)), "open block %d is not listed under session %d", b.Id, b.Session)
}

// holdings checks that leases, locks and claims agree with their indexes.
func (a *audit) holdings() {
	for _, s := range a.Sessions() {
		a.counted.Sessions++
		a.check(s.OpenBlocks == a.count(OpenBlockTable, s.Id), "session %d miscounts its open blocks", s.Id)
	}
	for key := range a.Scan(leaseIndex.within()) {
		a.check(a.Lease(ids.Inode(field(key, 1))).Holder == ids.Session(field(key, 0)), "session %d lists a lease on inode %d that it lacks", field(key, 0), field(key, 1))
	}
	for key := range a.Scan(LeaseTable.within()) {
		inode := field(key, 0)
		a.check(a.has(leaseIndex.key(uint64(a.Lease(ids.Inode(inode)).Holder), inode)), "the lease on inode %d is not listed under its session", inode)
	}
	for key := range a.Scan(lockIndex.within()) {
		held := slices.ContainsFunc(a.locks(field(key, 1)), func(l *wire.Lock) bool { return l.Session == field(key, 0) })
		a.check(held, "session %d lists a lock on inode %d that it lacks", field(key, 0), field(key, 1))
	}
	for key := range a.Scan(LockTable.within()) {
		for _, l := range a.locks(field(key, 0)) {
			a.check(a.has(lockIndex.key(l.Session, field(key, 0))), "a lock on inode %d is not listed under its session", field(key, 0))
		}
	}
	for key := range a.Scan(lockPageTable.within()) {
		listed := slices.ContainsFunc(a.lockList(field(key, 0)).Pages, func(p *LockPage) bool { return p.Number == field(key, 1) })
		a.check(listed, "inode %d has a page of locks that it does not list", field(key, 0))
	}
	for key := range a.Scan(claimIndex.within()) {
		a.check(a.has(claimTable.key(field(key, 1), field(key, 0))), "session %d lists a claim on inode %d that it lacks", field(key, 0), field(key, 1))
	}
	for key := range a.Scan(claimTable.within()) {
		a.check(a.has(claimIndex.key(field(key, 1), field(key, 0))), "a claim on inode %d is not listed under its session", field(key, 0))
	}
}

// owners checks that no key has outlived the inode, block or session that it is under.
func (a *audit) owners() {
	for _, under := range []struct {
		owner  Table
		tables []Table
	}{
		{inodeTable, []Table{EntryTable, xattrTable, extentTable, LeaseTable, LockTable, lockPageTable, claimTable, rewriteTable}},
		{volumeTable, []Table{userTable, timelineTable}},
		{snapshotTable, []Table{heirTable, deletedTable, listingTable}},
		{BlockTable, []Table{referenceTable}},
		{sessionTable, []Table{OpenBlockTable, resultTable, leaseIndex, lockIndex, claimIndex, lostLockTable}},
	} {
		for _, t := range under.tables {
			var last uint64
			for key := range a.Scan(t.within()) {
				if n := field(key, 0); n != last {
					last = n
					leaving := t == extentTable && a.has(overhangTable.key(n))
					a.check(leaving || a.has(under.owner.key(n)), "key %c/%d has outlived %c/%d", t, n, under.owner, n)
				}
			}
		}
	}
}
