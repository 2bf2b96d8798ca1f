package fuse

import (
	"context"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/device"
	"github.com/steadfs/steadfs/fuse/internal/proc"
)

// unmountPatience is how long umount waits for the last commits. They then go on without it.
const unmountPatience = 10 * time.Second

func (fs *filesystem) FsyncDir(cancel <-chan struct{}, in *gofuse.FsyncIn) gofuse.Status {
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	switch in.FsyncFlags {
	case device.SyncAll:
		return r.status(fs.syncAll(r))
	case device.Unmounting:
		ctx, stop := context.WithTimeout(r, unmountPatience)
		defer stop()
		_ = fs.client.AwaitAll(ctx) // Stop reports what is left
		return gofuse.OK
	}
	return r.status(fs.client.SyncDir(r, r.inode))
}

// syncAll collects the stores to mappings itself, as not every kernel waits for those.
func (fs *filesystem) syncAll(r *request) error {
	for _, inode := range fs.copies.mappable() {
		if err := fs.collectStores(r, inode); err != nil {
			return err
		}
	}
	// sync and a remount come this way too, and drop the error.
	return fs.client.SyncAll(r, proc.InSyncFS(r.pid))
}

// mappable lists the files that a mapping may have stored to.
func (c *copies) mappable() (inodes []vfs.Inode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for inode, o := range c.open {
		if o.mappers > 0 {
			inodes = append(inodes, inode)
		}
	}
	return inodes
}

// makeUpForSync keeps little in memory if syncfs cannot reach the mount.
func (fs *filesystem) makeUpForSync() {
	if !fs.mount.HearsSync() && !fs.device.Has(device.CapSyncFS) {
		fs.client.CommitSooner()
	}
}
