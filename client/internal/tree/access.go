package tree

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Access is a set of permissions, as in one digit of a mode.
type Access uint32

// The permissions. For a file, Search is execution.
const (
	Search Access = 1 << iota
	Write
	Read
)

func (a Access) within(bits uint32) bool { return Access(bits)&a == a }

// Allow fails with errs.Denied unless the user has all of the permissions.
func (t Tree) Allow(ctx context.Context, a vfs.Attr, wanted Access) error {
	u := t.User
	var allowed bool
	switch {
	case u.root():
		allowed = wanted&Search == 0 || IsDir(a) || a.Mode&0o111 != 0
	case u.UID == a.UID:
		allowed = wanted.within(a.Mode >> 6)
	case u.in(a.GID):
		allowed = wanted.within(a.Mode >> 3)
	default:
		allowed = wanted.within(a.Mode)
	}
	// With an ACL the group's bits are its mask. Linux skips one that masks all.
	if !u.owns(a) && a.HasXattrs && a.Mode&syscall.S_IRWXG != 0 {
		acl, err := t.Client.GetXattr(ctx, a.Inode, vfs.AccessACL)
		if err == nil {
			allowed = u.allowedBy(acl, a, wanted)
		} else if !errors.Is(err, errs.NoAttribute) {
			return err
		}
	}
	if !allowed {
		return errs.Denied
	}
	return nil
}

// allowedBy reads an ACL in the kernel's form, for someone who is not the owner.
func (u User) allowedBy(acl []byte, a vfs.Attr, wanted Access) bool {
	const (
		headerSize, entrySize              = 4, 8
		namedUser, owningGroup, namedGroup = 0x02, 0x04, 0x08
	)
	mask := a.Mode >> 3
	var member, granted bool
	for entry := range slices.Chunk(acl[headerSize:], entrySize) {
		tag, bits, id := binary.LittleEndian.Uint16(entry), uint32(entry[2]), binary.LittleEndian.Uint32(entry[4:])
		switch {
		case tag == namedUser && id == u.UID:
			return wanted.within(bits & mask)
		case tag == owningGroup && u.in(a.GID), tag == namedGroup && u.in(id):
			member, granted = true, granted || wanted.within(bits&mask)
		}
	}
	return granted || !member && wanted.within(a.Mode)
}

func (t Tree) allowDir(ctx context.Context, dir vfs.Attr, wanted Access) error {
	if !IsDir(dir) {
		return errs.NotDir
	}
	return t.Allow(ctx, dir, wanted)
}

// allowName checks that the user may make, replace or remove the name at p.
func (t Tree) allowName(ctx context.Context, p place) error {
	if p.name == "" {
		return errs.Invalid.Errorf(`the root, "." and ".." cannot be moved, replaced or removed`)
	}
	if err := t.Allow(ctx, p.dir, Write|Search); err != nil {
		return err
	}
	if p.exists() && t.stuck(p.dir, p.attr) {
		return errs.NotPermitted
	}
	return nil
}

// stuck reports whether a sticky directory keeps one of its entries from the user.
func (t Tree) stuck(dir, entry vfs.Attr) bool {
	return dir.Mode&syscall.S_ISVTX != 0 && !t.User.owns(dir) && !t.User.owns(entry)
}

func (u User) maySetgid(gid uint32) bool { return u.root() || u.in(gid) }

// node describes a new inode in dir. The NameNode applies the umask, the default
// ACL and the directory's group.
func (t Tree) node(dir vfs.Attr, kind, perm uint32) vfs.Node {
	switch {
	case kind == syscall.S_IFDIR:
		perm &^= syscall.S_ISUID | syscall.S_ISGID
	case perm&syscall.S_IXGRP != 0 && dir.Mode&syscall.S_ISGID != 0 && !t.User.maySetgid(dir.GID):
		perm &^= syscall.S_ISGID
	}
	return vfs.Node{Mode: kind | perm&0o7777, Umask: t.User.Umask, UID: t.User.UID, GID: t.User.GID}
}

// withoutSetid is the mode that a change of content or owner leaves, or nil if
// that is the present one.
func (u User) withoutSetid(a vfs.Attr) *uint32 {
	mode := a.Mode &^ syscall.S_ISUID
	if mode&syscall.S_IXGRP != 0 || !u.maySetgid(a.GID) {
		mode &^= syscall.S_ISGID
	}
	if mode == a.Mode {
		return nil
	}
	return &mode
}

// dropCapabilities goes with a change of content or owner, even by root.
func (t Tree) dropCapabilities(ctx context.Context, a vfs.Attr) error {
	const name = "security.capability"
	if !a.HasXattrs {
		return nil
	}
	_, err := t.Client.GetXattr(ctx, a.Inode, name)
	if err == nil {
		err = t.Client.RemoveXattr(ctx, a.Inode, name)
	}
	if errors.Is(err, errs.NoAttribute) {
		return nil
	}
	return err
}
