package callbacks

import (
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// pollHold leaves a holder at least half of its term at any time.
	pollHold = wire.CallbackTerm / 4
	// briskHold leaves it seven eighths.
	briskHold = wire.CallbackTerm / 16
	// dozeHold is for a holder that needs no term.
	dozeHold = 10 * time.Second
	// dozersMiss is how many of the last epoch's records a holder that dozed is told of.
	dozersMiss = 1 << 10
	// pollPage keeps the recalls that a holder may be working on within one request.
	pollPage = wire.MaxBatch
)

// Poll answers wire.Poll, once the epoch is confirmed and the session found to be alive.
func (t *Table) Poll(ctx context.Context, r *wire.PollRequest) (*wire.PollReply, error) {
	h, heard, wake, err := t.hear(r)
	if err != nil {
		return nil, err
	}
	if err := t.note(h, r.Resting); err != nil {
		return nil, err
	}
	switch {
	case wake == nil:
	case r.Dozing:
		pace.SleepUntil(ctx, dozeHold, wake)
	case r.Brisk:
		pace.SleepUntil(ctx, briskHold, wake)
	default:
		pace.SleepUntil(ctx, pollHold, wake)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if h.heard == heard {
		h.rouseLocked(time.Now())
	}
	reply := &wire.PollReply{Holder: uint64(h.id), Txid: uint64(t.history.applied())}
	for _, queued := range h.queue {
		if reply.Holder != r.Holder || queued.Number > r.Heard {
			if reply.More = len(reply.Recalls) == pollPage; reply.More {
				break
			}
			reply.Recalls = append(reply.Recalls, queued.Recall)
		}
	}
	return reply, nil
}

// Confine says that a session reaches only some volumes. While its callbacks are not known, it is
// told of no change in another, and none waits for it.
func (t *Table) Confine(session ids.Session, volumes credentials.Volumes) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holderLocked(session).volumes = volumes
}

func (h *holder) concerns(volume uint64) bool { return h.volumes.Reach(ids.Volume(volume)) }

// hear takes in a poll, and counts it, as a poll that is sent again keeps its number. wake is nil if the poll is to be answered at once.
func (t *Table) hear(r *wire.PollRequest) (h *holder, heard uint64, wake <-chan struct{}, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h, now := t.holderLocked(ids.Session(r.Session)), time.Now()
	if r.Number < h.lastPoll {
		return nil, 0, nil, errs.Fenced.Errorf("poll %d of session %d was overtaken", r.Number, r.Session)
	}
	if h.barred {
		return nil, 0, nil, errs.Busy.Errorf("session %d is being evicted", r.Session)
	}
	h.heard++
	first, current := h.lastPoll == 0, ids.Holder(r.Holder) == h.id
	if h.lastPoll, h.expires, h.resting = r.Number, now.Add(term), r.Resting; r.Resting {
		h.expires = now
	}
	if first {
		t.checkInLocked(h, r, now)
	}
	if !current {
		return h, h.heard, nil, nil
	}
	h.known = h.known || r.Reopened
	h.queue = slices.DeleteFunc(h.queue, func(queued *recall) bool {
		if queued.Number <= r.Heard && !slices.Contains(r.Undropped, queued.Number) {
			if queued.reachLocked(dropped); !slices.Contains(r.Unsettled, queued.Number) {
				queued.reachLocked(settled)
			}
		}
		return queued.stage == settled
	})
	if r.Wait && (len(h.queue) == 0 || h.queue[len(h.queue)-1].Number <= r.Heard) {
		if wake = h.wake; r.Dozing {
			h.expires = h.expires.Add(dozeHold)
		}
	}
	return h, h.heard, wake, nil
}

// rouseLocked ends a doze: the holder has one term from now to answer.
func (h *holder) rouseLocked(now time.Time) {
	if h.expires.Sub(now) > term && h.lastPoll != 0 {
		h.expires = now.Add(term)
	}
}

// checkInLocked takes over what an earlier active promised a holder. It is told what has
// changed since it last heard, and of every change for as long as its kernel may have copies.
func (t *Table) checkInLocked(h *holder, r *wire.PollRequest, now time.Time) {
	if remaining := min(time.Duration(r.RemainingMs)*time.Millisecond, wire.CallbackTerm); remaining > 0 {
		from := ids.Txid(r.Txid)
		if r.Dozing { // any change that concerned it would have ended its doze, but for the very last
			from = max(from, max(t.history.applied(), dozersMiss)-dozersMiss)
		}
		missed, complete := t.history.since(from, h.session)
		if !complete && !r.Dozing {
			return // its term must run out
		}
		h.blind, t.blind[h] = now.Add(remaining+wire.CallbackTerm/10), struct{}{}
		c := new(Change)
		for _, m := range missed {
			if !h.concerns(m.notice.Volume) {
				continue
			}
			k := t.keyOf(m.notice)
			if queued := t.queueLocked(h, m.txid, k, m.notice, now); queued != nil {
				queued.deadline = h.blind
				c.keys, c.recalls = append(c.keys, k), append(c.recalls, queued)
			}
		}
		c.keys = slices.Compact(slices.Sorted(slices.Values(c.keys)))
		t.openLocked(c)
		t.catchUps = append(t.catchUps, c)
	}
	if h.checkIn != nil {
		h.checkIn.reachLocked(settled)
	}
}

