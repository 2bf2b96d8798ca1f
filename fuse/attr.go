package fuse

import (
	"context"
	"errors"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// ioSize is st_blksize, by which programs size their buffers.
	ioSize = 64 << 10
	// spaceUnit is the block size of statfs.
	spaceUnit = 4096
	// Unless a volume sets one, inodes have no limit but the NameNodes' disks; statfs must name one.
	freeInodes = 1 << 32
)

func sectors(attr *vfs.Attr) uint64 { return (uint64(attr.Allocated) + 511) / 512 }

func fillAttr(out *gofuse.Attr, attr *vfs.Attr) {
	*out = gofuse.Attr{
		Ino: uint64(attr.Inode), Size: uint64(attr.Size), Blocks: sectors(attr), Blksize: ioSize,
		Mode: attr.Mode, Nlink: attr.Links, Owner: gofuse.Owner{Uid: attr.UID, Gid: attr.GID}, Rdev: attr.Rdev,
	}
	out.SetTimes(&attr.Atime, &attr.Mtime, &attr.Ctime)
}

// fillEntry describes a name in the request's directory.
func (fs *filesystem) fillEntry(r *request, name string, out *gofuse.EntryOut, attr *vfs.Attr, how giving) {
	out.NodeId = fs.device.NodeOf(attr.Inode)
	fs.specials.sent(fs.client, attr)
	if isDir(attr) {
		fs.place(attr.Inode, subject{r.inode, name})
	}
	entry, attrs := fs.copies.giveEntry(r, subject{r.inode, name}, attr, how)
	out.SetEntryTimeout(entry)
	out.SetAttrTimeout(attrs)
	fillAttr(&out.Attr, attr)
}

// getAttr returns the attributes of the request's inode, and their timeout.
func (fs *filesystem) getAttr(r *request) (vfs.Attr, time.Duration, error) {
	fs.copies.asking(r, r.inode)
	attr, err := fs.client.GetAttr(r, r.inode)
	for err == nil && attr.Doubted() && !fs.device.IsCourier(r.pid) { // recalls wait for the courier, and for those that are asking
		fs.copies.notAsking(r)
		if err = fs.client.AwaitCertainty(r, &attr); err == nil {
			fs.copies.asking(r, r.inode)
			attr, err = fs.client.GetAttr(r, r.inode)
		}
	}
	if err == nil {
		err = fs.revalidate(r, &attr, true)
	}
	if err != nil {
		return attr, 0, err
	}
	timeout := fs.copies.giveAttr(r, &attr, byGetAttr)
	return attr, timeout, nil
}

func (fs *filesystem) GetAttr(cancel <-chan struct{}, in *gofuse.GetAttrIn, out *gofuse.AttrOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	attr, timeout, err := fs.getAttr(r)
	out.SetTimeout(timeout)
	fillAttr(&out.Attr, &attr)
	return r.status(err)
}

func (fs *filesystem) Statx(cancel <-chan struct{}, in *gofuse.StatxIn, out *gofuse.StatxOut) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	attr, timeout, err := fs.getAttr(r)
	if err != nil {
		return r.status(err)
	}
	stamp := func(t time.Time) gofuse.SxTime {
		return gofuse.SxTime{Sec: uint64(t.Unix()), Nsec: uint32(t.Nanosecond())}
	}
	out.SetTimeout(timeout)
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
	var attr vfs.Attr
	var err error
	if fs.settling(in) || rollsBack(in) {
		attr, err = fs.client.GetAttr(r, r.inode)
	} else {
		attr, err = fs.setAttr(r, in)
	}
	if err == nil {
		out.SetTimeout(fs.copies.giveAttr(r, &attr, byChange))
		// The kernel sends a request for less in the middle of a write, whose offset it has chosen.
		if in.Valid&(gofuse.FATTR_SIZE|gofuse.FATTR_MTIME) != 0 {
			fs.copies.settled(r, &attr)
		}
		fillAttr(&out.Attr, &attr)
	}
	return r.status(err)
}

func given[T any](v T, ok bool) *T {
	if !ok {
		return nil
	}
	return &v
}

func (fs *filesystem) setAttr(r *request, in *gofuse.SetAttrIn) (attr vfs.Attr, err error) {
	asked := vfs.Change{
		Mode: given(in.GetMode()), UID: given(in.GetUID()), GID: given(in.GetGID()),
		Atime: given(in.GetATime()), Mtime: given(in.GetMTime()),
	}
	size, truncating := in.GetSize()
	if truncating {
		err = fs.truncate(r, in, int64(size))
		if in.Valid&gofuse.FATTR_MTIME_NOW != 0 {
			asked.Mtime = nil // the truncation has set it
		}
	} else if asked.Mtime != nil {
		err = fs.collectStores(r, r.inode) // or they would set the time again when they came
	}
	// A request for no change is chown(-1, -1), or comes before a write to a setuid
	// file. The kernel neither marks it nor checks who sends it.
	kill, empty := in.Valid&gofuse.FATTR_KILL_SUIDGID != 0, !truncating && asked == (vfs.Change{})
	for err == nil || errors.Is(err, errs.Outdated) {
		if attr, err = fs.client.GetAttr(r, r.inode); err != nil {
			break
		}
		change, ctx := asked, context.Context(r)
		if kill && asked.Mode == nil || empty && !isDir(&attr) && (in.Caller.Uid == 0 || in.Caller.Uid == attr.UID) {
			change.Mode = attr.WithoutSetid(fs.userOf(&in.Caller))
		}
		if truncating && change == (vfs.Change{}) {
			break
		}
		if in.Caller.Uid != 0 && !truncating && !empty && !fs.client.Begun(r) {
			p := permit{request: r, caller: &in.Caller}
			if err := p.recheck(attr, p.changing(in, asked)); err != nil && !fs.privileged(in.Pid) {
				return attr, err
			}
		}
		if in.Caller.Uid != 0 || asked.Mode == nil && (kill || empty) {
			ctx = vfs.WithChecks(r, vfs.Checked{Attr: attr})
		}
		if attr, err = fs.client.SetAttr(ctx, r.inode, change); err == nil {
			break
		}
	}
	return attr, err
}

func (fs *filesystem) truncate(r *request, in *gofuse.SetAttrIn, size int64) error {
	var f *openFile
	if number, ok := in.GetFh(); ok {
		f = fs.files.get(number)
	}
	defer fs.copies.editing(f, r.inode)()
	if f != nil && f.writable {
		return fs.truncateOpen(r, f, in)
	}
	if err := fs.allowEveryone(r, r.inode, access.Write); err != nil {
		return err
	}
	return fs.truncateNow(r, &in.InHeader, size)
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
	space, err := fs.client.SpaceAt(r, r.inode)
	free := uint64(space.Free) / spaceUnit
	*out = gofuse.StatfsOut{
		Blocks: uint64(space.Total) / spaceUnit, Bfree: free, Bavail: free, Bsize: spaceUnit, Frsize: spaceUnit,
		Files: space.Inodes + freeInodes, Ffree: freeInodes, NameLen: wire.MaxName,
	}
	if limit := space.InodeLimit; limit > 0 {
		out.Files, out.Ffree = limit, limit-min(space.Inodes, limit)
	}
	return r.status(err)
}
