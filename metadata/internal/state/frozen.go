package state

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A View takes the numbers of frozen inodes and of galleries (see ids.Inode) wherever it takes
// live ones, so every call that reads files reads snapshots too. A Tx refuses them.

var errFrozen = errs.ReadOnly.Errorf("a snapshot cannot be changed")

// An entry's value is its inode, the txid at which it was born, and one more byte if it names
// the top of a volume. The first release wrote only the inode.
func entryBorn(value []byte) uint64 {
	if len(value) < 16 {
		return 0
	}
	return decodeNumber(value[8:])
}

func entryIsTop(value []byte) bool { return len(value) > 16 }

func (tx *Tx) putEntry(s slot, n *Inode) {
	value := encodeNumber(n.number())
	if born := tx.stamp(s.dir); born != 0 {
		value = append(value, encodeNumber(born)...)
	}
	if n.Attr.Top {
		value = append(value, 1)
	}
	tx.txn.Set(EntryTable.named(s.dir.number(), s.name), value)
}

// instant reads one volume as it was after a txid. It takes and gives live numbers, and leaves
// out the volumes inside.
type instant struct {
	View
	volume, txid uint64
}

// present as an instant's txid is the volume as it is.
const present = math.MaxUint64 - 1

func (v View) at(s *Snapshot) instant { return instant{v, s.Volume, s.Id} }

// past returns the value that a key had, given the start of its rows' keys, if that is history.
func (at instant) past(prefix []byte) (value []byte, ok bool) {
	for key, value := range at.Scan(slices.Concat(prefix, encodeNumber(at.txid+1)), slices.Concat(prefix, encodeNumber(math.MaxUint64))) {
		p := new(Past)
		ok = at.shows(key, value, p)
		return p.Value, ok
	}
	return nil, false
}

// inode returns nil unless the inode had a name in the volume.
func (at instant) inode(number uint64) *Inode {
	key, n := inodeTable.key(number), new(Inode)
	if !at.load(key, n) || n.Born > at.txid {
		if value, ok := at.past(pastInodeTable.key(number)); !ok || !at.decode(key, value, n) {
			return nil
		}
	}
	if n.Orphaned != 0 || n.Attr.Volume != at.volume {
		return nil
	}
	return n
}

func (at instant) child(dir uint64, name []byte) uint64 {
	value, ok := at.Get(EntryTable.named(dir, name))
	if !ok || entryBorn(value) > at.txid {
		value, ok = at.past(append(pastEntryTable.named(dir, name), 0))
	}
	if !ok || entryIsTop(value) {
		return 0
	}
	return decodeNumber(value)
}

// shows decodes a row, and reports whether it stood at the instant.
func (at instant) shows(row, value []byte, p *Past) bool {
	return diedOf(row) > at.txid && at.decode(row, value, p) && p.Born <= at.txid
}

// merged yields the items of two ordered sequences in order.
func merged[T any](a, b iter.Seq[T], compare func(x, y T) int) iter.Seq[T] {
	return func(yield func(T) bool) {
		next, stop := iter.Pull(b)
		defer stop()
		y, more := next()
		for x := range a {
			for ; more && compare(y, x) < 0; y, more = next() {
				if !yield(y) {
					return
				}
			}
			if !yield(x) {
				return
			}
		}
		for more && yield(y) {
			y, more = next()
		}
	}
}

type entry struct {
	name  []byte
	inode uint64
}

func byName(x, y entry) int { return bytes.Compare(x.name, y.name) }

func (at instant) entries(dir uint64, after []byte) iter.Seq[entry] {
	return merged(func(yield func(entry) bool) {
		for key, value := range at.Scan(EntryTable.namesAfter(dir, after)) {
			if entryBorn(value) <= at.txid && !entryIsTop(value) && !yield(entry{nameOf(key), decodeNumber(value)}) {
				return
			}
		}
	}, func(yield func(entry) bool) {
		_, to := pastEntryTable.within(dir)
		for key, value := range at.Scan(append(pastEntryTable.named(dir, after), 1), to) {
			if p := new(Past); at.shows(key, value, p) && !entryIsTop(p.Value) && !yield(entry{nameOf(key[:len(key)-9]), decodeNumber(p.Value)}) {
				return
			}
		}
	}, byName)
}

func (at instant) extents(inode uint64, from, to int64) iter.Seq[*wire.Extent] {
	return merged(func(yield func(*wire.Extent) bool) {
		for e := range at.View.extents(inode, from, to) {
			if e.Born <= at.txid && !yield(e) {
				return
			}
		}
	}, func(yield func(*wire.Extent) bool) {
		_, end := pastExtentTable.within(inode)
		for key, value := range at.Scan(pastExtentTable.key(inode, uint64(from)+1), end) {
			if p, e := new(Past), new(wire.Extent); at.shows(key, value, p) && (from >= to || !at.decode(key, p.Value, e) || e.Offset >= to || !yield(e)) {
				return
			}
		}
	}, func(x, y *wire.Extent) int { return cmp.Compare(x.Offset, y.Offset) })
}

// freeze is the number in the snapshot of an inode that it has.
func (s *Snapshot) freeze(inode uint64) uint64 {
	return uint64(ids.Inode(inode).Freeze(s.slot(slices.Index(s.Highs, ids.Inode(inode).High()))))
}

