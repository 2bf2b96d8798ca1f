package fuse

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// The kernel does not say which directories are working directories, so /proc is asked.

// retrace follows a time in which moves went unheard. It also gets the callbacks by which the
// next are heard of: one on each name that leads to these open directories, or to a working directory.
func (fs *filesystem) retrace(dirs map[vfs.Inode]bool) {
	for _, dir := range proc.WorkingDirs(fs.mount.Device()) {
		dirs[vfs.Inode(dir)] = true
	}
	for _, dir := range slices.Sorted(maps.Keys(dirs)) {
		if dir == fs.top.Inode || !dir.Live() {
			continue
		}
		path, err := fs.client.Locate(fs.life, dir)
		if was := fs.copies.placeOf(dir); errors.Is(err, errs.Stale) && was.name != "" {
			_ = fs.refresh(fs.life, was) // it is to fail, if the directory has been removed
		}
		parent := fs.top.Inode
		for name := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' }) {
			a, err := fs.client.Lookup(fs.life, parent, name)
			if err != nil {
				break
			}
			if was, at := fs.copies.placeOf(a.Inode), (subject{parent, name}); was != at {
				<-fs.move(a.Inode, was, at)
			}
			parent = a.Inode
		}
	}
}

// Busy implements vfs.Kernel: a working directory is a copy of its path.
func (k kernel) Busy() bool {
	below := func(dir uint64) bool { return dir != 0 && vfs.Inode(dir) != k.top.Inode }
	if below(proc.WorkingDir(k.dweller.Load(), k.mount.Device())) {
		return true
	}
	for pid, dir := range proc.WorkingDirs(k.mount.Device()) {
		if below(dir) {
			k.dweller.Store(pid)
			return true
		}
	}
	return false
}
