package fuse

import (
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/stash"
)

// keptEnd is the kind of the stash's endRecords. Package device has those below it.
const keptEnd = vfs.FirstKind + 32

// opensWithin is how long after our reply an open is taken to have set the kernel's size.
const opensWithin = 500 * time.Millisecond

type endRecord struct {
	Inode vfs.Inode
	Least int64
	// Above is one over the most, if it is positive.
	Above, Decoy int64
}

// kernelEnd is what is known of the size by which the kernel places an open file's appends.
// The kernel ignores some replies and takes others in late, so that is only a range.
type kernelEnd struct {
	inode vfs.Inode
	// watchers counts the handles for which the range is kept clear of other clients' bytes. exacting means that it is to be one size.
	watchers int
	exacting bool
	// urgent means that its errands are never put off, postponed that one is waiting, and owed that none has come since.
	urgent, postponed, owed bool
	// No write that is yet to come has an older size than that of the foreign version known, nor one outside least and most.
	known       uint64
	least, most int64
	// unbounded means that the kernel may have a size over most, from before we kept count.
	unbounded bool
	// unordered is the largest size that it was given in a way that no later reply overrules, by an open or
	// by one of so many stores that are under way.
	unordered int64
	storing   int
	// proven means that least rests on no guess about timing.
	proven bool
	// untouchable means that the last touch has failed, so that the range can be wide with no race.
	untouchable bool
	// decoy, unless zero, is a size past the end that the kernel was given so that its appends stand out. See stretch.
	decoy int64
	// The file was last extended to so far, when so many requests had come. Replies to those cannot undo it.
	extendedTo int64
	extendedAt uint64
	// opening counts the opens that may have yet to set the size, which they do under no lock. The last was at opened.
	opening int
	opened  time.Time
	early   early
	stretch stretch
	stash   *stash.Stash
	kept    stash.Record
	keeps   endRecord
}

// early, unless zero, is a size that the kernel took while an open may have been under way. It has had no
// smaller one since, but for the open's zero. regiven means that a later reply may have overruled that in turn.
type early struct {
	foreign uint64
	size    int64
	regiven bool
}

// stretch is a size that the kernel is made to take without the inode's lock.
type stretch struct {
	foreign uint64
	size    int64
	done    bool
}

// setLeast comes before the reply that makes it so, as another server may get the next write.
func (e *kernelEnd) setLeast(least int64) {
	e.least = least
	if now := (endRecord{e.inode, least, e.most + 1, e.decoy}); e.watchers > 0 && (now != e.keeps || e.kept.Serial() == 0) {
		e.keeps = now
		e.kept.Replace(stash.Put(e.stash, keptEnd, now, nil))
	}
}

// is reports whether the kernel surely has this size.
func (e *kernelEnd) is(size int64) bool {
	return e.least == size && e.most == size && !e.unbounded && (e.proven || size == 0)
}

func (e *kernelEnd) beyond(offset int64) bool { return !e.unbounded && offset > e.most }

// aheadOfOpen reports whether a request that has the inode's lock may have come before an open has set the size.
func (e *kernelEnd) aheadOfOpen(r *request) bool {
	if e.opening == 0 || r.began.Sub(e.opened) >= opensWithin {
		return false
	}
	if time.Since(r.began) > slack { // the open may have been waiting for that lock
		e.opened = time.Now()
	}
	return true
}

// lower comes before a reply that may leave the kernel with so small a size.
func (e *kernelEnd) lower(r *request, size int64) {
	if size < e.stretch.size {
		e.stretch = stretch{}
	}
	if e.early.regiven = true; size < e.early.size {
		e.early = early{}
	}
	if r.arrival <= e.extendedAt {
		size = max(size, e.extendedTo)
	}
	e.setLeast(min(e.least, size))
}

// raise is for a size that no write yet to come will be short of.
func (e *kernelEnd) raise(r *request, size int64, foreign uint64) {
	if !e.aheadOfOpen(r) {
		e.known, e.proven = max(e.known, foreign), e.opening == 0
		e.setLeast(size)
	}
}

// reach is for a size that the kernel takes, or is past, under the inode's lock.
func (e *kernelEnd) reach(size int64, foreign uint64) {
	if e.opening != 1 || e.unordered != 0 {
		size = 0
	}
	e.early = early{foreign: foreign, size: size}
}

// extended comes before a reply, under the inode's lock, that leaves the kernel's size at end or beyond.
func (fs *filesystem) extended(r *request, inode vfs.Inode, end int64) {
	arrivals := fs.requests.counts.requests.Load()
	fs.copies.withOpen(inode, func(o *openInode) {
		s, e := fs.copies.slotLocked(inode), &o.end
		s.size, e.most, e.extendedTo, e.extendedAt = max(s.size, end), max(e.most, end), end, arrivals
		if end >= e.least {
			e.raise(r, end, 0)
		}
		e.reach(end, 0)
		e.owed = e.owed && !e.is(end)
		e.setLeast(e.least)
	})
}

