// Package callbacks keeps the NameNode's undertakings to tell sessions before what they
// have cached changes.
//
// A callback is on one inode or on one name, present or absent. It comes with an answer,
// is not journaled, and ends with its first recall. A session may trust its callbacks only
// during its term, which each poll renews. The invariants:
//
//  1. No answer shows a change until every other holder has dropped its copy, or the
//     term in which it had that copy has run out.
//  2. A callback is given only on a value that no record, applied or in flight, has changed.
//  3. A term is renewed only by a reply that carries every recall so far, and only while
//     the journal says that the session's cache is live for a whole term.
//  4. A holder whose callbacks are not known, as after a failover, is told of every
//     change until what it had from them has run out.
//
// Time is the plain clock's: a wait that is too long is safe. Table.mu comes after the
// pipeline's lock and after holder.journaling, and is never held across a wait.
package callbacks

import (
	"cmp"
	"hash/maphash"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// MaxCallbacks bounds the table, at 20 to 60 bytes each: 600 MiB. When it is full, the holder
	// that has had its callbacks longest loses them all.
	MaxCallbacks = 10 << 20
	// maxEach is well above what one client caches. Those that a client has dropped unasked count too.
	maxEach = 1 << 20
	// maxQueued recalls are kept for a holder whose term has run out. Then it loses all its callbacks.
	maxQueued = 4 << 10
	// term allows for a holder whose clock is slower by a tenth.
	term = wire.CallbackTerm + wire.CallbackTerm/10
)

// key is an inode's number, or a hash of a directory and a name with the top bit set.
type key uint64

const nameBit key = 1 << 63

// entry is a holder's seat and, in its low bits, what it is to be told of a key. An
// inode's entry stays with no bit set, to show that the holder may have it open.
type entry uint32

const (
	onAny entry = 1 << iota
	// onAccess outlasts other recalls, as a kernel uses its copy of an owner without asking.
	onAccess
	// onContent and onResize do too, as it uses its pages and its copy of a size in the same way.
	onContent
	onResize
	// onNames says that the holder may have names in the directory.
	onNames
	entryBits = iota
)

// seat numbers one set of a holder's callbacks. An entry of a seat that is gone is garbage.
type seat uint32

func (e entry) seat() seat { return seat(e >> entryBits) }

type holder struct {
	session ids.Session
	id      ids.Holder
	seat    seat
	// keys has all that its seat has had an entry on.
	keys []key
	// expires is when its term runs out; while it dozes, that is put off. Until blind it is told of every change.
	expires, blind time.Time
	// known means that it has an entry on every file that it may have open.
	known           bool
	barred, resting bool
	// volumes is all that it can have had callbacks in.
	volumes credentials.Volumes
	// checkIn is awaited from a holder that the last epoch left live.
	checkIn *recall

	lastPoll, heard, lastRecall uint64
	queue                       []*recall
	wake                        chan struct{}

	// journaling holds a token while the session's state.Cache is written, and guards the rest.
	journaling chan struct{}
	journaled  state.Cache
	// countedDown means that the journal may promise less than a whole term.
	countedDown bool
}

// Journal commits, in one record, what later epochs must assume of those of some sessions that have not ended.
type Journal func(...state.CacheNote) error

// Table is one epoch's callbacks. It is safe for concurrent use.
type Table struct {
	history *History
	journal Journal
	seed    maphash.Seed
	limit   int
	// checkIns never changes. checkedIn spares looking at it once all are over.
	checkIns  []*recall
	checkedIn atomic.Bool

	mu       sync.Mutex
	holders  map[ids.Session]*holder
	byID     map[ids.Holder]*holder
	seats    map[seat]*holder
	lastSeat seat
	blind    map[*holder]struct{}
	// A key's first entry is in first, and any others are in rest.
	first map[key]entry
	rest  map[key][]entry
	// count is the length of the holders' keys. garbage has those of seats that are gone.
	count   int
	garbage [][]key
	recent  recent
	// open has the changes that some holder has yet to finish with, by the keys that they changed.
	open     map[key][]*Change
	catchUps []*Change
	owners   map[ids.Inode]*ownership
}

// New returns the table of an epoch that begins after txid, with these sessions.
func New(txid ids.Txid, history *History, sessions []*state.Session, journal Journal) *Table {
	t := &Table{
		history: history, journal: journal, seed: maphash.MakeSeed(), limit: MaxCallbacks, recent: recent{floor: txid},
		holders: map[ids.Session]*holder{}, byID: map[ids.Holder]*holder{}, seats: map[seat]*holder{}, blind: map[*holder]struct{}{},
		first: map[key]entry{}, rest: map[key][]entry{}, open: map[key][]*Change{}, owners: map[ids.Inode]*ownership{},
	}
	for _, s := range sessions {
		if s.Cache == state.Cache_LIVE && !s.Ended {
			h := t.holderLocked(ids.Session(s.Id))
			// The last active may have renewed terms for a tenth of a second after it was deposed.
			left := cmp.Or(time.Duration(s.TermLeftMs)*time.Millisecond, term+wire.CallbackTerm/10)
			h.journaled, h.countedDown, h.expires = s.Cache, s.TermLeftMs != 0, time.Now().Add(left)
			h.checkIn = newRecall(h.expires)
			t.checkIns = append(t.checkIns, h.checkIn)
		}
	}
	return t
}

