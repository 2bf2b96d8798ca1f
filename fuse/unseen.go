package fuse

import (
	"errors"
	"os"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/uptime"
)

// The kernel sends an RWF_APPEND write as a plain one, at its own copy of the size. If /proc does
// not show the call's flags, and another client has meanwhile written there, nothing tells an append from an
// overwrite. So the mount keeps the lease, corrects the kernel's size, and answers EINTR. When the call
// is repeated an append comes at the new end, and an overwrite where it came before.

// unseenFlag joins O_APPEND or O_TRUNC in the flags of an open whose caller /proc hides.
const unseenFlag = 1 << 31

// placesFlag joins the flags that are kept for a later process, once openFile.places is set.
const placesFlag = 1 << 32

// rewriteTakes is how long such a caller has a file to itself after O_TRUNC. Shells open files so, and repeat no call.
const rewriteTakes = 2 * opensWithin

var errRepeat = errors.New("another client has just moved the end from this offset")

func withUnseen(flags, pid uint32) uint32 {
	if writable(flags) && flags&(syscall.O_APPEND|syscall.O_TRUNC) != 0 && (pid == 0 || os.Geteuid() != 0 && !proc.Shows(pid)) {
		return flags | unseenFlag
	}
	return flags
}

// rewriteTime is how long an open with these flags keeps other clients from writing.
func rewriteTime(flags uint32) time.Duration {
	if flags&(unseenFlag|syscall.O_TRUNC|syscall.O_APPEND) == unseenFlag|syscall.O_TRUNC {
		return rewriteTakes
	}
	return 0
}

// aim is where a write is meant to go.
type aim int

const (
	atOffset aim = iota
	atEnd
	// likelyAtOffset and likelyAtEnd may be the other, if the offset can be the kernel's size.
	likelyAtOffset
	likelyAtEnd
)

// maxDoubts bounds how often in a row a write that is likelyAtEnd is answered errRepeat, while the kernel's size is out of reach.
const maxDoubts = 16

// aimOf is for a write whose offset is in doubt. first means that none through its handle has succeeded since the size may have been set.
func (fs *filesystem) aimOf(r *request, f *openFile, in *gofuse.WriteIn, first bool) (aim, error) {
	inode, given, appends := r.inode, int64(in.Offset), in.Flags&syscall.O_APPEND != 0
	flags, seen := proc.WriteFlags(in.Pid)
	switch {
	case fs.copies.isDecoy(inode, given), seen && (appends || flags&unix.RWF_APPEND != 0) && flags&unix.RWF_NOAPPEND == 0:
		return atEnd, nil
	case seen:
		return atOffset, nil
	case !appends:
		return likelyAtOffset, nil
	}
	fs.copies.hidesAppends.Store(true)
	fs.watch(f, inode, true, true)
	filled := (first || given == 0) && fs.copies.tookEarly(inode) && fs.hasSize(r, inode)
	alwaysFilled := filled && fs.copies.keptEarly(r, given)
	switch {
	case alwaysFilled && given == 0, fs.copies.cannotBeEnd(inode, given):
		if !f.places.Swap(true) {
			f.Keep(in.Fh, uint64(f.flags)|placesFlag)
		}
		return atOffset, nil
	case f.places.Load(), filled && given == 0 && (first || !f.unseen), !f.unseen && fs.copies.owesTouch(inode, given, !proc.Queues(in.Pid)):
		return likelyAtEnd, nil
	}
	return atEnd, nil // shells append, and repeat no call
}

// haveRepeatedUnlessInHole returns nil for a write that would only fill a hole: as an append, it came before the hole was made.
func (fs *filesystem) haveRepeatedUnlessInHole(r *request, f *openFile, given, length int64) error {
	if fs.copies.untouchable(r.inode) || given+length > f.Attr().Size {
		return fs.haveRepeated(r, f)
	}
	if data, found, err := f.Seek(r, given, false); err != nil || !found || data >= given+length {
		return err
	}
	return fs.haveRepeated(r, f)
}

// haveRepeatedAWhile is haveRepeated, but gives up where repeating does not help.
func (fs *filesystem) haveRepeatedAWhile(r *request, f *openFile) error {
	if fs.copies.untouchable(r.inode) && f.doubts.Add(1) > maxDoubts {
		f.doubts.Store(0)
		return errs.Stale.Errorf("cannot tell whether a write to inode %d appends: open the file without O_APPEND", r.inode)
	}
	return fs.haveRepeated(r, f)
}

// haveRepeated returns errRepeat, for a request that has the inode's lock.
func (fs *filesystem) haveRepeated(r *request, f *openFile) error {
	inode, began := r.inode, time.Now()
	if err := f.Hold(r, func() bool { return time.Since(began) < slack }); err != nil {
		return err
	}
	f.repeating.Store(true)
	f.raced.Store(int64(uptime.Now()))
	fs.watch(f, inode, false, true)
	var stretched bool
	fs.copies.withOpen(inode, func(o *openInode) {
		// Any later write chooses its offset after the stretch.
		if s := o.end.stretch; s.done {
			stretched, o.end.stretch = true, stretch{}
			o.end.raise(r, s.size, s.foreign)
		}
	})
	if !stretched {
		// The errand waits for that lock, and is given a moment to be next.
		fs.await(inode, time.Millisecond, func() {
			if fs.touch(inode) != nil {
				_ = fs.stretch(inode) // the next write tries again
			}
		})
	}
	return errRepeat
}

// mayBeRacing reports whether a blind write may be a piece of an append, on a descriptor that has lately raced.
func (c *copies) mayBeRacing(f *openFile, inode vfs.Inode, given int64) (may bool) {
	if uptime.Since(uptime.Time(f.raced.Load())) < foughtFor {
		c.withOpen(inode, func(o *openInode) { may = given >= o.end.least })
	}
	return may
}
