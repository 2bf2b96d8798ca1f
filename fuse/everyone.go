package fuse

import (
	"context"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
)

// Under a certificate that maps all users to one, the kernel would judge each caller by its own
// ids, and so deny it the files that it has made. Such a mount has the kernel check nothing. Each
// request gets that user's ids, permit.go checks changes, and the rest is checked here.

// allowEveryone stands in for the kernel's check. On other mounts it does nothing.
func (fs *filesystem) allowEveryone(ctx context.Context, inode vfs.Inode, wanted access.Permission) error {
	if fs.top.Everyone == nil {
		return nil
	}
	attr, err := fs.client.GetAttr(ctx, inode)
	if err != nil {
		return err
	}
	return fs.client.Allow(ctx, *fs.top.Everyone, attr, wanted)
}

// Access comes for access(2) and chdir, and only if the kernel checks nothing.
func (fs *filesystem) Access(cancel <-chan struct{}, in *gofuse.AccessIn) gofuse.Status {
	if fs.top.Everyone == nil {
		return gofuse.OK
	}
	r := fs.begin(cancel, &in.InHeader)
	defer r.end()
	return r.status(fs.allowEveryone(r, r.inode, access.Permission(in.Mask)&(access.Read|access.Write|access.Search)))
}
