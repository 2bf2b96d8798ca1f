package fuse

import (
	"context"
	"syscall"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	// maxClone keeps a count within the reply's 32 bits.
	maxClone = 1 << 30
)

func (fs *filesystem) Read(cancel <-chan struct{}, in *gofuse.ReadIn, buf []byte) (gofuse.ReadResult, gofuse.Status) {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	f := fs.files.get(in.Fh)
	if fs.copies.paging(r.inode, int64(in.Offset)+int64(in.Size)) && f.Attr().Allocated == 0 {
		_ = fs.device.DropAttrs(r.inode) // see openInode.adjust; it fails if the kernel has none
	}
	n, loan, err := f.Borrow(r, buf[:in.Size], int64(in.Offset))
	if err != nil {
		return nil, r.status(err)
	}
	if n < int(in.Size) { // the kernel takes that for the end
		fs.copies.withOpen(r.inode, func(o *openInode) {
			if o.end.lower(r, int64(in.Offset)+int64(n)); n == 0 && o.end.decoy != 0 { // which may lie past the true one
				o.end.known, o.end.stretch = 0, stretch{}
			}
		})
	}
	fs.requests.counts.read.Add(uint64(n))
	if len(loan.Parts) > 0 {
		fs.device.Attach(r.unique, loan)
		n = 0
	}
	return gofuse.ReadResultData(buf[:n]), gofuse.OK
}

func (fs *filesystem) Fsync(cancel <-chan struct{}, in *gofuse.FsyncIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	f := fs.files.get(in.Fh)
	defer fs.copies.editing(f, r.inode)()
	return fs.committed(r, f.Sync(r))
}

func (fs *filesystem) Fallocate(cancel <-chan struct{}, in *gofuse.FallocateIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	defer fs.copies.editing(fs.files.get(in.Fh), r.inode)()
	err := fs.fallocate(r, in)
	if err == nil && in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
		fs.extended(r, r.inode, int64(in.Offset+in.Length))
	}
	return r.status(err)
}

func (fs *filesystem) fallocate(ctx context.Context, in *gofuse.FallocateIn) error {
	f, offset, length := fs.files.get(in.Fh), int64(in.Offset), int64(in.Length)
	switch in.Mode &^ unix.FALLOC_FL_KEEP_SIZE {
	case 0:
		// Blocks are never overwritten, so nothing can be reserved; but a
		// request that cannot fit should fail now.
		space, err := fs.client.SpaceAt(ctx, vfs.Inode(in.NodeId))
		if err != nil {
			return err
		}
		if length-f.Attr().Allocated > space.Free {
			return errs.NoSpace
		}
	case unix.FALLOC_FL_PUNCH_HOLE, unix.FALLOC_FL_ZERO_RANGE:
		if err := f.Punch(ctx, offset, length); err != nil {
			return err
		}
	default:
		return errs.Unsupported
	}
	if in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
		if err := f.Extend(ctx, offset+length); err != nil {
			return err
		}
	}
	return fs.dropSetidUnlessRoot(ctx, f, &in.Caller)
}

// dropSetidUnlessRoot is for the requests in which the kernel does not say
// whether the caller is privileged.
func (fs *filesystem) dropSetidUnlessRoot(ctx context.Context, f *openFile, caller *gofuse.Caller) error {
	if caller.Uid == 0 {
		return nil
	}
	return fs.dropSetid(ctx, f.Handle, caller)
}

func (fs *filesystem) Lseek(cancel <-chan struct{}, in *gofuse.LseekIn, out *gofuse.LseekOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	if err := fs.collectStores(r, r.inode); err != nil {
		return r.status(err)
	}
	at, found, err := fs.files.get(in.Fh).Seek(r, int64(in.Offset), in.Whence == unix.SEEK_HOLE)
	if err == nil && !found {
		return gofuse.Status(syscall.ENXIO)
	}
	out.Offset = uint64(at)
	return r.status(err)
}

func (fs *filesystem) CopyFileRange(cancel <-chan struct{}, in *gofuse.CopyFileRangeIn) (uint32, gofuse.Status) {
	r := fs.beginOnce(cancel, &in.InHeader)
	defer r.end()
	source, target := fs.files.get(in.FhIn), fs.files.get(in.FhOut)
	defer fs.copies.editing(target, vfs.Inode(in.NodeIdOut))()
	if in.Uid != 0 { // the clone is committed at once, so the bits go first
		if _, err := fs.client.GetAttr(r, vfs.Inode(in.NodeIdOut)); err != nil {
			return 0, r.status(err)
		}
	}
	if err := fs.dropSetidUnlessRoot(r, target, &in.Caller); err != nil {
		return 0, r.status(err)
	}
	n, err := target.Clone(r, int64(in.OffOut), source.Handle, int64(in.OffIn), int64(min(in.Len, maxClone)))
	if err == nil && n == 0 {
		return 0, gofuse.ENOTSUP // the kernel then reads and writes, and so finds any end of file
	}
	if err == nil {
		fs.extended(r, vfs.Inode(in.NodeIdOut), int64(in.OffOut)+n)
	}
	return uint32(n), r.status(err)
}
