package vfs

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// LockType says what a lock excludes.
type LockType int

// The types of lock.
const (
	Unlock    = LockType(wire.Lock_NONE)
	ReadLock  = LockType(wire.Lock_READ)
	WriteLock = LockType(wire.Lock_WRITE)
)

// LastByte ends a lock that reaches to the end of any file.
const LastByte = math.MaxInt64

// Lock is an advisory lock on the bytes from First to Last.
type Lock struct {
	Type LockType
	// Owner tells the holders within one client apart.
	Owner       uint64
	PID         uint32
	First, Last uint64
	// Flock locks and record locks never meet.
	Flock bool
	// Local makes a read lock exclude other clients' read locks, as it guards mapped memory.
	Local bool
}

func (l Lock) wire(s *session.Session) *wire.Lock {
	return &wire.Lock{
		Type: wire.Lock_Type(l.Type), Session: uint64(s.ID()), Owner: l.Owner, Pid: l.PID,
		First: l.First, Last: l.Last, Flock: l.Flock, Local: l.Local,
	}
}

// locker is someone who may hold locks on a file.
type locker struct {
	owner uint64
	flock bool
}

// SetLock takes, changes or drops a lock, or fails with errs.Busy. Locks carry
// data: it commits before it gives anything up, and afterwards the handle sees
// all that others have committed.
func (h *Handle) SetLock(ctx context.Context, lock Lock) error {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	locks := &h.file.locks
	closes := locks.countCloses()
	err := h.tryLock(ctx, lock)
	if errors.Is(err, errs.Busy) {
		// close(2) returns before the kernel releases a handle, and so its locks.
		locks.awaitReleases(ctx, func(held *holding) bool { return held.through != h })
		if locks.countCloses() != closes {
			return h.tryLock(ctx, lock)
		}
	}
	return err
}

func (h *Handle) tryLock(ctx context.Context, lock Lock) error {
	f, c := h.file, h.file.client
	select {
	case c.changes <- struct{}{}:
	case <-ctx.Done():
		return gaveUp(ctx)
	}
	var answer error
	done := f.locks.inTurn(&locker{lock.Owner, lock.Flock}, func() {
		answer = h.setLock(ctx, lock)
		<-c.changes
	})
	if err := await(ctx, done); err != nil {
		return err
	}
	return answer
}

// setLock runs in the file's turn. Once it has begun to ask, ctx does not stop it.
func (h *Handle) setLock(ctx context.Context, lock Lock) error {
	f, c, who := h.file, h.file.client, locker{lock.Owner, lock.Flock}
	held := f.locks.holding(who)
	if held == nil && lock.Type == Unlock {
		return nil
	}
	if held != nil && lock.Type != WriteLock {
		_ = f.sync(c.life) // the handles that wrote report a failure
	}
	s, err := c.sessions.Current(c.life)
	if err != nil {
		return err
	}
	if held == nil {
		defer h.keepLock(who, &holding{session: s, fence: s.Fence(), pid: lock.PID, taken: time.Now()}).Free()
	}
	var changed *wire.Changed
	if lock.Type == Unlock {
		changed, err = f.sendLock(s, s.With, lock)
	} else {
		changed, err = vouchedly(ctx, c, s, func(v session.Vouched) (*wire.Changed, error) { return f.sendLock(s, v.With, lock) })
	}
	if held != nil && lock.Flock && errors.Is(err, errs.Busy) {
		// As on Linux, a refused upgrade loses the shared lock, or two would wait for ever.
		lock.Type = Unlock
		return cmp.Or(h.setLock(ctx, lock), err)
	}
	if err != nil {
		return err
	}
	losses, err := s.Losses(c.life)
	switch {
	case held != nil && (err != nil || held.lost(s, losses)):
		// Only closing the descriptor forgets a loss.
	case lock.Type != Unlock && (held == nil || held.through != h):
		next := &holding{through: h, session: s, fence: ids.Txid(changed.Fence), pid: lock.PID, taken: time.Now()}
		next.kept = h.keepLock(who, next)
		f.locks.set(who, next)
	case lock.Type == Unlock && lock.First == 0 && lock.Last >= LastByte:
		f.locks.set(who, nil)
	}
	return nil
}

