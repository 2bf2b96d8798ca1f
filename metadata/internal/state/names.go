package state

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func (v View) directory(number uint64) (*Inode, error) {
	dir, err := v.Inode(number)
	if err == nil && !dir.isDir() {
		return nil, errs.NotDir
	}
	return dir, err
}

// Lookup answers wire.Lookup.
func (v View) Lookup(r *wire.LookupRequest) (*wire.Attr, error) {
	if err := wire.CheckName(r.Name); err != nil {
		return nil, err
	}
	if number := v.child(r.Parent, r.Name); number != 0 {
		n, err := v.Inode(number)
		return n.GetAttr(), err
	}
	dir, err := v.directory(r.Parent)
	if err != nil {
		return nil, err
	}
	if dir.Orphaned != 0 {
		// The caller's path is out of date: another directory may have the name by now.
		return nil, errs.Stale.Errorf("directory %d has been removed", r.Parent)
	}
	if r.Holder != 0 {
		return new(wire.Attr), nil
	}
	return nil, errs.NotFound
}

// ReadDir answers wire.ReadDir.
func (v View) ReadDir(r *wire.ReadDirRequest) (*wire.ReadDirReply, error) {
	dir, err := v.directory(r.Inode)
	if err != nil {
		return nil, err
	}
	reply := &wire.ReadDirReply{Dir: dir.Attr}
	if dir.Attr.Entries == 0 {
		return reply, nil // spares a walk over the tombstones of an emptied directory
	}
	for name, inode := range v.entries(r.Inode, r.After) {
		if reply.More = len(reply.Entries) == batchLimit(r.Limit); reply.More {
			break
		}
		n, err := v.Inode(inode)
		if err != nil {
			return nil, err
		}
		reply.Entries = append(reply.Entries, &wire.Entry{Name: name, Attr: n.Attr})
	}
	return reply, nil
}

// slot is a name in a directory, and the inode that has it, if any.
type slot struct {
	dir   *Inode
	name  []byte
	inode *Inode
	// stored is the entry's value.
	stored []byte
}

// slot loads a name for editing, with its directory and its inode.
func (tx *Tx) slot(parent uint64, name []byte) (slot, error) {
	dir, err := tx.inode(parent)
	switch {
	case err != nil:
		return slot{}, err
	case !dir.isDir():
		return slot{}, errs.NotDir
	case dir.Orphaned != 0:
		return slot{}, errs.NotFound
	}
	if err := wire.CheckName(name); err != nil {
		return slot{}, err
	}
	s := slot{dir: dir, name: name}
	tx.touch(dir) // so that two slots share one copy of an inode
	if stored, ok := tx.view.Get(EntryTable.named(parent, name)); ok {
		s.stored = stored
		if s.inode, err = tx.inode(decodeNumber(stored)); err != nil {
			return slot{}, err
		}
		tx.touch(s.inode)
	}
	return s, nil
}

func (tx *Tx) freeSlot(parent uint64, name []byte) (slot, error) {
	s, err := tx.slot(parent, name)
	if err == nil && s.inode != nil {
		return s, errs.Exists
	}
	return s, err
}

func (tx *Tx) showName(s slot) {
	if !slices.ContainsFunc(tx.renamed, func(n *wire.Notice) bool { return n.Inode == s.dir.number() && bytes.Equal(n.Name, s.name) }) {
		tx.renamed = append(tx.renamed, &wire.Notice{Inode: s.dir.number(), Name: s.name, Volume: s.dir.Attr.Volume})
	}
}

// showMove tells where a directory has gone, as a kernel must know to give its path. to is nil if it is removed.
func (tx *Tx) showMove(from slot, to *slot, moved *Inode) {
	for _, n := range tx.renamed {
		if moved.isDir() && n.Inode == from.dir.number() && bytes.Equal(n.Name, from.name) {
			if n.Moved = moved.number(); to != nil {
				n.MovedTo = &wire.Notice{Inode: to.dir.number(), Name: to.name}
			}
		}
	}
}

// attach gives n a name that is free, or has been detached.
func (tx *Tx) attach(s slot, n *Inode) {
	tx.putEntry(s, n)
	tx.follow(s.dir, n)
	tx.showName(s)
	tx.modified(s.dir)
	tx.changed(n)
	s.dir.Attr.Entries++
	n.Parent, n.Name = s.dir.number(), s.name
	if n.isDir() {
		s.dir.Attr.Links++
		n.Attr.Parent = s.dir.number()
	}
}

