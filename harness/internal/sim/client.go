package sim

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/harness/internal/workload"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

// behind is the client that has write-behind.
const behind = "client3"

func runClient(ctx context.Context, env daemon.Env, p *process) error {
	// A call that outlasts the timeout fails the no-errors checker.
	client, err := vfs.Connect(ctx, env, vfs.Options{Timeout: patience, RideCreates: true, WriteBehind: p.node.host == behind})
	if err != nil {
		return err
	}
	p.client.Store(client)
	<-ctx.Done()
	return client.Close()
}

func (n *node) mount() *workload.Mount {
	return &workload.Mount{Name: n.host, WriteBehind: n.host == behind, Enter: func() (workload.Directory, error) {
		p := n.process.Load()
		if client := p.client.Load(); client != nil && p.life.Err() == nil {
			return root{p.life, client}, nil
		}
		return nil, errDead
	}}
}

// root does the kernel's part: it walks paths, and turns flags into calls.
type root struct {
	ctx    context.Context
	client *vfs.Client
}

func (root) Close() error { return nil }

func (r root) Sync() error { return r.client.SyncDir(r.ctx, vfs.Root) }

// in runs do on a path, which has at most one directory.
func (r root) in(path string, do func(dir vfs.Inode, name string) error) error {
	dir, name, nested := strings.Cut(path, "/")
	if !nested {
		return do(vfs.Root, path)
	}
	attr, err := r.client.Lookup(r.ctx, vfs.Root, dir)
	if err != nil {
		return err
	}
	return do(attr.Inode, name)
}

func (r root) make(path string, node vfs.Node) error {
	return r.in(path, func(dir vfs.Inode, name string) error {
		_, err := r.client.Make(r.ctx, dir, name, node)
		return err
	})
}

func (r root) Mkdir(path string) error { return r.make(path, vfs.Node{Mode: unix.S_IFDIR | 0o755}) }

func (r root) Symlink(target, path string) error {
	return r.make(path, vfs.Node{Mode: unix.S_IFLNK | 0o777, Target: target})
}

func (r root) Readlink(path string) (target string, err error) {
	err = r.in(path, func(dir vfs.Inode, name string) error {
		attr, err := r.client.Lookup(r.ctx, dir, name)
		target = attr.Target
		return err
	})
	return target, err
}

// Rename stays within one directory.
func (r root) Rename(from, to string, replace bool) error {
	mode := vfs.NoReplace
	if replace {
		mode = vfs.Replace
	}
	return r.in(from, func(dir vfs.Inode, name string) error {
		return r.client.Rename(r.ctx, dir, name, dir, to[strings.IndexByte(to, '/')+1:], mode)
	})
}

func (r root) Unlink(path string) error {
	return r.in(path, func(dir vfs.Inode, name string) error { return r.client.Remove(r.ctx, dir, name, false) })
}

// on runs do on what a path leads to.
func (r root) on(path string, do func(vfs.Attr) error) error {
	return r.in(path, func(dir vfs.Inode, name string) error {
		attr, err := r.client.Lookup(r.ctx, dir, name)
		if err != nil {
			return err
		}
		return do(attr)
	})
}

func (r root) List(name string) (names []string, err error) {
	err = r.on(name, func(attr vfs.Attr) error {
		dir := r.client.OpenDir(attr.Inode)
		defer dir.Release()
		return dir.Read(r.ctx, 0, func(e vfs.Entry) bool {
			names = append(names, e.Name)
			return true
		})
	})
	return names, err
}

func (r root) Stat(name string) (mode uint32, mtime time.Time, err error) {
	err = r.on(name, func(attr vfs.Attr) error {
		mode, mtime = attr.Mode, attr.Mtime
		return nil
	})
	return mode, mtime, err
}

func (r root) set(name string, change vfs.Change) error {
	return r.on(name, func(attr vfs.Attr) error {
		_, err := r.client.SetAttr(r.ctx, attr.Inode, change)
		return err
	})
}

