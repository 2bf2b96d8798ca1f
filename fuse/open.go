package fuse

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
)

// openFile is one open file description.
type openFile struct {
	*vfs.Handle
	writable bool
	// direct means that its reads and writes go past the kernel's pages. reader and mapper are as in openInode.
	direct, reader, mapper bool
	// unseen is its open's unseenFlag. Such a caller may be a shell.
	unseen bool
	// version is the foreign version at the open, which drops older pages.
	version uint64
	// stripped is one more than the access version at which it last had no capabilities.
	stripped atomic.Uint64
	// shared means that the kernel's offset for a write has been in doubt.
	shared atomic.Bool
	// sized means that the kernel surely had the file's size at the open, and opening that the open may yet change it.
	sized   bool
	opening atomic.Bool
	// watches means that it counts among its file's watchers.
	watches atomic.Bool
	// repeating means that its last write was answered errRepeat, and raced is the uptime at which any last was.
	repeating atomic.Bool
	raced     atomic.Int64
	// places means that a hidden write has opted out of O_APPEND, so that no later one is presumed to append.
	places atomic.Bool
	// flags are its open's.
	flags uint32
	// doubts counts the writes in a row that were interrupted for that.
	doubts atomic.Int32
	// probed means that a write has had its flags looked at.
	probed atomic.Bool
	record record
}

// open takes a file even if it has lost its name since the kernel's walk, as a local filesystem would.
func (fs *filesystem) open(ctx context.Context, header *gofuse.InHeader, write bool) (*vfs.Handle, error) {
	return fs.client.Open(ctx, vfs.Inode(header.NodeId), vfs.OpenOptions{Write: write, Orphan: true})
}

