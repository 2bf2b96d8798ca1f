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

// settleEnd is touch, within await.
func (fs *filesystem) settleEnd(inode vfs.Inode, patience time.Duration) {
	if now, later := fs.copies.mayTouch(inode); now {
		fs.await(inode, patience, func() { _ = fs.touch(inode) }) // a write that is left in doubt is repeated
	} else if later != nil {
		fs.background(func() {
			if pace.Sleep(fs.life, slack) && later() {
				fs.settleEnd(inode, 0)
			}
		})
	}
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

// mayTouch rations the errands for files that are open only to append, until the mount has seen a hidden append.
// Mounts that share a log would otherwise run one for each line. later, unless nil, is to be asked after a while.
func (c *copies) mayTouch(inode vfs.Inode) (now bool, later func() bool) {
	const every, burst = 50 * time.Millisecond, 64
	c.withOpen(inode, func(o *openInode) {
		at := uptime.Now()
		if now = o.end.urgent || c.hidesAppends.Load(); now {
			return
		}
		if now = c.touchedUntil.Sub(at) < burst*every; now {
			c.touchedUntil = max(c.touchedUntil, at).Add(every)
		} else if !o.end.postponed {
			o.end.postponed, later = true, func() bool {
				c.mu.Lock()
				defer c.mu.Unlock()
				o.end.postponed = false
				return o.end.watchers > 0
			}
		}
	})
	return now, later
}

// touch has the kernel take a file's size, with no write between its choice of an offset and its request.
func (fs *filesystem) touch(inode vfs.Inode) error {
	at, err := fs.spot(fs.life, inode)
	if err != nil {
		return err
	}
	return fs.device.Touch(fs.life, at)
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
		if e = &o.end; e.most > to {
			to, last = e.most+min(decoyGap, math.MaxInt64-e.most), nil
			e.decoy, fs.copies.slotLocked(inode).size = to, to
		}
		e.stretch, e.most, e.unordered, e.storing = s, to, max(e.unordered, to), e.storing+1
		e.setLeast(e.least)
	})
	defer fs.copies.withOpen(inode, func(*openInode) { e.storing-- })
	if last != nil {
		if n, err := h.Read(fs.life, last, to-1); n == 0 {
			return err
		}
	}
	if err := fs.device.Store(fs.life, inode, to-int64(len(last)), last); err != nil {
		return err
	}
	fs.copies.withOpen(inode, func(o *openInode) { o.end.stretch.done = o.end.stretch.done || o.end.stretch == s })
	fs.copies.paging(inode, s.size)
	return fs.dropPages(fs.life, inode, max(s.size-1, 0)) // the byte may have changed since
}

// isDecoy reports whether an offset is the size that stretch has made up.
func (c *copies) isDecoy(inode vfs.Inode, offset int64) (is bool) {
	c.withOpen(inode, func(o *openInode) { is = offset != 0 && offset == o.end.decoy })
	return is
}

// wrote follows a write that the kernel takes to have been at given.
func (c *copies) wrote(inode vfs.Inode, given, offset, length int64) {
	c.withOpen(inode, func(o *openInode) {
		e := &o.end
		if offset != given {
			e.stretch = stretch{}
		}
		if e.decoy != 0 && given+length > e.decoy {
			if e.decoy = 0; offset < given {
				e.decoy = given + length
			}
		}
	})
}

// settling reports whether a request is touch's, which is to change nothing. An earlier server may have sent it.
func (fs *filesystem) settling(in *gofuse.SetAttrIn) bool {
	const touch = gofuse.FATTR_ATIME_NOW | gofuse.FATTR_MTIME_NOW
	return in.Valid&touch == touch && (fs.device.IsCourier(in.Pid) || fs.copies.watched(vfs.Inode(in.NodeId)) && device.IsAnyCourier(in.Pid))
}
