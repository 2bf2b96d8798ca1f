package vfs

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/readahead"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
)

// extentsAtOpen is enough for most files, and cheap for the rest.
const extentsAtOpen = 64

// Handle is an open regular file. It is safe for concurrent use.
type Handle struct {
	file    *file
	session *session.Session
	fence   ids.Txid // the session's, when it was opened
	write   bool
	ahead   *readahead.Window

	// Guarded by the file's mutex.
	err     error // why it cannot write
	flushed time.Time
}

// OpenOptions adjusts Open. The zero value opens for reading.
type OpenOptions struct {
	Write bool
	// Orphan accepts a file that has lost its last name. Otherwise that is
	// errs.Stale, as the name that led to it must be out of date.
	Orphan bool
}

// Open opens a file and sees all that had been committed to it. Release it.
func (c *Client) Open(ctx context.Context, inode Inode, options OpenOptions) (*Handle, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	// Held before asking, so that it is claimed if it becomes an orphan meanwhile.
	f := c.hold(inode)
	h, err := f.open(ctx, options)
	for errors.Is(err, errs.Expired) {
		h, err = f.open(ctx, options)
	}
	if err != nil {
		c.drop(f)
	}
	return h, c.forgetIfGone(inode, err)
}

func (f *file) open(ctx context.Context, options OpenOptions) (*Handle, error) {
	s, err := f.client.sessions.Current(ctx)
	if err != nil {
		return nil, err
	}
	request := &wire.ExtentsRequest{Inode: uint64(f.inode), Limit: extentsAtOpen, Session: uint64(s.ID())}
	reply, err := f.fetch(ctx, s, request)
	if err != nil {
		return nil, err
	}
	if reply.Attr.Links == 0 {
		if !options.Orphan {
			return nil, errs.Stale.Errorf("inode %d has been removed", f.inode)
		}
		if err := f.claimOrphan(ctx); err != nil {
			return nil, err
		}
	}
	if options.Write {
		if err := f.checkLease(ctx, s); err != nil {
			return nil, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.newHandleLocked(s, s.Fence(), options.Write), nil
}

// newHandleLocked passes one of the file's holds to a new handle.
func (f *file) newHandleLocked(s *session.Session, fence ids.Txid, write bool) *Handle {
	h := &Handle{file: f, session: s, fence: fence, write: write}
	h.ahead = readahead.New(f.client.life, f.client.readBudget, f.read)
	if write {
		if f.writers == nil {
			f.writers = map[*Handle]bool{}
		}
		f.writers[h] = true
	}
	return h
}

// Attr is what the client knows of the file, without asking.
func (h *Handle) Attr() Attr {
	h.file.mu.Lock()
	defer h.file.mu.Unlock()
	return h.file.viewLocked()
}

// failureLocked says why the handle can no longer write, if so.
func (h *Handle) failureLocked() error {
	switch {
	case !h.write:
		return nil
	case h.err != nil:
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

// Sync makes all that this client has written to the file durable and visible
// to others. It reports any write that has failed since the handle was opened.
func (h *Handle) Sync(ctx context.Context) error { return h.settle(ctx, h.file.sync) }

func (h *Handle) settle(ctx context.Context, commit func(context.Context) error) error {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	if err := commit(ctx); err != nil {
		return err
	}
	return h.failure()
}

// Flush is close(2): it syncs a handle that can write, and drops the owner's
// record locks. The handle stays usable.
func (h *Handle) Flush(ctx context.Context, owner uint64) error {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	f := h.file
	f.mu.Lock()
	f.writing, h.flushed = f.writing && !h.write, time.Now()
	var unlocked <-chan struct{}
	// An owner with no lock must not wait for the lock calls of others.
	if who := (locker{owner: owner}); f.lockers[who] != nil || slices.Contains(f.asking, who) {
		unlocked = f.unlockLocked(func(l locker, _ *Handle) bool { return l == who })
	}
	f.mu.Unlock()
	var err error
	if h.write {
		err = h.settle(ctx, f.commit)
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
	f.mu.Lock()
	f.unlockLocked(func(_ locker, through *Handle) bool { return through == h })
	if h.write {
		delete(f.writers, h)
		f.writing = false
		f.settleLocked()
	}
	f.mu.Unlock()
	f.client.drop(f)
}

// ride buffers a change of attributes if a commit is sure to follow.
func (f *file) ride(change Change) (Attr, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.writing || f.lease == nil || f.lease.recalled || f.lease.void() || len(f.queue) >= maxQueue {
		return Attr{}, false
	}
	change.addTo(f.dirtyLocked().change).Ctime = wire.NewTime(time.Now())
	return f.viewLocked(), true
}
