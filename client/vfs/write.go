package vfs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/delta"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxWrite is the most that one write buffers without pausing.
	maxWrite = 1 << 20
	// A batch is submitted at batchSize, or at pressedBatchSize when half of the
	// client's memory is in use.
	batchSize        = 8 << 20
	pressedBatchSize = 256 << 10
	// maxQueue batches of a file are stored at once; then its writers wait.
	maxQueue = 3
	// maxEdits bounds what tiny writes make one batch keep in the stash.
	maxEdits = 64 << 10
	// A write of lendFrom bytes or more is buffered where the stash has it. Smaller ones are joined in pages.
	lendFrom = 256 << 10
)

// Write buffers p for the given offset. Writes of up to 1 MiB are atomic.
func (h *Handle) Write(ctx context.Context, p []byte, offset int64) error {
	if err := checkRange(offset, int64(len(p))); err != nil {
		return err
	}
	for part := range slices.Chunk(p, maxWrite) {
		if _, err := h.Put(ctx, part, Piece{Offset: offset}); err != nil {
			return err
		}
		offset += int64(len(part))
	}
	return nil
}

// Append buffers p, in one piece, at the end that the file has under the
// lease, and returns that offset. p is at most 1 MiB.
func (h *Handle) Append(ctx context.Context, p []byte) (offset int64, err error) {
	return h.Put(ctx, p, Piece{Offset: AtEnd})
}

// Piece says where and how Put is to write.
type Piece struct {
	// Offset may be AtEnd.
	Offset int64
	// Unsure, unless nil, may refuse the offset, given the file's size and ForeignVersion
	// under the lease. Put then fails with ErrUnsure. It must not wait.
	Unsure func(size int64, foreign uint64) bool
	// Placed, unless nil, is given the size just before a write that is not loose is buffered. It must not wait.
	Placed func(size int64)
	// Unprivileged takes from the file its power to run as its owner or group.
	Unprivileged bool
	// Unfinished, unless nil, reports whether more pieces of the same record may follow,
	// which set Continues. No other client writes in between.
	Unfinished func() bool
	Continues  bool
	// Keeps, for a truncation, is as for Monopolize.
	Keeps time.Duration
	// Loose lets a short append wait for its offset until it is committed; the one returned
	// may then turn out too low. The handle must not be read through.
	Loose bool
}

// ErrUnsure means that nothing was written; see Piece.
var ErrUnsure = errors.New("the offset is in doubt")

// Put buffers at most 1 MiB, and returns the offset at which it has.
func (h *Handle) Put(ctx context.Context, p []byte, piece Piece) (offset int64, err error) {
	if len(p) > maxWrite {
		return 0, errs.TooBig.Errorf("cannot write %d bytes at once: the limit is %d", len(p), maxWrite)
	}
	defer func() {
		if err == nil {
			h.count(0, len(p))
		}
	}()
	if offset, done, err := h.did(ctx, actWrite); done {
		return offset, err
	}
	if piece.Loose && piece.Offset == AtEnd && piece.Unfinished == nil && !piece.Continues {
		if offset, buffered := h.appendLoosely(ctx, p, piece); buffered {
			return offset, nil
		}
	}
	err = h.withLease(ctx, piece.Continues, func(f *file) error {
		size := f.sizeLocked()
		if offset = piece.Offset; offset == AtEnd {
			offset = size
		}
		if piece.Unsure != nil && piece.Unsure(size, f.foreign) {
			return ErrUnsure
		}
		if err := checkRange(offset, int64(len(p))); err != nil {
			return err
		}
		if err := f.reserveLocked(ctx, offset, int64(len(p))); err != nil {
			return err
		}
		if piece.Placed != nil {
			piece.Placed(size)
		}
		f.outdated.Cut(ranges.Span{From: offset, To: offset + int64(len(p))})
		f.lease.unfinished = piece.Unfinished
		if f.lease.writes++; f.lease.writes == 1 {
			f.lease.turnEnds = uptime.Now().Add(writerTurn)
		}
		f.writeLocked(ctx, offset, p, piece.Unprivileged)
		return nil
	})
	return offset, err
}

// Hold takes the lease, and keeps other clients from writing as Piece.Unfinished does.
func (h *Handle) Hold(ctx context.Context, unfinished func() bool) error {
	return h.withLease(ctx, true, func(f *file) error {
		f.lease.unfinished = unfinished
		return nil
	})
}

