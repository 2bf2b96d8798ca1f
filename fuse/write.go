package fuse

import (
	"context"
	"errors"
	"sync"
	"syscall"
	"time"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/fuse/internal/proc"
)

// maxSegments is how many pieces of the caller's memory the kernel puts in one direct request.
const maxSegments = 256

func (fs *filesystem) Write(cancel <-chan struct{}, in *gofuse.WriteIn, data []byte) (uint32, gofuse.Status) {
	r := fs.admit(&request{interrupted: cancel, once: in.Flags&syscall.O_DSYNC != 0}, &in.InHeader)
	defer r.end()
	end, atDecoy := int64(in.Offset)+int64(len(data)), fs.copies.isDecoy(r.inode, int64(in.Offset))
	if err := fs.write(r, in, data); err != nil {
		return 0, r.status(err)
	}
	if in.WriteFlags&gofuse.WRITE_CACHE == 0 {
		fs.copies.passDecoy(fs.files.get(in.Fh), r.inode, end, atDecoy)
		fs.extended(r, r.inode, end)
	}
	fs.requests.counts.written.Add(uint64(len(data)))
	return uint32(len(data)), gofuse.OK
}

func (fs *filesystem) write(r *request, in *gofuse.WriteIn, data []byte) error {
	f, inode := fs.files.get(in.Fh), vfs.Inode(in.NodeId)
	fs.copies.withOpen(inode, func(o *openInode) { o.writing++ })
	defer fs.copies.withOpen(inode, func(o *openInode) { o.writing-- })
	if in.WriteFlags&gofuse.WRITE_CACHE != 0 {
		return f.WriteBack(r, data, int64(in.Offset)) // from a mapping, whatever the handle's flags
	}
	first := f.opening.Load()
	if first && in.Flags&syscall.O_APPEND != 0 {
		defer fs.settleOpened(f)
	}
	fs.copies.endOpening(f, inode)
	// Capabilities go before the bytes change, and again if taking the lease has shown new ones.
	if err := fs.dropCapabilities(r, f); err != nil {
		return err
	}
	if err := fs.put(r, f, in, data, first); err != nil {
		return err
	}
	if err := fs.dropCapabilities(r, f); err != nil {
		return err
	}
	if in.WriteFlags&gofuse.WRITE_KILL_SUIDGID != 0 {
		if err := fs.dropSetid(r, f.Handle, &in.Caller); err != nil {
			return err
		}
	}
	// The kernel sends no fsync of its own after direct I/O.
	if in.Flags&syscall.O_DSYNC != 0 {
		return f.Sync(r)
	}
	return nil
}

// dropCapabilities does what the kernel leaves out for direct I/O, and for what another mount has set.
func (fs *filesystem) dropCapabilities(ctx context.Context, f *openFile) error {
	attr := f.Attr()
	if !attr.HasXattrs || f.stripped.Load() == attr.AccessVersion+1 {
		return nil
	}
	err := fs.client.DropCapabilities(ctx, attr.Inode)
	if err == nil {
		f.stripped.Store(attr.AccessVersion + 1)
	}
	return err
}

