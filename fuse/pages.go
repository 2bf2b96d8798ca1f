package fuse

import (
	"context"
	"errors"
	"math"
	"os"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/uptime"
)

// openInode is what the kernel may have of an inode that is open. The mutex of copies guards it.
//
// Pages have no timeout. Those of a file that is not open are judged when it next is; those
// of an open one go when it is recalled.
type openInode struct {
	handles int
	// readers counts the handles through which pages can be read, and mappers those
	// through which a mapping can dirty them.
	readers, mappers int
	// writing counts the writes under way, which may hold a page while they wait for the lease.
	writing int
	// editing counts the other requests that may wait for the lease with the inode's lock.
	editing int
	// pagedUntil is an offset from which it has no page, once the drops that are under way have ended.
	pagedUntil int64
	dropping   int
	// foreign, size and mtime are from the attributes that it was last given.
	foreign uint64
	size    int64
	mtime   time.Time
	// oldSize, unless negative, is the size before a direct write whose pages are yet to be dropped.
	oldSize int64
	// padded means that it was told of a block that the file does not have.
	padded bool
	// writeLocked means that a write lock has been asked for on it.
	writeLocked bool
	end         kernelEnd
}

var pageSize = int64(os.Getpagesize())

// pagedFrom reports whether the kernel may have a page at or after an offset.
func (o *openInode) pagedFrom(offset int64) bool {
	return o.dropping > 0 || o.pagedUntil > offset-offset%pageSize
}

// adjust changes attributes for the sake of the kernel's pages, and reports whether they may be kept.
func (o *openInode) adjust(r *request, a *vfs.Attr) bool {
	if o == nil {
		return true
	}
	// A mapping may have stores that we have not seen, and tar skips a file with no blocks.
	if o.mappers > 0 && a.Allocated == 0 && a.Size > 0 && o.pagedUntil > 0 {
		a.Allocated, o.padded = 1, true
	}
	// The last page has zeros past the old end, which a larger size would show.
	if o.oldSize >= 0 {
		a.Size = min(a.Size, o.oldSize)
	}
	if a.Size >= o.end.decoy {
		o.end.decoy = 0
	}
	o.size, o.mtime, o.end.most = a.Size, a.Mtime, max(o.end.most, a.Size)
	o.end.lower(r, a.Size)
	return o.oldSize < 0
}

// opened counts a handle. It reports whether the kernel may keep its pages, and whether it surely has this size.
func (c *copies) opened(a *vfs.Attr, flags uint32, reader, mapper bool) (current, sized bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.slotLocked(a.Inode)
	current, sized = a.ForeignVersion != 0 && s.pages == a.ForeignVersion, s.size == a.Size && (s.resized == 0 || uptime.Since(s.resized) > time.Second)
	exact := s.exact && s.access != 0 && s.size == a.Size
	if flags&syscall.O_TRUNC != 0 {
		s.size, sized = 0, a.Size == 0 && c.open[a.Inode] == nil
	}
	o := c.open[a.Inode]
	if o == nil {
		o = &openInode{foreign: a.ForeignVersion, size: a.Size, mtime: a.Mtime, oldSize: -1, pagedUntil: a.Size + min(a.Size, pageSize)}
		o.end.most, o.end.unbounded = max(a.Size, s.size), !exact
		if c.open[a.Inode], o.end.proven = o, exact; sized || exact {
			o.end.known, o.end.least = a.ForeignVersion, a.Size
		}
		if flags&createdFlag != 0 {
			o.end.most, o.end.unbounded = a.Size, false
		}
	}
	o.count(1, reader, mapper)
	// The client can merge a mapping's page only if it knows what that was read from.
	return current && (!mapper || o.mappers > 1), sized
}

func (o *openInode) count(n int, reader, mapper bool) {
	if o.handles += n; reader {
		o.readers += n
	}
	if mapper {
		o.mappers += n
	}
}

