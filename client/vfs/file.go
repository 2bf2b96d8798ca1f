package vfs

import (
	"iter"
	"sync"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// file is what all the handles on one inode share. Its mutex guards its bytes: what is
// committed, the batches above that, and the lease that they are written under. Its locks
// have a mutex of their own, and the fileTable's says how long it lives.
type file struct {
	client *Client
	inode  Inode
	locks  lockTable

	mu sync.Mutex
	committed
	queue   []*batch // oldest first
	filling *batch
	loose   *loose // instead of both
	// stamp changes whenever the bytes do.
	stamp uint64
	// maker has created the file and has yet to commit it, so it will hear how that goes.
	maker thread

	lease     *lease
	acquiring *acquisition
	// wanting counts the calls that are waiting to change the file.
	wanting int
	// changed fires when the lease or the queue does.
	changed event

	handles map[*Handle]struct{}
	// writers counts the handles that can write.
	writers int
	// writer is the user who opened the latest of them.
	writer *uint32
}

func newFile(c *Client, inode Inode) *file {
	f := &file{client: c, inode: inode, committed: committed{allExtents: &c.extentCount}}
	f.locks.everyFile, f.locks.background = &c.holdings, f.background
	return f
}

// background runs work with the file, which must be open, kept open.
func (f *file) background(work func()) {
	f.client.files.hold(f.inode)
	f.client.spawn(func() {
		defer f.client.files.drop(f)
		work()
	})
}

// learnLocked takes in attributes that may show changes made elsewhere.
func (f *file) learnLocked(attr *wire.Attr) {
	changed := attr.Version >= f.attr.GetVersion() && attr.ContentVersion != f.attr.GetContentVersion()
	if changed {
		f.outdateLocked()
	}
	if f.merge(attr); changed {
		f.forgetExtents()
		f.foreign = f.attr.ContentVersion
		f.stamp++
		f.dropTailLocked()
	}
}

// layersLocked yields the uncommitted batches, oldest first.
func (f *file) layersLocked() iter.Seq[*batch] {
	return func(yield func(*batch) bool) {
		for _, b := range f.queue {
			if !b.landedLocked() && !yield(b) {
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
	a.ForeignVersion = f.foreign
	for b := range f.layersLocked() {
		if b.dirty {
			a.Size = b.delta.Size(a.Size)
			a.Allocated = min(b.delta.Allocated(a.Allocated), a.Size)
			if b.rode != nil {
				a.apply(b.rode)
			}
			if !b.timesReplacedLocked() {
				a.apply(b.change)
			}
			a.Version, a.ContentVersion = 0, 0
			if b.sent != nil {
				a.doubtUnless(b.sent.on)
			}
		}
	}
	if l := f.loose; l != nil {
		if l.sentOn == 0 || f.attr.Released <= l.sentOn {
			a.apply(&wire.AttrChange{Mtime: l.written, Ctime: l.written})
			a.Size, a.Version, a.ContentVersion = l.sizeOn(a.Size), 0, 0
		}
		if l.sentOn != 0 && l.sentOn != f.attr.Version {
			a.doubtedUntil = l.answered
		}
		a.doubtUnless(l.sentOn)
	}
	return a
}

// doubtUnless keeps attributes from being trusted if they have changed since a commit was sent, as that may lie under the change.
func (a *Attr) doubtUnless(sentOn uint64) {
	if sentOn != 0 && sentOn != a.committed {
		a.committed = 0
	}
}

func (f *file) modePending() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for b := range f.layersLocked() {
		if b.change.Mode != nil || b.rode != nil {
			return true
		}
	}
	return false
}
