package fuse

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// A kernel has each directory in one place. When a lookup finds one that another mount has
// moved to a new parent, the kernel moves it too, but it cannot within a rename between
// directories: that fails with ESTALE, and is tried once more. So the name is looked up
// outside the rename, and the second try waits for that.

// movePatience bounds the wait, as the caller may have locked the directory again.
const movePatience = 100 * time.Millisecond

// placed notes a directory's parent, and reports whether the kernel had it in another.
func (c *copies) placed(a *vfs.Attr, parent vfs.Inode) (moved bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.placedLocked(a, parent)
}

func (c *copies) placedLocked(a *vfs.Attr, parent vfs.Inode) (moved bool) {
	if isDir(a) {
		s := c.slotLocked(a.Inode)
		moved, s.parent = s.parent != 0 && s.parent != parent, parent
	}
	return moved
}

// followMove comes before the answer to a lookup.
func (fs *filesystem) followMove(r *request, name string, a *vfs.Attr) {
	if !isDir(a) || !fs.copies.placed(a, r.inode) {
		return
	}
	done, pid, dir := make(chan struct{}), r.pid, r.inode
	fs.copies.following.Store(pid, done)
	fs.background(func() {
		defer close(done)
		defer fs.copies.following.CompareAndDelete(pid, done)
		_ = fs.device.LookUp(fs.life, dir, name) // the name may have gone again
	})
}

// awaitMove comes before a lookup.
func (fs *filesystem) awaitMove(r *request) {
	if done, ok := fs.copies.following.LoadAndDelete(r.pid); ok {
		pace.SleepUntil(r, movePatience, done.(chan struct{}))
	}
}

// reparented follows this mount's own rename between directories.
func (fs *filesystem) reparented(ctx context.Context, names ...subject) {
	for _, s := range names {
		if !fs.client.HasName(s.inode, s.name) {
			continue
		}
		if a, err := fs.client.Lookup(ctx, s.inode, s.name); err == nil {
			fs.copies.placed(&a, s.inode)
		}
	}
}

// hasPlaced reports whether the kernel has been told where a directory is.
func (c *copies) hasPlaced(dir vfs.Inode) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.slots[dir%slots]
	return s.inode == dir && s.parent != 0
}

// recallPlace has the kernel move a directory that another client has moved, so that getcwd
// gives its new path.
func (fs *filesystem) recallPlace(r vfs.Recall) {
	done := make(chan struct{})
	fs.background(func() {
		defer close(done)
		if _, err := fs.client.AwaitChange(fs.life, vfs.Recall{Inode: r.Moved, Txid: r.Txid}); err == nil {
			_ = fs.device.LookUp(fs.life, r.NewDir, r.NewName) // the name may have gone again
		}
	})
	pace.SleepUntil(fs.life, movePatience, done)
}