// released uncounts a handle. pages is a version that no page is older than, or zero. It
// reports whether the kernel's attributes are to be dropped.
func (c *copies) released(inode vfs.Inode, reader, mapper bool, pages uint64) (dropAttrs bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	o := c.open[inode]
	if o.count(-1, reader, mapper); o.handles == 0 {
		delete(c.open, inode)
	}
	s := c.slotLocked(inode)
	s.pages, s.exact = pages, s.access != 0 && o.end.is(s.size) && o.end.opening+o.end.storing == 0
	if dropAttrs = o.padded && o.mappers == 0; dropAttrs {
		o.padded = false
	}
	return dropAttrs
}

// withOpen runs f under the mutex, if the inode is open.
func (c *copies) withOpen(inode vfs.Inode, f func(*openInode)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if o := c.open[inode]; o != nil {
		f(o)
	}
}

// paging comes before a request that leaves pages up to an offset. It reports whether they
// are the first of a file that a mapping can store to.
func (c *copies) paging(inode vfs.Inode, until int64) (first bool) {
	c.withOpen(inode, func(o *openInode) {
		first, o.pagedUntil = o.pagedUntil == 0 && o.mappers > 0, max(o.pagedUntil, min(until, math.MaxInt64-pageSize)+pageSize)
	})
	return first
}

// dropPages has the kernel write back and drop its pages from an offset on, if it may have
// any, and its attributes in any case. The request that calls it must hold no page.
func (fs *filesystem) dropPages(ctx context.Context, inode vfs.Inode, from int64) error {
	var had int64
	var dropping *openInode
	from -= from % pageSize
	fs.copies.withOpen(inode, func(o *openInode) {
		if had = o.pagedUntil; o.pagedFrom(from) {
			dropping, o.pagedUntil = o, min(had, from)
			o.dropping++
		}
	})
	if dropping == nil {
		_ = fs.device.DropAttrs(inode) // it fails if the kernel has none
		return nil
	}
	defer func() {
		fs.copies.mu.Lock()
		defer fs.copies.mu.Unlock()
		dropping.dropping--
	}()
	dropped := fs.client.DroppingPages(inode)
	err := fs.device.DropPages(ctx, inode, from)
	if err != nil && !errors.Is(err, syscall.ENOENT) {
		fs.copies.paging(inode, had)
		return err
	}
	if from == 0 {
		dropped()
	}
	return nil
}

// dropPagesSoon is for a request that cannot wait.
func (fs *filesystem) dropPagesSoon(inode vfs.Inode) {
	fs.copies.paging(inode, math.MaxInt64)
	fs.background(func() { _ = fs.dropPages(fs.life, inode, 0) }) // it fails only as the mount ends
}

// collectStores has the kernel send what mappings have stored in a file.
func (fs *filesystem) collectStores(ctx context.Context, inode vfs.Inode) error {
	var mapped bool
	if fs.copies.withOpen(inode, func(o *openInode) { mapped = o.mappers > 0 && o.pagedFrom(0) }); !mapped {
		return nil
	}
	return fs.dropPages(ctx, inode, 0)
}

// collectCallersStores is collectStores for an unlock. Most files that are locked are not
// mapped, and their pages are worth keeping.
func (fs *filesystem) collectCallersStores(r *request) error {
	var mappable bool
	fs.copies.withOpen(r.inode, func(o *openInode) { mappable = o.writeLocked && o.mappers > 0 && o.pagedFrom(0) })
	if !mappable || !proc.MayHaveMapped(r.pid, fs.mount.Device(), uint64(r.inode)) {
		return nil
	}
	return fs.dropPages(r, r.inode, 0)
}

// revalidate drops an open file's pages if another client has changed it. The kernel does so
// by itself when it is given another size or mtime, so if it is being given these
// attributes, that is left to it.
func (fs *filesystem) revalidate(ctx context.Context, a *vfs.Attr, beingGiven bool) error {
	var open, stale bool
	fs.copies.withOpen(a.Inode, func(o *openInode) {
		open, stale = true, o.foreign < a.ForeignVersion && (!beingGiven || o.size == a.Size && o.mtime.Equal(a.Mtime))
	})
	if !open {
		return nil
	}
	if stale {
		if err := fs.dropPages(ctx, a.Inode, 0); err != nil {
			return err
		}
	}
	fs.copies.withOpen(a.Inode, func(o *openInode) { o.foreign = max(o.foreign, a.ForeignVersion) })
	return nil
}