// note brings the journal into line with whether a holder's term runs.
func (t *Table) note(h *holder, resting bool) error {
	h.journaling <- struct{}{}
	defer func() { <-h.journaling }()
	cache := state.Cache_SILENT
	t.mu.Lock()
	if time.Now().Before(h.expires) {
		cache = state.Cache_LIVE
	} else if resting || h.journaled == state.Cache_RESTING {
		cache = state.Cache_RESTING
	}
	t.mu.Unlock()
	if cache == h.journaled && !resting && !h.countedDown {
		return nil
	}
	if err := t.journal(state.CacheNote{Session: h.session, Cache: cache}); err != nil {
		return err
	}
	h.journaled, h.countedDown = cache, false
	return nil
}

// CountDown journals what is left of the terms of those whom this epoch has yet to hear from, so that
// epochs which are each shorter than a term still wait one out. It reports whether any is left.
func (t *Table) CountDown() (more bool, err error) {
	t.mu.Lock()
	unheard := slices.DeleteFunc(slices.Collect(maps.Values(t.holders)), func(h *holder) bool { return h.checkIn == nil || h.heard > 0 })
	t.mu.Unlock()
	for some := range slices.Chunk(unheard, state.MaxCacheNotes) {
		left, err := t.countDown(some)
		if more = more || left; err != nil {
			return true, err
		}
	}
	return more, nil
}

// countDown is alone in holding several tokens.
func (t *Table) countDown(holders []*holder) (more bool, err error) {
	var notes []state.CacheNote
	for _, h := range holders {
		h.journaling <- struct{}{}
		defer func() { <-h.journaling }()
		t.mu.Lock()
		if left := time.Until(h.expires); h.heard == 0 && h.journaled == state.Cache_LIVE {
			// Nothing left would stand for a whole term.
			notes = append(notes, state.CacheNote{Session: h.session, Cache: state.Cache_LIVE, Left: max(left, time.Millisecond)})
			h.countedDown, more = true, more || left > 0
		}
		t.mu.Unlock()
	}
	return more, t.journal(notes...)
}

// Bar renews a session's term no more, and returns when that ends. A session must not be
// ended by force before then, as a new active waits only for those that exist.
func (t *Table) Bar(session ids.Session) time.Time {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holderLocked(session)
	h.barred = true
	h.rouseLocked(time.Now())
	h.wakeLocked()
	return h.expires
}

// Leave forgets a session whose client says that it trusts nothing any more.
func (t *Table) Leave(session ids.Session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holders[session]
	if h == nil {
		return
	}
	for _, r := range h.queue {
		r.reachLocked(settled)
	}
	if h.checkIn != nil {
		h.checkIn.reachLocked(settled)
	}
	t.unseatLocked(h)
	delete(t.holders, session)
	delete(t.blind, h)
}

// Sweep journals which holders have gone silent, so that no later epoch waits for them,
// and frees what is over. alive reports whether a session has yet to end.
func (t *Table) Sweep(alive func(ids.Session) bool) error {
	const collectAtOnce = 4 << 10
	t.mu.Lock()
	now := time.Now()
	lapsed := slices.DeleteFunc(slices.Collect(maps.Values(t.holders)), func(h *holder) bool { return now.Before(h.expires) })
	maps.DeleteFunc(t.owners, func(_ ids.Inode, o *ownership) bool { return o.over(now) })
	t.catchUps = slices.DeleteFunc(t.catchUps, func(c *Change) bool {
		over := len(c.appendUnfinished(nil, anyKey, settled, now)) == 0
		if over {
			t.closeLocked(c)
		}
		return over
	})
	for t.collectLocked(collectAtOnce) {
		t.mu.Unlock() // lets calls in
		runtime.Gosched()
		t.mu.Lock()
	}
	t.mu.Unlock()
	for _, h := range lapsed {
		if !alive(h.session) {
			t.Leave(h.session)
		} else if err := t.note(h, false); err != nil && !errors.Is(err, errs.Expired) {
			return err
		}
	}
	return nil
}
