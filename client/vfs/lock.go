package vfs

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/wire"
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
}

func (l Lock) wire(s *session.Session) *wire.Lock {
	return &wire.Lock{
		Type: wire.Lock_Type(l.Type), Session: uint64(s.ID()), Owner: l.Owner, Pid: l.PID,
		First: l.First, Last: l.Last, Flock: l.Flock,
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
	f := h.file
	f.mu.Lock()
	unlocks := f.unlocks
	f.mu.Unlock()
	err := h.tryLock(ctx, lock)
	if errors.Is(err, errs.Busy) && h.awaitCloses(ctx) != unlocks {
		return h.tryLock(ctx, lock)
	}
	return err
}

// releaseLag is how long after a close the kernel's word that it was the last is awaited.
const releaseLag = 500 * time.Millisecond

// awaitCloses waits for the locks of other handles that have just been closed, as
// close(2) returns before a handle is released. It returns the file's unlocks.
func (h *Handle) awaitCloses(ctx context.Context) uint64 {
	f := h.file
	f.mu.Lock()
	defer f.mu.Unlock()
	for began := time.Now(); ctx.Err() == nil; {
		var left time.Duration
		for _, through := range f.lockers {
			if through != h && !through.flushed.After(began) {
				left = max(left, releaseLag-time.Since(through.flushed))
			}
		}
		if left <= 0 {
			break
		}
		changed := f.changedLocked()
		f.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
		}
		f.mu.Lock()
	}
	return f.unlocks
}

func (h *Handle) tryLock(ctx context.Context, lock Lock) error {
	f, c := h.file, h.file.client
	select {
	case c.changes <- struct{}{}:
	case <-ctx.Done():
		return gaveUp(ctx)
	}
	var answer error
	f.mu.Lock()
	f.asking = append(f.asking, locker{lock.Owner, lock.Flock})
	done := f.inTurnLocked(func() {
		answer = f.setLock(h, lock)
		f.mu.Lock()
		f.asking = f.asking[1:]
		f.mu.Unlock()
		<-c.changes
	})
	f.mu.Unlock()
	if err := await(ctx, done); err != nil {
		return err
	}
	return answer
}

// inTurnLocked runs the file's lock calls in the order in which they were
// made, so that a lock whose caller has died is dropped after it is granted.
func (f *file) inTurnLocked(work func()) <-chan struct{} {
	before, done := f.lockTurn, make(chan struct{})
	f.lockTurn = done
	f.background(func() {
		if before != nil {
			<-before
		}
		work()
		f.mu.Lock()
		defer f.mu.Unlock()
		if close(done); f.lockTurn == done {
			f.lockTurn = nil
		}
	})
	return done
}

func (f *file) setLock(through *Handle, lock Lock) error {
	c, who := f.client, locker{lock.Owner, lock.Flock}
	f.mu.Lock()
	_, holds := f.lockers[who]
	f.mu.Unlock()
	if !holds && lock.Type == Unlock {
		return nil
	}
	if holds && lock.Type != WriteLock {
		_ = f.sync(c.life) // the handles that wrote report a failure
	}
	s, err := c.sessions.Current(c.life)
	if err != nil {
		return err
	}
	asked := time.Now()
	changed, err := wire.SetLock.Call(s.Context(), s, &wire.SetLockRequest{Inode: uint64(f.inode), Lock: lock.wire(s)})
	if holds && lock.Flock && errors.Is(err, errs.Busy) {
		// As on Linux, a refused upgrade loses the shared lock, or two would wait for ever.
		lock.Type = Unlock
		return cmp.Or(f.setLock(through, lock), err)
	}
	if err != nil {
		return err
	}
	c.learnChanged(changed, asked)
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case lock.Type != Unlock:
		if f.lockers == nil {
			f.lockers = map[locker]*Handle{}
		}
		f.lockers[who] = through
	case lock.First == 0 && lock.Last >= LastByte:
		delete(f.lockers, who)
		f.wakeLocked()
	}
	return nil
}

// unlockLocked drops all the locks of the lockers that match, in the
// background. It returns nil if there can be none.
func (f *file) unlockLocked(match func(l locker, through *Handle) bool) <-chan struct{} {
	if len(f.lockers) == 0 && f.lockTurn == nil {
		return nil
	}
	f.unlocks++
	return f.inTurnLocked(func() {
		f.mu.Lock()
		lockers := maps.Clone(f.lockers)
		f.mu.Unlock()
		for l, through := range lockers {
			if !match(l, through) {
				continue
			}
			err := f.setLock(through, Lock{Type: Unlock, Owner: l.owner, Flock: l.flock, Last: LastByte})
			if err != nil && f.client.life.Err() == nil {
				f.client.log.Warn("cannot drop a lock", "inode", f.inode, "error", err)
			}
		}
	})
}

// GetLock returns a lock that stands in the way, or one of type Unlock. PID is
// zero for a holder on another client.
func (h *Handle) GetLock(ctx context.Context, lock Lock) (Lock, error) {
	c := h.file.client
	ctx, cancel := c.bound(ctx)
	defer cancel()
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
	return Lock{LockType(held.Type), held.Owner, held.Pid, held.First, held.Last, held.Flock}, nil
}

// AwaitLock returns when nothing stands in the lock's way, or fails with
// errs.Deadlock. It takes nothing, so it can be abandoned at any time.
func (h *Handle) AwaitLock(ctx context.Context, lock Lock) error {
	for {
		if ready, err := h.awaitLockOnce(ctx, lock); ready || err != nil {
			return err
		}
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
