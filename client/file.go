package client

import (
	"context"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// File is an open file or directory, like an [os.File]. It sees at once all
// that any client has synced or closed.
//
// The methods of package io take no context, so the one that opened the file
// governs them all, Close included: it must last as long as the file is used.
type File struct {
	client *Client
	ctx    context.Context
	name   string
	flag   int

	using sync.RWMutex // calls share it, and Close takes it
	open  *tree.File   // nil once closed

	moving sync.Mutex // guards the position; taken before using
	offset int64
	listed listing
}

// listing is a position in a directory.
type listing struct {
	waiting []vfs.Entry
	after   string
	ended   bool
}

// Open is like [os.Open].
func (c *Client) Open(ctx context.Context, name string) (*File, error) {
	return c.OpenFile(ctx, name, os.O_RDONLY, 0)
}

// Create is like [os.Create]. To replace a file safely, use [Client.Put].
func (c *Client) Create(ctx context.Context, name string) (*File, error) {
	return c.OpenFile(ctx, name, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
}

// OpenFile is like [os.OpenFile], for the flags of package os, and
// [syscall.O_NOFOLLOW] and [syscall.O_DIRECTORY]. Several clients can write a file
// at once, taking turns. Under [os.O_APPEND] they never overwrite each other, and
// a write of up to 1 MiB stays in one piece.
func (c *Client) OpenFile(ctx context.Context, name string, flag int, perm fs.FileMode) (*File, error) {
	f := &File{client: c, ctx: ctx, name: name, flag: flag}
	err := c.do(ctx, "open", name, func() (err error) {
		f.open, err = c.tree.Open(ctx, name, flag, unixMode(perm))
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Name returns the name that the file was opened by.
func (f *File) Name() string { return f.name }

func (f *File) do(op string, call func(*tree.File) error) error {
	if f == nil {
		return fs.ErrInvalid
	}
	f.using.RLock()
	defer f.using.RUnlock()
	if f.open == nil {
		return &fs.PathError{Op: op, Path: f.name, Err: fs.ErrClosed}
	}
	return f.client.do(f.ctx, op, f.name, func() error { return call(f.open) })
}

// move is do for a call that uses the position.
func (f *File) move(op string, call func(*tree.File) error) error {
	if f == nil {
		return fs.ErrInvalid
	}
	f.moving.Lock()
	defer f.moving.Unlock()
	return f.do(op, call)
}

func (f *File) writable() bool { return f.flag&syscall.O_ACCMODE != os.O_RDONLY }

// Read implements [io.Reader]. It gives the bytes that were written or an
// error, never others.
func (f *File) Read(p []byte) (n int, err error) {
	err = f.move("read", func(open *tree.File) (err error) {
		n, err = f.read(open, p, f.offset)
		f.offset += int64(n)
		return err
	})
	if err == nil && n == 0 && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

// ReadAt implements [io.ReaderAt].
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	err = f.do("read", func(open *tree.File) (err error) {
		n, err = f.read(open, p, offset)
		return err
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// maxRead keeps the transfers of one call, and so its memory, bounded.
const maxRead = 4 << 20

func (f *File) read(open *tree.File, p []byte, offset int64) (done int, err error) {
	switch {
	case open.Handle == nil:
		return 0, errs.IsDir
	case f.flag&syscall.O_ACCMODE == os.O_WRONLY:
		return 0, syscall.EBADF
	}
	for part := range slices.Chunk(p, maxRead) {
		n, err := open.Read(f.ctx, part, offset+int64(done))
		if done += n; err != nil || n < len(part) {
			return done, err
		}
	}
	return done, nil
}

// Write implements [io.Writer]. It buffers: see [File.Sync].
func (f *File) Write(p []byte) (n int, err error) {
	err = f.move("write", func(open *tree.File) error {
		return f.write(open, p, &n, func(part []byte) (err error) {
			at := f.offset
			if f.flag&os.O_APPEND != 0 {
				at, err = open.Append(f.ctx, part)
			} else {
				err = open.Write(f.ctx, part, at)
			}
			if err == nil {
				f.offset = at + int64(len(part))
			}
			return err
		})
	})
	return n, err
}

// WriteAt implements [io.WriterAt]. It fails under [os.O_APPEND].
func (f *File) WriteAt(p []byte, offset int64) (n int, err error) {
	err = f.do("write", func(open *tree.File) error {
		if f.flag&os.O_APPEND != 0 {
			return errs.Invalid
		}
		return f.write(open, p, &n, func(part []byte) error { return open.Write(f.ctx, part, offset+int64(n)) })
	})
	return n, err
}

// write passes p to put in parts that are each atomic, counting them in done.
func (f *File) write(open *tree.File, p []byte, done *int, put func(part []byte) error) error {
	return f.change(open, func() error {
		for part := range slices.Chunk(p, tree.MaxAppend) {
			if err := put(part); err != nil {
				return err
			}
			*done += len(part)
		}
		return nil
	})
}

func (f *File) change(open *tree.File, edit func() error) error {
	if !f.writable() {
		return syscall.EBADF
	}
	err := open.WillChange(f.ctx)
	if err == nil {
		err = edit()
	}
	if err == nil && f.flag&syscall.O_DSYNC != 0 { // O_SYNC includes it
		err = open.Sync(f.ctx)
	}
	return err
}

// Truncate sets the file's size, and leaves the position alone.
func (f *File) Truncate(size int64) error {
	return f.do("truncate", func(open *tree.File) error {
		return f.change(open, func() error { return open.Truncate(f.ctx, size) })
	})
}

// Seek implements [io.Seeker]. A directory can only go back to its start.
func (f *File) Seek(offset int64, whence int) (at int64, err error) {
	err = f.move("seek", func(open *tree.File) error {
		switch {
		case open.Handle == nil && (offset != 0 || whence != io.SeekStart):
			return errs.IsDir
		case whence == io.SeekCurrent:
			offset += f.offset
		case whence == io.SeekEnd:
			attr, err := f.client.tree.Client.GetAttr(f.ctx, open.Opened.Inode)
			if err != nil {
				return err
			}
			offset += attr.Size
		case whence != io.SeekStart:
			return errs.Invalid
		}
		if offset < 0 {
			return errs.Invalid
		}
		at, f.offset, f.listed = offset, offset, listing{}
		return nil
	})
	return at, err
}

// Stat describes the file, with its buffered writes.
func (f *File) Stat() (info fs.FileInfo, err error) {
	err = f.do("stat", func(open *tree.File) error {
		attr, err := f.client.tree.Client.GetAttr(f.ctx, open.Opened.Inode)
		info = describe(f.name, attr, err)
		return err
	})
	return info, err
}

// ReadDir implements [fs.ReadDirFile]. Entries come in byte order, and each that
// stays in the directory comes exactly once.
func (f *File) ReadDir(n int) (entries []fs.DirEntry, err error) {
	err = f.move("readdir", func(open *tree.File) error {
		for l := &f.listed; n <= 0 || len(entries) < n; {
			switch {
			case len(l.waiting) > 0:
				entries, l.after, l.waiting = append(entries, dirEntry(l.waiting[0])), l.waiting[0].Name, l.waiting[1:]
			case l.ended:
				return nil
			default:
				page, more, err := f.client.tree.List(f.ctx, open.Opened, l.after)
				if err != nil {
					return err
				}
				l.waiting, l.ended = page, !more
			}
		}
		return nil
	})
	if err == nil && n > 0 && len(entries) == 0 {
		err = io.EOF
	}
	return entries, err
}

// Sync makes all that was written durable, and visible to other clients. Once a
// write has failed in the background, Write, Sync and Close fail for good, and
// what was not synced is lost: open the file again.
func (f *File) Sync() error {
	return f.do("sync", func(open *tree.File) error {
		if open.Handle == nil {
			return nil
		}
		return open.Sync(f.ctx)
	})
}

// Close waits for the file's running calls, syncs it if it is open for writing,
// and frees it even if that fails. Check its error.
func (f *File) Close() error {
	if f == nil {
		return fs.ErrInvalid
	}
	f.using.Lock()
	defer f.using.Unlock()
	open := f.open
	if f.open = nil; open == nil {
		return &fs.PathError{Op: "close", Path: f.name, Err: fs.ErrClosed}
	}
	defer open.Release()
	if !f.writable() {
		return nil
	}
	return f.client.do(f.ctx, "close", f.name, func() error { return open.Sync(f.ctx) })
}