func (r root) Chmod(name string, mode uint32) error { return r.set(name, vfs.Change{Mode: &mode}) }

func (r root) SetTimes(name string, to time.Time) error {
	return r.set(name, vfs.Change{Atime: &to, Mtime: &to})
}

func (r root) SetXattr(name, xattr string, value []byte) error {
	return r.on(name, func(attr vfs.Attr) error {
		return r.client.SetXattr(r.ctx, attr.Inode, xattr, value, vfs.XattrOptions{})
	})
}

func (r root) GetXattr(name, xattr string) (value []byte, err error) {
	err = r.on(name, func(attr vfs.Attr) (err error) {
		if value, err = r.client.GetXattr(r.ctx, attr.Inode, xattr); errors.Is(err, errs.NoAttribute) {
			return nil
		}
		return err
	})
	return value, err
}

var owners atomic.Uint64

func (r root) Open(path string, flags int) (f workload.File, err error) {
	err = r.in(path, func(dir vfs.Inode, name string) (err error) {
		f, err = r.open(dir, name, flags)
		return err
	})
	return f, err
}

func (r root) open(dir vfs.Inode, name string, flags int) (workload.File, error) {
	f, write := &file{root: r, owner: owners.Add(1), loose: flags&unix.O_ACCMODE == unix.O_WRONLY}, flags&unix.O_ACCMODE != unix.O_RDONLY
	attr, err := r.client.Lookup(r.ctx, dir, name)
	if errors.Is(err, errs.NotFound) && flags&unix.O_CREAT != 0 {
		if f.handle, err = r.client.Create(r.ctx, dir, name, vfs.Node{Mode: 0o644}, write); !errors.Is(err, errs.Exists) || flags&unix.O_EXCL != 0 {
			return f, err
		}
		attr, err = r.client.Lookup(r.ctx, dir, name)
	}
	if err == nil {
		f.handle, err = r.client.Open(r.ctx, attr.Inode, vfs.OpenOptions{Write: write})
	}
	return f, err
}

type file struct {
	root
	handle *vfs.Handle
	owner  uint64
	loose  bool
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	n, err := f.handle.Read(f.ctx, p, offset)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	return len(p), f.handle.Write(f.ctx, p, offset)
}

func (f *file) Write(p []byte) (int, error) {
	_, err := f.handle.Put(f.ctx, p, vfs.Piece{Offset: vfs.AtEnd, Loose: f.loose})
	return len(p), err
}

func (f *file) Truncate(size int64) error { return f.handle.Truncate(f.ctx, size) }

func (f *file) Flock(how int) error {
	types := map[int]vfs.LockType{unix.LOCK_SH: vfs.ReadLock, unix.LOCK_EX: vfs.WriteLock, unix.LOCK_UN: vfs.Unlock}
	lock := vfs.Lock{Type: types[how], Owner: f.owner, Last: vfs.LastByte, Flock: true}
	for {
		if err := f.handle.SetLock(f.ctx, lock); !errors.Is(err, errs.Busy) {
			return err
		}
		if err := f.handle.AwaitLock(f.ctx, lock); err != nil {
			return err
		}
	}
}

func (f *file) Close() error {
	defer f.handle.Release()
	return f.handle.Flush(f.ctx, f.owner)
}

// empty removes all that is in a directory.
func (r root) empty(inode vfs.Inode) error {
	dir := r.client.OpenDir(inode)
	defer dir.Release()
	var entries []vfs.Entry
	err := dir.Read(r.ctx, 0, func(e vfs.Entry) bool {
		if e.Name != "." && e.Name != ".." {
			entries = append(entries, e)
		}
		return true
	})
	for _, e := range entries {
		isDir := e.Attr.Mode&unix.S_IFMT == unix.S_IFDIR
		if isDir {
			err = errors.Join(err, r.empty(e.Attr.Inode))
		}
		err = errors.Join(err, r.client.Remove(r.ctx, inode, e.Name, isDir))
	}
	return err
}
