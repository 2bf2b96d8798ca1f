package tree

import (
	"context"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Allow fails with errs.Denied unless the user has all of the permissions.
func (t Tree) Allow(ctx context.Context, a vfs.Attr, wanted access.Permission) error {
	return t.Client.Allow(ctx, t.User.User, a, wanted)
}

func (t Tree) allowDir(ctx context.Context, dir vfs.Attr, wanted access.Permission) error {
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
	if err := t.Allow(ctx, p.dir, access.Write|access.Search); err != nil {
		return err
	}
	if p.exists() && t.User.Stuck(p.dir.File(), p.attr.File()) {
		return errs.NotPermitted
	}
	return nil
}

// node describes a new inode in dir. The NameNode applies the umask, the default
// ACL and the directory's group.
func (t Tree) node(dir vfs.Attr, kind, perm uint32) vfs.Node {
	switch {
	case kind == syscall.S_IFDIR:
		perm &^= syscall.S_ISUID | syscall.S_ISGID
	case perm&syscall.S_IXGRP != 0 && dir.Mode&syscall.S_ISGID != 0 && !t.User.MaySetgid(dir.GID):
		perm &^= syscall.S_ISGID
	}
	return vfs.Node{Mode: kind | perm&0o7777, Umask: t.User.Umask, UID: t.User.UID, GID: t.User.GID}
}
