package fuse

import (
	"context"
	"errors"
	"sync/atomic"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// openFile is one open file description.
type openFile struct {
	*vfs.Handle
	writable bool
	// version is the content version at the open, which drops older pages.
	version uint64
	// capable means that it may have capabilities which a write must remove,
	// and which the kernel does not remove for direct I/O.
	capable atomic.Bool
}

// retries remembers the threads that were last answered ESTALE for an open.
//
// On ESTALE the kernel walks the path again, once. What that walk finds was
// there a moment ago, or is reached through /proc, so it is opened even if it
// has no name by now.
type retries [256]atomic.Uint32

func (rs *retries) expect(pid uint32) { rs[pid%uint32(len(rs))].Store(pid + 1) }

func (rs *retries) take(pid uint32) bool { return rs[pid%uint32(len(rs))].CompareAndSwap(pid+1, 0) }

func (fs *filesystem) open(ctx context.Context, header *gofuse.InHeader, write bool) (*vfs.Handle, error) {
	retry := fs.retries.take(header.Pid)
	h, err := fs.client.Open(ctx, vfs.Inode(header.NodeId), vfs.OpenOptions{Write: write, Orphan: retry})
	if errors.Is(err, errs.Stale) && !retry {
		fs.retries.expect(header.Pid)
	}
	return h, err
}

func writable(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

// register hands an open file to the kernel.
func (fs *filesystem) register(h *vfs.Handle, attr *vfs.Attr, flags uint32, out *gofuse.OpenOut) {
	f := &openFile{Handle: h, writable: writable(flags), version: attr.ContentVersion}
	// An append may land elsewhere than the kernel thinks, so it must not be
	// cached. Bytes that the handle cannot read back are not worth a copy, where
	// the kernel keeps mappings in step with direct writes.
	coherent := fs.kernel.KernelSettings().Flags64()&gofuse.CAP_DIRECT_IO_ALLOW_MMAP != 0
	if f.writable && flags&syscall.O_APPEND != 0 || flags&syscall.O_ACCMODE == syscall.O_WRONLY && coherent {
		out.OpenFlags |= gofuse.FOPEN_DIRECT_IO
		f.capable.Store(attr.HasXattrs)
	}
	out.Fh = fs.files.add(f)
}

func (fs *filesystem) Open(cancel <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	h, err := fs.open(r, &in.InHeader, writable(in.Flags))
	if err != nil {
		return r.status(err)
	}
	if in.Flags&syscall.O_TRUNC != 0 {
		// go-fuse calls the open flags Mode.
		if err := fs.truncateAtOpen(r, h, &in.InHeader, in.Flags, in.Mode&gofuse.OPEN_KILL_SUIDGID != 0); err != nil {
			h.Release()
			return r.status(err)
		}
	}
	attr := h.Attr()
	if fs.cached.revalidate(&attr) {
		out.OpenFlags |= gofuse.FOPEN_KEEP_CACHE
	}
	fs.register(h, &attr, in.Flags, out)
	return gofuse.OK
}

func (fs *filesystem) truncateAtOpen(ctx context.Context, h *vfs.Handle, header *gofuse.InHeader, flags uint32, unprivileged bool) (err error) {
	if writable(flags) {
		err = h.Truncate(ctx, 0)
	} else {
		err = fs.truncateNow(ctx, header, 0)
	}
	if err == nil && unprivileged {
		err = fs.dropSetid(ctx, h, &header.Caller)
	}
	return err
}

// dropSetid is for an unprivileged caller that changes a file's content.
func (fs *filesystem) dropSetid(ctx context.Context, h *vfs.Handle, caller *gofuse.Caller) error {
	attr := h.Attr()
	if attr.Mode&(syscall.S_ISUID|syscall.S_ISGID) == 0 {
		return nil
	}
	mode := attr.WithoutSetid(userOf(caller))
	if mode == nil {
		return nil
	}
	defer fs.cached.dropAttrs(attr.Inode)
	_, err := fs.client.SetAttr(ctx, attr.Inode, vfs.Change{Mode: mode})
	return err
}

// Flush comes at every close of every descriptor, and is the only error that
// close sees.
func (fs *filesystem) Flush(cancel <-chan struct{}, in *gofuse.FlushIn) gofuse.Status {
	r := fs.admit(&request{interrupted: cancel, once: true, closing: true}, &in.InHeader)
	defer r.end()
	return fs.committed(r, fs.files.get(in.Fh).Flush(r, in.LockOwner))
}

// committed answers a request that commits. If that has failed, the kernel's
// pages may hold bytes that the file will never have.
func (fs *filesystem) committed(r *request, err error) gofuse.Status {
	if err != nil {
		fs.cached.dropPagesSoon(r.inode)
	}
	return r.status(err)
}

// Release comes once, some time after the last close or unmapping.
func (fs *filesystem) Release(_ <-chan struct{}, in *gofuse.ReleaseIn) {
	f := fs.files.remove(in.Fh)
	if f.writable {
		f.version = 0 // a write that failed may have left its pages behind
	}
	fs.cached.setPages(vfs.Inode(in.NodeId), f.version)
	f.Release()
}
