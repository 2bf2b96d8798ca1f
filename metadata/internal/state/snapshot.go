package state

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// maxSlots bounds the slots of one snapshot. It takes one, and one more for each restore
// from a backup and for each four billion inode numbers that have been given out.
const maxSlots = 1024

func (v View) timeline(volume uint64) *Timeline {
	t := new(Timeline)
	v.load(timelineTable.key(volume), t)
	return t
}

// timeline returns a volume's. Call retime after editing it.
func (tx *Tx) timeline(e *volumeEdit) *Timeline {
	if e.timeline == nil {
		e.timeline = tx.view.timeline(e.Id)
	}
	return e.timeline
}

// own returns those of a timeline's snapshots that are of the volume itself.
func (vol *Volume) own(list []uint64) []uint64 {
	i, _ := slices.BinarySearch(list, vol.Id)
	return list[i:]
}

func lastOf(list []uint64) uint64 {
	if len(list) == 0 {
		return 0
	}
	return list[len(list)-1]
}

func (tx *Tx) retime(e *volumeEdit) {
	e.dirty, e.timelineDirty = true, true
	e.Newest, e.Superseded = max(lastOf(e.timeline.Named), lastOf(e.timeline.Undo)), 0
	if undo := e.own(e.timeline.Undo); len(undo) > 1 {
		e.Superseded = tx.view.namedSnapshot(undo[1]).Taken.GetSeconds()
	}
}

// unmark takes a snapshot out of a volume's timeline.
func (tx *Tx) unmark(volume, id uint64) {
	e := tx.volume(volume)
	if e == nil {
		tx.txn.Fail(errs.Corrupt.Errorf("volume %d has snapshot %d but does not exist", volume, id))
		return
	}
	t, is := tx.timeline(e), func(other uint64) bool { return other == id }
	t.Named, t.Undo = slices.DeleteFunc(t.Named, is), slices.DeleteFunc(t.Undo, is)
	tx.retime(e)
}

// snapshot returns nil unless a snapshot can be read.
func (v View) snapshot(id uint64) *Snapshot {
	if s := new(Snapshot); v.load(snapshotTable.key(id), s) && !s.Deleted {
		return s
	}
	return nil
}

// namedSnapshot returns a snapshot that something in the state names.
func (v View) namedSnapshot(id uint64) *Snapshot {
	s := &Snapshot{Id: id}
	if !v.load(snapshotTable.key(id), s) {
		v.Fail(errs.Corrupt.Errorf("snapshot %d is in use but does not exist", id))
	}
	return s
}

// snapshotCalled returns nil if a volume has no snapshot of that name.
func (v View) snapshotCalled(volume uint64, name []byte) *Snapshot {
	if value, ok := v.Get(snapshotNameTable.named(volume, name)); ok {
		return v.namedSnapshot(decodeNumber(value))
	}
	return nil
}

func (s *Snapshot) isUndo() bool { return len(s.Name) == 0 }

func (s *Snapshot) describe() *wire.SnapshotInfo {
	return &wire.SnapshotInfo{Id: s.Id, Volume: s.Volume, Name: s.Name, Taken: s.Taken, Root: s.freeze(s.Root), AmidRemovals: s.AmidRemovals}
}

// title tells people which snapshot it is.
func (v View) title(s *Snapshot) []byte {
	if s.isUndo() {
		return fmt.Appendf(nil, "an undo snapshot of %q", v.pathOf(s.Root))
	}
	return fmt.Appendf(nil, "snapshot %q of %q", s.Name, v.pathOf(s.Root))
}

// highs lists the distinct high parts of the inodes' numbers.
func (v View) highs() []uint64 {
	highs := []uint64{0}
	_, end := inodeTable.within()
	for found := true; found && len(highs) <= maxSlots; {
		found = false
		for key := range v.Scan(inodeTable.key(uint64(ids.Inode(0).Thaw(lastOf(highs)+1))), end) {
			highs, found = append(highs, ids.Inode(field(key, 0)).High()), true
			break
		}
	}
	return highs
}

func (s *Snapshot) slot(i int) uint64 { return (s.FirstSlot + uint64(i)) % ids.Slots }

// takeSnapshot fills in s, which has its name, and writes it. A record takes at most one.
func (tx *Tx) takeSnapshot(e *volumeEdit, s *Snapshot) error {
	totals := tx.editTotals()
	s.Id, s.Volume, s.Root, s.Taken, s.Highs = uint64(tx.txid), e.Id, e.Root, tx.now, tx.view.highs()
	if len(s.Highs) > maxSlots {
		return errs.TooBig.Errorf("the inodes' numbers are spread over more than %d ranges", maxSlots)
	}
	// After a billion snapshots the slots come round again, past those that are still in use.
	s.FirstSlot = totals.NextSlot
	for i := 0; i < len(s.Highs); i++ {
		if tx.view.has(slotTable.key(s.slot(i))) {
			s.FirstSlot, i = s.slot(i+1), -1
		}
	}
	for i := range s.Highs {
		tx.txn.Set(slotTable.key(s.slot(i)), encodeNumber(s.Id))
	}
	totals.NextSlot = s.slot(len(s.Highs))
	totals.Snapshots++
	tx.put(snapshotTable.key(s.Id), s)
	if t := tx.timeline(e); s.isUndo() {
		t.Undo = append(t.Undo, s.Id)
	} else {
		t.Named = append(t.Named, s.Id)
		tx.txn.Set(snapshotNameTable.named(e.Id, s.Name), encodeNumber(s.Id))
	}
	tx.retime(e)
	return nil
}

