package vfs

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// A client that finds a session in its stash goes on with it, in these steps. Each leaves the
// stash true, so the process may die in any of them.
//
//  1. The NameNode stops the calls that were under way, and says which succeeded.
//  2. Handles, locks and losses are put back.
//  3. What was not committed goes through the ordinary buffers and log, under the old grants: see replay.go.
//  4. The leases and orphans that are no longer needed are given back.

// fetchesAtOnce is how many open files are asked about at a time.
const fetchesAtOnce = 16

// Inherited is an open file or directory of an earlier process. It has one of Handle and Dir,
// or else is an inode under Client.Keep, which Release ends.
type Inherited struct {
	Open
	Handle  *Handle
	Dir     *Dir
	Release func()
}

// TakeInherited returns what earlier processes had open, once. Release each.
func (c *Client) TakeInherited() (all []Inherited) {
	all, c.inherited = c.inherited, nil
	return all
}

// Session is the number of the present session.
func (c *Client) Session() ids.Session {
	c.reserving.Lock()
	defer c.reserving.Unlock()
	return c.reservedIn
}

// CheckResume says why this process could not go on with a session, if so. It changes nothing.
func CheckResume(ctx context.Context, env daemon.Env, id ids.Session) error {
	nameNodes := nameservice.Connect(env.Config, env.Network)
	defer nameNodes.Close()
	_, err := wire.Resume.Call(ctx, nameNodes, &wire.ResumeRequest{Session: uint64(id)})
	return err
}

// succession is one going on from an earlier process.
type succession struct {
	*Client
	began uptime.Time
	// estate is nil if the session has ended.
	estate *session.Estate
	// held has the inodes that must not be freed before their handles and requests are back.
	held, made []*file
	known      map[ids.Session]*session.Session
}

// succeed takes the first step. It returns nil if there was no earlier process.
func (c *Client) succeed(ctx context.Context) (_ *succession, err error) {
	found := c.stash.Found(keptSession)
	if len(found) == 0 {
		return nil, nil
	}
	for _, r := range found {
		c.keptSession.Replace(r)
	}
	last, calls := stash.Head[sessionRecord](c.keptSession), c.stash.Found(keptCall)
	var asked []uint64
	for _, r := range calls {
		if call := stash.Head[callRecord](r); call.Session == last.ID {
			asked = append(asked, call.Sequence)
		}
	}
	s := &succession{Client: c, began: uptime.Now(), known: map[ids.Session]*session.Session{}}
	c.reserve(last.ID, last.Reserved+1) // so that the NameNode can tell which process is the latest
	if s.estate, err = session.Resume(ctx, c.nameNodes, last.ID, last.Reserved+1, asked); err != nil {
		return nil, err
	}
	s.inheritDeeds()
	if err := s.resolve(calls); err != nil {
		return nil, err
	}
	for _, r := range c.stash.Found(keptHandle) {
		s.held = append(s.held, c.files.hold(stash.Head[handleRecord](r).Inode))
	}
	for _, r := range c.stash.Found(keptKeep) {
		inode := stash.Head[keepRecord](r).Inode
		c.inherited = append(c.inherited, Inherited{Open: Open{Inode: inode}, Release: c.keep(inode, r)})
	}
	c.resuming.Store(true)
	return s, nil
}

func (s *succession) inheritDeeds() {
	found := s.stash.Found(keptDeed)
	tooOld := max(len(found)-maxInherited, 0)
	cargo{records: found[:tooOld]}.delivered()
	for _, r := range found[tooOld:] {
		s.inherit(stash.Head[deed](r), r)
	}
	// A change is kept just before its deed, so the last of each file and the last step may lack one.
	last := map[Inode]deed{}
	for _, r := range s.stash.Found(keptEdit) {
		if e := stash.Head[edit](r); e.Deed.Request != 0 {
			last[e.Inode] = e.Deed
		}
	}
	for _, r := range s.stash.Found(keptStep) {
		last[0] = stash.Head[stepRecord](r).Deed
	}
	for _, d := range last {
		s.addDeed(d)
	}
}

func (s *succession) addDeed(d deed) {
	if d.Request != 0 && !slices.ContainsFunc(s.deeds.inherited[d.Request], func(known deed) bool { return known.Act == d.Act }) {
		s.inherit(d, stash.Put(s.stash, keptDeed, d, nil))
	}
}