// Monopolize keeps other clients from writing until the handle is released, or for so long.
func (h *Handle) Monopolize(ctx context.Context, most time.Duration) error {
	return h.withLease(ctx, false, func(*file) error { return h.keepLeaseLocked(ctx, most) })
}

// Truncate sets the file's size.
func (h *Handle) Truncate(ctx context.Context, size int64) error {
	return h.TruncateAs(ctx, Piece{Offset: size})
}

// TruncateAs is Truncate to the piece's offset, which heeds its Unsure, Continues and Keeps.
func (h *Handle) TruncateAs(ctx context.Context, piece Piece) error {
	if err := checkRange(piece.Offset, 0); err != nil {
		return err
	}
	return h.edit(ctx, actTruncate, 0, piece)
}

// Extend raises the file's size to at least size. It reserves no space.
func (h *Handle) Extend(ctx context.Context, size int64) error {
	return h.edit(ctx, actExtend, 0, Piece{Offset: size})
}

// Punch makes a range a hole, leaving the size alone.
func (h *Handle) Punch(ctx context.Context, offset, length int64) error {
	if err := checkRange(offset, length); err != nil {
		return err
	}
	return h.edit(ctx, actPunch, length, Piece{Offset: offset})
}

func checkRange(offset, length int64) error {
	if offset < 0 || length < 0 {
		return errs.Invalid.Errorf("negative offset or length")
	}
	if length > wire.MaxFileSize-offset {
		return errs.FileTooBig.Errorf("a file holds at most %d bytes", int64(wire.MaxFileSize))
	}
	return nil
}

// edit changes the content under the lease. A new size is given as the offset.
func (h *Handle) edit(ctx context.Context, a act, length int64, piece Piece) error {
	if _, done, err := h.did(ctx, a); done {
		return err
	}
	return h.withLease(ctx, piece.Continues, func(f *file) error {
		if piece.Unsure != nil && piece.Unsure(f.sizeLocked(), f.foreign) {
			return ErrUnsure
		}
		if err := h.keepLeaseLocked(ctx, piece.Keeps); err != nil {
			return err
		}
		offset, e := piece.Offset, f.newEditLocked(deedOf(ctx, a, 0))
		e.Offset, e.Length = offset, length
		switch a {
		case actTruncate:
			f.outdated.Cut(ranges.Span{From: offset, To: wholeFile.To})
		case actPunch:
			f.outdated.Cut(ranges.Span{From: offset, To: offset + length})
		}
		f.editLocked(ctx, e, nil)
		return nil
	})
}

func (f *file) writeLocked(ctx context.Context, offset int64, p []byte, dropSetid bool) {
	e := f.newEditLocked(deedOf(ctx, actWrite, offset))
	e.Offset, e.Length, e.DropSetid = offset, int64(len(p)), dropSetid
	f.editLocked(ctx, e, p)
}

func (f *file) newEditLocked(d deed) edit {
	e := edit{Deed: d, Inode: f.inode, Size: f.sizeLocked(), Policy: f.attr.Policy.Value(), Volume: ids.Volume(f.attr.Volume), Time: time.Now().UnixNano()}
	if f.lease != nil {
		e.Session, e.Grant = f.lease.session.ID(), f.lease.grant
	}
	return e
}

// keepLocked comes before an edit can be committed.
func (f *file) keepLocked(ctx context.Context, load *cargo, e edit, tail []byte) {
	load.add(f.client, e, tail)
	f.client.deeds.note(ctx, e.Deed)
}

// editLocked makes an edit of the content. The file has the lease.
func (f *file) editLocked(ctx context.Context, e edit, p []byte) {
	b := f.dirtyLocked()
	f.keepLocked(ctx, &b.cargo, e, p)
	f.applyLocked(b, e, p)
}

