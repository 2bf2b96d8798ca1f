package vfs

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Inode is a file's number. Numbers are never reused.
type Inode = ids.Inode

// Root is the root directory.
const Root = ids.Root

// The parts of a mode.
const (
	modeType    = 0o170000
	modeDir     = 0o040000
	modeRegular = 0o100000
)

// Attr describes an inode, with this client's buffered changes applied.
type Attr struct {
	Inode Inode
	// Mode is the type and permissions, as in st_mode.
	Mode, UID, GID, Links, Rdev uint32
	// Allocated is the size less the holes.
	Size, Allocated            int64
	Atime, Mtime, Ctime, Btime time.Time
	// Target is set for a symbolic link.
	Target    string
	HasXattrs bool
	// Entries counts a directory's names.
	Entries uint64
	// Parent is the directory that a directory lies in.
	Parent Inode
	// Original is, for an inode in a snapshot, its number outside.
	Original Inode
	// Top means that it is the top directory of a volume other than the root.
	Top bool
	// Volume is the one that it is in.
	Volume ids.Volume
	// Policy is zero for the cluster's default.
	Policy ids.Layout
	// Version changes with the inode, and ContentVersion with its bytes. Both
	// are zero while changes are buffered.
	Version, ContentVersion uint64
	// AccessVersion changes with its mode, owner, group and access ACL.
	AccessVersion uint64
	// ForeignVersion is ContentVersion, but stays as it is through this client's own writes
	// while the file is open.
	ForeignVersion uint64

	// committed is the version that lies under any buffered changes.
	committed uint64
	// doubtedUntil, unless nil, is closed once it can be known whether this shows a loose append.
	doubtedUntil <-chan struct{}
	// pinned means that it shows changes which the client has decided by itself.
	pinned bool
	// path is where a Guide has found it, for a client that is limited to volumes.
	path string
}

func localTime(t *wire.Time) time.Time { return time.Unix(t.GetSeconds(), int64(t.GetNanos())) }

func newAttr(a *wire.Attr) Attr {
	return Attr{
		Inode: Inode(a.Inode), Original: Inode(a.Original), Mode: a.Mode, UID: a.Uid, GID: a.Gid, Links: a.Links, Rdev: a.Rdev,
		Size: a.Size, Allocated: a.Allocated,
		Atime: localTime(a.Atime), Mtime: localTime(a.Mtime), Ctime: localTime(a.Ctime), Btime: localTime(a.Btime),
		Target: string(a.Target), HasXattrs: a.XattrBytes > 0, Entries: a.Entries, Parent: Inode(a.Parent), Top: a.Top, Volume: ids.Volume(a.Volume), Policy: a.Policy.Value(),
		Version: a.Version, ContentVersion: a.ContentVersion,
		AccessVersion: a.AccessVersion, ForeignVersion: a.ContentVersion, committed: a.Version,
	}
}

// Change sets the attributes that are not nil.
type Change struct {
	// Mode is the permission bits.
	Mode, UID, GID *uint32
	Atime, Mtime   *time.Time
}

// addTo lays the change over an earlier one.
func (c Change) addTo(w *wire.AttrChange) *wire.AttrChange {
	if c.Mode != nil {
		w.Mode = new(*c.Mode &^ modeType)
	}
	if c.UID != nil {
		w.Uid = new(*c.UID)
	}
	if c.GID != nil {
		w.Gid = new(*c.GID)
	}
	if c.Atime != nil {
		w.Atime = wire.NewTime(*c.Atime)
	}
	if c.Mtime != nil {
		w.Mtime = wire.NewTime(*c.Mtime)
	}
	return w
}

func (a *Attr) apply(w *wire.AttrChange) {
	if w.Mode != nil {
		a.Mode = a.Mode&modeType | *w.Mode
	}
	if w.Uid != nil {
		a.UID = *w.Uid
	}
	if w.Gid != nil {
		a.GID = *w.Gid
	}
	if w.Atime != nil {
		a.Atime = localTime(w.Atime)
	}
	if w.Mtime != nil {
		a.Mtime = localTime(w.Mtime)
	}
	if w.Ctime != nil && localTime(w.Ctime).After(a.Ctime) {
		a.Ctime = localTime(w.Ctime)
	}
}

