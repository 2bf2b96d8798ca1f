package callbacks

import (
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// contestedFor is how long a directory that two sessions have used is given to neither.
const contestedFor = 10 * time.Second

// ownership is who has a directory exclusively, or what stands in the way of that. While one
// session has it, no other has a callback on it or on a name in it that it could still trust,
// unless it is readable.
type ownership struct {
	// session is zero once the directory has been given back by last, in the record released.
	session, last ids.Session
	grant         ids.Txid
	released      ids.Txid
	releasedAt    time.Time
	// notBefore is when it may next be given. asked means that others have been told to drop its names.
	notBefore time.Time
	asked     bool
	// readable means that others may read the directory though the session still has it.
	readable bool
}

var _ state.Owners = (*Table)(nil)

func (t *Table) ownershipLocked(dir ids.Inode) *ownership {
	if t.owners[dir] == nil {
		t.owners[dir] = new(ownership)
	}
	return t.owners[dir]
}

// Owner implements state.Owners.
func (t *Table) Owner(dir ids.Inode) ids.Session {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o := t.owners[dir]; o != nil {
		return o.session
	}
	return 0
}

// Own implements state.Owners. Nobody waits for the others to drop the directory's names:
// it is given only at a later call, once their kernels' copies have run out.
func (t *Table) Own(dir ids.Inode, volume ids.Volume, session ids.Session, txid ids.Txid) (given, alone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o, now := t.ownershipLocked(dir), time.Now()
	if now.Before(o.notBefore) {
		return false, false
	}
	for h := range t.blind {
		if h.session != session && now.Before(h.blind) && h.volumes.Reach(volume) {
			return false, false
		}
	}
	var told []*holder
	alone = true
	t.editLocked(key(dir), func(e entry) entry {
		h := t.seats[e.seat()]
		if h == nil || h.session == session {
			return e
		}
		if alone = alone && h.resting; e&onNames != 0 {
			told = append(told, h)
		}
		return e &^ onNames
	})
	for _, h := range told {
		if t.queueLocked(h, txid, key(dir), &wire.Notice{Inode: uint64(dir), Names: true}, now) != nil && h.expires.After(o.notBefore) {
			o.notBefore = h.expires
		}
	}
	if now.Before(o.notBefore) {
		if o.asked { // they have come back for more
			o.notBefore = now.Add(contestedFor)
		}
		o.asked = true
		return false, false
	}
	o.session, o.grant, o.asked, o.readable = session, txid, false, false
	return true, alone
}

// OwnNew implements state.Owners. It also serves for what an earlier epoch gave.
func (t *Table) OwnNew(dir ids.Inode, session ids.Session, txid ids.Txid) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.owners[dir] = &ownership{session: session, grant: txid}
}

// Contest notes that another session wants a directory, and returns the txid that gave it away.
func (t *Table) Contest(dir ids.Inode) ids.Txid {
	t.mu.Lock()
	defer t.mu.Unlock()
	o := t.ownershipLocked(dir)
	o.notBefore = time.Now().Add(contestedFor)
	return o.grant
}

// OpenToReaders lets others read a directory whose owner has gone silent, and reports whether
// that is so. The owner is told before it can decide anything more.
func (t *Table) OpenToReaders(dir ids.Inode, owner ids.Session) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	o, h, now := t.owners[dir], t.holders[owner], time.Now()
	if o == nil || o.session != owner || o.readable || h == nil || now.Before(h.expires) {
		return false
	}
	t.queueLocked(h, o.grant, key(dir), &wire.Notice{Inode: uint64(dir)}, now)
	o.readable = true
	return true
}

// Released says that an inode has no lease in the applied state with this txid.
func (t *Table) Released(inode ids.Inode, txid ids.Txid) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if o := t.owners[inode]; o != nil && o.session != 0 && txid >= o.grant {
		o.last, o.session, o.released, o.releasedAt = o.session, 0, txid, time.Now()
	}
}

// over reports whether nothing is left to remember, not even for a read that is under way.
func (o *ownership) over(now time.Time) bool {
	return o.session == 0 && now.Sub(o.notBefore) > contestedFor && now.Sub(o.releasedAt) > contestedFor
}

// Owned lists the directories that sessions have.
func (t *Table) Owned() (dirs []ids.Inode) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for dir, o := range t.owners {
		if o.session != 0 {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// foreign reports whether the answer may lack changes that another session has made in a directory.
func (s *showing) foreign(dir uint64) bool {
	o := s.owners[ids.Inode(dir)]
	return o != nil && (o.session != 0 && o.session != s.session && !o.readable || o.released > s.Txid && o.last != s.session)
}

// firstForeign returns such a directory among those that the answer shows, or zero.
func (s *showing) firstForeign() ids.Inode {
	for _, sight := range s.Sights {
		if len(s.owners) == 0 {
			break
		}
		if s.foreign(sight.Attr.GetInode()) {
			return ids.Inode(sight.Attr.Inode)
		}
		for _, name := range sight.Names {
			if s.foreign(name.Dir) {
				return ids.Inode(name.Dir)
			}
		}
	}
	return 0
}
