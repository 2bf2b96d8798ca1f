package vfs

import (
	"maps"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// owned is a directory that a session has exclusively.
type owned struct {
	inode   Inode
	session *session.Session
	// grant is zero until the directory's own making is committed.
	grant ids.Grant
	// alone is as in wire.Exclusive. Without it, only new names are decided here.
	alone   bool
	used    uptime.Time
	leaving bool
	private []Inode
}

// wishes says what a change that the NameNode is to decide should ask for. If that is inodes, call asked.
func (a *ahead) wishes(s *session.Session, dir Inode, creates bool) (exclusive, inodes bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	exclusive = a.client.decides && len(a.owned) < maxOwned && (a.owned[dir] == nil || !a.owned[dir].leaving) && a.client.cache.Live()
	return exclusive, exclusive && creates && a.askLocked(s)
}

// regrant decides nothing in a directory until done, since a step names the grant that it
// was decided under. It returns nil if another call is asking for the directory already.
func (a *ahead) regrant(dir Inode) (done func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.regranting[dir] {
		return nil
	}
	a.regranting[dir] = true
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.regranting, dir)
	}
}

// askLocked reports whether a call is to ask for more numbers. One asks at a time, and none
// while the NameNode might then forget the number of an inode that is yet to be made.
func (a *ahead) askLocked(s *session.Session) bool {
	if a.asking || a.numbered == s && (len(a.spare) > 1 || len(a.spare) == 1 && a.spare[0].Count >= fewInodes) {
		return false
	}
	for inode, p := range a.inodes {
		if p.unborn && len(a.firsts) == rangesInUse && uint64(inode) < a.firsts[0] {
			return false
		}
	}
	a.asking = true
	return true
}

// asked follows a call that wishes had ask for numbers.
func (a *ahead) asked() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asking = false
}

// take keeps what the answer to a call that was sent at a time has given.
func (a *ahead) take(s *session.Session, sent uptime.Time, changed *wire.Changed) {
	if len(changed.GetExclusive()) == 0 && changed.GetInodes() == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if given := changed.Inodes; given != nil {
		if a.numbered != s {
			a.numbered, a.spare = s, nil
		}
		a.spare, a.firsts = append(a.spare, given), append(a.firsts[max(len(a.firsts)+1-rangesInUse, 0):], given.First)
	}
	for _, e := range changed.Exclusive {
		inode, grant := Inode(e.Lease.Inode), ids.Grant(e.Lease.Grant)
		o := a.owned[inode]
		// A later grant of it may have come and gone before this answer was taken in.
		superseded := o == nil && grant < a.lastLeft
		if o == nil || o.session != s {
			o = a.ownLocked(inode, s, sent)
		}
		if grant > o.grant {
			o.grant, o.alone = grant, e.Alone
		}
		if superseded || a.client.releases.isRecalled(inode, grant) { // a recall can overtake its lease
			a.leaveLocked(o)
		}
	}
}

func (a *ahead) ownLocked(inode Inode, s *session.Session, since uptime.Time) *owned {
	o := &owned{inode: inode, session: s, used: since}
	a.owned[inode] = o
	var check func()
	check = func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if left := a.keepsLocked(o); left > 0 && !o.leaving {
			time.AfterFunc(left, check)
		} else if a.client.life.Err() == nil {
			a.leaveLocked(o)
		}
	}
	time.AfterFunc(ownIdle, check)
	return o
}

// keepsLocked is how much longer a directory is kept, unless there is another change.
func (a *ahead) keepsLocked(o *owned) time.Duration {
	until := o.used.Add(ownIdle)
	if len(a.owned) < maxOwned/2 {
		until = max(until, min(o.used.Add(ownBusy), a.decided.Add(ownIdle)))
	}
	return -uptime.Since(until)
}

// leave gives back those of some directories that the client has, or with none named all.
func (a *ahead) leave(dirs ...Inode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if dirs == nil {
		dirs = slices.Collect(maps.Keys(a.owned))
	}
	for _, dir := range dirs {
		if o := a.owned[dir]; o != nil {
			a.leaveLocked(o)
		}
	}
}

// leaveLocked decides nothing more in a directory, and gives it back once all that another
// client could reach through it is committed.
func (a *ahead) leaveLocked(o *owned) {
	if o.leaving {
		return
	}
	o.leaving = true
	for _, inode := range o.private {
		delete(a.private, inode)
	}
	c := a.client
	c.spawn(func() {
		// Each fails only as the client ends. A failure of a change is reported to whoever syncs.
		if a.settle(c.life, o.inode) != nil || c.writeBehind && c.changeLog.drain(c.life) != nil {
			return
		}
		a.mu.Lock()
		defer a.mu.Unlock()
		if a.owned[o.inode] == o {
			delete(a.owned, o.inode)
		}
		a.lastLeft = max(a.lastLeft, o.grant)
		c.releases.addLease(o.inode, &lease{session: o.session, grant: o.grant})
	})
}

func (a *ahead) isPrivate(inode Inode) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	_, private := a.private[inode]
	return private
}

// expose follows a change that may give an inode a name in a directory which is not owned.
func (a *ahead) expose(inodes ...Inode) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, inode := range inodes {
		delete(a.private, inode)
	}
}

func (a *ahead) leases(dirs []*owned) (leases []*wire.Lease) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range dirs {
		leases = append(leases, &wire.Lease{Inode: uint64(o.inode), Grant: uint64(o.grant)})
	}
	return leases
}