func (t *Table) nameKey(dir uint64, name []byte) key {
	return key(maphash.Bytes(t.seed, name)^maphash.Comparable(t.seed, dir)) | nameBit
}

func (t *Table) keyOf(n *wire.Notice) key {
	if len(n.Name) > 0 {
		return t.nameKey(n.Inode, n.Name)
	}
	return key(n.Inode)
}

func (t *Table) holderLocked(session ids.Session) *holder {
	h := t.holders[session]
	if h == nil {
		h = &holder{session: session, wake: make(chan struct{}), journaling: make(chan struct{}, 1)}
		t.holders[session] = h
		t.seatLocked(h)
	}
	return h
}

func (t *Table) seatLocked(h *holder) {
	t.lastSeat++
	h.id, h.seat = ids.Holder(rand.Uint64()|1), t.lastSeat
	t.byID[h.id], t.seats[h.seat] = h, h
}

func (t *Table) unseatLocked(h *holder) {
	delete(t.byID, h.id)
	delete(t.seats, h.seat)
	t.count, t.garbage = t.count-len(h.keys), append(t.garbage, h.keys)
	h.keys, h.known = nil, false
}

// resetLocked ends all of a holder's callbacks. Its next poll tells it so.
func (t *Table) resetLocked(h *holder) {
	t.unseatLocked(h)
	t.seatLocked(h)
	h.rouseLocked(time.Now())
	h.blind, t.blind[h] = h.expires, struct{}{}
	h.wakeLocked()
}

func (h *holder) wakeLocked() {
	close(h.wake)
	h.wake = make(chan struct{})
}

// editLocked replaces each of a key's entries, and drops those for which edit gives zero.
func (t *Table) editLocked(k key, edit func(entry) entry) {
	first, found := t.first[k]
	if !found {
		return
	}
	rest := t.rest[k]
	kept := rest[:0]
	for _, e := range rest {
		if e = edit(e); e != 0 {
			kept = append(kept, e)
		}
	}
	if first = edit(first); first == 0 && len(kept) > 0 {
		first, kept = kept[len(kept)-1], kept[:len(kept)-1]
	}
	if t.first[k] = first; first == 0 {
		delete(t.first, k)
	}
	if len(kept) > 0 {
		t.rest[k] = kept
	} else if len(rest) > 0 {
		delete(t.rest, k)
	}
}

func (t *Table) giveLocked(h *holder, k key, bits entry) {
	found := false
	t.editLocked(k, func(e entry) entry {
		if e.seat() == h.seat {
			found, e = true, e|bits
		}
		return e
	})
	if found {
		return
	}
	if e := entry(h.seat)<<entryBits | bits; t.first[k] == 0 {
		t.first[k] = e
	} else {
		t.rest[k] = append(t.rest[k], e)
	}
	h.keys, t.count = append(h.keys, k), t.count+1
	t.collectLocked(2) // so garbage goes faster than entries come
}

// makeRoomLocked keeps the table within its bounds after h was given callbacks.
func (t *Table) makeRoomLocked(h *holder) {
	if len(h.keys) > maxEach {
		t.resetLocked(h)
	}
	for t.count > t.limit {
		var oldest *holder
		for _, other := range t.holders {
			if len(other.keys) > 0 && (oldest == nil || other.seat < oldest.seat) {
				oldest = other
			}
		}
		t.resetLocked(oldest)
	}
}

// collectLocked removes the garbage of some keys, and reports whether there is more.
func (t *Table) collectLocked(keys int) bool {
	for ; keys > 0 && len(t.garbage) > 0; keys-- {
		if len(t.garbage[0]) == 0 {
			t.garbage = slices.Delete(t.garbage, 0, 1)
			continue
		}
		t.editLocked(t.garbage[0][0], func(e entry) entry {
			if t.seats[e.seat()] == nil {
				return 0
			}
			return e
		})
		t.garbage[0] = t.garbage[0][1:]
	}
	return len(t.garbage) > 0
}

// Count is how many callbacks count towards MaxCallbacks.
func (t *Table) Count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.count
}

// MayHaveOpen reports whether a session that is silent may have an inode open.
func (t *Table) MayHaveOpen(session ids.Session, inode ids.Inode) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holders[session]
	if h == nil || !h.known {
		return true
	}
	ours := func(e entry) bool { return e.seat() == h.seat }
	return ours(t.first[key(inode)]) || slices.ContainsFunc(t.rest[key(inode)], ours)
}
