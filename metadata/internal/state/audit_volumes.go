package state

import (
	"bytes"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// tally is what an audit has found in one volume.
type tally struct {
	*Volume
	timeline                       *Timeline
	users                          map[uint32]*wire.Usage
	rows, snapshotBytes, undoBytes int64
}

// tallyOf returns nil if there is no such volume.
func (a *audit) tallyOf(id uint64) *tally {
	t, known := a.tallies[id]
	if !known {
		if vol := a.Volume(ids.Volume(id)); vol != nil {
			t = &tally{Volume: vol, timeline: a.timeline(id), users: map[uint32]*wire.Usage{}}
		}
		a.tallies[id] = t
	}
	return t
}

func (a *audit) share(n *Inode) {
	t, s := a.tallyOf(n.Attr.Volume), n.Share()
	if t == nil {
		a.check(a.Level() < wire.LevelHolds, "inode %d is in volume %d, which does not exist", n.number(), s.Volume)
		return
	}
	a.check(n.isTop() == (t.Root == n.number() && !t.Removed), "inode %d and volume %d disagree on its top", n.number(), t.Id)
	if t.counts(n.number()) {
		if t.users[s.UID] == nil {
			t.users[s.UID] = new(wire.Usage)
		}
		t.users[s.UID].Bytes += s.Bytes
		t.users[s.UID].Inodes++
	}
}

func (a *audit) entry(dir, n *Inode, value []byte) {
	m := a.totals.Move
	a.check(entryIsTop(value) == n.Attr.Top && (n.Attr.Top || n.Attr.Volume == dir.Attr.Volume || m.concerns(n.Attr.Volume) && m.concerns(dir.Attr.Volume)),
		"inode %d of volume %d has a name in directory %d of volume %d", n.number(), n.Attr.Volume, dir.number(), dir.Attr.Volume)
}

// volumesAndHistory follows the inodes.
func (a *audit) volumesAndHistory() {
	a.rows()
	a.snapshots()
	for vol := range a.volumes(0) {
		t := a.tallyOf(vol.Id)
		if a.usage(t); !t.Removed {
			a.counted.Volumes++
		}
		a.check(t.rows == t.Rows && t.snapshotBytes == t.SnapshotBytes && t.undoBytes == t.UndoBytes, "volume %d miscounts its history", t.Id)
		a.check(t.Newest == max(lastOf(t.timeline.Named), lastOf(t.timeline.Undo)), "volume %d is wrong about its newest snapshot", t.Id)
		for _, id := range slices.Concat(t.timeline.Named, t.timeline.Undo) {
			a.check(id > t.Id && a.snapshot(id) != nil || id < t.Id && a.has(heirTable.key(id, t.Id)), "volume %d has snapshot %d, which does not know it", t.Id, id)
		}
	}
	t, c := a.totals, &a.counted
	a.check(t.Volumes == c.Volumes && t.Snapshots == c.Snapshots && t.DeletedSnapshots == c.DeletedSnapshots && t.UndoBytes == c.UndoBytes,
		"the totals are {%v} and the volumes have {%v}", t, c)
}

func (a *audit) usage(t *tally) {
	var size, inodes int64
	var limited uint32
	for key, value := range a.Scan(userTable.within(t.Id)) {
		uid, stored := uint32(field(key, 1)), new(wire.Usage)
		a.decode(key, value, stored)
		found := t.users[uid]
		a.check(stored.Bytes == found.GetBytes() && stored.Inodes == found.GetInodes(), "user %d of volume %d counts {%v} and has {%v}", uid, t.Id, stored, found)
		size, inodes, limited = size+stored.Bytes, inodes+stored.Inodes, limited+hasLimit(stored)
		delete(t.users, uid)
	}
	a.check(len(t.users) == 0 && size == t.Usage.Bytes && inodes == t.Usage.Inodes && limited == t.LimitedUsers,
		"volume %d counts {%v}, and its users have %d bytes in %d inodes, with %d users left out", t.Id, t.Usage, size, inodes, len(t.users))
}

func (a *audit) rows() {
	unlisted := 0
	for _, table := range []Table{pastInodeTable, pastEntryTable, pastXattrsTable, pastExtentTable} {
		for row, value := range a.Scan(table.within()) {
			if p := new(Past); a.decode(row, value, p) {
				unlisted++
				a.row(row, p)
			}
		}
	}
	for range a.Scan(listingTable.within()) {
		unlisted--
	}
	a.check(unlisted == 0, "history has %d rows more than the snapshots list", unlisted)
}

func (a *audit) row(row []byte, p *Past) {
	t := a.tallyOf(p.Volume)
	if !a.check(t != nil, "row %x is of volume %d, which does not exist", row, p.Volume) {
		return
	}
	kept := slices.Contains(t.timeline.Named, p.Keeper) && !p.Undo || slices.Contains(t.timeline.Undo, p.Keeper) && p.Undo || a.has(deletedTable.key(p.Keeper))
	a.check(kept && p.Born <= p.Keeper && p.Keeper < diedOf(row) && a.has(listingKey(p.Keeper, row)), "row %x is not kept by snapshot %d", row, p.Keeper)
	if t.rows++; !p.Undo {
		t.snapshotBytes += p.Bytes
	} else if t.undoBytes += p.Bytes; p.InBlock {
		a.counted.UndoBytes += p.Bytes
	}
	if e := new(wire.Extent); Table(row[0]) == pastExtentTable && a.decode(row, p.Value, e) && e.Block != 0 {
		a.check(e.BlockOffset+e.Length <= a.Block(ids.Block(e.Block)).GetLength() && a.has(referenceTable.key(e.Block, field(row, 0), field(row, 1), field(row, 2))),
			"the history of inode %d at %d names bytes that block %d does not keep", field(row, 0), e.Offset, e.Block)
	}
}

func (a *audit) snapshots() {
	var slots, names int
	for key, value := range a.Scan(snapshotTable.within()) {
		s := new(Snapshot)
		a.decode(key, value, s)
		if a.counted.Snapshots++; s.Deleted {
			a.counted.DeletedSnapshots++
			a.check(a.has(deletedTable.key(s.Id)), "deleted snapshot %d is not being released", s.Id)
			continue
		}
		t := a.tallyOf(s.Volume)
		a.check(t != nil && (slices.Contains(t.timeline.Named, s.Id) || slices.Contains(t.timeline.Undo, s.Id)), "snapshot %d is not in its volume's timeline", s.Id)
		a.check(a.at(s).inode(s.Root) != nil, "snapshot %d has lost its top directory", s.Id)
		for i := range s.Highs {
			slots++
			id, _ := a.Get(slotTable.key(s.slot(i)))
			a.check(bytes.Equal(id, encodeNumber(s.Id)), "snapshot %d has lost a slot", s.Id)
		}
		if !s.isUndo() {
			names++
			id, _ := a.Get(snapshotNameTable.named(s.Volume, s.Name))
			a.check(bytes.Equal(id, encodeNumber(s.Id)), "snapshot %d has lost its name", s.Id)
		}
	}
	for range a.Scan(slotTable.within()) {
		slots--
	}
	for range a.Scan(snapshotNameTable.within()) {
		names--
	}
	a.check(slots == 0 && names == 0, "a slot or a name has outlived its snapshot")
}
