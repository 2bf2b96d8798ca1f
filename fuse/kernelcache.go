package fuse

import (
	"context"
	"sync"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
)

// Inodes share cacheSlots records; of one that has lost its slot, nothing that
// the kernel has cached is trusted.
const cacheSlots = 64 << 10

// kernelCache tracks which versions of an inode the kernel holds.
type kernelCache struct {
	kernel  *gofuse.Server
	running sync.WaitGroup

	mu       sync.Mutex
	slots    [cacheSlots]cacheSlot
	dropping map[vfs.Inode]bool // true if it must be done once more
}

// A version of zero is unknown.
type cacheSlot struct {
	inode vfs.Inode
	attrs uint64 // the version last sent
	pages uint64 // no page is older than this content version
}

func newKernelCache(kernel *gofuse.Server) *kernelCache {
	return &kernelCache{kernel: kernel, dropping: map[vfs.Inode]bool{}}
}

func (k *kernelCache) close() { k.running.Wait() }

func (k *kernelCache) slotLocked(inode vfs.Inode) *cacheSlot {
	slot := &k.slots[inode%cacheSlots]
	if slot.inode != inode {
		*slot = cacheSlot{inode: inode}
	}
	return slot
}

// sent records attributes that are on their way to the kernel.
func (k *kernelCache) sent(attr *vfs.Attr) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.slotLocked(attr.Inode).attrs = attr.Version
}

// setPages records that the kernel has dropped all pages older than version.
func (k *kernelCache) setPages(inode vfs.Inode, version uint64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.slotLocked(inode).pages = version
}

// revalidate makes the kernel ask for attributes if it may have older ones, and
// reports whether its pages are current.
func (k *kernelCache) revalidate(attr *vfs.Attr) (pagesCurrent bool) {
	k.mu.Lock()
	slot := *k.slotLocked(attr.Inode)
	k.mu.Unlock()
	if slot.attrs != attr.Version || attr.Version == 0 {
		k.dropAttrs(attr.Inode)
	}
	return slot.pages == attr.ContentVersion && slot.pages != 0
}

// dropAttrs never blocks. Like every notice, it fails only if the kernel has
// nothing to drop.
func (k *kernelCache) dropAttrs(inode vfs.Inode) { k.kernel.InodeNotify(uint64(inode), -1, 0) }

// dropPages waits for reads of the inode, so the request that calls it must
// hold no page and no inode lock.
func (k *kernelCache) dropPages(ctx context.Context, inode vfs.Inode) error {
	done := make(chan struct{})
	k.running.Go(func() {
		defer close(done)
		k.kernel.InodeNotify(uint64(inode), 0, 0)
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// dropPagesSoon is for a request that cannot wait. An inode has at most one
// notice running and one due.
func (k *kernelCache) dropPagesSoon(inode vfs.Inode) {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, running := k.dropping[inode]
	if k.dropping[inode] = true; running {
		return
	}
	k.running.Go(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		for k.dropping[inode] {
			k.dropping[inode] = false
			k.mu.Unlock()
			k.kernel.InodeNotify(uint64(inode), 0, 0)
			k.mu.Lock()
		}
		delete(k.dropping, inode)
	})
}