// view lays an open file's buffered changes over attributes from the NameNode or the cache.
func (c *Client) view(attr *wire.Attr) (a Attr) {
	f := c.files.get(Inode(attr.Inode))
	if f != nil {
		f.mu.Lock()
		defer f.mu.Unlock()
	} else if newer := c.cache.Newest(Inode(attr.Inode)); newer.GetVersion() > attr.Version {
		attr = newer // it may have been closed since, and what it had buffered committed
	}
	pinned := c.ahead.attr(Inode(attr.Inode))
	if attr = cmp.Or(pinned, attr); f == nil {
		a = newAttr(attr)
	} else {
		f.learnLocked(attr)
		a = f.viewLocked()
	}
	if a.pinned = pinned != nil; a.pinned {
		a.Version = 0
	}
	return a
}

// GetAttr returns an inode's attributes.
func (c *Client) GetAttr(ctx context.Context, inode Inode) (Attr, error) {
	if attr := c.cached(ctx, inode); attr != nil {
		return c.view(attr), nil
	}
	return c.fetchAttr(ctx, inode, 0)
}

// Find is GetAttr for an inode that no name has led to, as from a file handle.
func (c *Client) Find(ctx context.Context, inode Inode) (Attr, error) {
	if c.cached(ctx, inode) == nil {
		ctx, cancel := c.bound(ctx)
		defer cancel()
		if _, err := wire.GetAttr.Call(ctx, c.nameNodes, &wire.InodeRequest{Inode: uint64(inode), ByNumber: true}); err != nil {
			return Attr{}, err
		}
	}
	return c.GetAttr(ctx, inode)
}

// cached returns nil unless the cache has an inode.
func (c *Client) cached(ctx context.Context, inode Inode) *wire.Attr {
	if attr := c.ahead.attr(inode); attr != nil && c.cache.Live() {
		return attr
	}
	attr := c.cache.Attr(inode)
	if attr == nil {
		c.wake(ctx)
		attr = c.cache.Attr(inode)
	}
	// Freeing an inode recalls nothing, so one with no name is sure to exist only while it is open.
	if attr.GetLinks() == 0 && c.files.get(inode) == nil {
		return nil
	}
	return attr
}

// fetchAttr asks the NameNode, once that has applied the record after, unless this is zero.
func (c *Client) fetchAttr(ctx context.Context, inode Inode, after ids.Txid) (Attr, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	if err := c.ahead.settle(ctx, inode); err != nil {
		return Attr{}, err
	}
	if c.files.get(inode) != nil { // the answer may lack what it has buffered
		defer c.files.drop(c.files.hold(inode))
	}
	ticket := c.cache.Ticket()
	attr, err := wire.GetAttr.Call(ctx, c.nameNodes, &wire.InodeRequest{Inode: uint64(inode), Holder: ticket.Holder, After: uint64(after)})
	if err != nil {
		return Attr{}, c.forgetIfGone(inode, err)
	}
	c.cache.Put(ticket, attr)
	return c.view(attr), nil
}

// forgetIfGone passes err on.
func (c *Client) forgetIfGone(inode Inode, err error) error {
	if errors.Is(err, errs.Stale) {
		c.cache.Drop(inode)
	}
	return err
}

// SetAttr changes attributes. For a file that the caller has just made and whose create
// has yet to be committed, the change rides with that.
func (c *Client) SetAttr(ctx context.Context, inode Inode, change Change) (Attr, error) {
	if attr, done, err := c.didTo(ctx, actSetAttr); done {
		return attr, err
	}
	request, leased := &wire.SetAttrRequest{Inode: uint64(inode), Change: change.addTo(&wire.AttrChange{})}, false
	if f := c.files.get(inode); f != nil {
		var attr Attr
		var rode bool
		if attr, rode, leased = f.ride(ctx, change); rode {
			return attr, nil
		}
	}
	var decided *wire.Attr
	if c.writeBehind && !leased && c.decide(ctx, func(d *decision) { decided = d.setAttr(request) }) {
		return c.view(decided), nil
	}
	// A file that cannot grow must still take a stricter mode. Its handles report the lost writes.
	if err := c.commit(ctx, inode); err != nil && !errors.Is(err, errs.NoSpace) && !errors.Is(err, errs.Quota) {
		return Attr{}, err
	}
	attr, err := mutate(ctx, c, wire.SetAttr, request, naming{})
	return attr, c.forgetIfGone(inode, err)
}

// commit waits until all that is buffered for an inode has been committed.
func (c *Client) commit(ctx context.Context, inode Inode) error {
	f := c.files.get(inode)
	if f == nil {
		return nil
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return f.commit(ctx)
}
