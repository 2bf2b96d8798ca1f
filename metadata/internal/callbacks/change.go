package callbacks

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// recall is one notice on its way to one holder.
type recall struct {
	*wire.Recall
	key key
	// At deadline the holder's copy runs out, whatever it does.
	deadline time.Time
	// stage counts how many of reached are closed. Table.mu guards it.
	stage   stage
	reached [2]chan struct{}
}

// stage is how far a holder has come with a recall.
type stage int

const (
	// dropped means that no name, stat or read gives the old value.
	dropped stage = iota + 1
	// settled means that no mapping does either. This may take reading the new value,
	// so only the change's own caller waits for it.
	settled
)

func newRecall(deadline time.Time) *recall {
	return &recall{deadline: deadline, reached: [2]chan struct{}{make(chan struct{}), make(chan struct{})}}
}

func (r *recall) reachLocked(s stage) {
	for ; r.stage < s; r.stage++ {
		close(r.reached[r.stage])
	}
}

// await reports whether the recalls reached a stage, or their deadlines, before ctx ended.
func await(ctx context.Context, recalls []*recall, s stage) bool {
	for _, r := range recalls {
		select {
		case <-r.reached[s-1]:
		default:
			if !pace.SleepUntil(ctx, time.Until(r.deadline), r.reached[s-1]) {
				return false
			}
		}
	}
	return true
}

// Change is a record that some holder has yet to finish with.
type Change struct {
	txid ids.Txid
	by   ids.Session
	keys []key
	// recalls hide the change until they are dropped. It never changes.
	recalls []*recall
	// late are for holders that read the old value meanwhile. Table.mu guards it.
	late []*recall
}

// queueLocked returns nil if the holder trusts nothing now, so nobody need wait for it.
func (t *Table) queueLocked(h *holder, txid ids.Txid, k key, n *wire.Notice, now time.Time) *recall {
	h.rouseLocked(now)
	lapsed := !now.Before(h.expires)
	if lapsed && len(h.queue) >= maxQueued {
		h.queue = nil
		t.resetLocked(h)
		return nil
	}
	h.lastRecall++
	r := newRecall(h.expires)
	r.Recall, r.key = &wire.Recall{Number: h.lastRecall, Txid: uint64(txid), Notice: n}, k
	h.queue = append(h.queue, r)
	if h.wakeLocked(); lapsed {
		return nil
	}
	return r
}

// Register starts recalling what a record changes from all but the session that made it.
// Records come in order, each before it can be applied. Unless the result is nil, call Finish.
func (t *Table) Register(txid ids.Txid, by ids.Session, notices []*wire.Notice) *Change {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(notices) == 0 {
		return nil
	}
	c, now := Change{txid: txid, by: by}, time.Now()
	maps.DeleteFunc(t.blind, func(h *holder, _ struct{}) bool { return !now.Before(h.blind) })
	for _, n := range notices {
		k := t.keyOf(n)
		c.keys = append(c.keys, k)
		t.recent.add(k, txid, by, n)
		// An earlier recall has ended its callback, but its holder may still have the copy.
		for _, earlier := range t.open[k] {
			c.recalls = earlier.appendUnfinished(c.recalls, k, settled, now)
		}
		for _, h := range t.takeLocked(k, n, by) {
			if r := t.queueLocked(h, txid, k, n, now); r != nil {
				c.recalls = append(c.recalls, r)
			}
		}
	}
	// A reader of a file's old bytes or owner can join the change until it is finished.
	if len(c.recalls) == 0 && !slices.ContainsFunc(notices, outlastsAnswers) {
		return nil
	}
	t.openLocked(&c)
	return &c
}

// outlastsAnswers reports whether a kernel may keep the old value with no time limit.
func outlastsAnswers(n *wire.Notice) bool { return n.Content || n.Access }

func (t *Table) openLocked(c *Change) {
	for _, k := range c.keys {
		t.open[k] = append(t.open[k], c)
	}
}

func (t *Table) closeLocked(c *Change) {
	for _, k := range c.keys {
		if t.open[k] = slices.DeleteFunc(t.open[k], func(other *Change) bool { return other == c }); len(t.open[k]) == 0 {
			delete(t.open, k)
		}
	}
}

// anyKey is no inode's and no name's.
const anyKey key = 0

// appendUnfinished adds the recalls of a key that have not reached a stage. Table.mu is held.
func (c *Change) appendUnfinished(to []*recall, k key, s stage, now time.Time) []*recall {
	before := len(to)
	for _, r := range c.recalls {
		if (k == anyKey || r.key == k) && r.stage < s && now.Before(r.deadline) && !slices.Contains(to[:before], r) {
			to = append(to, r)
		}
	}
	return to
}

// takeLocked ends the callbacks that a notice breaks, and returns who must be told.
func (t *Table) takeLocked(k key, n *wire.Notice, by ids.Session) (told []*holder) {
	broken := onAny
	if n.Access {
		broken |= onAccess
	}
	if n.Content {
		broken |= onContent
	}
	if n.Resized {
		broken |= onResize
	}
	t.editLocked(k, func(e entry) entry {
		h := t.seats[e.seat()]
		if h != nil && h.session == by {
			return e
		}
		if _, blind := t.blind[h]; h != nil && (!blind || !h.concerns(n.Volume)) && e&broken != 0 {
			told = append(told, h)
		}
		if h == nil || k&nameBit != 0 {
			return 0
		}
		return e &^ broken
	})
	for h := range t.blind {
		if h.session != by && h.concerns(n.Volume) {
			told = append(told, h)
		}
	}
	return told
}

// Finish waits, once a change is applied, until its caller may be answered or ctx ends.
func (t *Table) Finish(ctx context.Context, c *Change) {
	for waiting := c.recalls; ; {
		await(ctx, waiting, settled)
		t.mu.Lock()
		if waiting, c.late = c.late, nil; len(waiting) == 0 {
			t.closeLocked(c)
			t.mu.Unlock()
			return
		}
		t.mu.Unlock()
	}
}

// recentSize bounds each half of recent. An answer that takes longer than so many changes gets no callback.
const recentSize = 16 << 10

// recent has the last change of each key that has changed after floor.
type recent struct {
	newer, older map[key]lastChange
	floor        ids.Txid
	// olderUntil is the last txid in older, and newerUntil that in newer.
	olderUntil, newerUntil ids.Txid
}

// lastChange has the last txids that changed a key at all, its content and its access.
type lastChange struct {
	any, content, access ids.Txid
	// by made the last, and other is the last that any other session made.
	by    ids.Session
	other ids.Txid
}

// unknownTo is the last change that a session did not make itself. It keeps its own in order.
func (l lastChange) unknownTo(session ids.Session) ids.Txid {
	if l.by == session {
		return l.other
	}
	return l.any
}

func (r *recent) get(k key) lastChange {
	if last, ok := r.newer[k]; ok {
		return last
	}
	return r.older[k]
}

func (r *recent) add(k key, txid ids.Txid, by ids.Session, n *wire.Notice) {
	last := r.get(k)
	last.other, last.by = last.unknownTo(by), by
	if last.any = txid; n.Content {
		last.content = txid
	}
	if n.Access {
		last.access = txid
	}
	if r.newer == nil || len(r.newer) >= recentSize {
		r.newer, r.older, r.floor, r.olderUntil = map[key]lastChange{}, r.newer, max(r.floor, r.olderUntil), r.newerUntil
	}
	r.newer[k], r.newerUntil = last, txid
}
