package tree

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// removalsAtOnce share the journal's syncs.
const removalsAtOnce = 64

func (t Tree) removable(ctx context.Context, path string) (place, error) {
	p, err := t.find(ctx, path, false)
	if err == nil {
		err = t.allowName(ctx, p)
	}
	return p, err
}

// Removable is Lstat for a name that the user may remove.
func (t Tree) Removable(ctx context.Context, path string) (vfs.Attr, error) {
	var p place
	err := again(func() (err error) {
		p, err = t.removable(ctx, path)
		return err
	})
	return p.attr, err
}

// Remove removes anything but a directory that has entries.
func (t Tree) Remove(ctx context.Context, path string) error {
	return again(func() error {
		p, err := t.removable(ctx, path)
		if err != nil {
			return err
		}
		return t.Client.Remove(p.checked(ctx), p.dir.Inode, p.name, IsDir(p.attr))
	})
}

// RemoveAll removes a name and all below it, following no link. It is not
// atomic, but removes nothing unless the user may remove everything.
func (t Tree) RemoveAll(ctx context.Context, path string) error {
	return again(func() error {
		p, err := t.removable(ctx, path)
		if err == nil && !t.User.Root() {
			err = t.clear(ctx, p.attr, func(_, _ vfs.Attr, _ string) error { return nil })
		}
		if err != nil {
			return err
		}
		remove := func(dir, entry vfs.Attr, name string) error {
			err := t.Client.Remove(place{dir: dir, name: name, attr: entry}.checked(ctx), dir.Inode, name, IsDir(entry))
			if errors.Is(err, errs.NotFound) {
				return nil
			}
			return err
		}
		if err := t.clear(ctx, p.attr, remove); err != nil {
			return err
		}
		return remove(p.dir, p.attr, p.name)
	})
}

// clear calls remove for all below dir, a directory after its entries.
func (t Tree) clear(ctx context.Context, dir vfs.Attr, remove func(dir, entry vfs.Attr, name string) error) error {
	if dir.Entries == 0 {
		return nil
	}
	if err := t.Allow(ctx, dir, access.Read|access.Write|access.Search); err != nil {
		return err
	}
	removing, failed := errgroup.WithContext(ctx)
	removing.SetLimit(removalsAtOnce)
	err := t.Each(ctx, dir, func(e vfs.Entry) (err error) {
		if IsDir(e.Attr) { // it may have been moved to safety since it was listed
			if e.Attr, err = t.Client.Lookup(ctx, dir.Inode, e.Name); errors.Is(err, errs.NotFound) {
				return nil
			} else if err != nil {
				return err
			}
		}
		if t.User.Stuck(dir.File(), e.Attr.File()) {
			return errs.NotPermitted
		}
		if err := t.clear(ctx, e.Attr, remove); err != nil {
			return err
		}
		removing.Go(func() error { return remove(dir, e.Attr, e.Name) })
		return failed.Err()
	})
	if failure := removing.Wait(); failure != nil {
		return failure
	}
	return err
}
