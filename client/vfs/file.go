package vfs

import (
	"iter"
	"sync"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/session"
)

// The extents remembered for one file and for all.
const (
	maxFileExtents = 64 << 10
	maxExtents     = 256 << 10
)

// file is what all the handles on one inode share.
type file struct {
	client *Client
	inode  Inode

	// Guarded by the client's mutex.
	holds   int
	claimed *session.Session // in which it is a claimed orphan

	mu      sync.Mutex
	changed event       // of the lease or the queue
	attr    cache.Attr  // as committed
	extents extents.Map // at attr's content version
	counted int         // of extents, in the client's count
	stamp   uint64      // changes whenever the bytes do

	handles map[*Handle]struct{}
	writers int // of the handles
	// writer has written since the last Flush, so it will hear how the next commit went.
	writer    thread
	lease     *lease
	acquiring *acquisition
	wanting   int      // calls that are waiting to change the file
	queue     []*batch // oldest first
	filling   *batch

	locks lockTable
}

// openFile returns nil unless the inode is open.
func (c *Client) openFile(inode Inode) *file {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.files[inode]
}

// hold keeps an inode open until drop.
func (c *Client) hold(inode Inode) *file {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.files[inode]
	if f == nil {
		f = &file{client: c, inode: inode}
		f.locks.everyFile, f.locks.background = &c.holdings, f.background
		c.files[inode] = f
	}
	f.holds++
	return f
}

// Keep stops an inode from going when it loses its last name, until release.
func (c *Client) Keep(inode Inode) (release func()) {
	f := c.hold(inode)
	return func() { c.drop(f) }
}

// drop must be called without the file's mutex.
func (c *Client) drop(f *file) {
	c.mu.Lock()
	f.holds--
	last := f.holds == 0
	if last {
		delete(c.files, f.inode)
		if f.claimed != nil {
			c.releases.addOrphan(f.claimed, f.inode)
		}
	}
	c.mu.Unlock()
	if last {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.forgetExtentsLocked()
	}
}

// background runs work with the file, which must be open, kept open.
func (f *file) background(work func()) {
	f.client.hold(f.inode)
	f.client.spawn(func() {
		defer f.client.drop(f)
		work()
	})
}

// learnLocked takes in attributes that may show changes made elsewhere.
func (f *file) learnLocked(known cache.Attr) {
	before := f.attr.GetContentVersion()
	if f.attr = f.attr.Merge(known); f.attr.ContentVersion != before {
		f.forgetExtentsLocked()
		f.stamp++
		f.dropTailLocked()
	}
}

func (f *file) forgetExtentsLocked() {
	f.extents = extents.Map{}
	f.client.extentCount.Add(int64(-f.counted))
	f.counted = 0
}

// countExtentsLocked keeps the extents within their bounds.
func (f *file) countExtentsLocked() {
	n := f.extents.Weight()
	total := f.client.extentCount.Add(int64(n - f.counted))
	if f.counted = n; n > maxFileExtents || total > maxExtents {
		f.forgetExtentsLocked()
	}
}

// layersLocked yields the uncommitted batches, oldest first.
func (f *file) layersLocked() iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		for _, b := range f.queue {
			if !yield(b) {
				return
			}
		}
		if f.filling != nil {
			yield(f.filling)
		}
	}
}

func (f *file) sizeLocked() int64 {
	size := f.attr.Size
	for b := range f.layersLocked() {
		size = b.delta.Size(size)
	}
	return size
}

func (f *file) viewLocked() Attr {
	a := newAttr(f.attr)
	for b := range f.layersLocked() {
		if b.dirty {
			a.Size = b.delta.Size(a.Size)
			a.Allocated = min(b.delta.Allocated(a.Allocated), a.Size)
			a.apply(b.change)
			a.Version, a.ContentVersion = 0, 0
		}
	}
	return a
}

func (f *file) modePending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for b := range f.layersLocked() {
		if b.change.Mode != nil {
			return true
		}
	}
	return false
}