func (f *file) applyLocked(b *batch, e edit, p []byte) {
	switch e.Deed.Act {
	case actWrite:
		// The edit has just been kept, unless there is no stash or no room in it.
		if kept := b.cargo.last(); len(p) >= lendFrom && kept.Serial() != 0 {
			tail, done := kept.Lend()
			b.delta.Adopt(e.Offset, tail, done)
		} else {
			b.delta.Write(e.Offset, p)
		}
	case actTruncate:
		b.delta.Truncate(e.Offset)
	case actExtend:
		b.delta.Extend(e.Offset)
	case actPunch:
		b.delta.Punch(ranges.Span{From: e.Offset, To: min(e.Offset+e.Length, e.Size)})
	}
	now := wireTime(e.Time)
	b.change.Mtime, b.change.Ctime, b.dropSetid = now, now, b.dropSetid || e.DropSetid
	if mode := b.change.Mode; mode != nil && e.DropSetid { // the NameNode sets it after it has dropped the bits
		b.change.Mode = new((access.User{UID: access.Nobody}).WithoutSetid(access.File{Mode: *mode}))
	}
	f.stamp++
	switch held := b.delta.Held(); {
	case held >= batchSize || b.delta.Pieces() >= delta.MaxPieces || held >= pressedBatchSize && f.client.writeBudget.HalfFull():
		f.submitLocked(moveTail)
	case len(b.cargo.records) >= maxEdits:
		f.submitLocked(keepTail)
	}
}

// withLease calls work, with the file locked, once the file has the lease and
// room for another change. One that continues a record may use a lease that is leaving.
func (h *Handle) withLease(ctx context.Context, continues bool, work func(*file) error) error {
	if !h.write {
		return errs.Invalid.Errorf("inode %d is not open for writing", h.file.inode)
	}
	f := h.file
	ctx, cancel := f.client.bound(ctx)
	defer cancel()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.wanting++
	err := errUnlocked
	for errors.Is(err, errUnlocked) {
		if err = h.awaitLeaseLocked(ctx, continues); err == nil {
			l := f.lease
			err = work(f)
			l.used = l.used || !errors.Is(err, ErrUnsure) && !errors.Is(err, errUnlocked)
		}
	}
	f.wanting--
	f.settleLocked()
	return err
}

// awaitLeaseLocked unlocks the file while it waits.
func (h *Handle) awaitLeaseLocked(ctx context.Context, continues bool) error {
	f := h.file
	for {
		if err := h.failureLocked(); err != nil {
			return err
		}
		var event <-chan struct{}
		var own *acquisition
		switch {
		case f.acquiring != nil:
			event = f.acquiring.done
		case f.lease == nil:
			own = f.acquireLocked(h, false)
			event = own.done
		case f.leavingLocked() && (!continues || f.lease.unfinished == nil) || len(f.queue) >= maxQueue:
			event = f.changed.next()
			f.client.changeLog.hurry()
		default:
			if event = f.client.writeBudget.Full(); event == nil {
				return nil
			}
			f.submitLocked(finishTail)
			f.client.changeLog.hurry()
		}
		f.mu.Unlock()
		err := await(ctx, event)
		f.mu.Lock()
		if err == nil && own != nil {
			err = own.err
		}
		if err != nil {
			return err
		}
	}
}

// AtEnd as an offset is the end that the file has under the lease. For Clone, the
// caller keeps this client's other changes away until the clone is committed.
const AtEnd = -1

// Clone makes a range of the file share the bytes of another's, without
// copying. It may do less than asked; if it does nothing, copy instead.
func (h *Handle) Clone(ctx context.Context, offset int64, source *Handle, sourceOffset, length int64) (int64, error) {
	if err := checkRange(max(offset, sourceOffset), length); err != nil {
		return 0, err
	}
	if n, done, err := h.did(ctx, actClone); done {
		return n, err
	}
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	if err := cmp.Or(source.file.commit(ctx), h.file.client.catchUp(ctx)); err != nil {
		return 0, err
	}
	var b *batch
	err := h.withLease(ctx, false, func(f *file) error {
		if offset == AtEnd {
			offset = f.sizeLocked()
		}
		f.submitLocked(finishTail)
		b = f.dirtyLocked()
		b.cloning = f.client.doing(ctx, actClone)
		b.clone = &wire.CloneRequest{
			Inode: uint64(f.inode), Offset: offset,
			Source: uint64(source.file.inode), SourceOffset: sourceOffset, Length: length,
		}
		f.submitLocked(finishTail)
		return nil
	})
	if err == nil {
		err = await(ctx, b.done)
	}
	if err == nil {
		err = b.err
	}
	if err != nil {
		return 0, err
	}
	return b.cloned, b.cloneErr
}
