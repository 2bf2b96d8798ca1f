package device

import (
	"context"
	"encoding/binary"
	"os"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/ids"
)

// The kernel's numbers for notices. Each fails with ENOENT if it has nothing to drop.
const (
	invalidateInode = 2
	invalidateEntry = 3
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

// Refresh makes the kernel fetch an inode's attributes now. It decides who may change a
// mode or remove a name by the owner that it last heard of, however long ago. Only root can do this.
func (d *Device) Refresh(ctx context.Context, inode ids.Inode) error { return d.LookUp(ctx, inode, "") }

// LookUp makes the kernel look up a name now. Only root can do this.
func (d *Device) LookUp(ctx context.Context, dir ids.Inode, name string) error {
	if os.Geteuid() != 0 {
		return unix.EPERM
	}
	return d.courier.send(ctx, errandRefresh, append(binary.NativeEndian.AppendUint64(nil, d.NodeOf(dir)), name...))
}

// StopCourier waits for the notices that are under way, and refuses more.
func (d *Device) StopCourier() { d.courier.stop() }