func (tx *Tx) checkSnapshotName(e *volumeEdit, name []byte) error {
	if err := wire.CheckName(name); err != nil {
		return err
	}
	if tx.view.snapshotCalled(e.Id, name) != nil {
		return errs.Exists.Errorf("the volume has a snapshot %q already: choose another name, or delete it", name)
	}
	return nil
}

func (tx *Tx) takeNamed(e *volumeEdit, s *Snapshot) error {
	if err := tx.checkSnapshotName(e, s.Name); err != nil {
		return err
	}
	if len(e.own(tx.timeline(e).Named)) >= wire.MaxSnapshots {
		return errs.TooBig.Errorf("the volume has its limit of %d snapshots: delete some", wire.MaxSnapshots)
	}
	return tx.takeSnapshot(e, s)
}

// CreateSnapshot answers wire.CreateSnapshot.
func (tx *Tx) CreateSnapshot(r *wire.SnapshotRequest) (*wire.SnapshotInfo, error) {
	_, e, err := tx.topOf(r.Inode)
	if err != nil {
		return nil, err
	}
	if tx.moving().concerns(e.Id) {
		return nil, errSettling
	}
	s := &Snapshot{Name: r.Name}
	if err := tx.takeNamed(e, s); err != nil {
		return nil, err
	}
	return s.describe(), nil
}

func (tx *Tx) findSnapshot(r *wire.SnapshotRequest) (*volumeEdit, *Snapshot, error) {
	_, e, err := tx.topOf(r.Inode)
	if err != nil {
		return nil, nil, err
	}
	if s := tx.view.snapshotCalled(e.Id, r.Name); s != nil {
		return e, s, nil
	}
	return nil, nil, errs.NotFound.Errorf("the volume has no snapshot %q: see 'steadfs snapshot list'", r.Name)
}

// DeleteSnapshot answers wire.DeleteSnapshot.
func (tx *Tx) DeleteSnapshot(r *wire.SnapshotRequest) (*wire.Empty, error) {
	_, s, err := tx.findSnapshot(r)
	if err == nil {
		tx.deleteSnapshot(s)
	}
	return new(wire.Empty), err
}

// deleteSnapshot makes a snapshot unreadable at once, and leaves the rest to ReleaseSnapshots.
func (tx *Tx) deleteSnapshot(s *Snapshot) {
	for i := range s.Highs {
		tx.txn.Delete(slotTable.key(s.slot(i)))
	}
	if !s.isUndo() {
		tx.txn.Delete(snapshotNameTable.named(s.Volume, s.Name))
	}
	s.Deleted = true
	tx.put(snapshotTable.key(s.Id), s)
	tx.txn.Set(deletedTable.key(s.Id), nil)
	tx.editTotals().DeletedSnapshots++
	tx.unmark(s.Volume, s.Id)
}

// RenameSnapshot answers wire.RenameSnapshot. A schedule deletes none that has been renamed.
func (tx *Tx) RenameSnapshot(r *wire.SnapshotRequest) (*wire.Empty, error) {
	e, s, err := tx.findSnapshot(r)
	if err != nil || bytes.Equal(r.Name, r.NewName) {
		return new(wire.Empty), err
	}
	if err := tx.checkSnapshotName(e, r.NewName); err != nil {
		return nil, err
	}
	tx.txn.Delete(snapshotNameTable.named(e.Id, s.Name))
	s.Name, s.Period = r.NewName, 0
	tx.txn.Set(snapshotNameTable.named(e.Id, s.Name), encodeNumber(s.Id))
	tx.put(snapshotTable.key(s.Id), s)
	return new(wire.Empty), nil
}

// ListSnapshots answers wire.ListSnapshots.
func (v View) ListSnapshots(r *wire.SnapshotsRequest) (*wire.SnapshotsReply, error) {
	vol, err := v.volumeOf(r.Inode)
	if err != nil {
		return nil, err
	}
	timeline, reply := v.timeline(vol.Id), new(wire.SnapshotsReply)
	list := timeline.Named
	if r.Undo {
		list = timeline.Undo
	}
	for i := len(list) - len(vol.own(list)); i < len(list); i++ {
		info := v.namedSnapshot(list[i]).describe()
		if r.Sizes {
			info.Frees = v.keptOnlyBy(list[i], lastOf(list[:i]))
		}
		reply.Snapshots = append(reply.Snapshots, info)
	}
	return reply, nil
}

// keptOnlyBy adds up the extents that a snapshot keeps and the one before it, if any, does not show.
func (v View) keptOnlyBy(id, before uint64) (total int64) {
	for _, value := range v.Scan(listingKey(id, pastExtentTable.key()), listingKey(id, (pastExtentTable+1).key())) {
		if before == 0 || decodeNumber(value) > before {
			total += int64(decodeNumber(value[8:]))
		}
	}
	return total
}