func (s *succession) inherit(d deed, r stash.Record) {
	ds := &s.deeds
	ds.inherited[d.Request], ds.kept[d.Request] = append(ds.inherited[d.Request], d), append(ds.kept[d.Request], r)
}

// resolve takes in the outcomes of the calls that were in doubt.
func (s *succession) resolve(calls []stash.Record) error {
	committed, steps := map[Inode]uint64{}, map[uint64]bool{}
	for _, r := range calls {
		call := stash.Head[callRecord](r)
		if s.estate == nil || call.Session != s.estate.Session {
			call.Deed.InDoubt = true
			s.addDeed(call.Deed)
			continue
		}
		encoded, succeeded := s.estate.Succeeded[call.Sequence]
		if !succeeded {
			continue
		}
		reply := proto.Message(new(wire.Changed))
		if call.Deed.Act == actClone {
			reply = new(wire.CloneReply)
		}
		if err := proto.Unmarshal(encoded, reply); err != nil {
			return err
		}
		if s.addDeed(call.Deed.with(reply)); call.File != 0 {
			committed[call.File] = max(committed[call.File], call.Until)
		} else {
			steps[call.Until] = true
		}
	}
	for _, r := range s.stash.Found(keptEdit, keptStep) {
		if steps[r.Serial()] || r.Kind() == keptEdit && r.Serial() <= committed[stash.Head[edit](r).Inode] {
			r.Free()
		}
	}
	cargo{records: calls}.delivered()
	s.holdMade()
	return nil
}

// holdMade keeps the inodes that requests have made, until those have had time to open them.
func (s *succession) holdMade() {
	for _, d := range slices.Concat(slices.Collect(maps.Values(s.deeds.inherited))...) {
		if d.Act == actCreate && !d.InDoubt {
			s.made = append(s.made, s.files.hold(Inode(d.Value)))
		}
	}
}

// dropMade ends holdMade.
func (s *succession) dropMade() {
	time.AfterFunc(answeredBy, func() {
		for _, f := range s.made {
			s.files.drop(f)
		}
	})
}

// session returns the present session, or a stand-in for one that has ended.
func (s *succession) session(id ids.Session) *session.Session {
	if s.known[id] == nil {
		s.known[id] = session.Ended(id)
	}
	return s.known[id]
}

// finish takes the other steps.
func (s *succession) finish(ctx context.Context) error {
	current, err := s.sessions.Current(ctx)
	if err != nil {
		return err
	}
	if s.known[current.ID()] = current; s.listener != nil && s.estate != nil {
		s.listener.Succeed(s.estate.Holder, s.began)
	}
	s.restoreLosses()
	released := s.restoreLocks(s.restoreHandles())
	if err := s.replay(ctx); err != nil {
		return err
	}
	if s.estate != nil {
		s.giveBack(s.session(s.estate.Session))
	}
	s.resuming.Store(false)
	if err := s.fetchOpen(ctx); err != nil {
		return err
	}
	// The kernel may be about to send a release again, and a lock that goes with it is waited for.
	closed := time.Now().Add(releaseLag/5 - releaseLag)
	for _, open := range s.inherited {
		if open.Handle != nil {
			open.Handle.flushed.Store(&closed)
		}
	}
	for _, h := range released {
		h.Release()
	}
	for _, f := range s.held {
		s.files.drop(f)
	}
	s.dropMade()
	return nil
}

func (s *succession) restoreLosses() {
	for _, r := range s.stash.Found(keptLoss) {
		loss, cause := stash.Head[lossRecord](r), decodeError(r.Tail())
		if loss.List < logFenced {
			s.losses()[loss.List].add(loss.Inode, cause)
			r.Free()
			continue
		}
		l := &s.changeLog
		l.mu.Lock()
		if loss.List == logOwed && l.fencedLocked() { // the call that was to report it is made again
			r.Free()
		} else if l.kept.Replace(r); loss.List == logOwed {
			l.failure, l.owed, l.reported = cause, true, s.began.Add(-LossEcho)
		} else {
			l.failure, l.owed, l.reported = cause, true, 0
		}
		l.mu.Unlock()
	}
}

