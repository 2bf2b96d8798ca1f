package client

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Stat is like [os.Stat]. The result's Sys is a [*syscall.Stat_t].
func (c *Client) Stat(ctx context.Context, name string) (info fs.FileInfo, err error) {
	err = c.do(ctx, "stat", name, func() error {
		attr, err := c.tree.Stat(ctx, name)
		info = describe(name, attr, err)
		return err
	})
	return info, err
}

// Lstat is like [os.Lstat].
func (c *Client) Lstat(ctx context.Context, name string) (info fs.FileInfo, err error) {
	err = c.do(ctx, "lstat", name, func() error {
		attr, err := c.tree.Lstat(ctx, name)
		info = describe(name, attr, err)
		return err
	})
	return info, err
}

// ReadDir is like [os.ReadDir], and the entries' Info costs nothing more. It needs
// permission to read and to search. Read a huge directory with [File.ReadDir].
func (c *Client) ReadDir(ctx context.Context, name string) (entries []fs.DirEntry, err error) {
	err = c.do(ctx, "readdir", name, func() error {
		dir, err := c.tree.Stat(ctx, name)
		if err != nil {
			return err
		}
		return c.tree.Each(ctx, dir, func(e vfs.Entry) error {
			entries = append(entries, dirEntry(e))
			return nil
		})
	})
	return entries, err
}

// Mkdir is like [os.Mkdir].
func (c *Client) Mkdir(ctx context.Context, name string, perm fs.FileMode) error {
	return c.do(ctx, "mkdir", name, func() error { return c.tree.Mkdir(ctx, name, unixMode(perm)) })
}

// MkdirAll is like [os.MkdirAll].
func (c *Client) MkdirAll(ctx context.Context, name string, perm fs.FileMode) error {
	return c.do(ctx, "mkdir", name, func() error { return c.tree.MkdirAll(ctx, name, unixMode(perm), unixMode(perm)) })
}

// Remove is like [os.Remove]. A file stays usable wherever it is open.
func (c *Client) Remove(ctx context.Context, name string) error {
	return c.do(ctx, "remove", name, func() error { return c.tree.Remove(ctx, name) })
}

// RemoveAll is like [os.RemoveAll], but removes nothing if the user may not
// remove everything. It refuses the root.
func (c *Client) RemoveAll(ctx context.Context, name string) error {
	return c.do(ctx, "remove", name, func() error {
		if err := c.tree.RemoveAll(ctx, name); !errors.Is(err, errs.NotFound) {
			return err
		}
		return nil
	})
}

// Rename is like [os.Rename]: it is atomic, and replaces anything but a directory.
func (c *Client) Rename(ctx context.Context, oldName, newName string) error {
	return c.link(ctx, "rename", oldName, newName, func() error {
		old, err := c.tree.Lstat(ctx, newName)
		return c.tree.Rename(ctx, oldName, newName, err != nil || !tree.IsDir(old))
	})
}

// RenameNoReplace is Rename, but fails with [fs.ErrExist] if newName is taken.
// The check and the move are one atomic step.
func (c *Client) RenameNoReplace(ctx context.Context, oldName, newName string) error {
	return c.link(ctx, "rename", oldName, newName, func() error { return c.tree.Rename(ctx, oldName, newName, false) })
}

// Symlink is like [os.Symlink]. A mount reads an absolute target from its host's
// root, so only a relative one means the same everywhere.
func (c *Client) Symlink(ctx context.Context, target, name string) error {
	return c.link(ctx, "symlink", target, name, func() error { return c.tree.Symlink(ctx, target, name) })
}

func (c *Client) link(ctx context.Context, op, oldName, newName string, call func() error) error {
	if err := c.try(ctx, call); err != nil {
		return &os.LinkError{Op: op, Old: oldName, New: newName, Err: err}
	}
	return nil
}

// Readlink is like [os.Readlink].
func (c *Client) Readlink(ctx context.Context, name string) (target string, err error) {
	err = c.do(ctx, "readlink", name, func() error {
		attr, err := c.tree.Lstat(ctx, name)
		if target = attr.Target; err == nil && !tree.IsLink(attr) {
			return errs.Invalid
		}
		return err
	})
	return target, err
}

// Chmod is like [os.Chmod].
func (c *Client) Chmod(ctx context.Context, name string, mode fs.FileMode) error {
	return c.do(ctx, "chmod", name, func() error { return c.tree.Chmod(ctx, name, unixMode(mode)) })
}

// Chown is like [os.Chown]: an id of -1 is left alone.
func (c *Client) Chown(ctx context.Context, name string, uid, gid int) error {
	id := func(n int) *uint32 {
		if n == -1 {
			return nil
		}
		return new(uint32(n))
	}
	return c.do(ctx, "chown", name, func() error {
		if min(uid, gid) < -1 || int64(max(uid, gid)) >= math.MaxUint32 {
			return errs.Invalid
		}
		return c.tree.Chown(ctx, name, id(uid), id(gid))
	})
}

// Chtimes is like [os.Chtimes]: a zero time is left alone.
func (c *Client) Chtimes(ctx context.Context, name string, atime, mtime time.Time) error {
	given := func(t time.Time) *time.Time {
		if t.IsZero() {
			return nil
		}
		return &t
	}
	return c.do(ctx, "chtimes", name, func() error { return c.tree.Chtimes(ctx, name, given(atime), given(mtime)) })
}