// settled comes while the kernel has the inode's lock, and is about to take these attributes.
func (c *copies) settled(r *request, a *vfs.Attr) {
	c.withOpen(a.Inode, func(o *openInode) {
		if o.end.opening+o.end.storing == 0 {
			o.end.unordered, o.end.decoy = 0, 0
		}
		o.end.most, o.end.unbounded, o.end.extendedAt, o.end.stretch = max(a.Size, o.end.unordered), false, 0, stretch{}
		o.end.setLeast(min(o.end.least, a.Size))
		o.end.raise(r, a.Size, a.ForeignVersion)
		o.end.reach(a.Size, a.ForeignVersion)
		o.end.owed = false
	})
}

// beginOpening is for a create, or an open with O_TRUNC. The kernel sets its size to the given one some time after the reply.
func (c *copies) beginOpening(f *openFile, inode vfs.Inode, size int64, at time.Time) {
	again := f.opening.Swap(true)
	c.withOpen(inode, func(o *openInode) {
		e := &o.end
		if again {
			e.known = 0 // an errand may have come in between
		} else {
			e.opening++
		}
		e.opened, e.proven, e.early, e.stretch, e.unordered = at, false, early{}, stretch{}, max(e.unordered, size)
		e.setLeast(min(e.least, size))
	})
}

// endOpening follows a request through a handle, which shows that its open has returned.
func (c *copies) endOpening(f *openFile, inode vfs.Inode) {
	if f != nil && f.opening.Swap(false) {
		c.withOpen(inode, func(o *openInode) { o.end.opening-- })
	}
}

// editing is for a request other than a write that has the inode's lock, and may wait for the lease.
func (c *copies) editing(f *openFile, inode vfs.Inode) (done func()) {
	c.endOpening(f, inode)
	var counted *openInode // a truncation by name may see the file opened or closed
	c.withOpen(inode, func(o *openInode) { counted, o.editing = o, o.editing+1 })
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if counted != nil {
			counted.editing--
		}
	}
}

// watch has the kernel's size follow other clients' changes until a handle is released.
func (fs *filesystem) watch(f *openFile, inode vfs.Inode, exacting, urgent bool) {
	fs.copies.withOpen(inode, func(o *openInode) {
		e := &o.end
		if !f.watches.Swap(true) {
			e.watchers++
		}
		e.inode, e.stash, e.exacting, e.urgent = inode, fs.succession.Stash, e.exacting || exacting, e.urgent || urgent
		e.setLeast(e.least)
	})
}

func (c *copies) unwatch(f *openFile, inode vfs.Inode) {
	if !f.watches.Load() {
		return
	}
	c.withOpen(inode, func(o *openInode) {
		if o.end.watchers--; o.end.watchers == 0 {
			o.end.exacting, o.end.urgent = false, false
			o.end.kept.Replace(stash.Record{})
		}
	})
}

// inheritEnds follows the inheriting of open files.
func (fs *filesystem) inheritEnds() {
	for _, r := range fs.succession.Stash.Found(keptEnd) {
		kept := stash.Head[endRecord](r)
		fs.copies.withOpen(kept.Inode, func(o *openInode) {
			if o.end.decoy = kept.Decoy; kept.Above > 0 {
				o.end.most = kept.Above - 1
			}
			o.end.setLeast(kept.Least)
		})
		r.Free()
	}
}

func (c *copies) watched(inode vfs.Inode) (watched bool) {
	c.withOpen(inode, func(o *openInode) { watched = o.end.watchers > 0 })
	return watched
}

// unsettled reports whether a watched file's range is wider than it is to be.
func (c *copies) unsettled(a *vfs.Attr) (is bool) {
	c.withOpen(a.Inode, func(o *openInode) {
		e := &o.end
		is = e.watchers > 0 && a.ForeignVersion > e.known && (e.least < a.Size || e.most > a.Size) ||
			e.exacting && !e.is(a.Size)
	})
	return is
}

// mayBeOldEnd reports whether an offset may be the kernel's size, from before another client moved the end.
func (c *copies) mayBeOldEnd(inode vfs.Inode, given, size int64, foreign uint64) (may bool) {
	c.withOpen(inode, func(o *openInode) {
		e := &o.end
		// Most writes past the end are meant to be there, so only sizes that the kernel was given put them in doubt.
		cut := size < given && given <= e.most
		may = foreign > e.known && e.least <= given && (given < size && !e.beyond(given) || cut)
	})
	return may
}

// cannotBeEnd reports whether a write's offset is surely not one that the kernel chose for an append.
func (c *copies) cannotBeEnd(inode vfs.Inode, given int64) (cannot bool) {
	c.withOpen(inode, func(o *openInode) {
		e := &o.end
		cannot = e.proven && given < e.least || e.beyond(given) || 0 < given && given < e.early.size
	})
	return cannot
}

// tookEarly reports whether the kernel has kept a size, unless an open has emptied the file after that.
func (c *copies) tookEarly(inode vfs.Inode) (took bool) {
	c.withOpen(inode, func(o *openInode) { took = o.end.early.size > 0 })
	return took
}

// keptEarly follows the finding that the kernel's size is not zero. It reports whether it has not been zero in between either.
func (c *copies) keptEarly(r *request, given int64) (always bool) {
	c.withOpen(r.inode, func(o *openInode) {
		e := &o.end
		if always = e.early.size > 0 && !e.early.regiven; e.early.size > 0 && e.opening == 0 && (always || given > 0) {
			e.raise(r, e.early.size, e.early.foreign)
		}
	})
	return always
}