func writable(flags uint32) bool { return flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func neededToOpen(flags uint32) (wanted access.Permission) {
	if flags&gofuse.FMODE_EXEC != 0 {
		return access.Search
	}
	if flags&syscall.O_ACCMODE != syscall.O_WRONLY {
		wanted = access.Read
	}
	if writable(flags) || flags&syscall.O_TRUNC != 0 {
		wanted |= access.Write
	}
	return wanted
}

// createdFlag joins the flags of an open that came as a create.
const createdFlag = 1 << 30

// register hands an open file to the kernel.
func (fs *filesystem) register(r *request, h *vfs.Handle, attr *vfs.Attr, flags uint32, out *gofuse.OpenOut) {
	f, current := fs.files.get(r.unique), false
	if f == nil {
		h.Keep(r.unique, uint64(flags))
		f, current = fs.addFile(r.unique, h, attr, flags, time.Now())
		if f.writable && fs.copies.unsettled(attr) {
			patience := slack
			if flags&createdFlag != 0 { // the errand may wait for its lock on the directory
				patience = 0
			}
			fs.settleEnd(attr.Inode, patience)
		}
	} else if flags&(syscall.O_TRUNC|createdFlag) != 0 {
		fs.copies.beginOpening(f, h.Attr().Inode, 0, time.Now())
	}
	if out.Fh = r.unique; f.direct {
		out.OpenFlags |= gofuse.FOPEN_DIRECT_IO
	}
	if current {
		out.OpenFlags |= gofuse.FOPEN_KEEP_CACHE
	}
}

// addFile reports whether the kernel's pages are current.
func (fs *filesystem) addFile(number uint64, h *vfs.Handle, attr *vfs.Attr, flags uint32, at time.Time) (f *openFile, current bool) {
	mode := flags & syscall.O_ACCMODE
	f = &openFile{Handle: h, writable: writable(flags), reader: mode != syscall.O_WRONLY, mapper: mode == syscall.O_RDWR, version: attr.ForeignVersion}
	f.flags, f.unseen = flags, flags&unseenFlag != 0
	// An append may land elsewhere than the kernel thinks, so it must not be
	// cached. Bytes that the handle cannot read back are not worth a copy, where
	// the kernel keeps mappings in step with direct writes.
	f.direct = f.writable && flags&syscall.O_APPEND != 0 || !f.reader && fs.device.Has(gofuse.CAP_DIRECT_IO_ALLOW_MMAP)
	current, f.sized = fs.copies.opened(attr, flags, f.reader, f.mapper)
	if flags&syscall.O_TRUNC != 0 {
		fs.copies.beginOpening(f, attr.Inode, 0, at)
	} else if flags&createdFlag != 0 {
		fs.copies.beginOpening(f, attr.Inode, attr.Size, at)
	}
	// Any caller can hide a write's flags, as by io_uring. With O_APPEND only an exact size shows up RWF_NOAPPEND.
	if appends := flags&syscall.O_APPEND != 0; f.writable {
		fs.watch(f, attr.Inode, appends, !appends || f.unseen)
	}
	fs.files.add(number, f)
	return f, current
}

func (fs *filesystem) Open(cancel <-chan struct{}, in *gofuse.OpenIn, out *gofuse.OpenOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	if f := fs.files.get(r.unique); f != nil { // an earlier process has opened it
		fs.register(r, f.Handle, nil, in.Flags, out)
		return gofuse.OK
	}
	if err := fs.allowEveryone(r, r.inode, neededToOpen(in.Flags)); err != nil {
		return r.status(err)
	}
	in.Flags = withUnseen(in.Flags, r.pid)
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
	fs.register(r, h, &attr, in.Flags, out)
	return gofuse.OK
}

func (fs *filesystem) truncateAtOpen(ctx context.Context, h *vfs.Handle, header *gofuse.InHeader, flags uint32, unprivileged bool) (err error) {
	if writable(flags) {
		err = h.TruncateAs(ctx, vfs.Piece{Keeps: rewriteTime(flags)})
	} else {
		err = fs.truncateNow(ctx, header, 0)
	}
	if err == nil && unprivileged {
		err = fs.dropSetid(ctx, h, &header.Caller)
	}
	return err
}

// dropSetid is for an unprivileged caller that has changed a file's content, and so has its lease.
func (fs *filesystem) dropSetid(ctx context.Context, h *vfs.Handle, caller *gofuse.Caller) error {
	attr := h.Attr()
	if attr.Mode&(syscall.S_ISUID|syscall.S_ISGID) == 0 {
		return nil
	}
	changed, err := fs.client.DropSetid(ctx, attr.Inode, func() access.User { return fs.userOf(caller) })
	if changed {
		_ = fs.device.DropAttrs(attr.Inode) // it fails if the kernel has none
	}
	return err
}

// Flush comes at every close of every descriptor, and is the only error that
// close sees.
func (fs *filesystem) Flush(cancel <-chan struct{}, in *gofuse.FlushIn) gofuse.Status {
	r := fs.admit(&request{interrupted: cancel, once: true, closing: true}, &in.InHeader)
	defer r.end()
	f := fs.files.get(in.Fh)
	fs.copies.endOpening(f, r.inode)
	return fs.committed(r, f.Flush(r, in.LockOwner))
}

// committed answers a request that commits. If that has failed, the kernel's
// pages may hold bytes that the file will never have.
func (fs *filesystem) committed(r *request, err error) gofuse.Status {
	if err != nil {
		fs.dropPagesSoon(r.inode)
	}
	return r.status(err)
}

// Release comes once, some time after the last close or unmapping.
func (fs *filesystem) Release(_ <-chan struct{}, in *gofuse.ReleaseIn) {
	f := fs.files.remove(in.Fh)
	if f == nil { // an earlier process has released it
		return
	}
	inode, pages := vfs.Inode(in.NodeId), f.version
	fs.copies.endOpening(f, inode)
	fs.copies.unwatch(f, inode)
	if f.writable {
		pages = 0 // a write that failed may have left its pages behind
	}
	if fs.copies.released(inode, f.reader, f.mapper, pages) {
		_ = fs.device.DropAttrs(inode) // it fails if the kernel has none
	}
	f.record.close()
	f.Release()
}
