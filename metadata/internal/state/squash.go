package state

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const setID = syscall.S_ISUID | syscall.S_ISGID

var errRootOnly = errs.NotPermitted.Errorf("only root may do that, and this client's certificate squashes root")

// Squash refuses the uses that only root could make. A client names its own users, so
// one whose root is squashed is taken to be every user and group but root: only what
// root owns is protected. A missing inode is left for the call itself to report.
func (v View) Squash(uses []wire.Use) error {
	for _, u := range uses {
		mode := v.rootOwned(u.Inode).GetMode()
		if u.Fills && mode&setID != 0 || u.Unlinks != nil && mode&syscall.S_ISVTX != 0 && v.rootOwned(v.child(u.Inode, u.Unlinks)) != nil {
			return errRootOnly
		}
		if err := v.allows(u.Inode, u.Needs); err != nil && (!u.OrRuns || v.allows(u.Inode, access.Search) != nil) {
			return err
		}
	}
	return nil
}

// SquashRoot makes the change give root nothing, and make nobody the owner of what root would own.
func (tx *Tx) SquashRoot() { tx.squashed = true }

func (tx *Tx) squashCreate(r *wire.CreateRequest) error {
	if !tx.squashed {
		return nil
	}
	r.Uid, r.Gid = cmp.Or(r.Uid, access.Nobody), cmp.Or(r.Gid, access.Nobody)
	if kind := r.Mode & syscall.S_IFMT; kind == syscall.S_IFBLK || kind == syscall.S_IFCHR && r.Rdev != 0 {
		return errRootOnly
	}
	if dir, err := tx.view.Inode(r.Parent); err == nil && dir.Attr.Gid == 0 && dir.Attr.Mode&syscall.S_ISGID != 0 {
		r.Mode &^= syscall.S_ISGID // it will inherit root's group
	}
	return nil
}

// squashCommit refuses nothing, as that would lose the data that a change rides with.
func (tx *Tx) squashCommit(n *Inode, r *wire.CommitRequest) {
	tx.squashChange(n, r.Change)
	// Root may have taken the file since the lease was granted.
	if tx.squashed && n.Attr.Uid == 0 && n.Attr.Mode&setID != 0 && (len(r.Extents) > 0 || r.Truncate != nil) {
		r.Change = cmp.Or(r.Change, new(wire.AttrChange))
		r.Change.Mode = new(n.Attr.Mode &^ (syscall.S_IFMT | setID))
	}
}

func (tx *Tx) squashXattr(n *Inode, r *wire.SetXattrRequest) error {
	switch name := r.Xattr.GetName(); {
	case !tx.squashed:
	case bytes.HasPrefix(name, []byte("user.")):
		return tx.view.allows(r.Inode, access.Write)
	case n.Attr.Uid == 0 || !isACL(name) && (!r.Remove || string(name) != "security.capability"):
		return errRootOnly
	}
	return nil
}

// SquashXattrs removes those that only root may read.
func (v View) SquashXattrs(all *wire.Xattrs) {
	closed := v.allows(all.Attr.Inode, access.Read) != nil
	all.Xattrs = slices.DeleteFunc(all.Xattrs, func(x *wire.Xattr) bool {
		return closed && !isACL(x.Name) || bytes.HasPrefix(x.Name, []byte("trusted."))
	})
}

func isACL(name []byte) bool { return string(name) == accessACL || string(name) == defaultACL }

// rootOwned returns an inode's attributes if root owns it.
func (v View) rootOwned(inode uint64) *wire.Attr {
	if n, err := v.Inode(inode); err == nil && n.Attr.Uid == 0 {
		return n.Attr
	}
	return nil
}

// allows reports whether anyone but root has these permissions on an inode.
func (v View) allows(inode uint64, wanted access.Permission) error {
	n, err := v.Inode(inode)
	if err != nil {
		return nil
	}
	acl, _ := v.xattr(n, accessACL)
	if access.OnlyRootMay(access.File{Mode: n.Attr.Mode, UID: n.Attr.Uid, GID: n.Attr.Gid, ACL: acl}, wanted) {
		return errs.Denied.Errorf("inode %d is root's, and this client's certificate squashes root", inode)
	}
	return nil
}

// squashChange edits a change, and reports whether it dropped a part that only
// the inode's owner, root, could make.
func (tx *Tx) squashChange(n *Inode, c *wire.AttrChange) (dropped bool) {
	if !tx.squashed || c == nil {
		return false
	}
	if n.Attr.Uid == 0 {
		dropped = c.Mode != nil || c.Uid != nil || c.Gid != nil
		c.Mode, c.Uid, c.Gid = nil, nil, nil
		return dropped
	}
	for _, id := range []*uint32{c.Uid, c.Gid} {
		if id != nil {
			*id = cmp.Or(*id, access.Nobody)
		}
	}
	if c.Mode != nil && c.Gid == nil && n.Attr.Gid == 0 && !n.isDir() {
		*c.Mode &^= syscall.S_ISGID
	}
	return false
}
