package tree

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// swapPatience is how long a replacement that has begun outlives its caller.
const swapPatience = 10 * time.Second

// Put stores all of r in a file with no name, and gives it the path only once
// it is durable. So a failure, or a crash, leaves the path as it was.
func (t Tree) Put(ctx context.Context, path string, r io.Reader, perm uint32, replace bool) error {
	var h *vfs.Handle
	err := again(func() error {
		p, err := t.target(ctx, path, replace)
		if err == nil {
			h, err = t.Client.Create(ctx, p.dir.Inode, "", t.node(p.dir, syscall.S_IFREG, perm), true)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer h.Release()
	if err := Fill(ctx, h, r); err != nil {
		return err
	}
	return again(func() error {
		p, err := t.target(ctx, path, replace) // an upload can take hours
		if err != nil {
			return err
		}
		if p.exists() {
			return t.swap(ctx, h.Attr().Inode, p)
		}
		_, err = t.Client.Link(p.checked(ctx), h.Attr().Inode, p.dir.Inode, p.name)
		return raced(err)
	})
}

// MayPut makes Put's checks.
func (t Tree) MayPut(ctx context.Context, path string, replace bool) error {
	return again(func() error {
		_, err := t.target(ctx, path, replace)
		return err
	})
}

func (t Tree) target(ctx context.Context, path string, replace bool) (place, error) {
	p, err := t.locate(ctx, path, replace)
	switch {
	case err != nil:
	case p.slash || IsDir(p.attr):
		err = errs.IsDir
	case !p.exists():
	case !replace:
		err = errs.Exists
	case !IsFile(p.attr):
		err = errSpecial
	default:
		err = t.Allow(ctx, p.attr, access.Write)
	}
	if err == nil {
		err = t.allowName(ctx, p)
	}
	return p, err
}

// swap goes by way of a temporary name, as a link cannot replace.
func (t Tree) swap(caller context.Context, inode vfs.Inode, p place) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(caller))
	defer cancel()
	defer context.AfterFunc(caller, func() { time.AfterFunc(swapPatience, cancel) })()
	temporary := ".steadfs-" + rand.Text()
	if _, err := t.Client.Link(p.checked(ctx), inode, p.dir.Inode, temporary); err != nil {
		return err
	}
	err := t.Client.Rename(p.checked(ctx), p.dir.Inode, temporary, p.dir.Inode, p.name, vfs.Replace)
	if err != nil {
		return errors.Join(err, t.Client.Remove(ctx, p.dir.Inode, temporary, false))
	}
	return nil
}

// Fill writes all of r to an empty file, and syncs it.
func Fill(ctx context.Context, h *vfs.Handle, r io.Reader) error {
	if _, err := io.Copy(&filler{ctx: ctx, file: h}, r); err != nil {
		return err
	}
	if err := h.Sync(ctx); err != nil {
		return err
	}
	return ctx.Err() // what interrupted the caller may have cut r short
}

type filler struct {
	ctx  context.Context
	file *vfs.Handle
	size int64
}

func (w *filler) Write(p []byte) (int, error) {
	err := w.ctx.Err()
	if err == nil {
		err = w.file.Write(w.ctx, p, w.size)
	}
	if err != nil {
		return 0, err
	}
	w.size += int64(len(p))
	return len(p), nil
}
