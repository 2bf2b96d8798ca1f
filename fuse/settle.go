package fuse

import (
	"context"
	"math"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// The errands here make the kernel take a size that we know, and so narrow a kernelEnd.

// decoyGap is a prime, so that no program's own offsets fall on a decoy.
const decoyGap = 65521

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

// settleEnd is touch, within await, unless it is put off.
func (fs *filesystem) settleEnd(inode vfs.Inode, patience time.Duration) {
	if fs.mayTouch(inode) {
		fs.awaitTouch(inode, patience)
	}
}

func (fs *filesystem) awaitTouch(inode vfs.Inode, patience time.Duration) {
	fs.await(inode, patience, func() { _ = fs.touch(inode) }) // a write that is left in doubt is repeated
}

// settleOpened follows a handle's first write, which may have left in doubt what its open had.
func (fs *filesystem) settleOpened(f *openFile) {
	var doubted bool
	attr := f.Attr()
	fs.copies.withOpen(attr.Inode, func(o *openInode) { doubted = o.end.early.size > o.end.least })
	if doubted {
		fs.settleEnd(attr.Inode, 0)
	}
}

// mayTouch reports whether a watched file is to be touched now, and otherwise sees to it later. Until the mount has met a hidden
// append, files that are open only to append are rationed: mounts that share a log would otherwise run an errand for each line.
func (fs *filesystem) mayTouch(inode vfs.Inode) (now bool) {
	const every = 500 * time.Millisecond
	c, postponed := fs.copies, (*kernelEnd)(nil)
	c.withOpen(inode, func(o *openInode) {
		e, s, at := &o.end, c.slotLocked(inode), uptime.Now()
		switch {
		case e.watchers == 0:
		case e.urgent || c.hidesAppends.Load():
			now = true
		case at.After(s.nextTouch):
			now, s.nextTouch = true, at.Add(every)
		case !e.postponed:
			postponed, e.postponed, e.owed = e, true, true
		default:
			e.owed = true
		}
	})
	if postponed != nil {
		fs.background(func() {
			if pace.Sleep(fs.life, every) {
				c.withOpen(inode, func(*openInode) { postponed.postponed = false })
				fs.settleEnd(inode, 0)
			}
		})
	}
	return now
}

// owesTouch reports whether an offset is in doubt only because a touch was put off or has failed.
// A caller that may be a shell is spared the end of this mount's own last write.
func (c *copies) owesTouch(inode vfs.Inode, given int64, mayBeShell bool) (owes bool) {
	c.withOpen(inode, func(o *openInode) {
		owes = o.end.owed && given != c.slotLocked(inode).size && (given != o.end.extendedTo || !mayBeShell)
	})
	return owes
}

func (c *copies) untouchable(inode vfs.Inode) (is bool) {
	c.withOpen(inode, func(o *openInode) { is = o.end.untouchable })
	return is
}

// touch has the kernel take a file's size, with no write between its choice of an offset and its request.
func (fs *filesystem) touch(inode vfs.Inode) error {
	at, err := fs.spot(fs.life, inode)
	if err == nil {
		err = fs.device.Touch(fs.life, at)
	}
	fs.copies.withOpen(inode, func(o *openInode) { o.end.untouchable, o.end.owed = err != nil, o.end.owed || err != nil })
	return err
}

// hasSize reports whether the kernel is known to take a file for not empty. A path to the file may be locked.
func (fs *filesystem) hasSize(ctx context.Context, inode vfs.Inode) bool {
	soon, cancel := context.WithTimeout(ctx, wire.CallbackTerm)
	defer cancel()
	at, err := fs.spot(soon, inode)
	return err == nil && fs.device.NotEmpty(soon, at) == nil
}

// stretch hands the kernel a file's last byte, and so its size. Unlike touch, it needs no name and no permission.
// That cannot lower a size, so a kernel that may have too large a one is given a decoy: a larger one yet, at which only appends will come.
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
	e, to := new(kernelEnd), s.size // in case the file has been closed
	fs.copies.withOpen(inode, func(o *openInode) {
		if e = &o.end; to < e.most && e.most < math.MaxInt64-decoyGap {
			if e.decoy != e.most { // a write may be on its way to the last one
				e.decoy = e.most + decoyGap
			}
			to, fs.copies.slotLocked(inode).size = e.decoy, e.decoy
		}
		e.stretch, e.most, e.unordered, e.storing, e.early.regiven = s, max(e.most, to), max(e.unordered, to), e.storing+1, true
		e.setLeast(e.least)
	})
	defer fs.copies.withOpen(inode, func(*openInode) { e.storing-- })
	if to == s.size && to > 0 {
		if n, err := h.Read(fs.life, last, to-1); n == 0 {
			return err
		}
	}
	if to > 0 {
		if err := fs.device.Store(fs.life, inode, to-1, last); err != nil {
			return err
		}
	}
	fs.copies.withOpen(inode, func(o *openInode) { o.end.stretch.done = o.end.stretch.done || o.end.stretch == s })
	fs.copies.paging(inode, to)
	return fs.dropPages(fs.life, inode, max(s.size-1, 0)) // the byte may have changed since
}

// decoy is the size that stretch has made up, or zero.
func (c *copies) decoy(inode vfs.Inode) (size int64) {
	c.withOpen(inode, func(o *openInode) { size = o.end.decoy })
	return size
}

func (c *copies) isDecoy(inode vfs.Inode, offset int64) bool {
	return offset != 0 && offset == c.decoy(inode)
}

// passDecoy follows a write after which the kernel's size is at least end. One that was at the decoy takes it along.
func (c *copies) passDecoy(f *openFile, inode vfs.Inode, end int64, wasAt bool) {
	wasAt = wasAt && f.Attr().Size < end
	c.withOpen(inode, func(o *openInode) {
		if wasAt {
			o.end.decoy = end
		} else if end > o.end.decoy {
			o.end.decoy = 0
		}
	})
}

// settling reports whether a request is touch's, which is to change nothing. An earlier server may have sent it.
func (fs *filesystem) settling(in *gofuse.SetAttrIn) bool {
	const touch = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return in.Valid&touch == touch && (fs.device.IsCourier(in.Pid) || fs.copies.watched(vfs.Inode(in.NodeId)) && device.IsAnyCourier(in.Pid))
}