// thaw returns a frozen inode's live number and its snapshot, which is nil if that has been deleted.
func (v View) thaw(frozen uint64) (*Snapshot, uint64) {
	slot := ids.Inode(frozen).Slot()
	value, ok := v.Get(slotTable.key(slot))
	if !ok {
		return nil, 0
	}
	s := v.namedSnapshot(decodeNumber(value))
	if i := (slot - s.FirstSlot) % ids.Slots; i < uint64(len(s.Highs)) {
		return s, uint64(ids.Inode(frozen).Thaw(s.Highs[i]))
	}
	v.Fail(errs.Corrupt.Errorf("snapshot %d does not have slot %d", s.Id, slot))
	return nil, 0
}

// InUndo reports whether an inode is in an undo snapshot.
func (v View) InUndo(inode ids.Inode) bool {
	if !inode.Frozen() {
		return false
	}
	s, _ := v.thaw(uint64(inode))
	return s != nil && s.isUndo()
}

// unliveInode returns a frozen inode or a gallery, or nil.
func (v View) unliveInode(number uint64) *Inode {
	if ids.Inode(number).IsGallery() {
		return v.gallery(uint64(ids.Inode(number).Gallery()))
	}
	s, inode := v.thaw(number)
	if s == nil {
		return nil
	}
	n := v.at(s).inode(inode)
	if n == nil {
		return nil
	}
	if n.isTop() {
		n.Attr.Parent = uint64(ids.Inode(inode).Gallery())
	} else if n.isDir() {
		n.Attr.Parent = s.freeze(n.Attr.Parent)
	}
	n.Attr.Inode, n.Attr.Original, n.Attr.Top = number, inode, false
	return n
}

// gallery returns a directory's .snapshot, which it has once it is in a named snapshot.
func (v View) gallery(number uint64) *Inode {
	dir, err := v.directory(number)
	if err != nil || dir.Orphaned != 0 {
		return nil
	}
	named := (&Volume{Id: dir.Attr.Volume}).own(v.timeline(dir.Attr.Volume).Named)
	if len(named) == 0 {
		return nil
	}
	s := v.namedSnapshot(lastOf(named))
	if v.at(s).inode(number) == nil {
		return nil
	}
	return &Inode{Attr: &wire.Attr{
		Inode: uint64(ids.Inode(number).Gallery()), Mode: syscall.S_IFDIR | 0o555, Uid: dir.Attr.Uid, Gid: dir.Attr.Gid, Links: 1,
		Atime: s.Taken, Mtime: s.Taken, Ctime: s.Taken, Btime: s.Taken, Version: s.Id, ContentVersion: s.Id,
		Parent: number, Entries: uint64(len(named)), Volume: dir.Attr.Volume,
	}}
}

// child is the inode that a name stands for, or zero.
func (v View) child(parent uint64, name []byte) uint64 {
	switch dir := ids.Inode(parent); {
	case dir.IsGallery():
		if g := v.unliveInode(parent); g != nil {
			return v.frozenIn(v.snapshotCalled(g.Attr.Volume, name), g.Attr.Parent)
		}
	case dir.Frozen():
		if s, inode := v.thaw(parent); s != nil && wire.CheckName(name) == nil && v.at(s).inode(inode) != nil {
			if child := v.at(s).child(inode, name); child != 0 {
				return s.freeze(child)
			}
		}
	default:
		if value, ok := v.Get(EntryTable.named(parent, name)); ok {
			return decodeNumber(value)
		}
		if string(name) == wire.GalleryName && v.gallery(parent) != nil {
			return uint64(dir.Gallery())
		}
	}
	return 0
}

// frozenIn is an inode's number in a snapshot, or zero if that is nil or lacks it.
func (v View) frozenIn(s *Snapshot, inode uint64) uint64 {
	if s == nil || v.at(s).inode(inode) == nil {
		return 0
	}
	return s.freeze(inode)
}

// entries yields, in order, the names that follow after in a directory that exists.
func (v View) entries(number uint64, after []byte) iter.Seq2[[]byte, uint64] {
	return func(yield func([]byte, uint64) bool) {
		switch dir := ids.Inode(number); {
		case dir.IsGallery():
			g := v.unliveInode(number)
			for key, value := range v.Scan(snapshotNameTable.namesAfter(g.GetAttr().GetVolume(), after)) {
				if inode := v.frozenIn(v.namedSnapshot(decodeNumber(value)), uint64(dir.Gallery())); inode != 0 && !yield(nameOf(key), inode) {
					return
				}
			}
		case dir.Frozen():
			if s, inode := v.thaw(number); s != nil {
				for e := range v.at(s).entries(inode, after) {
					if !yield(e.name, s.freeze(e.inode)) {
						return
					}
				}
			}
		default:
			for key, value := range v.Scan(EntryTable.namesAfter(number, after)) {
				if !yield(nameOf(key), decodeNumber(value)) {
					return
				}
			}
		}
	}
}

func (v View) frozenExtents(frozen uint64, from, to int64) iter.Seq[*wire.Extent] {
	if s, inode := v.thaw(frozen); s != nil {
		return v.at(s).extents(inode, from, to)
	}
	return func(func(*wire.Extent) bool) {}
}

func (v View) frozenXattrs(frozen uint64) []*wire.Xattr {
	s, inode := v.thaw(frozen)
	if s == nil {
		return nil
	}
	key, all := pastXattrsTable.key(inode), new(wire.Xattrs)
	if value, ok := v.at(s).past(key); ok && v.decode(key, value, all) {
		return all.Xattrs
	}
	return v.liveXattrs(inode)
}
