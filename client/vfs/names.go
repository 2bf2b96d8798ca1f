package vfs

import (
	"cmp"
	"context"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Lookup finds a name, which is never "." or "..".
func (c *Client) Lookup(ctx context.Context, dir Inode, name string) (Attr, error) {
	if child, known := c.ahead.name(cache.Name{Dir: dir, Name: name}); known && c.cache.Live() && wire.CheckName([]byte(name)) == nil {
		if child.Inode == 0 {
			return Attr{}, errs.NotFound
		}
		return c.GetAttr(ctx, child.Inode)
	}
	attr, known := c.cache.Lookup(dir, name)
	if !known {
		c.wake(ctx)
		attr, known = c.cache.Lookup(dir, name)
	}
	// The NameNode says what is wrong with a name that no directory could have, and
	// knows of the gallery, which no listing has.
	if !known || attr == nil && (name == wire.GalleryName || wire.CheckName([]byte(name)) != nil) {
		var err error
		if attr, err = c.fetchName(ctx, dir, name); err != nil {
			return Attr{}, c.forgetIfGone(dir, err)
		}
	}
	if attr.GetInode() == 0 {
		return Attr{}, errs.NotFound
	}
	return c.view(attr), nil
}

func (c *Client) fetchName(ctx context.Context, dir Inode, name string) (*wire.Attr, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	if _, pinned := c.ahead.name(cache.Name{Dir: dir, Name: name}); pinned {
		if err := c.ahead.settle(ctx, dir); err != nil {
			return nil, err
		}
	}
	ticket := c.cache.Ticket()
	attr, err := wire.Lookup.Call(ctx, c.nameNodes, &wire.LookupRequest{Parent: uint64(dir), Name: []byte(name), Holder: ticket.Holder})
	if err != nil || !c.cache.PutLookup(ticket, dir, name, attr) {
		return attr, err
	}
	// The listing is for the lookups to come, so a failure only costs them time.
	for after := ""; ; {
		page, err := c.fetchPage(ctx, dir, after)
		if err != nil || !page.More || !page.Dir.Callback || page.Dir.Entries > cache.MaxListing {
			return attr, nil
		}
		after = string(page.Entries[len(page.Entries)-1].Name)
	}
}

// gives is the naming of a change that gives its inode a name.
func gives(dir Inode, name string) naming {
	if name == "" {
		return naming{}
	}
	return naming{names: []cache.Name{{Dir: dir, Name: name}}, children: func(c *wire.Changed) []cache.Child { return []cache.Child{cache.ChildOf(c.Attr)} }}
}

// Node describes an inode to be made.
type Node struct {
	// Mode is the type and permissions. Umask applies unless the directory has
	// a default ACL.
	Mode, Umask    uint32
	UID, GID, Rdev uint32
	// Target is for a symbolic link.
	Target string
}

func (n Node) request(dir Inode, name string) *wire.CreateRequest {
	return &wire.CreateRequest{
		Parent: uint64(dir), Name: []byte(name),
		Mode: n.Mode, Umask: n.Umask, Uid: n.UID, Gid: n.GID, Rdev: n.Rdev, Target: []byte(n.Target),
	}
}

// Make creates an inode of any type, or fails with errs.Exists.
func (c *Client) Make(ctx context.Context, dir Inode, name string, node Node) (Attr, error) {
	if attr, done, err := c.didTo(ctx, actCreate); done {
		return attr, err
	}
	request := node.request(dir, name)
	var decided *wire.Attr
	if c.writeBehind && c.decide(ctx, func(d *decision) {
		var s *step
		if s, decided = d.create(request); !d.unfit {
			d.log(s)
		}
	}) {
		return c.view(decided), nil
	}
	return mutate(ctx, c, wire.Create, request, c.creating(request))
}

// creating is the naming of a create that the NameNode decides.
func (c *Client) creating(r *wire.CreateRequest) naming {
	n := gives(Inode(r.Parent), string(r.Name))
	// Without write-behind, a directory is of use only for making files.
	if kind := r.Mode & modeType; c.writeBehind || r.Lease || kind == modeDir {
		n.wished = Inode(r.Parent)
		n.wish = func(s *session.Session) { r.Exclusive, r.WantInodes = c.ahead.wishes(s, Inode(r.Parent), true) }
	}
	return n
}

// createRider makes a file whose create rides with its first commit, or returns nil.
func (c *Client) createRider(ctx context.Context, request *wire.CreateRequest) *Handle {
	var (
		f       *file
		create  *step
		attr    *wire.Attr
		vouched session.Vouched
	)
	if !c.decide(ctx, func(d *decision) {
		if create, attr = d.create(request); !d.unfit {
			// Nobody else knows of the file yet, so its mutex can be taken out of order.
			f, vouched = c.files.hold(Inode(attr.Inode)), d.vouched
			f.mu.Lock()
			create.pin.rider = f
		}
	}) {
		return nil
	}
	defer f.mu.Unlock()
	f.attr, f.lease = attr, &lease{session: vouched.Session, confirmed: uptime.Now()}
	h, l, b := f.newHandleLocked(ctx, vouched, true), f.lease, f.dirtyLocked()
	f.maker, b.create, b.rider = h.opener, create, create.pin
	create.apply = func(changed *wire.Changed) {
		f.mu.Lock()
		defer f.mu.Unlock()
		l.grant, b.rode = ids.Grant(changed.Grant), nil
		f.merge(changed.Attr)
		if c.ahead.committed(changed.Attr); c.releases.isRecalled(f.inode, l.grant) {
			l.recalled = true
			f.settleLocked()
		}
	}
	if !c.writeBehind { // creates commit in any order, and the directory's time must not go back
		create.prepare = func() {
			create.time = cmp.Or(c.ahead.attr(Inode(request.Parent)).GetMtime(), create.time)
			request.Change = b.rode // nothing rides once the create is on its way
		}
	}
	return h
}

// Create makes a regular file and opens it, or fails with errs.Exists. With an
// empty name the file lasts until it is closed, unless it is linked.
func (c *Client) Create(ctx context.Context, dir Inode, name string, node Node, write bool) (*Handle, error) {
	if inode, done, err := c.did(ctx, actCreate); err != nil {
		return nil, err
	} else if done {
		h, err := c.Open(ctx, Inode(inode), OpenOptions{Write: write, Orphan: true})
		return h, notAgain(err)
	}
	request := node.request(dir, name)
	request.Mode, request.Lease = node.Mode&^modeType|modeRegular, write
	if write && name != "" {
		if h := c.createRider(ctx, request); h != nil {
			return h, nil
		}
	}
	var changed *wire.Changed
	return detach(ctx, c, func(s *session.Session) (_ *Handle, err error) {
		var vouched session.Vouched
		if changed, vouched, err = send(ctx, c, s, wire.Create, request, c.creating(request)); err != nil {
			return nil, err
		}
		return c.openCreated(ctx, vouched, request, changed), nil
	}, func(h *Handle) {
		h.Release()
		c.recallOwn(changed, gives(dir, name).names)
	})
}

// openCreated opens the file that a create has made.
func (c *Client) openCreated(ctx context.Context, v session.Vouched, request *wire.CreateRequest, changed *wire.Changed) *Handle {
	f := c.files.hold(Inode(changed.Attr.Inode))
	if len(request.Name) == 0 {
		c.files.noteClaims(v.Session, []uint64{changed.Attr.Inode})
	} else if c.files.mayBeUnclaimed(f.inode) { // it may have been removed already
		c.logRefusal(v.Session, "cannot keep a new file that was removed", c.claim(v.Session, []uint64{changed.Attr.Inode}))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.learnLocked(changed.Attr)
	h := f.newHandleLocked(ctx, v, request.Lease)
	switch {
	case !request.Lease:
	case c.files.mayHaveHadWriter(f.inode):
		// Another caller may have found the name first, and its lease would have replaced this one.
		c.releases.addLease(f.inode, &lease{session: v.Session, grant: ids.Grant(changed.Grant)})
	default:
		f.takeLeaseLocked(v.Session, changed)
		f.settleLocked()
	}
	return h
}

// Link gives an inode one more name.
func (c *Client) Link(ctx context.Context, inode, dir Inode, name string) (Attr, error) {
	if attr, done, err := c.didTo(ctx, actLink); done {
		return attr, err
	}
	request := &wire.LinkRequest{Inode: uint64(inode), Parent: uint64(dir), Name: []byte(name)}
	var decided *wire.Attr
	if c.writeBehind && c.decide(ctx, func(d *decision) { decided = d.link(request) }) {
		return c.view(decided), nil
	}
	if err := c.commit(ctx, inode); err != nil {
		return Attr{}, err
	}
	return mutate(ctx, c, wire.Link, request, gives(dir, name))
}

// Remove removes the name of an empty directory, or of anything but a directory.
func (c *Client) Remove(ctx context.Context, dir Inode, name string, directory bool) error {
	if _, done, err := c.did(ctx, actRemove); done {
		return err
	}
	request := &wire.RemoveRequest{Parent: uint64(dir), Name: []byte(name), Directory: directory}
	if c.writeBehind && c.decide(ctx, func(d *decision) { d.remove(request) }) {
		return nil
	}
	n := naming{names: []cache.Name{{Dir: dir, Name: name}}, children: func(*wire.Changed) []cache.Child { return make([]cache.Child, 1) }}
	if c.writeBehind {
		n.wished = dir
		n.wish = func(s *session.Session) { request.Exclusive, _ = c.ahead.wishes(s, dir, false) }
	}
	_, err := mutate(ctx, c, wire.Remove, request, n)
	return err
}

// RenameMode says what a rename does if the new name exists.
type RenameMode int

// The modes of Rename.
const (
	Replace RenameMode = iota
	NoReplace
	// Exchange swaps two names, which must both exist.
	Exchange
)

// Rename moves a name atomically.
func (c *Client) Rename(ctx context.Context, dir Inode, name string, newDir Inode, newName string, mode RenameMode) error {
	if _, done, err := c.did(ctx, actRename); done {
		return err
	}
	request := &wire.RenameRequest{
		Parent: uint64(dir), Name: []byte(name), NewParent: uint64(newDir), NewName: []byte(newName),
		NoReplace: mode == NoReplace, Exchange: mode == Exchange,
	}
	if c.writeBehind && c.decide(ctx, func(d *decision) { d.rename(request) }) {
		return nil
	}
	_, err := mutate(ctx, c, wire.Rename, request, naming{names: []cache.Name{{Dir: dir, Name: name}, {Dir: newDir, Name: newName}}, children: func(changed *wire.Changed) []cache.Child {
		var left *wire.Attr
		// After the two directories comes what had the new name. Two names of one inode both stay.
		if others := changed.Others; len(others) > 2 && (mode == Exchange || others[2].Inode == changed.Attr.Inode) {
			left = others[2]
		}
		return []cache.Child{cache.ChildOf(left), cache.ChildOf(changed.Attr)}
	}})
	return err
}
