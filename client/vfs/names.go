package vfs

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Lookup finds a name, which is never "." or "..". The caller may keep the
// answer until it expires; asking again goes to the NameNode.
func (c *Client) Lookup(ctx context.Context, dir Inode, name string) (Attr, error) {
	if known, ok := c.cache.Take(dir, name); ok {
		return c.view(known), nil
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	asked := time.Now()
	attr, err := wire.Lookup.Call(ctx, c.nameNodes, &wire.LookupRequest{Parent: uint64(dir), Name: []byte(name)})
	if err != nil {
		return Attr{}, c.forgetIfGone(dir, err)
	}
	if c.cache.Found(dir) {
		c.list(ctx, dir)
		c.cache.Take(dir, name)
	}
	return c.learn(attr, asked), nil
}

// list fetches a directory for the lookups to come. A failure only costs them time.
func (c *Client) list(ctx context.Context, dir Inode) {
	var after []byte
	for range cache.MaxListing / wire.MaxBatch {
		p, err := c.fetchPage(ctx, dir, after)
		if err != nil {
			return
		}
		c.cache.PutListing(dir, p.changes, p.Entries, p.asked)
		if !p.More {
			return
		}
		after = p.Entries[len(p.Entries)-1].Name
	}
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
	return mutate(ctx, c, wire.Create, node.request(dir, name), entryName{dir, name})
}

// Create makes a regular file and opens it, or fails with errs.Exists. With an
// empty name the file lasts until it is closed, unless it is linked.
func (c *Client) Create(ctx context.Context, dir Inode, name string, node Node, write bool) (*Handle, error) {
	request := node.request(dir, name)
	request.Mode, request.Lease = node.Mode&^modeType|modeRegular, write
	return detach(ctx, c, func(s *session.Session) (*Handle, error) {
		asked := time.Now()
		var vouched session.Vouched
		changed, err := vouchedly(ctx, c, s, func(v session.Vouched) (*wire.Changed, error) {
			vouched = v
			return wire.Create.Call(s.Context(), v, request)
		})
		c.learnChanged(changed, asked, entryName{dir, name})
		if err != nil {
			return nil, err
		}
		f := c.hold(Inode(changed.Attr.Inode))
		if name == "" {
			c.noteClaims(s, []uint64{changed.Attr.Inode})
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.learnLocked(c.cache.Put(changed.Attr, asked))
		h := f.newHandleLocked(ctx, vouched, write)
		if write {
			f.writer = h.opener
			f.grantLocked(s, changed.Grant)
		}
		return h, nil
	}, (*Handle).Release)
}

// Link gives an inode one more name.
func (c *Client) Link(ctx context.Context, inode, dir Inode, name string) (Attr, error) {
	if err := c.commit(ctx, inode); err != nil {
		return Attr{}, err
	}
	request := &wire.LinkRequest{Inode: uint64(inode), Parent: uint64(dir), Name: []byte(name)}
	return mutate(ctx, c, wire.Link, request, entryName{dir, name})
}

// Remove removes the name of an empty directory, or of anything but a directory.
func (c *Client) Remove(ctx context.Context, dir Inode, name string, directory bool) error {
	request := &wire.RemoveRequest{Parent: uint64(dir), Name: []byte(name), Directory: directory}
	_, err := mutate(ctx, c, wire.Remove, request, entryName{dir, name})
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
	request := &wire.RenameRequest{
		Parent: uint64(dir), Name: []byte(name), NewParent: uint64(newDir), NewName: []byte(newName),
		NoReplace: mode == NoReplace, Exchange: mode == Exchange,
	}
	_, err := mutate(ctx, c, wire.Rename, request, entryName{dir, name}, entryName{newDir, newName})
	return err
}
