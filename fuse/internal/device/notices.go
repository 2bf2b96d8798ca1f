package device

import (
	"context"
	"encoding/binary"
	"strings"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

// The kernel's numbers for notices. Each fails with ENOENT if it has nothing to drop.
const (
	invalidateInode = 2
	invalidateEntry = 3
	store           = 4
)

// DropAttrs makes the kernel ask for an inode's attributes and ACLs again, and ignore the
// attributes in replies that are under way. It never waits.
func (d *Device) DropAttrs(inode ids.Inode) error {
	d.closing.RLock()
	defer d.closing.RUnlock()
	if d.closed {
		return unix.ENODEV
	}
	_, err := unix.Write(d.fd, message(0, invalidateInode, gofuse.NotifyInvalInodeOut{Ino: d.NodeOf(inode), Off: -1}, ""))
	return err
}

// DropPages is DropAttrs, and also writes back and drops the pages from an offset on. It
// waits for requests that hold one of those pages.
func (d *Device) DropPages(ctx context.Context, inode ids.Inode, from int64) error {
	return d.courier.send(ctx, errandNotice, message(0, invalidateInode, gofuse.NotifyInvalInodeOut{Ino: d.NodeOf(inode), Off: from}, ""))
}

// Store puts bytes in the kernel's pages, and raises its size to their end. It waits as DropPages does.
func (d *Device) Store(ctx context.Context, inode ids.Inode, offset int64, p []byte) error {
	notice := gofuse.NotifyStoreOut{Nodeid: d.NodeOf(inode), Offset: uint64(offset), Size: uint32(len(p))}
	return d.courier.send(ctx, errandNotice, message(0, store, notice, string(p)))
}

// DropName makes the kernel look a name up again. It waits for requests in that directory.
// Unless the name may still be good, what is mounted below it is detached too.
func (d *Device) DropName(ctx context.Context, dir ids.Inode, name string, mayBeGood bool) error {
	const expireOnly = 1
	notice := gofuse.NotifyInvalEntryOut{Parent: d.NodeOf(dir), NameLen: uint32(len(name))}
	if mayBeGood {
		notice.Flags = expireOnly
	}
	return d.courier.send(ctx, errandNotice, message(0, invalidateEntry, notice, name+"\x00"))
}

// Refresh makes the kernel fetch an inode's attributes now, or look up a name in it if one is given.
func (d *Device) Refresh(ctx context.Context, s mountpoint.Spot, name string) error {
	return d.courier.send(ctx, errandRefresh, d.pack(s, s, name))
}

// Touch makes the kernel ask to set a file's times, which it does under the inode's lock.
func (d *Device) Touch(ctx context.Context, s mountpoint.Spot) error {
	return d.courier.send(ctx, errandTouch, d.pack(s, s, ""))
}

// NotEmpty fails unless the kernel's own copy of a file's size is over zero.
func (d *Device) NotEmpty(ctx context.Context, s mountpoint.Spot) error {
	return d.courier.send(ctx, errandNotEmpty, d.pack(s, s, ""))
}

// Rename makes the kernel ask to move a name from one directory to another.
func (d *Device) Rename(ctx context.Context, from, to mountpoint.Spot, name string) error {
	return d.courier.send(ctx, errandRename, d.pack(from, to, name))
}

// pack is the body of those errands: two numbers, and then two paths and a name with NULs between them.
func (d *Device) pack(from, to mountpoint.Spot, name string) (body []byte) {
	for _, s := range []mountpoint.Spot{from, to} {
		if s.Path == "" {
			s.Inode = d.NodeOf(ids.Inode(s.Inode))
		}
		body = binary.NativeEndian.AppendUint64(body, s.Inode)
	}
	return append(body, from.Path+"\x00"+to.Path+"\x00"+name...)
}

func unpack(body []byte) (from, to mountpoint.Spot, name string) {
	texts := strings.SplitN(string(body[16:]), "\x00", 3)
	return mountpoint.Spot{Inode: binary.NativeEndian.Uint64(body), Path: texts[0]}, mountpoint.Spot{Inode: binary.NativeEndian.Uint64(body[8:]), Path: texts[1]}, texts[2]
}

// IsCourier reports whether a thread is one that runs those errands.
func (d *Device) IsCourier(thread uint32) bool {
	return unix.Tgkill(int(d.courier.pid.Load()), int(thread), 0) == nil // which sends no signal, and refuses zeros
}

// IsAnyCourier is IsCourier for those of earlier servers too, which finish their errands. It needs /proc.
func IsAnyCourier(thread uint32) bool { return proc.Program(thread) == courierName }

// StopCourier waits for the notices that are under way, and refuses more.
func (d *Device) StopCourier() { d.courier.stop() }
