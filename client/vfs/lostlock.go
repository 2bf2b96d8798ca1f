package vfs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
)

// A lock that is taken by force fences whoever relied on it, until its descriptor is
// closed. Every change is checked here against the losses that the client knows of,
// and tells the NameNode how much that was. If there has been another loss, the
// NameNode refuses the change, and it is checked again.

// LostLock is a lock that was taken by force, and whose descriptor is still open.
type LostLock struct {
	Inode Inode
	// Locker is the process that took it, and Opener the thread that opened its
	// descriptor. Both were running at Taken.
	Locker, Opener uint32
	Taken          time.Time
	// Others are the threads that opened the file's other descriptors.
	Others []uint32
}

// holding is one locker's locks on one file. It never changes.
type holding struct {
	through *Handle
	session *session.Session
	// fence is the session's when the first of the locks was granted.
	fence ids.Txid
	pid   uint32
	taken time.Time
	kept  stash.Record
}

func (h *holding) lost(s *session.Session, losses session.Losses) bool {
	return h.session != s || losses.Since(h.fence, h.through.file.inode)
}

// holdings has those of every file.
type holdings struct {
	mu  sync.Mutex
	all map[*holding]struct{}
	// None was lost in this session by this fence, so a change need not look.
	soundIn *session.Session
	soundBy ids.Txid
}

// replace takes out one holding and puts in another. Either may be nil.
func (hs *holdings) replace(old, next *holding) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	delete(hs.all, old)
	if next == nil {
		return
	}
	if hs.all == nil {
		hs.all = map[*holding]struct{}{}
	}
	hs.all[next] = struct{}{}
	if next.session != hs.soundIn || next.fence < hs.soundBy {
		hs.soundIn = nil // the news of its loss may have overtaken its grant
	}
}

func (hs *holdings) lost(s *session.Session, losses session.Losses) (lost []*holding) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.soundIn == s && hs.soundBy == losses.Fence() {
		return nil
	}
	for h := range hs.all {
		if h.lost(s, losses) {
			lost = append(lost, h)
		}
	}
	if len(lost) == 0 {
		hs.soundIn, hs.soundBy = s, losses.Fence()
	}
	return lost
}

// vouch fails if the caller relied on a lock that is known to be lost.
func (c *Client) vouch(ctx context.Context, s *session.Session) (session.Vouched, error) {
	losses, err := s.Losses(ctx)
	if err != nil {
		return session.Vouched{}, err
	}
	caller := callerOf(ctx)
	for _, h := range c.holdings.lost(s, losses) {
		f := h.through.file
		if (caller == nil || caller.ReliedOn(f.describeLoss(h))) && !f.locks.goesSoon(ctx, h) {
			return session.Vouched{}, errs.Fenced.Errorf("the caller's lock on inode %d was given to another client while this one was silent: close it and start again", f.inode)
		}
	}
	return session.Vouched{Session: s, At: losses.Fence()}, nil
}

// vouchedly runs a mutation for a caller that relied on no lost lock.
func vouchedly[T any](ctx context.Context, c *Client, s *session.Session, run func(session.Vouched) (T, error)) (result T, err error) {
	for {
		v, err := c.vouch(ctx, s)
		if err != nil {
			return result, err
		}
		if result, err = run(v); !errors.Is(err, errs.LockLost) {
			return result, err
		}
	}
}

func (f *file) describeLoss(h *holding) LostLock {
	lost := LostLock{Inode: f.inode, Locker: h.pid, Opener: uint32(max(h.through.opener, 0)), Taken: h.taken}
	f.mu.Lock()
	defer f.mu.Unlock()
	for other := range f.handles {
		if other != h.through && other.opener > 0 {
			lost.Others = append(lost.Others, uint32(other.opener))
		}
	}
	return lost
}
