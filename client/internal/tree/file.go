package tree

import (
	"context"
	"syscall"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// MaxAppend is the most that an append keeps in one piece.
const MaxAppend = 1 << 20

// File is an open regular file or directory. Release it.
type File struct {
	// Handle is nil for a directory. Call WillChange before changing its content.
	*vfs.Handle
	// Opened describes it as it was then, and Dir is the directory it was found in.
	Opened vfs.Attr
	Dir    vfs.Inode

	tree Tree
}

// Open is open(2), for the flags of access and O_CREAT, O_EXCL, O_TRUNC,
// O_NOFOLLOW and O_DIRECTORY.
func (t Tree) Open(ctx context.Context, path string, flags int, perm uint32) (f *File, err error) {
	err = again(func() (err error) {
		f, err = t.open(ctx, path, flags, perm)
		return err
	})
	return f, err
}

func (t Tree) open(ctx context.Context, path string, flags int, perm uint32) (*File, error) {
	has := func(flag int) bool { return flags&flag == flag }
	wanted, known := map[int]access.Permission{syscall.O_RDONLY: access.Read, syscall.O_WRONLY: access.Write, syscall.O_RDWR: access.Read | access.Write}[flags&syscall.O_ACCMODE]
	write, exclusive := wanted&access.Write != 0, has(syscall.O_CREAT|syscall.O_EXCL)
	if !known || has(syscall.O_TRUNC) && !write || has(syscall.O_CREAT|syscall.O_DIRECTORY) {
		return nil, errs.Invalid
	}
	p, err := t.locate(ctx, path, !exclusive && !has(syscall.O_NOFOLLOW))
	switch {
	case err != nil:
		return nil, err
	case has(syscall.O_CREAT) && p.slash:
		return nil, errs.IsDir
	case !p.exists() && has(syscall.O_CREAT):
		return t.create(ctx, p, perm, write)
	case !p.exists():
		return nil, errs.NotFound
	case exclusive:
		return nil, errs.Exists
	case has(syscall.O_DIRECTORY) && !IsDir(p.attr):
		return nil, errs.NotDir
	case IsLink(p.attr):
		return nil, errs.Loop
	case IsDir(p.attr) && (write || has(syscall.O_CREAT)):
		return nil, errs.IsDir
	case !IsDir(p.attr) && !IsFile(p.attr):
		return nil, errSpecial
	}
	if err := t.Allow(ctx, p.attr, wanted); err != nil {
		return nil, err
	}
	f := &File{Opened: p.attr, Dir: p.dir.Inode, tree: t}
	if IsDir(p.attr) {
		return f, nil
	}
	if f.Handle, err = t.Client.Open(ctx, p.attr.Inode, vfs.OpenOptions{Write: write}); err != nil {
		return nil, err
	}
	f.Opened = f.Attr()
	if has(syscall.O_TRUNC) {
		if err = f.WillChange(ctx); err == nil {
			err = f.Truncate(ctx, 0)
		}
		if err != nil {
			f.Release()
			return nil, err
		}
	}
	return f, nil
}

var errSpecial = errs.Unsupported.Errorf("a FIFO, socket or device holds no data")

func (t Tree) create(ctx context.Context, p place, perm uint32, write bool) (*File, error) {
	if err := t.allowName(ctx, p); err != nil {
		return nil, err
	}
	h, err := t.Client.Create(p.checked(ctx), p.dir.Inode, p.name, t.node(p.dir, syscall.S_IFREG, perm), write)
	if err != nil {
		return nil, raced(err)
	}
	return &File{Handle: h, Opened: h.Attr(), Dir: p.dir.Inode, tree: t}, nil
}

// WillChange takes from the file the privileges that new content must not have.
func (f *File) WillChange(ctx context.Context) error {
	t := f.tree
	if err := t.Client.DropCapabilities(ctx, f.Opened.Inode); err != nil || t.User.Root() {
		return err
	}
	_, err := t.Client.DropSetid(ctx, f.Opened.Inode, func() access.User { return t.User.User })
	return err
}

// Release closes the file without waiting for its writes.
func (f *File) Release() {
	if f.Handle != nil {
		f.Handle.Release()
	}
}
