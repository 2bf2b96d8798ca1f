package vfs

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// replay is one committing of what an earlier process had accepted.
type replay struct {
	*succession
	// writing has the files whose leases must stay until all their edits are back.
	writing map[Inode]*file
	// rode has the attributes that go with each create.
	rode map[Inode]*wire.AttrChange
}

// replay returns once every change is committed, or has failed as it would have in that process.
func (s *succession) replay(ctx context.Context) (err error) {
	r := replay{succession: s, writing: map[Inode]*file{}}
	records := s.stash.Found(keptStep, keptEdit)
	if !s.writeBehind { // the only steps are creates, and a commit outside the log needs its grant
		if r.rode, err = s.riders(); err != nil {
			return err
		}
		if err := r.feed(s.stash.Found(keptStep)); err != nil {
			return err
		}
		if err := s.changeLog.drain(ctx); err != nil {
			return err
		}
		records = s.stash.Found(keptEdit)
	}
	if err := r.feed(records); err != nil {
		return err
	}
	if err := s.awaitAll(ctx); err != nil {
		return err
	}
	for _, f := range r.writing {
		f.mu.Lock()
		if f.writers--; f.lease != nil && f.lease.grant == 0 {
			f.lease = nil // its create was lost
		}
		f.settleLocked()
		f.mu.Unlock()
		s.files.drop(f)
	}
	s.ahead.leave()
	s.cache.Empty() // it was not told which names these steps have changed
	return nil
}

// feed sends nothing until it is done, as an answer may have a directory given back.
func (r replay) feed(records []stash.Record) error {
	defer r.changeLog.pause()()
	for _, kept := range records {
		feed := r.edit
		if kept.Kind() == keptStep {
			feed = r.step
		}
		if err := feed(kept); err != nil {
			return err
		}
	}
	return nil
}

// grant returns the session's present one on an inode, or zero.
func (r replay) grant(id ids.Session, inode Inode) ids.Grant {
	if r.estate == nil || r.estate.Session != id {
		return 0
	}
	return r.estate.Leases[inode]
}

// file returns a file, locked. The first time it is given what its first change rested on.
func (r replay) file(inode Inode, size int64, policy ids.Layout, volume ids.Volume, l *lease) (f *file, first bool) {
	if f = r.writing[inode]; f != nil {
		f.mu.Lock()
		return f, false
	}
	f = r.files.hold(inode)
	f.mu.Lock()
	f.attr, f.lease, r.writing[inode] = &wire.Attr{Inode: uint64(inode), Mode: modeRegular, Size: size, Volume: uint64(volume)}, l, f
	if f.writers++; policy != (ids.Layout{}) {
		f.attr.Policy = wire.NewLayout(policy)
	}
	return f, true
}

func (r replay) step(kept stash.Record) error {
	head := stash.Head[stepRecord](kept)
	s, one := r.session(head.Session), &step{fence: &head.Fence, user: head.User.uid(), cargo: cargo{records: []stash.Record{kept}}}
	for method, a := range acts {
		if a == head.Deed.Act {
			one.method, one.request = method, wire.Ops[method].NewRequest().(stepRequest)
		}
	}
	if err := proto.Unmarshal(kept.Tail(), one.request); err != nil {
		return err
	}
	if r.writeBehind { // otherwise a later create may have set the directory's time already
		one.time = wireTime(head.Time)
	}
	if create, ok := one.request.(*wire.CreateRequest); ok && create.Lease {
		create.Change = r.rode[Inode(create.Inode)]
		l := &lease{session: s, confirmed: uptime.Now()}
		f, _ := r.file(Inode(create.Inode), 0, head.Policy, head.Volume, l)
		f.mu.Unlock()
		one.apply = func(changed *wire.Changed) {
			f.mu.Lock()
			defer f.mu.Unlock()
			l.grant = ids.Grant(changed.Grant)
		}
	}
	r.submitEarlier(nil)
	a, none := &r.ahead, func(inode Inode) bool { return inode == 0 }
	a.mu.Lock()
	defer a.mu.Unlock()
	own := func(dir Inode) *owned {
		if a.owned[dir] == nil {
			a.owned[dir] = &owned{inode: dir, session: s, grant: r.grant(head.Session, dir)}
		}
		return a.owned[dir]
	}
	for _, dir := range slices.DeleteFunc(head.Under[:], none) {
		one.under = append(one.under, own(dir))
	}
	if create, ok := one.request.(*wire.CreateRequest); ok && create.Mode&modeType == modeDir {
		own(Inode(create.Inode))
	}
	one.pin = a.pinLocked(nil, nil)
	one.pin.inodes = slices.DeleteFunc(head.Shows[:], none)
	r.changeLog.add(s, one)
	return nil
}

func (r replay) edit(kept stash.Record) error {
	e := stash.Head[edit](kept)
	s := r.session(e.Session)
	var l *lease
	if !e.Loose {
		l = &lease{session: s, grant: cmp.Or(e.Grant, r.grant(e.Session, e.Inode)), confirmed: uptime.Now()}
	}
	f, first := r.file(e.Inode, e.Size, e.Policy, e.Volume, l)
	defer f.mu.Unlock()
	switch {
	case e.Loose:
		if f.loose == nil {
			f.loose = &loose{through: &Handle{file: f, session: s, fence: e.Fence, write: true}, timer: time.NewTimer(looseFor)}
		}
		f.loose.bytes, f.loose.written = append(f.loose.bytes, kept.Tail()...), wireTime(e.Time)
		f.loose.dropSetid = f.loose.dropSetid || e.DropSetid
		f.loose.cargo = cargo{e.Inode, append(f.loose.cargo.records, kept)}
		return nil
	case f.loose != nil: // this is that append, given its place
		f.loose.cargo.delivered()
		f.loose, f.lease = nil, l
	case !first && f.lease == nil: // an earlier edit has just failed, and that has been kept
		kept.Free()
		return nil
	}
	b := f.dirtyLocked()
	b.cargo = cargo{e.Inode, append(b.cargo.records, kept)}
	if e.Deed.Act != actSetAttr {
		f.applyLocked(b, e, kept.Tail())
		return nil
	}
	set, err := keptChange(kept)
	if err == nil {
		b.ride(set)
	}
	return err
}

func keptChange(kept stash.Record) (*wire.AttrChange, error) {
	set := new(wire.AttrChange)
	err := proto.Unmarshal(kept.Tail(), set)
	set.Ctime = wireTime(stash.Head[edit](kept).Time)
	return set, err
}

// riders returns the attributes that were set on each new file.
func (s *succession) riders() (map[Inode]*wire.AttrChange, error) {
	rode := map[Inode]*wire.AttrChange{}
	for _, kept := range s.stash.Found(keptEdit) {
		if e := stash.Head[edit](kept); e.Deed.Act == actSetAttr {
			set, err := keptChange(kept)
			if err != nil {
				return nil, err
			}
			rode[e.Inode] = overlay(rode[e.Inode], set)
		}
	}
	return rode, nil
}
