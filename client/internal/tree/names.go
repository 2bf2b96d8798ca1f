package tree

import (
	"context"
	"errors"
	"strings"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Mkdir makes a directory.
func (t Tree) Mkdir(ctx context.Context, path string, perm uint32) error {
	return t.make(ctx, path, syscall.S_IFDIR, perm, "")
}

// Symlink makes a symbolic link.
func (t Tree) Symlink(ctx context.Context, target, path string) error {
	if strings.Contains(target, "\x00") {
		return errs.Invalid.Errorf("a link's target cannot hold a NUL")
	}
	return t.make(ctx, path, syscall.S_IFLNK, 0o777, target)
}

func (t Tree) make(ctx context.Context, path string, kind, perm uint32, target string) error {
	bare := strings.TrimRight(path, "/")
	if bare == "" {
		bare = path
	}
	return again(func() error {
		p, err := t.locate(ctx, bare, false)
		switch {
		case err != nil:
			return err
		case p.exists():
			return errs.Exists
		case bare != path && kind != syscall.S_IFDIR:
			return errs.NotFound
		}
		if err := t.allowName(ctx, p); err != nil {
			return err
		}
		node := t.node(p.dir, kind, perm)
		node.Target = target
		_, err = t.Client.Make(p.checked(ctx), p.dir.Inode, p.name, node)
		return err
	})
}

// Parent is a path without its last name. It cleans nothing, as ".." may follow a link.
func Parent(path string) string {
	path = strings.TrimRight(path, "/")
	if i := strings.LastIndexByte(path, '/'); i > 0 {
		return path[:i]
	}
	return "/"
}

// MkdirAll makes a directory unless it exists, and its parents likewise.
func (t Tree) MkdirAll(ctx context.Context, path string, perm, parentPerm uint32) error {
	attr, err := t.Stat(ctx, path)
	if errors.Is(err, errs.NotFound) {
		if err := t.MkdirAll(ctx, Parent(path), parentPerm, parentPerm); err != nil {
			return err
		}
		if err = t.Mkdir(ctx, path, perm); !errors.Is(err, errs.Exists) {
			return err
		}
		if attr, err = t.Stat(ctx, path); errors.Is(err, errs.NotFound) {
			return errs.Exists // as a link that leads nowhere
		}
	}
	if err == nil && !IsDir(attr) {
		return errs.NotDir
	}
	return err
}

// Rename moves a name atomically. Unless replace, the new name must be free.
func (t Tree) Rename(ctx context.Context, path, newPath string, replace bool) error {
	return again(func() error {
		from, err := t.find(ctx, path, false)
		if err != nil {
			return err
		}
		to, err := t.locate(ctx, newPath, false)
		switch {
		case err != nil:
			return err
		case to.slash && !IsDir(from.attr):
			return errs.NotDir
		case to.attr.Inode == from.attr.Inode && (replace || to.dir.Inode == from.dir.Inode && to.name == from.name):
			return nil
		case to.exists() && !replace:
			return errs.Exists
		}
		for _, p := range []place{from, to} {
			if err := t.allowName(ctx, p); err != nil {
				return err
			}
		}
		if IsDir(from.attr) && from.dir.Inode != to.dir.Inode {
			if err := t.Allow(ctx, from.attr, access.Write); err != nil { // its ".." changes
				return err
			}
		}
		mode := vfs.NoReplace
		if to.exists() {
			mode = vfs.Replace
		}
		return raced(t.Client.Rename(vfs.WithChecks(ctx, append(from.checks(), to.checks()...)...), from.dir.Inode, from.name, to.dir.Inode, to.name, mode))
	})
}
