package state

import (
	"bytes"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Every change leaves a row of some inode that existed before, if only of the directory that got
// a new name. So a diff goes through the rows of inodes, in order of number, and compares the
// names of the directories among them.

const (
	// diffPage bounds the rows of one keeper, and the differences, in a page.
	diffPage = 256
	// diffScan bounds the names that a page compares.
	diffScan = 256 << 10
)

type diff struct {
	from, to instant
	root     uint64
	reply    *wire.DiffReply
	scanned  int
}

// Diff answers wire.Diff.
func (v View) Diff(r *wire.DiffRequest) (*wire.DiffReply, error) {
	from, to := v.snapshot(r.From), v.snapshot(r.To)
	switch {
	case from == nil || to == nil && r.To != 0:
		return nil, errs.NotFound.Errorf("a snapshot has been deleted")
	case to == nil:
		to = &Snapshot{Volume: from.Volume, Id: present}
	case to.Volume != from.Volume || to.Id < from.Id:
		return nil, errs.Invalid.Errorf("name two snapshots of one volume, the older first")
	}
	d := &diff{from: v.at(from), to: v.at(to), root: from.Root, reply: new(wire.DiffReply)}
	inodes, next := d.changed(from.isUndo(), r.After.GetInode())
	for _, inode := range inodes {
		var after []byte
		if inode == r.After.GetInode() {
			after = r.After.Name
		} else if d.full() {
			d.reply.After = &wire.DiffCursor{Inode: inode}
		}
		if d.reply.After != nil || !d.compare(inode, after) {
			return d.reply, nil
		}
	}
	if next != math.MaxUint64 {
		d.reply.After = &wire.DiffCursor{Inode: next}
	}
	return d.reply, nil
}

func (d *diff) full() bool { return len(d.reply.Differences) >= diffPage || d.scanned >= diffScan }

// keepers lists the snapshots under which a row can be that from shows and to does not.
func (d *diff) keepers(undo bool) []uint64 {
	timeline := d.from.timeline(d.from.volume)
	first, _ := slices.BinarySearch(timeline.Named, d.from.txid)
	keepers := timeline.Named[first:]
	if undo {
		i, _ := slices.BinarySearch(timeline.Undo, d.from.txid)
		keepers = slices.Concat(timeline.Named[max(first-1, 0):], timeline.Undo[i:])
	}
	for key := range d.from.Scan(deletedTable.within()) {
		keepers = append(keepers, field(key, 0))
	}
	return slices.DeleteFunc(keepers, func(id uint64) bool { return id >= d.to.txid })
}

// changed lists, in order, the inodes in [first, next) that have changed.
func (d *diff) changed(undo bool, first uint64) (inodes []uint64, next uint64) {
	next = math.MaxUint64
	for _, keeper := range d.keepers(undo) {
		count := 0
		for key, value := range d.from.Scan(listingKey(keeper, pastInodeTable.key(first)), listingKey(keeper, pastInodeTable.key(next))) {
			inode, died := field(key[9:], 0), diedOf(key)
			if count++; count > diffPage {
				next = inode
				break
			}
			if decodeNumber(value) <= d.from.txid && d.from.txid < died && died <= d.to.txid {
				inodes = append(inodes, inode)
			}
		}
	}
	slices.Sort(inodes)
	end, _ := slices.BinarySearch(inodes, next)
	return slices.Compact(inodes[:end]), next
}

// path returns that of an inode's newest name, from the top and with any names below it, or
// nil if that name is gone.
func (at instant) path(root uint64, n *Inode, below ...[]byte) []byte {
	for n.number() != root {
		parent := at.inode(n.Parent)
		if parent == nil || at.child(n.Parent, n.Name) != n.number() {
			return nil
		}
		below, n = slices.Insert(below, 0, n.Name), parent
	}
	if len(below) == 0 {
		return []byte(".")
	}
	return bytes.Join(below, []byte("/"))
}

// renamed reports whether an inode has lost one name and gained another.
func (d *diff) renamed(old, now *Inode) bool {
	return old != nil && now != nil && old.number() != d.root &&
		d.from.child(old.Parent, old.Name) == old.number() && d.to.child(old.Parent, old.Name) != old.number() &&
		d.to.child(now.Parent, now.Name) == old.number() && d.from.child(now.Parent, now.Name) != old.number()
}

func (d *diff) add(kind wire.Difference_Kind, n *Inode, path, newPath []byte) {
	d.reply.Differences = append(d.reply.Differences, &wire.Difference{Kind: kind, Path: path, NewPath: newPath, Inode: n.number(), Mode: n.Attr.Mode})
}

func modified(old, now *Inode) bool {
	a, b := old.Attr, now.Attr
	return a.Mode != b.Mode || a.Uid != b.Uid || a.Gid != b.Gid || old.XattrsBorn != now.XattrsBorn ||
		!old.isDir() && (a.ContentVersion != b.ContentVersion || !proto.Equal(a.Mtime, b.Mtime))
}

// compare reports whether it has finished with an inode. after is nil unless it has begun.
func (d *diff) compare(inode uint64, after []byte) bool {
	old, now := d.from.inode(inode), d.to.inode(inode)
	if old == nil || now == nil {
		return true // its directory tells
	}
	if len(after) == 0 && d.renamed(old, now) {
		d.add(wire.Difference_RENAMED, now, d.from.path(d.root, old), d.to.path(d.root, now))
	}
	if len(after) == 0 && modified(old, now) {
		d.add(wire.Difference_MODIFIED, now, d.to.path(d.root, now), nil)
	}
	if !now.isDir() || old.Attr.ContentVersion == now.Attr.ContentVersion {
		return true
	}
	// A name that has not changed comes twice in a row, with one inode.
	var pending entry
	for e := range merged(d.from.entries(inode, after), d.to.entries(inode, after), byName) {
		if d.scanned++; bytes.Equal(e.name, after) {
			if e.inode == pending.inode {
				pending = entry{}
			}
			continue
		}
		if d.compareName(old, now, pending.name); d.full() && len(after) > 0 {
			d.reply.After = &wire.DiffCursor{Inode: inode, Name: after}
			return false
		}
		after, pending = e.name, e
	}
	d.compareName(old, now, pending.name)
	return true
}

func (d *diff) compareName(oldDir, newDir *Inode, name []byte) {
	if name == nil {
		return
	}
	dir := oldDir.number()
	was, is := d.from.child(dir, name), d.to.child(dir, name)
	named := func(n *Inode) bool { return n.Parent == dir && bytes.Equal(n.Name, name) }
	if old := d.from.inode(was); old != nil && (!named(old) || !d.renamed(old, d.to.inode(was))) {
		d.add(wire.Difference_REMOVED, old, d.from.path(d.root, oldDir, name), nil)
	}
	if now := d.to.inode(is); now != nil && (!named(now) || !d.renamed(d.from.inode(is), now)) {
		d.add(wire.Difference_CREATED, now, d.to.path(d.root, newDir, name), nil)
	}
}
