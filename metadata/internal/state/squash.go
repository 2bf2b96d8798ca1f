package state

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// nobody stands in for root, as user and as group.
const nobody = 65534

// The permission bits of one class.
const (
	mayExecute = 1 << iota
	mayWrite
	mayRead
)

const setID = syscall.S_ISUID | syscall.S_ISGID

var errRootOnly = errs.NotPermitted.Errorf("only root may do that, and this client's certificate squashes root")

// Squash refuses a request that only root could make, and makes nobody the owner
// of what root would own. A client names its own users, so it is taken to be
// every user and group but root: only what root owns is protected. A missing
// inode is left for the call itself to report.
func (v View) Squash(request any) error {
	switch r := request.(type) {
	case *wire.LookupRequest:
		return v.allows(r.Parent, mayExecute)
	case *wire.ReadDirRequest:
		return v.allows(r.Inode, mayRead)
	case *wire.ExtentsRequest:
		if v.allows(r.Inode, mayExecute) == nil { // running a program reads it
			return nil
		}
		return v.allows(r.Inode, mayRead)
	case *wire.AcquireRequest:
		if v.rootOwned(r.Inode).GetMode()&setID != 0 {
			return errRootOnly
		}
		return v.allows(r.Inode, mayWrite)
	case *wire.AwaitLeaseRequest:
		return v.allows(r.Inode, mayWrite)
	case *wire.CloneRequest:
		if v.rootOwned(r.Inode).GetMode()&setID != 0 {
			return errRootOnly
		}
		return v.allows(r.Source, mayRead)
	case *wire.CreateRequest:
		r.Uid, r.Gid = cmp.Or(r.Uid, nobody), cmp.Or(r.Gid, nobody)
		if kind := r.Mode & syscall.S_IFMT; kind == syscall.S_IFBLK || kind == syscall.S_IFCHR && r.Rdev != 0 {
			return errRootOnly
		}
		if dir, err := v.Inode(r.Parent); err == nil && dir.Attr.Gid == 0 && dir.Attr.Mode&syscall.S_ISGID != 0 {
			r.Mode &^= syscall.S_ISGID // it will inherit root's group
		}
		return v.allows(r.Parent, mayWrite|mayExecute)
	case *wire.LinkRequest:
		return cmp.Or(v.allows(r.Parent, mayWrite|mayExecute), v.allows(r.Inode, mayRead|mayWrite))
	case *wire.RemoveRequest:
		return v.mayUnlink(r.Parent, r.Name)
	case *wire.RenameRequest:
		return cmp.Or(v.mayUnlink(r.Parent, r.Name), v.mayUnlink(r.NewParent, r.NewName))
	case *wire.SetAttrRequest:
		if v.squashChange(r.Inode, r.Change) {
			return errRootOnly
		}
		return v.allows(r.Inode, mayWrite)
	case *wire.CommitRequest:
		v.squashChange(r.Inode, r.Change) // a refusal would lose the data that it rides with
		// Root may have taken the file since the lease was granted.
		if mode := v.rootOwned(r.Inode).GetMode(); mode&setID != 0 && (len(r.Extents) > 0 || r.Truncate != nil) {
			r.Change = cmp.Or(r.Change, new(wire.AttrChange))
			r.Change.Mode = new(mode &^ (syscall.S_IFMT | setID))
		}
	case *wire.SetXattrRequest:
		name := r.Xattr.GetName()
		if bytes.HasPrefix(name, []byte("user.")) {
			return v.allows(r.Inode, mayWrite)
		}
		if v.rootOwned(r.Inode) != nil || !isACL(name) && (!r.Remove || string(name) != "security.capability") {
			return errRootOnly
		}
	}
	return nil
}

// SquashXattrs removes those that only root may read.
func (v View) SquashXattrs(all *wire.Xattrs) {
	closed := v.allows(all.Attr.Inode, mayRead) != nil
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
func (v View) allows(inode uint64, want uint32) error {
	n, err := v.Inode(inode)
	if err != nil || n.Attr.Uid != 0 || n.Attr.Mode&want == want {
		return nil
	}
	// With an ACL the group's bits are the most that any named user or group has.
	if _, hasACL := v.xattr(n, accessACL); (hasACL || n.Attr.Gid != 0) && n.Attr.Mode>>3&want == want {
		return nil
	}
	return errs.Denied.Errorf("inode %d is root's, and this client's certificate squashes root", inode)
}

func (v View) mayUnlink(parent uint64, name []byte) error {
	if v.rootOwned(parent).GetMode()&syscall.S_ISVTX != 0 && v.rootOwned(v.child(parent, name)) != nil {
		return errRootOnly
	}
	return v.allows(parent, mayWrite|mayExecute)
}

// squashChange edits a change, and reports whether it dropped a part that only
// the inode's owner, root, could make.
func (v View) squashChange(inode uint64, c *wire.AttrChange) (dropped bool) {
	n, err := v.Inode(inode)
	if err != nil || c == nil {
		return false
	}
	if n.Attr.Uid == 0 {
		dropped = c.Mode != nil || c.Uid != nil || c.Gid != nil
		c.Mode, c.Uid, c.Gid = nil, nil, nil
		return dropped
	}
	for _, id := range []*uint32{c.Uid, c.Gid} {
		if id != nil {
			*id = cmp.Or(*id, nobody)
		}
	}
	if c.Mode != nil && c.Gid == nil && n.Attr.Gid == 0 && !n.isDir() {
		*c.Mode &^= syscall.S_ISGID
	}
	return false
}
