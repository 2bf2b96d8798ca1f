package vfs

import (
	"context"

	"github.com/steadfs/steadfs/client/internal/cache"
	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Lookup finds a name, which is never "." or "..".
func (c *Client) Lookup(ctx context.Context, dir Inode, name string) (Attr, error) {
	attr, known := c.cache.Lookup(dir, name)
	if !known {
		c.wake(ctx)
		attr, known = c.cache.Lookup(dir, name)
	}
	// The NameNode says what is wrong with a name that no directory could have.
	if !known || attr == nil && wire.CheckName([]byte(name)) != nil {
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
	return naming{[]cache.Name{{Dir: dir, Name: name}}, func(c *wire.Changed) []cache.Child { return []cache.Child{cache.ChildOf(c.Attr)} }}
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
	return mutate(ctx, c, wire.Create, node.request(dir, name), gives(dir, name))
}

// Create makes a regular file and opens it, or fails with errs.Exists. With an
// empty name the file lasts until it is closed, unless it is linked.
func (c *Client) Create(ctx context.Context, dir Inode, name string, node Node, write bool) (*Handle, error) {
	request := node.request(dir, name)
	request.Mode, request.Lease = node.Mode&^modeType|modeRegular, write
	var changed *wire.Changed
	return detach(ctx, c, func(s *session.Session) (_ *Handle, err error) {
		var vouched session.Vouched
		if changed, vouched, err = send(ctx, c, s, wire.Create, request, gives(dir, name)); err != nil {
			return nil, err
		}
		f := c.files.hold(Inode(changed.Attr.Inode))
		if name == "" {
			c.files.noteClaims(s, []uint64{changed.Attr.Inode})
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.learnLocked(changed.Attr)
		h := f.newHandleLocked(ctx, vouched, write)
		if write {
			f.maker = h.opener
			f.takeLeaseLocked(s, ids.Grant(changed.Grant))
		}
		return h, nil
	}, func(h *Handle) {
		h.Release()
		c.recallOwn(changed, gives(dir, name).names)
	})
}

// Link gives an inode one more name.
func (c *Client) Link(ctx context.Context, inode, dir Inode, name string) (Attr, error) {
	if err := c.commit(ctx, inode); err != nil {
		return Attr{}, err
	}
	request := &wire.LinkRequest{Inode: uint64(inode), Parent: uint64(dir), Name: []byte(name)}
	return mutate(ctx, c, wire.Link, request, gives(dir, name))
}

// Remove removes the name of an empty directory, or of anything but a directory.
func (c *Client) Remove(ctx context.Context, dir Inode, name string, directory bool) error {
	request := &wire.RemoveRequest{Parent: uint64(dir), Name: []byte(name), Directory: directory}
	_, err := mutate(ctx, c, wire.Remove, request, naming{[]cache.Name{{Dir: dir, Name: name}}, func(*wire.Changed) []cache.Child { return make([]cache.Child, 1) }})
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
	_, err := mutate(ctx, c, wire.Rename, request, naming{[]cache.Name{{Dir: dir, Name: name}, {Dir: newDir, Name: newName}}, func(changed *wire.Changed) []cache.Child {
		var left *wire.Attr
		// After the two directories comes what had the new name. Two names of one inode both stay.
		if others := changed.Others; len(others) > 2 && (mode == Exchange || others[2].Inode == changed.Attr.Inode) {
			left = others[2]
		}
		return []cache.Child{cache.ChildOf(left), cache.ChildOf(changed.Attr)}
	}})
	return err
}
