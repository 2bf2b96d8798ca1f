package state

import (
	"cmp"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const permissionBits = 0o7777

func (n *Inode) number() uint64 { return n.Attr.Inode }
func (n *Inode) kind() uint32   { return n.Attr.Mode & syscall.S_IFMT }
func (n *Inode) isDir() bool    { return n.kind() == syscall.S_IFDIR }
func (n *Inode) isFile() bool   { return n.kind() == syscall.S_IFREG }

// Inode returns an inode, or errs.Stale.
func (v View) Inode(number uint64) (*Inode, error) {
	if ids.Inode(number).Live() {
		n, _, err := v.storedInode(number)
		return n, err
	}
	if n := v.unliveInode(number); n != nil {
		return n, nil
	}
	return nil, errs.Stale.Errorf("inode %d was in a snapshot that no longer exists", number)
}

func (v View) storedInode(number uint64) (*Inode, []byte, error) {
	key, n := inodeTable.key(number), new(Inode)
	value, ok := v.Get(key)
	if !ok || !v.decode(key, value, n) {
		return nil, nil, errs.Stale.Errorf("inode %d no longer exists", number)
	}
	return n, value, nil
}

// GetAttr answers wire.GetAttr.
func (v View) GetAttr(r *wire.InodeRequest) (*wire.Attr, error) {
	n, err := v.Inode(r.Inode)
	return n.GetAttr(), err
}

// inode returns an inode with this change's edits. Call touch before editing it.
func (tx *Tx) inode(number uint64) (*Inode, error) {
	if n := tx.inodes[ids.Inode(number)]; n != nil {
		return n, nil
	}
	if !ids.Inode(number).Live() {
		return nil, errFrozen
	}
	n, stored, err := tx.view.storedInode(number)
	if err == nil {
		tx.remember(number, loaded{stored, n.Born, n.Attr.Volume, n.Attr.Size, n.Orphaned == 0, n.Share()})
	}
	return n, err
}

// source is inode for one that is only read, and so may be in a snapshot.
func (tx *Tx) source(number uint64) (*Inode, error) {
	if ids.Inode(number).Live() {
		return tx.inode(number)
	}
	return tx.view.Inode(number)
}

func (tx *Tx) file(number uint64) (*Inode, error) {
	n, err := tx.inode(number)
	if err != nil {
		return nil, err
	}
	return n, n.mustBeFile()
}

func (n *Inode) mustBeFile() error {
	switch {
	case n.isDir():
		return errs.IsDir
	case !n.isFile():
		return errs.Invalid.Errorf("inode %d is not a regular file", n.number())
	}
	return nil
}

// touch has an inode written, with no change that users can see.
func (tx *Tx) touch(n *Inode) {
	tx.noteOwner(n)
	tx.inodes[ids.Inode(n.number())] = n
	n.Attr.Version = uint64(tx.txid)
}

// show marks a change that users can see, so that copies of the inode are recalled.
func (tx *Tx) show(n *Inode) {
	tx.touch(n)
	tx.seen[ids.Inode(n.number())] = true
}

// setAccess marks a change of who may do what.
func (tx *Tx) setAccess(n *Inode) { n.Attr.AccessVersion = uint64(tx.txid) }

// changed marks a change of attributes.
func (tx *Tx) changed(n *Inode) {
	tx.show(n)
	n.Attr.Ctime = tx.now
}

// modified marks a change of content.
func (tx *Tx) modified(n *Inode) {
	tx.changed(n)
	n.Attr.Mtime, n.Attr.ContentVersion = tx.now, uint64(tx.txid)
}

func (tx *Tx) newInode(number uint64, mode, uid, gid uint32) *Inode {
	tx.editTotals().Inodes++
	n := &Inode{Attr: &wire.Attr{Inode: number, Mode: mode, Uid: uid, Gid: gid, Atime: tx.now, Btime: tx.now}}
	tx.modified(n)
	return n
}

// MakeRoot starts a namespace, at the highest feature level, if there is none.
func (tx *Tx) MakeRoot(uid, gid uint32) error {
	if tx.view.Totals().LastInode == 0 {
		tx.RaiseLevel(wire.FeatureLevel)
		tx.editTotals().LastInode = uint64(ids.Root)
		root := tx.newInode(uint64(ids.Root), syscall.S_IFDIR|0o755, uid, gid)
		root.Attr.Links, root.Attr.Parent = 2, root.number()
	}
	return nil
}

func (tx *Tx) reply(n *Inode, others ...*Inode) *wire.Changed {
	reply := &wire.Changed{Attr: n.Attr, Fence: tx.session.GetFence(), Limited: tx.limited(n)}
	for _, other := range others {
		reply.Others = append(reply.Others, other.Attr)
	}
	return reply
}

// SetAttr answers wire.SetAttr.
func (tx *Tx) SetAttr(r *wire.SetAttrRequest) (*wire.Changed, error) {
	n, err := tx.inode(r.Inode)
	if err != nil {
		return nil, err
	}
	if tx.squashChange(n, r.Change) {
		return nil, errSquashed
	}
	return tx.reply(n), tx.change(n, cmp.Or(r.Change, new(wire.AttrChange)))
}

func (tx *Tx) change(n *Inode, c *wire.AttrChange) error {
	for _, t := range []*wire.Time{c.Atime, c.Mtime, c.Ctime} {
		if t.GetNanos() >= 1e9 {
			return errs.Invalid.Errorf("a time has %d nanoseconds", t.Nanos)
		}
	}
	tx.noteChange(n, c)
	tx.changed(n)
	a := n.Attr
	a.Atime, a.Mtime, a.Ctime = cmp.Or(c.Atime, a.Atime), cmp.Or(c.Mtime, a.Mtime), cmp.Or(c.Ctime, a.Ctime)
	if cmp.Or(c.Mode, c.Uid, c.Gid) != nil {
		tx.setAccess(n)
	}
	if c.Uid != nil {
		a.Uid = *c.Uid
	}
	if c.Gid != nil {
		a.Gid = *c.Gid
	}
	if c.Mode != nil {
		a.Mode = n.kind() | *c.Mode&permissionBits
		return tx.modeIntoACL(n)
	}
	return nil
}

// Policy is the layout that an inode's data should have.
func (n *Inode) Policy(fallback ids.Layout) ids.Layout {
	return cmp.Or(n.Attr.Policy.Value(), fallback)
}

// Verify fails with errs.Outdated unless all that a caller checked is still so.
func (v View) Verify(checks []*wire.Check) error {
	if len(checks) > wire.MaxChecks {
		return errs.TooBig.Errorf("a call has %d checks: send at most %d", len(checks), wire.MaxChecks)
	}
	for _, c := range checks {
		if len(c.Name) > 0 && v.child(c.Dir, c.Name) != c.Inode {
			return errs.Outdated
		}
		// A missing inode is left for the call itself to report.
		if n, err := v.Inode(c.Inode); err == nil && n.Attr.AccessVersion != c.AccessVersion {
			return errs.Outdated
		}
	}
	return nil
}
