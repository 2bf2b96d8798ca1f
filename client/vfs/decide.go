package vfs

import (
	"cmp"
	"context"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// decision is a change that the client makes by itself, in directories that it has
// exclusively. It follows the NameNode's rules for the plain cases, and leaves every
// other, and every refusal, to the NameNode. The mutex of ahead is held throughout.
type decision struct {
	*ahead
	ctx     context.Context
	vouched session.Vouched
	now     *wire.Time
	user    *uint32
	// under is the directories that it changes. unfit means that it cannot be made here.
	under []*owned
	unfit bool
}

// decide runs a decision, and reports whether that was made.
func (c *Client) decide(ctx context.Context, run func(*decision)) bool {
	if !c.decides {
		return false
	}
	s, err := c.sessions.Current(ctx)
	if err != nil {
		return false
	}
	// The NameNode would give the same error.
	vouched, err := c.vouch(ctx, s)
	if err != nil || !c.changeLog.hasRoom() {
		return false
	}
	c.submitEarlier(nil)
	d := &decision{ahead: &c.ahead, ctx: ctx, vouched: vouched, now: wire.NewTime(time.Now()), user: c.nameNodes.user(ctx)}
	d.mu.Lock()
	defer d.mu.Unlock()
	// Without a term the client would not have heard that a directory was taken from it.
	if d.unfit = !c.cache.Live(); !d.unfit {
		run(d)
	}
	return !d.unfit
}

func (d *decision) require(condition bool) bool {
	d.unfit = d.unfit || !condition
	return !d.unfit
}

// inode returns a copy of an inode's attributes, to edit.
func (d *decision) inode(inode Inode) *wire.Attr {
	attr := d.client.cache.Attr(inode)
	if p := d.inodes[inode]; p != nil {
		attr = p.attr
		d.require(!p.overtaken)
	}
	if !d.require(attr.GetLinks() > 0) {
		return new(wire.Attr)
	}
	attr = attr.CloneVT()
	attr.Ctime = d.now
	return attr
}

// dir is inode for an owned directory whose names are to change.
func (d *decision) dir(inode Inode, alone bool) *wire.Attr {
	o := d.owned[inode]
	if !d.require(o != nil && !o.leaving && o.session == d.vouched.Session && d.keepsLocked(o) > 0 && (o.alone || !alone) && !d.regranting[inode]) {
		return new(wire.Attr)
	}
	attr := d.inode(inode)
	attr.Mtime, d.under = d.now, append(d.under, o)
	return attr
}

// child returns what a name leads to, or zero.
func (d *decision) child(n cache.Name) Inode {
	child, known := d.nameLocked(n)
	if !known {
		var attr *wire.Attr
		attr, known = d.client.cache.Lookup(n.Dir, n.Name)
		child = cache.ChildOf(attr)
	}
	d.require(known && wire.CheckName([]byte(n.Name)) == nil)
	return child.Inode
}

// hide notes that an inode which is private, or new, has a name in an owned directory.
func (d *decision) hide(inode Inode, dir *owned) {
	if d.client.writeBehind && len(d.private) < maxPrivate {
		d.private[inode], dir.private = struct{}{}, append(dir.private, inode)
	} else {
		delete(d.private, inode)
	}
}

func (d *decision) hidden(inode Inode) bool {
	_, private := d.private[inode]
	return private
}

// step pins a change, and returns what will tell the NameNode of it.
func (d *decision) step(method string, request stepRequest, names []cache.Name, children []cache.Child, attrs ...*wire.Attr) *step {
	d.decided = uptime.Now()
	for _, o := range d.under {
		o.used = d.decided
	}
	s := &step{method: method, request: request, time: d.now, user: d.user, fence: new(uint64(d.vouched.At)), pin: d.pinLocked(names, children, attrs...)}
	// A new file that nothing follows is harmless even if the directory has been taken meanwhile.
	if d.client.writeBehind {
		s.under = d.under
	}
	d.keepStep(s, attrs)
	return s
}

// log queues a step, for which nobody will wait.
func (d *decision) log(s *step) { d.client.changeLog.add(d.vouched.Session, s) }

func isDir(attr *wire.Attr) bool { return attr.Mode&modeType == modeDir }

// create returns the step that makes an inode, and the inode.
func (d *decision) create(r *wire.CreateRequest) (*step, *wire.Attr) {
	name := cache.Name{Dir: Inode(r.Parent), Name: string(r.Name)}
	dir := d.dir(name.Dir, false)
	// An xattr may be a default ACL.
	if !d.require(d.child(name) == 0 && dir.XattrBytes == 0 && d.numbered == d.vouched.Session && len(d.spare) > 0) {
		return nil, nil
	}
	attr := &wire.Attr{
		Inode: d.spare[0].First, Mode: r.Mode &^ (r.Umask & 0o777), Uid: r.Uid, Gid: r.Gid, Links: 1, Policy: dir.Policy, Volume: dir.Volume,
		Atime: d.now, Mtime: d.now, Ctime: d.now, Btime: d.now,
	}
	if dir.Mode&syscall.S_ISGID != 0 {
		attr.Gid = dir.Gid
	}
	switch attr.Mode & modeType {
	case modeRegular:
	case modeDir:
		d.require(len(d.owned) < maxOwned)
		attr.Links, attr.Parent, attr.Mode = 2, dir.Inode, attr.Mode|dir.Mode&syscall.S_ISGID
		dir.Links++
	case syscall.S_IFLNK:
		d.require(len(r.Target) > 0 && len(r.Target) <= wire.MaxTarget)
		attr.Target, attr.Size, attr.Mode = r.Target, int64(len(r.Target)), syscall.S_IFLNK|0o777
	default:
		d.unfit = true
	}
	if d.unfit {
		return nil, nil
	}
	if d.spare[0].First, d.spare[0].Count = attr.Inode+1, d.spare[0].Count-1; d.spare[0].Count == 0 {
		d.spare = d.spare[1:]
	}
	r.Inode, r.Born, r.WantInodes = attr.Inode, d.now, d.askLocked(d.vouched.Session)
	dir.Entries++
	if d.hide(Inode(attr.Inode), d.under[0]); isDir(attr) {
		d.ownLocked(Inode(attr.Inode), d.vouched.Session, uptime.Now()).alone = true
	}
	s := d.step(wire.Create.Name, r, []cache.Name{name}, []cache.Child{cache.ChildOf(attr)}, attr, dir)
	s.pin.asks = r.WantInodes
	return s, attr
}

// unlink takes a name from a file, or from an empty directory that is owned.
func (d *decision) unlink(dir *wire.Attr, inode Inode, directory bool) *wire.Attr {
	attr := d.inode(inode)
	dir.Entries--
	if !isDir(attr) {
		// Another name may lie where other clients look.
		d.require(!directory && (attr.Links == 1 || d.hidden(inode)))
		attr.Links--
		return attr
	}
	d.dir(inode, true)
	d.require(directory && attr.Entries == 0 && d.countsLocked(inode) && !attr.Top)
	attr.Links = 0
	dir.Links--
	return attr
}

func (d *decision) remove(r *wire.RemoveRequest) {
	name := cache.Name{Dir: Inode(r.Parent), Name: string(r.Name)}
	dir := d.dir(name.Dir, true)
	if attr := d.unlink(dir, d.child(name), r.Directory); !d.unfit {
		d.log(d.step(wire.Remove.Name, r, []cache.Name{name}, make([]cache.Child, 1), attr, dir))
	}
}

func (d *decision) link(r *wire.LinkRequest) *wire.Attr {
	name := cache.Name{Dir: Inode(r.Parent), Name: string(r.Name)}
	dir, attr := d.dir(name.Dir, false), d.inode(Inode(r.Inode))
	if !d.require(d.child(name) == 0 && d.hidden(Inode(r.Inode)) && !isDir(attr) && attr.Links < wire.MaxLinks && attr.Volume == dir.Volume) {
		return nil
	}
	attr.Links++
	dir.Entries++
	d.hide(Inode(r.Inode), d.under[0])
	d.log(d.step(wire.Link.Name, r, []cache.Name{name}, []cache.Child{cache.ChildOf(attr)}, attr, dir))
	return attr
}

// rename moves anything but a directory.
func (d *decision) rename(r *wire.RenameRequest) {
	from, to := cache.Name{Dir: Inode(r.Parent), Name: string(r.Name)}, cache.Name{Dir: Inode(r.NewParent), Name: string(r.NewName)}
	newDir := d.dir(to.Dir, true)
	moved, replaced, dir := d.child(from), d.child(to), newDir
	attrs := []*wire.Attr{d.inode(moved), newDir}
	if from.Dir != to.Dir {
		dir = d.dir(from.Dir, true)
		attrs = append(attrs, dir)
	}
	if replaced != 0 {
		attrs = append(attrs, d.unlink(newDir, replaced, false))
	}
	if !d.require(dir.Volume == newDir.Volume && !r.Exchange && !isDir(attrs[0]) && moved != replaced && (replaced == 0 || !r.NoReplace) && (attrs[0].Links == 1 || d.hidden(moved))) {
		return
	}
	dir.Entries--
	if newDir.Entries++; d.hidden(moved) {
		d.hide(moved, d.under[0])
	}
	d.log(d.step(wire.Rename.Name, r, []cache.Name{from, to}, []cache.Child{{}, cache.ChildOf(attrs[0])}, attrs...))
}

// setAttr changes a private inode, or an owned directory.
func (d *decision) setAttr(r *wire.SetAttrRequest) *wire.Attr {
	inode := Inode(r.Inode)
	attr := d.inode(inode)
	if isDir(attr) {
		d.dir(inode, true)
	}
	// A new mode would change an ACL.
	if !d.require(attr.XattrBytes == 0 && (isDir(attr) || d.hidden(inode))) {
		return nil
	}
	change := r.Change
	if change.Mode != nil {
		attr.Mode = attr.Mode&modeType | *change.Mode
	}
	attr.Uid, attr.Gid = *cmp.Or(change.Uid, &attr.Uid), *cmp.Or(change.Gid, &attr.Gid)
	attr.Atime, attr.Mtime = cmp.Or(change.Atime, attr.Atime), cmp.Or(change.Mtime, attr.Mtime)
	d.log(d.step(wire.SetAttr.Name, r, nil, nil, attr))
	return attr
}
