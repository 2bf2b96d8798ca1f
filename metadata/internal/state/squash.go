package state

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A client names its own users. So one whose root is squashed is taken to be every user and group
// but root, and one whose users are all squashed to be that one account. Neither is held to the
// mode of what it may own, since it could change that.

const setID = syscall.S_ISUID | syscall.S_ISGID

var errSquashed = errs.NotPermitted.Errorf("only root or the owner may do that, and this client's certificate squashes its users")

// alien reports whether a client cannot act as the owner of an inode, which may be nil.
func alien(id credentials.Identity, n *Inode) bool {
	switch {
	case n == nil:
		return false
	case id.AllSquash != nil:
		return n.Attr.Uid != id.AllSquash.UID
	}
	return id.RootSquash && n.Attr.Uid == 0
}

// alienGroup reports whether a squashed client cannot act as a member of a group.
func alienGroup(id credentials.Identity, gid uint32) bool {
	if id.AllSquash != nil {
		return gid != id.AllSquash.GID
	}
	return gid == 0
}

// Squash refuses the uses that a squashed client may not make. A missing inode is left for the call itself to report.
func (v View) Squash(id credentials.Identity, uses []wire.Use) error {
	for _, u := range uses {
		n, _ := v.Inode(u.Inode)
		if !alien(id, n) {
			continue
		}
		if u.Fills && n.Attr.Mode&setID != 0 {
			return errSquashed
		}
		if u.Unlinks != nil && n.Attr.Mode&syscall.S_ISVTX != 0 {
			if child, _ := v.Inode(v.child(u.Inode, u.Unlinks)); alien(id, child) {
				return errSquashed
			}
		}
		if err := v.allows(id, n, u.Needs); err != nil && (!u.OrRuns || v.allows(id, n, access.Search) != nil) {
			return err
		}
	}
	return nil
}

// Limit holds the change to what is left to check of a certificate's limits once Confine and Squash
// have passed. What the client may not own goes to nobody, or to its one account.
func (tx *Tx) Limit(id credentials.Identity) { tx.limits = id }

func (tx *Tx) squashCreate(r *wire.CreateRequest) error {
	if !tx.limits.Squashed() {
		return nil
	}
	r.Uid, r.Gid = cmp.Or(r.Uid, access.Nobody), cmp.Or(r.Gid, access.Nobody)
	if a := tx.limits.AllSquash; a != nil {
		r.Uid, r.Gid = a.UID, a.GID
	}
	if kind := r.Mode & syscall.S_IFMT; kind == syscall.S_IFBLK || kind == syscall.S_IFCHR && r.Rdev != 0 {
		return errSquashed
	}
	if dir, err := tx.view.Inode(r.Parent); err == nil && alienGroup(tx.limits, dir.Attr.Gid) && dir.Attr.Mode&syscall.S_ISGID != 0 {
		r.Mode &^= syscall.S_ISGID // it will inherit that group
	}
	return nil
}

// squashCommit refuses nothing, as that would lose the data that a change rides with.
func (tx *Tx) squashCommit(n *Inode, r *wire.CommitRequest) {
	tx.squashChange(n, r.Change)
	// Another may have taken the file since the lease was granted.
	if alien(tx.limits, n) && n.Attr.Mode&setID != 0 && (len(r.Extents) > 0 || r.Truncate != nil) {
		r.Change = cmp.Or(r.Change, new(wire.AttrChange))
		r.Change.Mode = new(n.Attr.Mode &^ (syscall.S_IFMT | setID))
	}
}

func (tx *Tx) squashXattr(n *Inode, r *wire.SetXattrRequest) error {
	switch name := r.Xattr.GetName(); {
	case !tx.limits.Squashed():
	case bytes.HasPrefix(name, []byte("user.")):
		return tx.view.allows(tx.limits, n, access.Write)
	case alien(tx.limits, n) || !isACL(name) && (!r.Remove || string(name) != "security.capability"):
		return errSquashed
	}
	return nil
}

// SquashXattrs removes those that a squashed client may not read.
func (v View) SquashXattrs(id credentials.Identity, all *wire.Xattrs) {
	n, _ := v.Inode(all.Attr.Inode)
	closed := v.allows(id, n, access.Read) != nil
	all.Xattrs = slices.DeleteFunc(all.Xattrs, func(x *wire.Xattr) bool {
		return closed && !isACL(x.Name) || bytes.HasPrefix(x.Name, []byte("trusted."))
	})
}

func isACL(name []byte) bool { return string(name) == accessACL || string(name) == defaultACL }

// allows says why nobody whom the client may act as has these permissions on an inode.
func (v View) allows(id credentials.Identity, n *Inode, wanted access.Permission) error {
	if !alien(id, n) {
		return nil
	}
	acl, _ := v.xattr(n, accessACL)
	file := access.File{Mode: n.Attr.Mode, UID: n.Attr.Uid, GID: n.Attr.Gid, ACL: acl}
	switch a := id.AllSquash; {
	case a == nil && access.OnlyRootMay(file, wanted):
		return errs.Denied.Errorf("inode %d is root's, and this client's certificate squashes root", n.number())
	case a != nil && !(access.User{UID: a.UID, GID: a.GID}).May(file, wanted):
		return errs.Denied.Errorf("inode %d is closed to %s, whom this client's certificate has it act as", n.number(), a)
	}
	return nil
}

// squashChange edits a change, and reports whether it dropped a part that the client may not make.
func (tx *Tx) squashChange(n *Inode, c *wire.AttrChange) (dropped bool) {
	if !tx.limits.Squashed() || c == nil {
		return false
	}
	a := tx.limits.AllSquash
	if alien(tx.limits, n) || a != nil && !(access.User{UID: a.UID, GID: a.GID}).MayChown(access.File{UID: n.Attr.Uid, GID: n.Attr.Gid}, c.Uid, c.Gid) {
		dropped = c.Mode != nil || c.Uid != nil || c.Gid != nil
		c.Mode, c.Uid, c.Gid = nil, nil, nil
		return dropped
	}
	for _, id := range []*uint32{c.Uid, c.Gid} {
		if id != nil && a == nil {
			*id = cmp.Or(*id, access.Nobody)
		}
	}
	if c.Mode != nil && alienGroup(tx.limits, *cmp.Or(c.Gid, &n.Attr.Gid)) && !n.isDir() {
		*c.Mode &^= syscall.S_ISGID
	}
	return false
}
