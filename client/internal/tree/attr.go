package tree

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// change is for the owner alone. It returns once the change is durable.
func (t Tree) change(ctx context.Context, path string, plan func(vfs.Attr) (vfs.Change, error)) error {
	return t.with(ctx, path, func(a vfs.Attr) error {
		if !t.User.Owns(a.File()) {
			return errs.NotPermitted
		}
		change, err := plan(a)
		if err != nil {
			return err
		}
		if a, err = t.Client.SetAttr(vfs.WithChecks(ctx, vfs.Checked{Attr: a}), a.Inode, change); err != nil || a.Version != 0 {
			return err
		}
		// The file is being written, so the change rides in its next commit.
		h, err := t.Client.Open(ctx, a.Inode, vfs.OpenOptions{})
		if err != nil {
			return err
		}
		defer h.Release()
		return h.Sync(ctx)
	})
}

// Chmod sets the permission bits.
func (t Tree) Chmod(ctx context.Context, path string, perm uint32) error {
	return t.change(ctx, path, func(a vfs.Attr) (vfs.Change, error) {
		if !t.User.MaySetgid(a.GID) {
			return vfs.Change{Mode: new(perm &^ syscall.S_ISGID)}, nil
		}
		return vfs.Change{Mode: &perm}, nil
	})
}

// Chown sets those of the owner and the group that are not nil.
func (t Tree) Chown(ctx context.Context, path string, uid, gid *uint32) error {
	u := t.User
	return t.change(ctx, path, func(a vfs.Attr) (vfs.Change, error) {
		change := vfs.Change{UID: uid, GID: gid}
		switch {
		case !u.MayChown(a.File(), uid, gid):
			return change, errs.NotPermitted
		case IsDir(a):
			return change, nil
		}
		change.Mode = a.WithoutSetid(u.User)
		return change, t.Client.DropCapabilities(ctx, a.Inode)
	})
}

// Chtimes sets those of the times that are not nil.
func (t Tree) Chtimes(ctx context.Context, path string, atime, mtime *time.Time) error {
	return t.change(ctx, path, func(vfs.Attr) (vfs.Change, error) { return vfs.Change{Atime: atime, Mtime: mtime}, nil })
}

// Xattrs returns the extended attributes that the user may see, of something
// that the user may read. ACLs are not among them.
func (t Tree) Xattrs(ctx context.Context, path string) (xattrs []vfs.Xattr, err error) {
	err = t.with(ctx, path, func(a vfs.Attr) (err error) {
		if err = t.Allow(ctx, a, access.Read); err == nil {
			xattrs, err = t.Client.Xattrs(ctx, a.Inode)
		}
		return err
	})
	return slices.DeleteFunc(xattrs, func(x vfs.Xattr) bool {
		return strings.HasPrefix(x.Name, "system.") || strings.HasPrefix(x.Name, "trusted.") && !t.User.Root()
	}), err
}

// SetXattr sets an extended attribute other than an ACL.
func (t Tree) SetXattr(ctx context.Context, path, name string, value []byte, options vfs.XattrOptions) error {
	return t.changeXattr(ctx, path, name, func(ctx context.Context, inode vfs.Inode) error {
		return t.Client.SetXattr(ctx, inode, name, value, options)
	})
}

// RemoveXattr removes an extended attribute other than an ACL.
func (t Tree) RemoveXattr(ctx context.Context, path, name string) error {
	return t.changeXattr(ctx, path, name, func(ctx context.Context, inode vfs.Inode) error { return t.Client.RemoveXattr(ctx, inode, name) })
}

func (t Tree) changeXattr(ctx context.Context, path, name string, change func(context.Context, vfs.Inode) error) error {
	namespace, rest, _ := strings.Cut(name, ".")
	if rest == "" || strings.Contains(rest, "\x00") || !slices.Contains([]string{"user", "trusted", "security"}, namespace) {
		return errs.Invalid.Errorf("%q cannot name an xattr: start it with user., trusted. or security.", name)
	}
	return t.with(ctx, path, func(a vfs.Attr) error {
		if namespace != "user" && !t.User.Root() {
			return errs.NotPermitted
		}
		if namespace == "user" && !IsFile(a) && (!IsDir(a) || t.User.Stuck(a.File(), a.File())) {
			return errs.NotPermitted
		}
		if err := t.Allow(ctx, a, access.Write); err != nil {
			return err
		}
		return change(vfs.WithChecks(ctx, vfs.Checked{Attr: a}), a.Inode)
	})
}