// detach takes a name away, leaving its inode's own count of links alone.
func (tx *Tx) detach(s slot) {
	tx.retireEntry(s)
	tx.txn.Delete(EntryTable.named(s.dir.number(), s.name))
	tx.showName(s)
	tx.modified(s.dir)
	tx.changed(s.inode)
	s.dir.Attr.Entries--
	if s.inode.isDir() {
		s.dir.Attr.Links--
	}
}

// unlink takes a name away for good.
func (tx *Tx) unlink(s slot, directory bool) error {
	n := s.inode
	switch {
	case directory && !n.isDir():
		return errs.NotDir
	case !directory && n.isDir():
		return errs.IsDir
	case n.Attr.Entries > 0:
		return errs.NotEmpty
	}
	if err := tx.checkRemovable(n); err != nil {
		return err
	}
	tx.noteRemoval(s)
	tx.detach(s)
	tx.showMove(s, nil, n)
	if n.Attr.Links--; n.isDir() || n.Attr.Links == 0 {
		tx.orphan(n)
	}
	return nil
}

// Create answers wire.Create.
func (tx *Tx) Create(r *wire.CreateRequest) (*wire.Changed, error) {
	if err := cmp.Or(tx.squashCreate(r), checkKind(r)); err != nil {
		return nil, err
	}
	var s slot
	var err error
	if len(r.Name) == 0 && r.Mode&syscall.S_IFMT == syscall.S_IFREG {
		if s.dir, err = tx.inode(r.Parent); err == nil && !s.dir.isDir() {
			err = errs.NotDir
		}
	} else {
		s, err = tx.freeSlot(r.Parent, r.Name)
	}
	if err != nil {
		return nil, err
	}
	number, err := tx.takeNumber(r.Inode)
	if err != nil {
		return nil, err
	}
	n := tx.newInode(number, r.Mode&(syscall.S_IFMT|permissionBits), r.Uid, r.Gid)
	a := n.Attr
	a.Links, a.Rdev, a.Policy, a.Volume = 1, r.Rdev, s.dir.Attr.Policy, s.dir.Attr.Volume
	switch n.kind() {
	case syscall.S_IFDIR:
		a.Links, a.Mode = 2, a.Mode|s.dir.Attr.Mode&syscall.S_ISGID
	case syscall.S_IFLNK:
		a.Target, a.Size, a.Mode = r.Target, int64(len(r.Target)), syscall.S_IFLNK|0o777
	}
	if s.dir.Attr.Mode&syscall.S_ISGID != 0 {
		a.Gid = s.dir.Attr.Gid
	}
	if err := tx.inheritACL(n, s.dir, r.Umask); err != nil {
		return nil, err
	}
	if len(r.Name) > 0 {
		tx.attach(s, n)
	} else {
		tx.orphan(n)
		tx.claim(n.number())
	}
	if born := r.Born; born != nil && born.Nanos < 1e9 {
		a.Btime, a.Atime, a.Mtime, a.Ctime = born, born, born, born
	}
	if r.Change != nil {
		tx.squashChange(n, r.Change)
		if err := tx.change(n, r.Change); err != nil {
			return nil, err
		}
		a.AccessVersion = 0 // its maker has been checking permissions against these
	}
	reply := tx.reply(n, s.dir)
	if r.Lease && n.isFile() {
		reply.Grant = tx.giveLease(n)
	}
	if r.Exclusive && len(r.Name) > 0 {
		tx.offer(reply, s.dir, n)
	} else if r.Inode != 0 && n.isDir() && tx.foreign == 0 { // its maker has been filling it already
		tx.owners.OwnNew(ids.Inode(number), ids.Session(tx.session.Id), tx.txid)
		reply.Exclusive = []*wire.Exclusive{{Lease: &wire.Lease{Inode: number, Grant: tx.giveLease(n)}, Alone: true}}
	}
	if r.WantInodes && (len(reply.Exclusive) > 0 || r.Inode != 0) {
		reply.Inodes = tx.giveInodes()
	}
	return reply, nil
}

