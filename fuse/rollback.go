package fuse

import (
	"errors"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
)

// When a direct or queued write past the kernel's size fails, the kernel truncates the file to
// that size. That would undo other clients' appends and truncations.
// The request looks just like ftruncate's.

// rollsBack reports whether a request is known to be such a one. A failed write leaves nothing to undo.
func rollsBack(in *gofuse.SetAttrIn) bool {
	const marks = gofuse.FATTR_SIZE | gofuse.FATTR_FH
	return in.Valid&marks == marks && proc.InWrite(in.Pid)
}

// truncateOpen fails a request that may be such a one. The kernel ignores that, and a program repeats its call.
func (fs *filesystem) truncateOpen(r *request, f *openFile, in *gofuse.SetAttrIn) error {
	inode, to := r.inode, int64(in.Size)
	if fs.copies.isDecoy(inode, to) && !proc.InTruncate(in.Pid) {
		return nil
	}
	err := f.TruncateAs(r, vfs.Piece{Offset: to, Continues: f.repeating.Load(), Unsure: func(size int64, foreign uint64) bool {
		return fs.copies.mayBeOldEnd(inode, to, size, foreign)
	}})
	if !errors.Is(err, vfs.ErrUnsure) {
		return err
	}
	if proc.InTruncate(in.Pid) {
		return f.Truncate(r, to)
	}
	return fs.haveRepeated(r, f)
}