func (s *succession) restoreHandle(r handleRecord) *Handle {
	f := s.files.hold(r.Inode)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.attr == nil { // any that the NameNode gives is newer
		f.attr = &wire.Attr{Inode: uint64(r.Inode), Mode: modeRegular}
	}
	h := f.newHandleLocked(s.life, session.Vouched{Session: s.session(r.Session), At: r.Fence}, r.Write)
	h.open, h.opener, h.user = r.Open, r.Opener, r.User.uid()
	if h.write {
		f.writer = h.user
	}
	return h
}

func (s *succession) restoreHandles() map[uint64]*Handle {
	handles, dirs := map[uint64]*Handle{}, map[uint64]*Dir{}
	for _, r := range s.stash.Found(keptHandle) {
		kept := stash.Head[handleRecord](r)
		if kept.IsDir {
			d := s.OpenDir(kept.Inode)
			d.number, d.kept, dirs[kept.Number] = kept.Number, r, d
			s.inherited = append(s.inherited, Inherited{Open: kept.Open, Dir: d})
			continue
		}
		h := handles[kept.Number]
		if h == nil {
			h = s.restoreHandle(kept)
			handles[kept.Number], s.inherited = h, append(s.inherited, Inherited{Open: kept.Open, Handle: h})
		}
		h.err = decodeError(r.Tail())
		h.kept.Replace(r)
	}
	for _, r := range s.stash.Found(keptListing) {
		d := dirs[stash.Head[listingRecord](r).Number]
		d.listing.Replace(r)
		d.given = nil
		for name := range bytes.FieldsFuncSeq(r.Tail(), func(r rune) bool { return r == 0 }) {
			d.given = append(d.given, cache.Entry{Name: string(name)})
		}
	}
	return handles
}

// restoreLocks returns stand-ins for the handles that were released before their locks were dropped.
func (s *succession) restoreLocks(handles map[uint64]*Handle) (released []*Handle) {
	for _, r := range s.stash.Found(keptLock) {
		l := stash.Head[lockRecord](r)
		h := handles[l.Through]
		if h == nil {
			h = s.restoreHandle(handleRecord{Open: Open{Inode: l.Inode}, Session: l.Session})
			released = append(released, h)
		}
		h.file.locks.set(locker{l.Owner, l.Flock}, &holding{
			through: h, session: s.session(l.Session), fence: l.Fence, pid: l.PID, taken: time.Unix(0, l.Taken), kept: r,
		})
	}
	return released
}

func (s *succession) giveBack(resumed *session.Session) {
	for inode, grant := range s.estate.Leases {
		inUse := false
		if f := s.files.get(inode); f != nil {
			f.mu.Lock()
			inUse = f.lease != nil && f.lease.grant == grant
			f.mu.Unlock()
		}
		if !inUse {
			s.releases.addLease(inode, &lease{session: resumed, grant: grant, recalled: true})
		}
	}
	// Those that are open are passed over there, and released when they are closed.
	for _, inode := range s.estate.Claims {
		s.releases.addOrphan(resumed, Inode(inode))
	}
}

// fetchOpen gives the open files their attributes.
func (s *succession) fetchOpen(ctx context.Context) error {
	var fetches errgroup.Group
	fetches.SetLimit(fetchesAtOnce)
	seen := map[Inode]bool{}
	for _, open := range s.inherited {
		if open.Handle != nil && !seen[open.Inode] {
			seen[open.Inode] = true
			fetches.Go(func() error { return open.Handle.file.refetch(ctx) })
		}
	}
	return fetches.Wait()
}

func (f *file) refetch(ctx context.Context) error {
	attr, err := wire.GetAttr.Call(ctx, f.client.nameNodes, &wire.InodeRequest{Inode: uint64(f.inode), Holder: f.client.cache.Ticket().Holder})
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case errors.Is(err, errs.Stale): // its create was lost, or its session ended
		f.failHandlesLocked(errs.Internal.Errorf("inode %d is gone", f.inode))
	case errors.Is(err, errs.Denied): // it has left the certificate's volumes
		f.failHandlesLocked(err)
	case err != nil:
		return err
	default:
		f.learnLocked(attr)
		f.foreign = f.attr.ContentVersion
	}
	return nil
}
