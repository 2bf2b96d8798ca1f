package vfs

import (
	"context"
	"errors"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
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
	// Policy is zero for the cluster's default.
	Policy ids.Layout
	// Version changes with the inode, and ContentVersion with its bytes. Both
	// are zero while changes are buffered.
	Version, ContentVersion uint64
	// Expires is when to stop trusting all this, and the name that led here.
	Expires time.Time
}

func localTime(t *wire.Time) time.Time { return time.Unix(t.GetSeconds(), int64(t.GetNanos())) }

func newAttr(a cache.Attr) Attr {
	return Attr{
		Inode: Inode(a.Inode), Mode: a.Mode, UID: a.Uid, GID: a.Gid, Links: a.Links, Rdev: a.Rdev,
		Size: a.Size, Allocated: a.Allocated,
		Atime: localTime(a.Atime), Mtime: localTime(a.Mtime), Ctime: localTime(a.Ctime), Btime: localTime(a.Btime),
		Target: string(a.Target), HasXattrs: a.XattrBytes > 0, Entries: a.Entries, Policy: a.Policy.Value(),
		Version: a.Version, ContentVersion: a.ContentVersion, Expires: a.Expires,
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

// learn takes in attributes from the NameNode and returns the client's view.
func (c *Client) learn(attr *wire.Attr, asked time.Time) Attr {
	return c.view(c.cache.Put(attr, asked))
}

func (c *Client) view(known cache.Attr) Attr {
	f := c.openFile(Inode(known.Inode))
	if f == nil {
		return newAttr(known)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.learnLocked(known)
	return f.viewLocked()
}

// forgetIfGone passes err on.
func (c *Client) forgetIfGone(inode Inode, err error) error {
	if errors.Is(err, errs.Stale) {
		c.cache.Drop(inode)
	}
	return err
}

// GetAttr returns attributes no older than the cache time.
func (c *Client) GetAttr(ctx context.Context, inode Inode) (Attr, error) {
	if known := c.cache.Get(inode); known.Fresh() {
		return c.view(known), nil
	}
	return c.fetchAttr(ctx, inode)
}

func (c *Client) fetchAttr(ctx context.Context, inode Inode) (Attr, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	asked := time.Now()
	attr, err := wire.GetAttr.Call(ctx, c.nameNodes, &wire.InodeRequest{Inode: uint64(inode)})
	if err != nil {
		return Attr{}, c.forgetIfGone(inode, err)
	}
	return c.learn(attr, asked), nil
}

// SetAttr changes attributes. While the file is being written, the change
// rides in its next commit.
func (c *Client) SetAttr(ctx context.Context, inode Inode, change Change) (Attr, error) {
	if f := c.openFile(inode); f != nil {
		if attr, ok := f.ride(threadOf(ctx), change); ok {
			return attr, nil
		}
	}
	if err := c.commit(ctx, inode); err != nil {
		return Attr{}, err
	}
	request := &wire.SetAttrRequest{Inode: uint64(inode), Change: change.addTo(&wire.AttrChange{})}
	attr, err := mutate(ctx, c, wire.SetAttr, request)
	return attr, c.forgetIfGone(inode, err)
}

// commit waits until all that is buffered for an inode has been committed.
func (c *Client) commit(ctx context.Context, inode Inode) error {
	f := c.openFile(inode)
	if f == nil {
		return nil
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return f.commit(ctx)
}

// entryName is a name in a directory.
type entryName struct {
	dir  Inode
	name string
}

// mutate runs a mutation that changes the given names, if any.
func mutate[Request any](ctx context.Context, c *Client, method wire.Op[Request, wire.Changed], request *Request, names ...entryName) (Attr, error) {
	return detach(ctx, c, func(s *session.Session) (Attr, error) {
		asked := time.Now()
		changed, err := vouchedly(ctx, c, s, func(v session.Vouched) (*wire.Changed, error) { return method.Call(s.Context(), v, request) })
		return c.learnChanged(changed, asked, names...), err
	}, nil)
}

// learnChanged takes in the answer to a mutation, which is nil if it failed.
func (c *Client) learnChanged(changed *wire.Changed, asked time.Time, names ...entryName) Attr {
	for _, n := range names {
		c.cache.Changed(n.dir, n.name)
	}
	for _, other := range changed.GetOthers() {
		c.learn(other, asked)
	}
	if changed.GetAttr() == nil {
		return Attr{}
	}
	return c.learn(changed.Attr, asked)
}
