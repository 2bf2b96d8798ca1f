package tree

import (
	"bytes"
	"context"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// ACLs are an inode's, in the kernel's binary form. Each is nil if it has none.
type ACLs struct{ Access, Default []byte }

// ACLsOf needs no permission, as on Linux.
func (t Tree) ACLsOf(ctx context.Context, a vfs.Attr) (acls ACLs, err error) {
	if !a.HasXattrs {
		return acls, nil
	}
	xattrs, err := t.Client.Xattrs(ctx, a.Inode)
	for _, x := range xattrs {
		switch x.Name {
		case vfs.AccessACL:
			acls.Access = x.Value
		case vfs.DefaultACL:
			acls.Default = x.Value
		}
	}
	return acls, err
}

// EditACLs is for the owner alone. edit may be called again. The access ACL that it
// returns also sets the mode, and nil leaves that one as it is.
func (t Tree) EditACLs(ctx context.Context, path string, edit func(vfs.Attr, ACLs) (ACLs, error)) error {
	return t.with(ctx, path, func(a vfs.Attr) error {
		if !t.User.Owns(a.File()) {
			return errs.NotPermitted
		}
		old, err := t.ACLsOf(ctx, a)
		if err != nil {
			return err
		}
		next, err := edit(a, old)
		ctx := vfs.WithChecks(ctx, vfs.Checked{Attr: a})
		// Setting one ends what has been checked, so the other is then worked out again.
		if err == nil && !bytes.Equal(next.Default, old.Default) {
			err = t.Client.SetXattr(ctx, a.Inode, vfs.DefaultACL, next.Default, vfs.XattrOptions{})
		}
		if err == nil && next.Access != nil {
			err = t.Client.SetXattr(ctx, a.Inode, vfs.AccessACL, next.Access, vfs.XattrOptions{ClearSetgid: !t.User.MaySetgid(a.GID)})
		}
		return err
	})
}
