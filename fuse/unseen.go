package fuse

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/fuse/internal/proc"
)

// The kernel sends an RWF_APPEND write as a plain one, at its own copy of the size. If /proc does
// not show the caller, and another client has meanwhile written there, nothing tells an append from an
// overwrite. So the mount keeps the lease, corrects the kernel's size, and answers EINTR. When the call
// is repeated an append comes at the new end, and an overwrite where it came before.

// unseenFlag joins the flags of an open whose writes may need that.
const unseenFlag = 1 << 31

var errRepeat = errors.New("another client has just written at this offset")

// withUnseen leaves out O_TRUNC, which means to replace what others wrote, and is used by shells, which repeat nothing.
func withUnseen(flags, pid uint32) uint32 {
	if writable(flags) && flags&(syscall.O_APPEND|syscall.O_TRUNC) == 0 && (pid == 0 || os.Geteuid() != 0 && !proc.Shows(pid)) {
		return flags | unseenFlag
	}
	return flags
}

// kernelEnd is what is known of the size by which the kernel places an open file's appends.
type kernelEnd struct {
	// watched means that the file has had a handle with unseenFlag.
	watched bool
	// No write that is yet to come has an older size than that of the foreign version known, nor a smaller one than least.
	known uint64
	least int64
}

func (c *copies) watched(inode vfs.Inode) (watched bool) {
	c.withOpen(inode, func(o *openInode) { watched = o.end.watched })
	return watched
}

// mayBeOldEnd reports whether a write may be an append that has missed another client's bytes.
func (c *copies) mayBeOldEnd(inode vfs.Inode, given, size int64, foreign uint64) (may bool) {
	c.withOpen(inode, func(o *openInode) {
		may = o.end.watched && foreign > o.end.known && o.end.least <= given && given < size
	})
	return may
}

// haveRepeated returns errRepeat, unless the write would only fill a hole.
func (fs *filesystem) haveRepeated(ctx context.Context, f *openFile, inode vfs.Inode, given, length int64) error {
	if data, found, err := f.Seek(ctx, given, false); err != nil || !found || data >= given+length {
		return err
	}
	began := time.Now()
	if err := f.Hold(ctx, func() bool { return time.Since(began) < slack }); err != nil {
		return err
	}
	f.repeating.Store(true)
	f.raced.Store(true)
	// The errand waits for this write's lock on the inode, and is given a moment to be next.
	fs.settleEnd(inode, time.Millisecond)
	return errRepeat
}

// settleEnd has the kernel take a watched file's size, with no write between its choice of an
// offset and its request. It waits only so long, as a call that has the inode's lock may be waiting for the lease.
func (fs *filesystem) settleEnd(inode vfs.Inode, patience time.Duration) {
	if !fs.copies.watched(inode) {
		return
	}
	done := make(chan struct{})
	fs.background(func() {
		defer close(done)
		at, err := fs.spot(fs.life, inode)
		if err == nil {
			err = fs.device.Touch(fs.life, at)
		}
		if err != nil && fs.life.Err() == nil {
			fs.log.Warn("cannot correct the kernel's size of a file, so RWF_APPEND may overwrite another mount's appends; use O_APPEND", "inode", inode, "error", err)
			fs.copies.withOpen(inode, func(o *openInode) { o.end.watched = false })
		}
	})
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// extended follows a call that leaves the kernel's size at end or beyond.
func (fs *filesystem) extended(f *openFile, inode vfs.Inode, end int64) {
	fs.copies.withOpen(inode, func(o *openInode) {
		o.end.least = max(o.end.least, end)
		end = o.end.least
	})
	if f.unseen {
		f.KeepEnd(end)
	}
}

// settling reports whether a request is that errand's, which is to change nothing. An earlier server may have sent it.
func (fs *filesystem) settling(in *gofuse.SetAttrIn) bool {
	const touch = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return in.Valid&touch == touch && (fs.device.IsCourier(in.Pid) || fs.copies.watched(vfs.Inode(in.NodeId)) && device.IsAnyCourier(in.Pid))
}

// settled comes while the kernel has the inode's lock, and is about to take these attributes.
func (c *copies) settled(a *vfs.Attr) {
	c.withOpen(a.Inode, func(o *openInode) { o.end.known, o.end.least = a.ForeignVersion, a.Size })
}