func (f *file) sendLock(s *session.Session, with func(session.Terms) rpc.Caller, lock Lock) (*wire.Changed, error) {
	if err := f.client.ahead.settle(s.Context(), f.inode); err != nil {
		return nil, s.Explain(err)
	}
	ticket := f.client.cache.Ticket()
	changed, err := wire.SetLock.Call(s.Context(), with(session.Terms{Holder: ticket.Holder}), &wire.SetLockRequest{Inode: uint64(f.inode), Lock: lock.wire(s)})
	if f.client.cache.Changed(ticket, cache.Outcome{Changed: changed}); err == nil {
		f.client.view(changed.Attr)
	}
	return changed, err
}

// unlock drops all the locks of the lockers that match, in the background, as a
// descriptor is closed. It returns nil if there can be none.
func (f *file) unlock(match func(locker, *holding) bool) <-chan struct{} {
	return f.locks.onClose(func(holders map[locker]*holding) {
		for who, held := range holders {
			if !match(who, held) {
				continue
			}
			err := held.through.setLock(f.client.life, Lock{Type: Unlock, Owner: who.owner, Flock: who.flock, Last: LastByte})
			if err != nil && f.client.life.Err() == nil {
				f.client.log.Warn("cannot drop a lock", "inode", f.inode, "error", err)
			}
			f.locks.set(who, nil)
		}
	})
}

// GetLock returns a lock that stands in the way, or one of type Unlock. PID is
// zero for a holder on another client.
func (h *Handle) GetLock(ctx context.Context, lock Lock) (Lock, error) {
	ctx, cancel := h.file.client.bound(ctx)
	defer cancel()
	locks := &h.file.locks
	closes := locks.countCloses()
	held, err := h.getLock(ctx, lock)
	if err != nil || held.Type == Unlock {
		return held, err
	}
	// As in SetLock, its holder's last close may have returned already.
	holder := locks.holding(locker{held.Owner, held.Flock})
	locks.awaitReleases(ctx, func(other *holding) bool { return other == holder })
	if locks.countCloses() == closes {
		return held, nil
	}
	if err := await(ctx, locks.inTurn(nil, func() {})); err != nil {
		return Lock{}, err
	}
	return h.getLock(ctx, lock)
}

func (h *Handle) getLock(ctx context.Context, lock Lock) (Lock, error) {
	c := h.file.client
	s, err := c.sessions.Current(ctx)
	if err != nil {
		return Lock{}, err
	}
	held, err := wire.GetLock.Call(ctx, s, &wire.LockQuery{Inode: uint64(h.file.inode), Lock: lock.wire(s)})
	if err != nil {
		return Lock{}, err
	}
	if held.Session != uint64(s.ID()) {
		held.Pid = 0
	}
	return Lock{LockType(held.Type), held.Owner, held.Pid, held.First, held.Last, held.Flock, held.Local}, nil
}

// AwaitLock queues for a lock. It returns when the lock is being kept for the caller, who
// then takes it with SetLock, or fails with errs.Deadlock. It takes nothing itself, so it
// can be abandoned at any time.
func (h *Handle) AwaitLock(ctx context.Context, lock Lock) error {
	for {
		ready, err := h.awaitLockOnce(ctx, lock)
		if err != nil && ctx.Err() != nil {
			h.leaveQueue(lock)
		}
		if ready || err != nil {
			return err
		}
	}
}

// leaveQueue spares others the second for which the place would be kept.
func (h *Handle) leaveQueue(lock Lock) {
	const patience = 100 * time.Millisecond
	c := h.file.client
	ctx, cancel := context.WithTimeout(c.life, patience)
	defer cancel()
	if s, err := c.sessions.Current(ctx); err == nil {
		_, _ = wire.AwaitLock.Call(ctx, s, &wire.LockQuery{Inode: uint64(h.file.inode), Lock: lock.wire(s), Leave: true})
	}
}

func (h *Handle) awaitLockOnce(ctx context.Context, lock Lock) (bool, error) {
	c := h.file.client
	if c.timeout > 0 {
		// The timeout is for a cluster that is silent, not for a lock that is held.
		const hold = time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout+hold)
		defer cancel()
	}
	s, err := c.sessions.Current(ctx)
	if err != nil {
		return false, err
	}
	awaited, err := wire.AwaitLock.Call(ctx, s, &wire.LockQuery{Inode: uint64(h.file.inode), Lock: lock.wire(s)})
	return awaited.GetReady(), err
}
