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
	n, err := fs.files.get(in.Fh).Read(r, buf[:in.Size], int64(in.Offset))
	if err != nil {
		return nil, r.status(err)
	}
	fs.requests.counts.read.Add(uint64(n))
	return gofuse.ReadResultData(buf[:n]), gofuse.OK
}

func (fs *filesystem) Write(cancel <-chan struct{}, in *gofuse.WriteIn, data []byte) (uint32, gofuse.Status) {
	r := fs.admit(&request{interrupted: cancel, once: in.Flags&syscall.O_DSYNC != 0}, &in.InHeader)
	defer r.end()
	if err := fs.write(r, in, data); err != nil {
		return 0, r.status(err)
	}
	fs.requests.counts.written.Add(uint64(len(data)))
	return uint32(len(data)), gofuse.OK
}

func (fs *filesystem) write(ctx context.Context, in *gofuse.WriteIn, data []byte) (err error) {
	f, inode := fs.files.get(in.Fh), vfs.Inode(in.NodeId)
	if in.WriteFlags&gofuse.WRITE_CACHE != 0 {
		return f.Write(ctx, data, int64(in.Offset)) // from a mapping, whatever the handle's flags
	}
	if f.capable.Load() {
		if err := fs.client.DropCapabilities(ctx, inode); err != nil {
			return err
		}
		f.capable.Store(false)
	}
	if in.WriteFlags&gofuse.WRITE_KILL_SUIDGID != 0 {
		if err := fs.dropSetid(ctx, f.Handle, &in.Caller); err != nil {
			return err
		}
	}
	offset := int64(in.Offset)
	if in.Flags&syscall.O_APPEND != 0 {
		offset, err = f.Append(ctx, data)
	} else {
		err = f.Write(ctx, data, offset)
	}
	if err != nil {
		return err
	}
	if offset != int64(in.Offset) {
		fs.cached.dropPagesSoon(inode)
	}
	// The kernel sends no fsync of its own after direct I/O.
	if in.Flags&syscall.O_DSYNC != 0 {
		return f.Sync(ctx)
	}
	return nil
}

func (fs *filesystem) Fsync(cancel <-chan struct{}, in *gofuse.FsyncIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	return fs.committed(r, fs.files.get(in.Fh).Sync(r))
}

func (fs *filesystem) Fallocate(cancel <-chan struct{}, in *gofuse.FallocateIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	return r.status(fs.fallocate(r, in))
}

func (fs *filesystem) fallocate(ctx context.Context, in *gofuse.FallocateIn) error {
	f, offset, length := fs.files.get(in.Fh), int64(in.Offset), int64(in.Length)
	switch in.Mode &^ unix.FALLOC_FL_KEEP_SIZE {
	case 0:
		// Blocks are never overwritten, so nothing can be reserved; but a
		// request that cannot fit should fail now.
		space, err := fs.client.Space(ctx)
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
	if err := fs.dropSetidUnlessRoot(r, target, &in.Caller); err != nil {
		return 0, r.status(err)
	}
	n, err := target.Clone(r, int64(in.OffOut), source.Handle, int64(in.OffIn), int64(min(in.Len, maxClone)))
	if err == nil && n == 0 {
		return 0, gofuse.ENOTSUP // the kernel then reads and writes, and so finds any end of file
	}
	return uint32(n), r.status(err)
}
