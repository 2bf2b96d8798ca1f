package callbacks

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// AwaitCheckIns returns once the holders of the last epoch have been heard, or their terms
// have run out. Until then no file may be shown or changed. It reports false if ctx ends first.
func (t *Table) AwaitCheckIns(ctx context.Context) bool {
	if !t.checkedIn.Load() && await(ctx, t.checkIns, dropped) {
		t.checkedIn.Store(true)
	}
	return t.checkedIn.Load()
}

// Answer is what a call is about to tell its caller.
type Answer struct {
	// Holder is zero if the caller wants no callbacks.
	Holder ids.Holder
	// Txid is the state that the answer describes.
	Txid   ids.Txid
	Sights []wire.Sight
	// Replayed means that the answer is an earlier run's, so that Txid says nothing.
	Replayed bool
	// Read means that the call has changed nothing, and can be made again.
	Read bool
}

// Show gives an answer its callbacks, and waits until the changes that it reveals may be
// seen, or ctx ends. It reports whether the answer has an old value that the caller's
// kernel could keep for good, so that it is better read again. A read that shows a
// directory which another session has had must be: that directory is returned.
func (t *Table) Show(ctx context.Context, a Answer) (outdated bool, foreign ids.Inode) {
	var hiding []*recall
	s, wait := showing{Table: t, Answer: a, now: time.Now()}, dropped
	t.mu.Lock()
	if a.Replayed { // its first run may still be waiting, or its recalls were a deposed NameNode's
		for _, changes := range t.open {
			for _, c := range changes {
				hiding = append(hiding, c.recalls...)
			}
		}
		wait = settled
	} else {
		if s.holder = t.byID[a.Holder]; s.holder != nil {
			s.session = s.holder.session
		}
		if foreign = s.firstForeign(); foreign != 0 && a.Read {
			t.mu.Unlock()
			return true, foreign
		}
		if foreign != 0 || a.Txid < t.recent.floor {
			s.holder = nil
		}
		for _, sight := range a.Sights {
			s.show(sight)
		}
		if hiding = s.hiding; s.holder != nil {
			t.makeRoomLocked(s.holder)
		}
	}
	t.mu.Unlock()
	await(ctx, hiding, wait)
	return s.outdated, 0
}

// showing is one run of Show. Table.mu is held.
type showing struct {
	*Table
	Answer
	now     time.Time
	holder  *holder
	session ids.Session
	// namesIn is the last directory in which the holder was given a name.
	namesIn  uint64
	hiding   []*recall
	outdated bool
}

func (s *showing) show(sight wire.Sight) {
	named := len(sight.Names) > 0 && sight.Attr != nil && s.holder != nil
	for _, name := range sight.Names {
		k := s.nameKey(name.Dir, name.Name)
		s.hide(k, anyKey)
		if named = named && !followsSnapshots(name, sight.Attr) && s.recent.get(k).unknownTo(s.session) <= s.Txid; named {
			s.giveLocked(s.holder, k, onAny)
			if name.Dir != s.namesIn {
				s.namesIn = name.Dir
				s.giveLocked(s.holder, key(name.Dir), onNames)
			}
		}
	}
	if named {
		sight.Attr.NameCallback = true
	}
	k, showsNames := key(sight.Attr.GetInode()), false
	switch {
	case k == 0 || ids.Inode(k).IsGallery():
		return
	case sight.Attr.Mode&syscall.S_IFMT == syscall.S_IFDIR && !sight.Listed:
		// A kernel asks for these while it has the directory locked, and cannot drop a
		// name meanwhile. They show no name, so they wait only for their own copies.
		s.hide(k, k)
		// But a cache takes a directory with no entries for a listing.
		showsNames = sight.Attr.Entries == 0 && len(s.appendHiding(nil, k, anyKey)) > 0
	default:
		s.hide(k, anyKey)
	}
	if s.holder != nil {
		sight.Attr.Callback = s.giveInode(k) && !showsNames
	}
}

// followsSnapshots reports whether a name can come or go with a snapshot, which recalls nothing.
func followsSnapshots(name wire.Name, to *wire.Attr) bool {
	return ids.Inode(name.Dir).IsGallery() || string(name.Name) == wire.GalleryName && (to.Inode == 0 || ids.Inode(to.Inode).IsGallery())
}

// hide makes the answer wait for the recalls, of one key or of any, by which k has changed.
func (s *showing) hide(k, of key) { s.hiding = s.appendHiding(s.hiding, k, of) }

func (s *showing) appendHiding(to []*recall, k, of key) []*recall {
	for _, c := range s.open[k] {
		if c.txid <= s.Txid {
			to = c.appendUnfinished(to, of, dropped, s.now)
		}
	}
	return to
}

func (s *showing) giveInode(k key) bool {
	last := s.recent.get(k)
	if last.unknownTo(s.session) <= s.Txid {
		s.giveLocked(s.holder, k, onAny|onAccess|onContent|onResize)
		return true
	}
	s.giveLocked(s.holder, k, onAccess|onContent|onResize)
	// The answer is good for this call alone. But pages and owners stay in a kernel until
	// it is told, so the change that has overtaken them recalls them too.
	txid := max(last.content, last.access)
	if txid <= s.Txid {
		return false
	}
	n := &wire.Notice{Inode: uint64(k), Content: last.content > s.Txid, Resized: last.content > s.Txid, Access: last.access > s.Txid}
	i := slices.IndexFunc(s.open[k], func(c *Change) bool { return c.txid == txid })
	if i >= 0 && s.open[k][i].by == s.holder.session {
		return false
	}
	if r := s.queueLocked(s.holder, txid, k, n, s.now); i < 0 {
		s.outdated = true
	} else if r != nil {
		s.open[k][i].late = append(s.open[k][i].late, r)
	}
	return false
}
