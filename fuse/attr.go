package fuse

import (
	"context"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// ioSize is st_blksize, by which programs size their buffers.
	ioSize = 64 << 10
	// spaceUnit is the block size of statfs.
	spaceUnit = 4096
	// Inodes have no limit but the NameNodes' disks; statfs must name one.
	freeInodes = 1 << 32
)

// validity is what remains of the client's cache time, so that the kernel's
// cache does not add to it.
func validity(attr *vfs.Attr) time.Duration { return max(time.Until(attr.Expires), 0) }

func sectors(attr *vfs.Attr) uint64 { return (uint64(attr.Allocated) + 511) / 512 }

func (fs *filesystem) fillAttr(out *gofuse.Attr, attr *vfs.Attr) {
	fs.cached.sent(attr)
	*out = gofuse.Attr{
		Ino: uint64(attr.Inode), Size: uint64(attr.Size), Blocks: sectors(attr), Blksize: ioSize,
		Mode: attr.Mode, Nlink: attr.Links, Owner: gofuse.Owner{Uid: attr.UID, Gid: attr.GID}, Rdev: attr.Rdev,
	}
	out.SetTimes(&attr.Atime, &attr.Mtime, &attr.Ctime)
}

func (fs *filesystem) fillEntry(out *gofuse.EntryOut, attr *vfs.Attr) {
	out.NodeId = uint64(attr.Inode)
	fs.specials.sent(fs.client, attr)
	valid := validity(attr)
	out.SetEntryTimeout(valid)
	out.SetAttrTimeout(valid)
	fs.fillAttr(&out.Attr, attr)
}

func (fs *filesystem) GetAttr(cancel <-chan struct{}, in *gofuse.GetAttrIn, out *gofuse.AttrOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	attr, err := fs.client.GetAttr(r, vfs.Inode(in.NodeId))
	if err == nil {
		out.SetTimeout(validity(&attr))
		fs.fillAttr(&out.Attr, &attr)
	}
	return r.status(err)
}

func (fs *filesystem) Statx(cancel <-chan struct{}, in *gofuse.StatxIn, out *gofuse.StatxOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	attr, err := fs.client.GetAttr(r, vfs.Inode(in.NodeId))
	if err != nil {
		return r.status(err)
	}
	stamp := func(t time.Time) gofuse.SxTime {
		return gofuse.SxTime{Sec: uint64(t.Unix()), Nsec: uint32(t.Nanosecond())}
	}
	fs.cached.sent(&attr)
	out.SetTimeout(validity(&attr))
	out.Statx = gofuse.Statx{
		Mask: unix.STATX_BASIC_STATS | unix.STATX_BTIME, Blksize: ioSize,
		Ino: uint64(attr.Inode), Size: uint64(attr.Size), Blocks: sectors(&attr),
		Mode: uint16(attr.Mode), Nlink: attr.Links, Uid: attr.UID, Gid: attr.GID,
		Atime: stamp(attr.Atime), Btime: stamp(attr.Btime), Ctime: stamp(attr.Ctime), Mtime: stamp(attr.Mtime),
		RdevMajor: unix.Major(uint64(attr.Rdev)), RdevMinor: unix.Minor(uint64(attr.Rdev)),
	}
	return gofuse.OK
}

func (fs *filesystem) SetAttr(cancel <-chan struct{}, in *gofuse.SetAttrIn, out *gofuse.AttrOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	attr, err := fs.setAttr(r, in)
	if err == nil {
		out.SetTimeout(validity(&attr))
		fs.fillAttr(&out.Attr, &attr)
	}
	return r.status(err)
}

func given[T any](v T, ok bool) *T {
	if !ok {
		return nil
	}
	return &v
}

func (fs *filesystem) setAttr(ctx context.Context, in *gofuse.SetAttrIn) (vfs.Attr, error) {
	inode := vfs.Inode(in.NodeId)
	change := vfs.Change{
		Mode: given(in.GetMode()), UID: given(in.GetUID()), GID: given(in.GetGID()),
		Atime: given(in.GetATime()), Mtime: given(in.GetMTime()),
	}
	size, truncating := in.GetSize()
	if truncating {
		if err := fs.truncate(ctx, in, int64(size)); err != nil {
			return vfs.Attr{}, err
		}
		if in.Valid&gofuse.FATTR_MTIME_NOW != 0 {
			change.Mtime = nil // the truncation has set it
		}
	}
	// A request for no change is chown(-1, -1), or comes before a write to a setuid
	// file. The kernel neither marks it nor checks who sends it.
	kill, empty := in.Valid&gofuse.FATTR_KILL_SUIDGID != 0, !truncating && change == (vfs.Change{})
	if kill && change.Mode == nil || empty {
		attr, err := fs.client.GetAttr(ctx, inode)
		if err != nil {
			return vfs.Attr{}, err
		}
		if kill || attr.Mode&syscall.S_IFMT != syscall.S_IFDIR && (in.Caller.Uid == 0 || in.Caller.Uid == attr.UID) {
			change.Mode = attr.WithoutSetid(userOf(&in.Caller))
		}
	}
	if truncating && change == (vfs.Change{}) {
		return fs.client.GetAttr(ctx, inode)
	}
	return fs.client.SetAttr(ctx, inode, change)
}

func (fs *filesystem) truncate(ctx context.Context, in *gofuse.SetAttrIn, size int64) error {
	if number, ok := in.GetFh(); ok {
		if f := fs.files.get(number); f.writable {
			return f.Truncate(ctx, size)
		}
	}
	return fs.truncateNow(ctx, &in.InHeader, size)
}

// truncateNow is for a caller that has no handle whose close would commit.
func (fs *filesystem) truncateNow(ctx context.Context, header *gofuse.InHeader, size int64) error {
	h, err := fs.open(ctx, header, true)
	if err != nil {
		return err
	}
	defer h.Release()
	if err := h.Truncate(ctx, size); err != nil {
		return err
	}
	return h.Sync(ctx)
}

func (fs *filesystem) StatFs(cancel <-chan struct{}, header *gofuse.InHeader, out *gofuse.StatfsOut) gofuse.Status {
	r := fs.begin(cancel, header)
	defer r.end()
	space, err := fs.client.Space(r)
	free := uint64(space.Free) / spaceUnit
	*out = gofuse.StatfsOut{
		Blocks: uint64(space.Total) / spaceUnit, Bfree: free, Bavail: free, Bsize: spaceUnit, Frsize: spaceUnit,
		Files: space.Inodes + freeInodes, Ffree: freeInodes, NameLen: wire.MaxName,
	}
	return r.status(err)
}
