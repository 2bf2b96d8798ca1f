package fuse

import (
	"errors"
	"os"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/uptime"
)

// The kernel sends an RWF_APPEND write as a plain one, at its own copy of the size. If /proc does
// not show the call's flags, and another client has meanwhile written there, nothing tells an append from an
// overwrite. So the mount keeps the lease, corrects the kernel's size, and answers EINTR. When the call
// is repeated an append comes at the new end, and an overwrite where it came before.

// unseenFlag joins O_APPEND or O_TRUNC in the flags of an open whose caller /proc hides.
const unseenFlag = 1 << 31

// rewriteTakes is how long such a caller has a file to itself after O_TRUNC. Shells open files so, and repeat no call.
const rewriteTakes = 2 * opensWithin

var errRepeat = errors.New("another client has just moved the end from this offset")

func withUnseen(flags, pid uint32) uint32 {
	if writable(flags) && flags&(syscall.O_APPEND|syscall.O_TRUNC) != 0 && (pid == 0 || os.Geteuid() != 0 && !proc.Shows(pid)) {
		return flags | unseenFlag
	}
	return flags
}

// rewriteTime is how long an open with these flags keeps other clients from writing.
func rewriteTime(flags uint32) time.Duration {
	if flags&(unseenFlag|syscall.O_TRUNC|syscall.O_APPEND) == unseenFlag|syscall.O_TRUNC {
		return rewriteTakes
	}
	return 0
}

// haveRepeatedUnlessInHole returns nil for a write that would only fill a hole: as an append, it came before the hole was made.
func (fs *filesystem) haveRepeatedUnlessInHole(r *request, f *openFile, given, length int64) error {
	if given > f.Attr().Size {
		return fs.haveRepeated(r, f)
	}
	if data, found, err := f.Seek(r, given, false); err != nil || !found || data >= given+length {
		return err
	}
	return fs.haveRepeated(r, f)
}

// haveRepeated returns errRepeat, for a request that has the inode's lock.
func (fs *filesystem) haveRepeated(r *request, f *openFile) error {
	inode, began := r.inode, time.Now()
	if err := f.Hold(r, func() bool { return time.Since(began) < slack }); err != nil {
		return err
	}
	f.repeating.Store(true)
	f.raced.Store(int64(uptime.Now()))
	fs.watch(f, inode, false)
	var stretched bool
	fs.copies.withOpen(inode, func(o *openInode) {
		// Any later write chooses its offset after the stretch.
		if s := o.end.stretch; s.done {
			stretched, o.end.stretch = true, stretch{}
			o.end.raise(r, s.size, s.foreign)
		}
	})
	if !stretched {
		// The errand waits for that lock, and is given a moment to be next.
		fs.await(inode, time.Millisecond, func() {
			if fs.touch(inode) != nil {
				_ = fs.stretch(inode) // the next write tries again
			}
		})
	}
	return errRepeat
}

// await does work in the background, and waits for it until patience runs out or a request has the inode's lock.
// That request may be waiting for the lease, and its holder for us.
func (fs *filesystem) await(inode vfs.Inode, patience time.Duration, work func()) {
	const nextInLine = 2 * time.Millisecond
	done := make(chan struct{})
	fs.background(func() {
		defer close(done)
		work()
	})
	for began, locked := time.Now(), false; !locked && time.Since(began) < patience; {
		select {
		case <-done:
			return
		case <-time.After(min(patience, nextInLine)):
			fs.copies.withOpen(inode, func(o *openInode) { locked = o.writing+o.editing > 0 })
		}
	}
}

// settleEnd is touch, within await.
func (fs *filesystem) settleEnd(inode vfs.Inode, patience time.Duration) {
	fs.await(inode, patience, func() { _ = fs.touch(inode) }) // a write that is left in doubt is repeated
}

// touch has the kernel take a file's size, with no write between its choice of an offset and its request.
func (fs *filesystem) touch(inode vfs.Inode) error {
	at, err := fs.spot(fs.life, inode)
	if err == nil {
		err = fs.device.Touch(fs.life, at)
	}
	fs.copies.withOpen(inode, func(o *openInode) { o.end.untouchable = err != nil })
	return err
}

// stretch hands the kernel a file's last byte, and so its size. Unlike touch, it needs no name and no permission.
func (fs *filesystem) stretch(inode vfs.Inode) error {
	h, err := fs.client.Open(fs.life, inode, vfs.OpenOptions{Orphan: true})
	if err != nil {
		return err
	}
	defer h.Release()
	if err := fs.collectStores(fs.life, inode); err != nil {
		return err
	}
	attr, last := h.Attr(), make([]byte, 1)
	s := stretch{foreign: attr.ForeignVersion, size: attr.Size}
	e := new(kernelEnd) // in case the file has been closed
	fs.copies.withOpen(inode, func(o *openInode) {
		e = &o.end
		e.stretch, e.most, e.unordered, e.storing = s, max(e.most, s.size), max(e.unordered, s.size), e.storing+1
	})
	defer fs.copies.withOpen(inode, func(*openInode) { e.storing-- })
	if n, err := h.Read(fs.life, last, s.size-1); n == 0 {
		return err
	}
	if err := fs.device.Store(fs.life, inode, s.size-1, last); err != nil {
		return err
	}
	fs.copies.withOpen(inode, func(o *openInode) { o.end.stretch.done = o.end.stretch.done || o.end.stretch == s })
	fs.copies.paging(inode, s.size)
	return fs.dropPages(fs.life, inode, s.size-1) // the byte may have changed since
}

// mayBeRacing reports whether a blind write may be a piece of an append, on a descriptor that has lately raced.
func (c *copies) mayBeRacing(f *openFile, inode vfs.Inode, given int64) (may bool) {
	if uptime.Since(uptime.Time(f.raced.Load())) < foughtFor {
		c.withOpen(inode, func(o *openInode) { may = given >= o.end.least })
	}
	return may
}

// settling reports whether a request is touch's, which is to change nothing. An earlier server may have sent it.
func (fs *filesystem) settling(in *gofuse.SetAttrIn) bool {
	const touch = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return in.Valid&touch == touch && (fs.device.IsCourier(in.Pid) || fs.copies.watched(vfs.Inode(in.NodeId)) && device.IsAnyCourier(in.Pid))
}