// put buffers a write where its caller meant it, and keeps the kernel's pages true.
//
// The kernel works out an append's offset from its own copy of the size, and does not say
// that a call has RWF_APPEND or RWF_NOAPPEND. That matters only if the offset is not the end
// and either the descriptor appends or another client has written; then /proc tells, or
// else what is known of the kernel's size (end.go), or the call's being repeated (unseen.go).
func (fs *filesystem) put(r *request, f *openFile, in *gofuse.WriteIn, data []byte, first bool) error {
	inode, given, direct := vfs.Inode(in.NodeId), int64(in.Offset), f.direct || in.Flags&syscall.O_DIRECT != 0
	appends, sure, hidden := in.Flags&syscall.O_APPEND != 0, false, false
	// blind means that the caller may be appending for all that can be seen, and doubted that it may not be.
	blind, doubted := false, false
	if !direct {
		fs.copies.paging(inode, given+int64(len(data)))
	}
	piece := vfs.Piece{Unprivileged: in.WriteFlags&gofuse.WRITE_KILL_SUIDGID != 0, Unsure: func(size int64, foreign uint64) bool {
		return size != given && (doubted || !sure && (appends || foreign != f.version || !f.sized)) ||
			blind && fs.copies.mayBeOldEnd(inode, given, size, foreign)
	}}
	if direct {
		piece.Placed = func(size int64) {
			fs.copies.withOpen(inode, func(o *openInode) {
				if hidden = o.readers > 0 && o.oldSize < 0; hidden {
					o.oldSize = size
				}
			})
		}
	}
	// The kernel cuts a call into several requests: by the caller's buffers, or at the end of a page.
	mayBeCut := len(data) >= maxSegments || !direct && (given+int64(len(data)))%pageSize == 0
	// The first piece of an RWF_APPEND call looks like any write at the end.
	if !appends && mayBeCut && !f.probed.Swap(true) {
		if flags, _ := proc.WriteFlags(in.Pid); flags&unix.RWF_APPEND != 0 {
			f.shared.Store(true)
		}
	}
	if fs.copies.decoy(inode) != 0 { // a short read may have moved the kernel's size anywhere below it
		f.shared.Store(true)
	}
	repeated := f.repeating.Swap(false)
	piece.Loose = appends && !f.reader && in.Flags&syscall.O_DSYNC == 0 && f.MayAppendLoosely()
	var offset int64
	for followed, inHole := false, false; ; f.shared.Store(true) {
		if sure = f.shared.Load() || piece.Loose; sure {
			to, err := fs.aimOf(r, f, in, first || repeated)
			if err != nil {
				return err
			}
			piece.Loose = piece.Loose && to == atEnd
			appends, blind, doubted = to == atEnd || to == likelyAtEnd, to == likelyAtOffset && !inHole, to == likelyAtEnd
		}
		if piece.Offset = given; appends {
			piece.Offset = vfs.AtEnd
		}
		if (appends || blind && fs.copies.mayBeRacing(f, inode, given)) && !followed {
			followed = true
			piece.Continues, piece.Unfinished = f.record.follow(in.Pid, mayBeCut)
		}
		piece.Continues = piece.Continues || repeated
		var err error
		if offset, err = f.Put(r, data, piece); err == nil {
			break
		} else if doubted && errors.Is(err, vfs.ErrUnsure) {
			err = fs.haveRepeatedAWhile(r, f)
		} else if blind && errors.Is(err, vfs.ErrUnsure) {
			err, inHole = fs.haveRepeatedUnlessInHole(r, f, given, int64(len(data))), true
		}
		if err != nil && !errors.Is(err, vfs.ErrUnsure) {
			return err
		}
	}
	f.doubts.Store(0)
	if offset != given {
		fs.copies.withOpen(inode, func(o *openInode) { o.end.stretch = stretch{} })
	}
	if !direct && offset != given {
		fs.dropPagesSoon(inode)
	}
	if !direct {
		return nil
	}
	if err := fs.showWrite(r, inode, offset, hidden); err != nil {
		return err
	}
	if offset != given {
		// The next append takes the descriptor's offset from the kernel's size. A path to the file may be locked.
		soon, cancel := context.WithTimeout(r, slack)
		defer cancel()
		_ = fs.refresh(soon, subject{inode: inode}) // the bytes are in their place all the same
	}
	return nil
}

// showWrite drops the pages that a reader may have fetched just before a direct write,
// and only then lets the new size be seen.
func (fs *filesystem) showWrite(ctx context.Context, inode vfs.Inode, offset int64, hidden bool) (err error) {
	var read bool
	if fs.copies.withOpen(inode, func(o *openInode) { read = o.readers > 0 && o.pagedFrom(offset) }); read {
		err = fs.dropPages(ctx, inode, offset)
	}
	if hidden {
		fs.copies.withOpen(inode, func(o *openInode) { o.oldSize = -1 })
	}
	return err
}

// record follows the system call that is appending through a handle.
type record struct {
	mu     sync.Mutex
	writes *proc.Writes
	// open means that more may follow the last request, which came at this count.
	open  bool
	count uint64
	// guessed is when such a request came from a caller that cannot be read, or zero.
	guessed time.Time
}

// follow reports whether a request continues the same call as the last. If more may follow
// it, it returns a function that reports whether that is still so.
func (r *record) follow(thread uint32, mayBeCut bool) (continues bool, unfinished func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	same := r.writes != nil && r.writes.Thread == thread
	wasOpen := r.open && same
	if r.open = false; !wasOpen && !mayBeCut && r.guessed.IsZero() {
		return false, nil
	}
	if !same {
		r.closeLocked()
		if r.writes, _ = proc.OpenWrites(thread); r.writes == nil {
			return r.guessLocked(mayBeCut)
		}
	}
	writes := r.writes
	r.guessed = time.Time{}
	count, alive := writes.Count()
	continues = wasOpen && alive && count == r.count
	if r.count, r.open = count, mayBeCut && alive; !r.open {
		return continues, nil
	}
	return continues, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.writes != writes {
			return false
		}
		now, alive := writes.Count()
		return alive && now == count
	}
}

// guessLocked is follow for a caller of which nothing can be known: a call may go on until it has paused for long.
func (r *record) guessLocked(mayBeCut bool) (continues bool, unfinished func() bool) {
	began := time.Now()
	if continues, r.guessed = began.Sub(r.guessed) < slack, (time.Time{}); !mayBeCut {
		return continues, nil
	}
	r.guessed = began
	return continues, func() bool { return time.Since(began) < slack }
}

func (r *record) closeLocked() {
	if r.writes != nil {
		r.writes.Close()
		r.writes = nil
	}
}

func (r *record) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closeLocked()
}
