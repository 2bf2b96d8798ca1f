package vfs

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/readahead"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// extentsAtOpen is enough for most files, and cheap for the rest.
const extentsAtOpen = 64

// Handle is an open regular file. It is safe for concurrent use.
type Handle struct {
	file     *file
	session  *session.Session
	fence    ids.Txid // the session's, when it was opened
	write    bool
	ahead    *readahead.Window
	opener   thread
	user     *uint32
	flushed  atomic.Pointer[time.Time]
	released atomic.Bool

	// The file's mutex guards these. err is why writes to the file were lost or are refused,
	// and leased says that the handle has asked for the lease.
	err    error
	leased bool
	// open is set by Keep.
	open Open
	kept stash.Record
}

// OpenOptions adjusts Open. The zero value opens for reading.
type OpenOptions struct {
	Write bool
	// Orphan accepts a file that has lost its last name. Otherwise that is
	// errs.Stale, so that the caller can look the name up again.
	Orphan bool
}

// Open opens a file and sees all that had been committed to it. Release it.
func (c *Client) Open(ctx context.Context, inode Inode, options OpenOptions) (*Handle, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	if options.Write && !inode.Live() {
		return nil, errs.ReadOnly.Errorf("a snapshot cannot be changed")
	}
	// Held before asking, so that it is claimed if it becomes an orphan meanwhile.
	f := c.files.hold(inode)
	h, err := f.open(ctx, options)
	for errors.Is(err, errs.Expired) {
		h, err = f.open(ctx, options)
	}
	if err != nil {
		c.files.drop(f)
	}
	return h, c.forgetIfGone(inode, err)
}

func (f *file) open(ctx context.Context, options OpenOptions) (*Handle, error) {
	s, err := f.client.sessions.Current(ctx)
	if err != nil {
		return nil, err
	}
	attr := f.client.cached(ctx, f.inode)
	if attr == nil || f.client.mayBeRefused(attr.Uid) {
		reply, err := f.fetch(ctx, s, &wire.ExtentsRequest{Inode: uint64(f.inode), Limit: extentsAtOpen, Session: uint64(s.ID()), Opening: true})
		if err != nil {
			return nil, err
		}
		attr = reply.Attr
	}
	if f.client.view(attr); attr.Links == 0 {
		if !options.Orphan {
			return nil, errs.Stale.Errorf("inode %d has been removed", f.inode)
		}
		if err := f.claimOrphan(ctx); err != nil {
			return nil, err
		}
	}
	v := session.Vouched{Session: s}
	if options.Write {
		f.client.files.noteWriter(f.inode)
		if err := f.checkLease(ctx, s); err != nil {
			return nil, err
		}
		if v, err = f.client.vouch(ctx, s); err != nil {
			return nil, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for a := f.placeLocked(false); a != nil; a = f.placeLocked(false) {
		f.mu.Unlock()
		err := await(ctx, a.done)
		if f.mu.Lock(); err != nil {
			return nil, err
		}
	}
	return f.newHandleLocked(ctx, v, options.Write), nil
}

// newHandleLocked passes one of the file's holds to a new handle.
func (f *file) newHandleLocked(ctx context.Context, v session.Vouched, write bool) *Handle {
	h := &Handle{file: f, session: v.Session, fence: v.At, write: write, opener: threadOf(ctx), user: f.client.nameNodes.user(ctx)}
	f.client.files.handles.Add(1)
	h.ahead = readahead.New(f.client.life, f.client.readBudget, f.read)
	if f.handles == nil {
		f.handles = map[*Handle]struct{}{}
	}
	if f.handles[h] = struct{}{}; write {
		f.writers, f.writer = f.writers+1, h.user
	}
	return h
}

// Attr is what the client knows of the file, without asking.
func (h *Handle) Attr() Attr {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	a := h.file.viewLocked()
	a.pinned = h.file.client.ahead.attr(a.Inode) != nil
	return a
}

// failureLocked says why the handle's file has lost writes, or why it can no longer write.
func (h *Handle) failureLocked() error {
	switch {
	case h.err != nil, !h.write:
	case h.session.Context().Err() != nil:
		h.err = errs.Expired.Errorf("the session that opened inode %d has expired: open it again", h.file.inode)
	case h.session.Fence() > h.fence:
		h.err = errs.Fenced.Errorf("a lock was taken from this client while inode %d was open: open it again", h.file.inode)
	}
	return h.err
}

func (h *Handle) failure() error {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	return h.failureLocked()
}

// Sync makes all that this client has written to the file durable and visible to
// others. As on Linux, it reports writes through any handle that were lost since this
// one was opened, or earlier if no call has reported them yet.
func (h *Handle) Sync(ctx context.Context) error {
	err := h.settle(ctx, h.file.sync)
	return cmp.Or(err, h.file.client.unreported.take(ctx, h.file.inode), h.file.client.undone.take(ctx, h.file.inode), h.file.client.changeLog.report(ctx, true))
}

func (h *Handle) settle(ctx context.Context, commit func(context.Context) error) error {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	err := commit(ctx)
	failure := h.failure()
	if failure != nil {
		_ = h.file.client.unreported.take(ctx, h.file.inode) // this call reports it
	}
	return cmp.Or(err, failure)
}

// Flush is close(2): it syncs a handle that can write, and drops the owner's
// record locks. The handle stays usable.
func (h *Handle) Flush(ctx context.Context, owner uint64) error {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	f := h.file
	h.flushed.Store(new(time.Now()))
	defer func() { h.flushed.Store(new(time.Now())) }() // the release follows the answer, however late that is
	f.mu.Lock()
	if h.write {
		// A shell closes a descriptor before the first write too.
		if b := f.filling; b != nil && b.create != nil && b.delta.Held() > 0 && f.writers == 1 {
			b.closing = true
		}
		f.maker = unknownThread
	}
	f.mu.Unlock()
	var unlocked <-chan struct{}
	// An owner with no lock must not wait for the lock calls of others.
	if who := (locker{owner: owner}); f.locks.concerns(who) {
		unlocked = f.unlock(func(l locker, _ *holding) bool { return l == who })
	}
	var err error
	if h.write {
		err = h.settle(ctx, f.flush)
	}
	if unlocked != nil {
		err = errors.Join(err, await(ctx, unlocked))
	}
	return err
}

// Release ends the handle without waiting for the cluster. What is still
// buffered is committed, and the locks taken through it are dropped, in the
// background. No call on the handle may be running.
func (h *Handle) Release() {
	h.ahead.Close()
	f := h.file
	h.released.Store(true)
	f.client.files.handles.Add(-1)
	f.unlock(func(_ locker, held *holding) bool { return held.through == h })
	f.mu.Lock()
	h.kept.Free()
	if delete(f.handles, h); h.write {
		if f.writers--; f.writers == 0 {
			f.outdated = extents.Map{}
		}
		f.maker = unknownThread
		f.placeLocked(true)
		f.settleLocked()
	}
	f.mu.Unlock()
	f.client.files.drop(f)
}