func checkKind(r *wire.CreateRequest) error {
	switch r.Mode & syscall.S_IFMT {
	case syscall.S_IFREG, syscall.S_IFDIR, syscall.S_IFIFO, syscall.S_IFSOCK, syscall.S_IFCHR, syscall.S_IFBLK:
		return nil
	case syscall.S_IFLNK:
		if len(r.Target) == 0 {
			return errs.NotFound
		}
		if len(r.Target) > wire.MaxTarget {
			return errs.NameTooLong
		}
		return nil
	}
	return errs.Invalid.Errorf("mode %o has no known file type", r.Mode)
}

// Link answers wire.Link.
func (tx *Tx) Link(r *wire.LinkRequest) (*wire.Changed, error) {
	s, err := tx.freeSlot(r.Parent, r.Name)
	if err != nil {
		return nil, err
	}
	n, err := tx.source(r.Inode)
	switch {
	case err != nil:
		return nil, err
	case n.isDir():
		return nil, errs.NotPermitted
	case !ids.Inode(r.Inode).Live():
		return nil, errs.CrossVolume
	case n.Attr.Links >= wire.MaxLinks:
		return nil, errs.TooManyLinks
	}
	if err := tx.checkLink(n, s.dir); err != nil {
		return nil, err
	}
	if n.Orphaned != 0 {
		tx.unorphan(n)
	}
	n.Attr.Links++
	tx.attach(s, n)
	return tx.reply(n, s.dir), nil
}

// Remove answers wire.Remove.
func (tx *Tx) Remove(r *wire.RemoveRequest) (*wire.Changed, error) {
	s, err := tx.slot(r.Parent, r.Name)
	if err != nil {
		return nil, err
	}
	if s.inode == nil && tx.view.child(r.Parent, r.Name) != 0 {
		return nil, errFrozen
	}
	if s.inode == nil {
		return nil, errs.NotFound
	}
	if err := tx.unlink(s, r.Directory); err != nil {
		return nil, err
	}
	reply := tx.reply(s.inode, s.dir)
	if r.Exclusive {
		tx.offer(reply, s.dir)
	}
	return reply, nil
}

// Rename answers wire.Rename.
func (tx *Tx) Rename(r *wire.RenameRequest) (*wire.Changed, error) {
	from, err := tx.slot(r.Parent, r.Name)
	if err != nil {
		return nil, err
	}
	to, err := tx.slot(r.NewParent, r.NewName)
	switch {
	case err != nil:
		return nil, err
	case r.NoReplace && r.Exchange:
		return nil, errs.Invalid
	case from.inode == nil, r.Exchange && to.inode == nil:
		return nil, errs.NotFound
	case r.NoReplace && to.inode != nil:
		return nil, errs.Exists
	case tx.encloses(from.inode, to.dir), r.Exchange && tx.encloses(to.inode, from.dir):
		return nil, errs.Invalid.Errorf("a directory cannot move into itself")
	case to.inode != nil && tx.encloses(to.inode, from.dir):
		return nil, errs.NotEmpty
	}
	if err := tx.checkRename(from.dir, to.dir); err != nil {
		return nil, err
	}
	others := []*Inode{from.dir, to.dir}
	if to.inode != nil {
		others = append(others, to.inode)
	}
	switch {
	case to.inode == from.inode:
		return tx.reply(from.inode, others...), nil
	case r.Exchange:
		tx.noteRename(to, from)
		tx.detach(to)
	case to.inode != nil:
		if err := tx.unlink(to, from.inode.isDir()); err != nil {
			return nil, err
		}
	}
	moved, other := from.inode, to.inode
	tx.noteRename(from, to)
	tx.detach(from)
	tx.attach(to, moved)
	if tx.showMove(from, &to, moved); r.Exchange {
		tx.attach(from, other)
		tx.showMove(to, &from, other)
	}
	return tx.reply(from.inode, others...), nil
}

// encloses reports whether dir is n or lies below it.
func (tx *Tx) encloses(n, dir *Inode) bool {
	if !n.isDir() || n.Attr.Parent == dir.number() {
		return false
	}
	for dir != nil && dir.number() != n.number() && ids.Inode(dir.number()) != ids.Root {
		var err error
		dir, err = tx.inode(dir.Attr.Parent)
		tx.txn.Fail(err)
	}
	return dir != nil && dir.number() == n.number()
}
