package vfs

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// releaseLag is how long after a close the kernel's word that it was the last is awaited.
const releaseLag = 500 * time.Millisecond

// lockTable is who holds locks on one file, and the order of the calls that change that.
type lockTable struct {
	everyFile *holdings
	// background runs work with the file kept open.
	background func(work func())

	mu      sync.Mutex
	holders map[locker]*holding
	changed event
	closes  uint64        // rises when a close may drop locks, and when a holding goes
	asking  []locker      // those with a call queued
	turn    chan struct{} // closed when the last call queued has ended
}

func (t *lockTable) holding(who locker) *holding {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holders[who]
}

// set records a locker's holding, or with nil that it has none.
func (t *lockTable) set(who locker, h *holding) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if old := t.holders[who]; old != nil {
		old.kept.Free()
	}
	t.everyFile.replace(t.holders[who], h)
	if t.changed.fire(); h == nil {
		t.closes++
		delete(t.holders, who)
	} else if t.holders == nil {
		t.holders = map[locker]*holding{who: h}
	} else {
		t.holders[who] = h
	}
}

// concerns reports whether a locker has a lock or is asking for one.
func (t *lockTable) concerns(who locker) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.holders[who] != nil || slices.Contains(t.asking, who)
}

func (t *lockTable) countCloses() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.closes
}

// inTurn runs the file's lock calls in the order in which they were made, so that a
// lock whose caller has died is dropped after it is granted. asker may be nil.
func (t *lockTable) inTurn(asker *locker, work func()) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	if asker != nil {
		t.asking = append(t.asking, *asker)
	}
	before, done := t.turn, make(chan struct{})
	t.turn = done
	t.background(func() {
		if before != nil {
			<-before
		}
		work()
		t.mu.Lock()
		defer t.mu.Unlock()
		if asker != nil {
			t.asking = t.asking[1:]
		}
		if close(done); t.turn == done {
			t.turn = nil
		}
	})
	return done
}

// onClose runs drop in turn, with the holders as they are by then. It returns nil if
// there can be none.
func (t *lockTable) onClose(drop func(map[locker]*holding)) <-chan struct{} {
	t.mu.Lock()
	idle := len(t.holders) == 0 && t.turn == nil
	if !idle {
		t.closes++
	}
	t.mu.Unlock()
	if idle {
		return nil
	}
	return t.inTurn(nil, func() {
		t.mu.Lock()
		holders := maps.Clone(t.holders)
		t.mu.Unlock()
		drop(holders)
	})
}

// awaitReleases waits for the holdings that match to go, if their handles have just
// had a descriptor closed.
func (t *lockTable) awaitReleases(ctx context.Context, match func(*holding) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for began := time.Now(); ctx.Err() == nil; {
		var left time.Duration
		for _, held := range t.holders {
			if flushed := held.through.flushed.Load(); flushed != nil && !flushed.After(began) && match(held) {
				left = max(left, releaseLag-time.Since(*flushed))
			}
		}
		if left <= 0 {
			return
		}
		changed := t.changed.next()
		t.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(left):
		case <-ctx.Done():
		}
		t.mu.Lock()
	}
}

// goesSoon reports whether a holding has gone, once a release that may be on its way has had its time.
func (t *lockTable) goesSoon(ctx context.Context, h *holding) bool {
	t.awaitReleases(ctx, func(held *holding) bool { return held == h })
	t.mu.Lock()
	defer t.mu.Unlock()
	return h.through.released.Load() || !slices.Contains(slices.Collect(maps.Values(t.holders)), h)
}

// event wakes those who wait for a change. Its owner's mutex guards it.
type event struct{ waiting chan struct{} }

func (e *event) next() <-chan struct{} {
	if e.waiting == nil {
		e.waiting = make(chan struct{})
	}
	return e.waiting
}

func (e *event) fire() {
	if e.waiting != nil {
		close(e.waiting)
		e.waiting = nil
	}
}
