package fuse

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
)

func (fs *filesystem) Create(cancel <-chan struct{}, in *gofuse.CreateIn, name string, out *gofuse.CreateOut) gofuse.Status {
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	in.Flags = withUnseen(in.Flags, r.pid) | createdFlag
	h, err := fs.create(r, in, name)
	if err != nil {
		return r.status(err)
	}
	attr := h.Attr()
	if name == "" {
		attr.Links = 1 // the kernel takes it off again
	}
	fs.fillEntry(r, name, &out.EntryOut, &attr, byLookup)
	fs.register(r, h, &attr, in.Flags, &out.OpenOut)
	return gofuse.OK
}

func (fs *filesystem) Tmpfile(cancel <-chan struct{}, in *gofuse.CreateIn, out *gofuse.CreateOut) gofuse.Status {
	return fs.Create(cancel, in, "", out)
}

// retries remembers the threads that were last answered ESTALE for a create.
type retries [256]atomic.Uint32

func (rs *retries) expect(pid uint32) { rs[pid%uint32(len(rs))].Store(pid + 1) }

func (rs *retries) take(pid uint32) bool { return rs[pid%uint32(len(rs))].CompareAndSwap(pid+1, 0) }

// create may find that another mount has made the name first. ESTALE then has
// the kernel walk to that file and check its permissions; but it does so only
// once, so the second time the file is opened here.
func (fs *filesystem) create(r *request, in *gofuse.CreateIn, name string) (*vfs.Handle, error) {
	if f := fs.files.get(r.unique); f != nil { // an earlier process has made it
		return f.Handle, nil
	}
	dir, retry := vfs.Inode(in.NodeId), fs.retries.take(in.Pid)
	node := vfs.Node{Mode: in.Mode, Umask: in.Umask, UID: in.Uid, GID: in.Gid}
	for {
		var h *vfs.Handle
		err := fs.permitted(r, &in.Caller, naming(dir), func(ctx context.Context) (err error) {
			h, err = fs.client.Create(ctx, dir, name, node, writable(in.Flags))
			return err
		})
		if most := rewriteTime(in.Flags); err == nil && most > 0 {
			_ = h.Monopolize(r, most) // a write would fail too
		}
		if !errors.Is(err, errs.Exists) || in.Flags&syscall.O_EXCL != 0 {
			return h, err
		}
		if !retry {
			fs.retries.expect(in.Pid)
			return nil, errs.Stale
		}
		if h, err := fs.openExisting(r, in, name); !errors.Is(err, errs.NotFound) {
			return h, err
		}
	}
}

func (fs *filesystem) openExisting(ctx context.Context, in *gofuse.CreateIn, name string) (*vfs.Handle, error) {
	dir, err := fs.client.GetAttr(ctx, vfs.Inode(in.NodeId))
	if err != nil {
		return nil, err
	}
	attr, err := fs.client.Lookup(ctx, dir.Inode, name)
	if err != nil {
		return nil, err
	}
	if !fs.surelyMayOpen(ctx, in, &dir, &attr) {
		return nil, errs.Stale
	}
	h, err := fs.client.Open(ctx, attr.Inode, vfs.OpenOptions{Write: writable(in.Flags)})
	if errors.Is(err, errs.Stale) {
		return nil, errs.NotFound
	}
	if err == nil && in.Flags&syscall.O_TRUNC != 0 {
		header := in.InHeader
		header.NodeId = uint64(attr.Inode)
		if err := fs.truncateAtOpen(ctx, h, &header, in.Flags, in.Uid != 0); err != nil {
			h.Release()
			return nil, err
		}
	}
	return h, err
}

// surelyMayOpen stands in for the kernel, which checks nothing on a file that it
// thinks it has created. It says no where more than the permissions could matter.
func (fs *filesystem) surelyMayOpen(ctx context.Context, in *gofuse.CreateIn, dir, file *vfs.Attr) bool {
	wanted := neededToOpen(in.Flags)
	if file.Mode&syscall.S_IFMT != syscall.S_IFREG || in.Uid != file.UID && dir.Mode&syscall.S_ISVTX != 0 {
		return false
	}
	// Groups that cannot be read must not turn into the rights of others.
	member := access.User{UID: in.Uid, GID: file.GID}
	return fs.client.Allow(ctx, fs.userOf(&in.Caller), *file, wanted) == nil && (in.Pid != 0 || fs.client.Allow(ctx, member, *file, wanted) == nil)
}
