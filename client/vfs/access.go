package vfs

import (
	"context"
	"errors"
	"syscall"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

const capabilityXattr = "security.capability"

// File is the attributes that decide permissions, without the ACL.
func (a Attr) File() access.File { return access.File{Mode: a.Mode, UID: a.UID, GID: a.GID} }

// WithoutSetid is the mode that is left when u changes the file's content or owner, or
// nil if that is the present one.
func (a Attr) WithoutSetid(u access.User) *uint32 {
	if mode := u.WithoutSetid(a.File()); mode != a.Mode {
		return &mode
	}
	return nil
}

// Allow fails with errs.Denied unless a user has all of the permissions on an inode.
func (c *Client) Allow(ctx context.Context, u access.User, a Attr, wanted access.Permission) (err error) {
	file := a.File()
	if a.HasXattrs && u.NeedsACL(file) {
		if file.ACL, err = c.GetXattr(ctx, a.Inode, AccessACL); err != nil && !errors.Is(err, errs.NoAttribute) {
			return err
		}
	}
	if !u.May(file, wanted) {
		return errs.Denied
	}
	return nil
}

// DropCapabilities goes with a change of a file's content or owner, even by root.
func (c *Client) DropCapabilities(ctx context.Context, inode Inode) error {
	_, err := c.GetXattr(ctx, inode, capabilityXattr)
	if err == nil {
		err = c.RemoveXattr(ctx, inode, capabilityXattr)
	}
	if errors.Is(err, errs.NoAttribute) {
		return nil
	}
	return err
}

// DropSetid goes with a change of a file's content by an unprivileged user, and reports
// whether the mode has changed. user is called only if it may have to.
func (c *Client) DropSetid(ctx context.Context, inode Inode, user func() access.User) (bool, error) {
	for {
		attr, err := c.GetAttr(ctx, inode)
		if err != nil || attr.Mode&(syscall.S_ISUID|syscall.S_ISGID) == 0 {
			return false, err
		}
		mode := attr.WithoutSetid(user())
		if mode == nil {
			return false, nil
		}
		if _, err = c.SetAttr(WithChecks(ctx, Checked{Attr: attr}), inode, Change{Mode: mode}); !errors.Is(err, errs.Outdated) {
			return true, err
		}
	}
}
