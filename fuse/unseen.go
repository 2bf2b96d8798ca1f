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
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/base/uptime"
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

// maxFailures errands in a row end the watch on a file, or its writers would be interrupted for good.
const maxFailures = 8

// keptEnd is the kind of the stash's endRecords. Package device has those below it.
const keptEnd = vfs.FirstKind + 32

type endRecord struct {
	Inode vfs.Inode
	Least int64
}

// kernelEnd is what is known of the size by which the kernel places an open file's appends.
type kernelEnd struct {
	inode vfs.Inode
	// watched means that the file has had a handle with unseenFlag.
	watched  bool
	failures int
	// No write that is yet to come has an older size than that of the foreign version known, nor a smaller one than least.
	known uint64
	least int64
	stash *stash.Stash
	kept  stash.Record
}

// setLeast comes before the reply that makes it so, as another server may get the next write.
func (e *kernelEnd) setLeast(least int64) {
	if e.watched && (least != e.least || e.kept.Serial() == 0) {
		e.kept.Replace(stash.Put(e.stash, keptEnd, endRecord{e.inode, least}, nil))
	}
	e.least = least
}

// watch follows an open with unseenFlag.
func (fs *filesystem) watch(inode vfs.Inode) {
	fs.copies.withOpen(inode, func(o *openInode) {
		o.end.inode, o.end.stash, o.end.watched = inode, fs.succession.Stash, true
		o.end.setLeast(o.end.least)
	})
}

// inheritEnds follows the inheriting of open files.
func (fs *filesystem) inheritEnds() {
	for _, r := range fs.succession.Stash.Found(keptEnd) {
		kept := stash.Head[endRecord](r)
		fs.copies.withOpen(kept.Inode, func(o *openInode) { o.end.setLeast(kept.Least) })
		r.Free()
	}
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
	f.raced.Store(int64(uptime.Now()))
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
		if err != nil && fs.life.Err() == nil && fs.copies.failedToSettle(inode, errors.Is(err, os.ErrPermission)) {
			fs.log.Warn("cannot correct the kernel's size of a file, so RWF_APPEND may overwrite another mount's appends; use O_APPEND", "inode", inode, "error", err)
		}
	})
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// failedToSettle reports whether it has ended the watch.
func (c *copies) failedToSettle(inode vfs.Inode, forGood bool) (ended bool) {
	c.withOpen(inode, func(o *openInode) {
		if o.end.failures++; o.end.watched && (forGood || o.end.failures >= maxFailures) {
			o.end.watched, ended = false, true
			o.end.kept.Replace(stash.Record{})
		}
	})
	return ended
}

// extended follows a call that leaves the kernel's size at end or beyond.
func (c *copies) extended(inode vfs.Inode, end int64) {
	c.withOpen(inode, func(o *openInode) { o.end.setLeast(max(o.end.least, end)) })
}

// mayBeRacing reports whether a blind write may be a piece of an append, on a descriptor that has lately raced.
func (c *copies) mayBeRacing(f *openFile, inode vfs.Inode, given int64) (may bool) {
	if uptime.Since(uptime.Time(f.raced.Load())) < foughtFor {
		c.withOpen(inode, func(o *openInode) { may = given >= o.end.least })
	}
	return may
}

// settling reports whether a request is that errand's, which is to change nothing. An earlier server may have sent it.
func (fs *filesystem) settling(in *gofuse.SetAttrIn) bool {
	const touch = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return in.Valid&touch == touch && (fs.device.IsCourier(in.Pid) || fs.copies.watched(vfs.Inode(in.NodeId)) && device.IsAnyCourier(in.Pid))
}

// settled comes while the kernel has the inode's lock, and is about to take these attributes.
func (c *copies) settled(a *vfs.Attr) {
	c.withOpen(a.Inode, func(o *openInode) {
		o.end.known, o.end.failures = a.ForeignVersion, 0
		o.end.setLeast(a.Size)
	})
}
