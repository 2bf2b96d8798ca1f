package fuse

import (
	"slices"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/access"
)

var _ vfs.Caller = (*request)(nil)

// Thread implements vfs.Caller.
func (r *request) Thread() uint32 { return r.pid }

// Request implements vfs.Caller.
func (r *request) Request() uint64 { return r.unique }

// ReliedOn implements vfs.Caller. A process relied on a lock if it, or an ancestor,
// took the lock, opened its descriptor or was handed that descriptor.
func (r *request) ReliedOn(lost vfs.LostLock) bool {
	if r.pid == 0 {
		return lost.Locker == 0 // the descendants of a process that can be seen can be seen too
	}
	lineage := proc.Lineage(r.pid)
	if len(lineage) == 0 {
		return true // it has died, so a refusal harms nobody
	}
	among := func(thread uint32) int { return slices.Index(lineage, proc.ProcessOf(thread)) }
	for _, thread := range []uint32{lost.Locker, lost.Opener} {
		if i := among(thread); i >= 0 && proc.StartedBy(lineage[i], lost.Taken) {
			return true
		}
	}
	// The kernel does not say which descriptor a process has. One that has the file
	// open is taken to have the lock's, unless it or an ancestor opened another.
	for _, thread := range lost.Others {
		if i := among(thread); i >= 0 {
			return false
		}
	}
	return slices.ContainsFunc(lineage, func(pid uint32) bool { return proc.HasOpen(pid, r.fs.mount.Device(), uint64(lost.Inode)) })
}

// userOf reads /proc, as the kernel does not send a caller's groups.
func (fs *filesystem) userOf(c *gofuse.Caller) access.User {
	if fs.top.Everyone != nil {
		return *fs.top.Everyone
	}
	u := access.User{UID: c.Uid, GID: c.Gid}
	if !u.Root() {
		u.Groups = proc.Groups(c.Pid)
	}
	return u
}

// privileged reports whether a caller's capabilities may allow what its user may not.
func (fs *filesystem) privileged(pid uint32) bool {
	return fs.top.Everyone == nil && proc.Privileged(pid)
}
