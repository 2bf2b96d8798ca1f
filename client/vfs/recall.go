package vfs

import (
	"context"
	"errors"
	"math"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/uptime"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Recall says that a name, or else an inode, has changed.
type Recall struct {
	// Inode is the inode, or the name's directory.
	Inode Inode
	Name  string
	Txid  ids.Txid
	// Content means that a file's bytes have changed, Resized perhaps its size too, and Access its AccessVersion.
	Content, Resized, Access bool
	// Moved is the directory that the name led to. It now has the name NewName in NewDir, or is removed if that is zero.
	Moved, NewDir Inode
	NewName       string
}

// Kernel keeps copies of what the client gives, for no longer than Trust and TrustName allow.
// Its methods must not wait.
type Kernel interface {
	// Recall calls dropped once no name, stat or read gives the old value, and then settled
	// once nothing does. Whoever made the change waits for both. No call of the client's
	// may come before dropped, as it may be waiting for just that.
	Recall(r Recall, dropped, settled func())
	// Reset says that any inode may have changed, with no recall. Copies that have a time
	// limit are not in doubt.
	Reset()
	// Busy reports whether it has a copy with no time limit, though nothing is open.
	Busy() bool
}

// SetKernel has recalls passed on to k.
func (c *Client) SetKernel(k Kernel) { c.kernel.Store(&k) }

// Trust is until when a kernel may keep attributes, unless they are recalled. It is zero
// if they are already in doubt.
func (c *Client) Trust(a *Attr, now uptime.Time) uptime.Time {
	if a.pinned && c.ahead.attr(a.Inode) != nil {
		return c.cache.Promise(now)
	}
	return c.cache.Trust(a.Inode, a.committed, now)
}

// TrustName is Trust for a name that leads to an inode, or to zero for none.
func (c *Client) TrustName(dir Inode, name string, to Inode, now uptime.Time) uptime.Time {
	if c.ahead.pins(cache.Name{Dir: dir, Name: name}, to) {
		return c.cache.Promise(now)
	}
	return c.cache.TrustName(dir, name, to, now)
}

// AwaitChange returns once the client has the attributes that a recall was for.
func (c *Client) AwaitChange(ctx context.Context, r Recall) (Attr, error) {
	if attr := c.cache.Attr(r.Inode); attr.GetVersion() >= uint64(r.Txid) && attr != nil {
		return c.view(attr), nil
	}
	return c.fetchAttr(ctx, r.Inode, r.Txid)
}

func (c *Client) wake(ctx context.Context) {
	if c.listener != nil {
		c.listener.Wake(ctx)
	}
}

// above is the client as its cache's listener sees it.
type above struct{ *Client }

func (a above) Busy() bool {
	k := a.kernel.Load()
	return a.files.handles.Load() > 0 || k != nil && (*k).Busy()
}

func (a above) Recall(r *wire.Recall, dropped, settled func()) {
	n := r.Notice
	if n.Names { // the kernel's copies of them are waited out
		settled()
		return
	}
	a.ahead.leave(Inode(n.Inode)) // nobody else changes a directory that is still ours
	a.ahead.overtake(Inode(n.Inode))
	a.tellKernel(Recall{
		Inode: Inode(n.Inode), Name: string(n.Name), Txid: ids.Txid(r.Txid), Content: n.Content, Resized: n.Resized, Access: n.Access,
		Moved: Inode(n.Moved), NewDir: Inode(n.MovedTo.GetInode()), NewName: string(n.MovedTo.GetName()),
	}, dropped, settled)
}

// Reset asks for the open files again. The NameNode thus knows which a client may have
// open, should it go silent.
func (a above) Reset(reopened func()) {
	a.ahead.leave()
	a.ahead.overtake()
	if k := a.kernel.Load(); k != nil {
		(*k).Reset()
	}
	a.spawn(func() {
		for _, f := range a.files.all() {
			if _, err := a.GetAttr(a.life, f.inode); err != nil && !errors.Is(err, errs.Stale) {
				return
			}
		}
		reopened()
	})
}

func (c *Client) tellKernel(r Recall, dropped, settled func()) {
	if k := c.kernel.Load(); k != nil {
		(*k).Recall(r, dropped, settled)
	} else {
		settled()
	}
}

// recallOwn tells the kernel of a change whose caller had gone before it was answered.
func (c *Client) recallOwn(changed *wire.Changed, names []cache.Name) {
	nothing, txid := func() {}, ids.Txid(changed.Attr.Version)
	for _, attr := range append([]*wire.Attr{changed.Attr}, changed.Others...) {
		c.tellKernel(Recall{Inode: Inode(attr.Inode), Txid: txid, Access: attr.AccessVersion == uint64(txid)}, nothing, nothing)
	}
	for _, n := range names {
		c.tellKernel(Recall{Inode: n.Dir, Name: n.Name, Txid: txid}, nothing, nothing)
	}
}

// HasName reports whether the client will be told before a name changes.
func (c *Client) HasName(dir Inode, name string) bool {
	_, pinned := c.ahead.name(cache.Name{Dir: dir, Name: name})
	return pinned || c.cache.HasName(dir, name)
}

// recallPinned takes from the kernel what it was shown of a change that has been lost.
func (c *Client) recallPinned(p *pin) {
	nothing := func() {}
	for _, inode := range p.inodes {
		c.tellKernel(Recall{Inode: inode, Txid: math.MaxUint64, Content: true, Resized: true}, nothing, nothing)
	}
	for _, n := range p.names {
		c.tellKernel(Recall{Inode: n.Dir, Name: n.Name, Txid: math.MaxUint64}, nothing, nothing)
	}
}
