package vfs

import (
	"cmp"
	"context"
	"errors"
	"path"
	"strings"

	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/stash"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Top is what a mount shows, and to whom. It is settled once, and every later process of the mount goes on with it.
type Top struct {
	// Inode is the directory at Options.Subdir. Without that it is the root, or the top of the
	// certificate's one volume.
	Inode Inode
	// Path is where the first process found it. It is empty in later ones.
	Path string
	// Everyone, unless nil, is whom all callers act as.
	Everyone *access.User
}

// Top is the root for a client that is not a mount.
func (c *Client) Top() Top { return c.top }

func (c *Client) findTop(ctx context.Context, options Options) error {
	kept := topRecord{Inode: Root, Account: *cmp.Or(c.identity.AllSquash, new(credentials.Account))}
	if found := c.stash.Found(keptTop); len(found) > 0 {
		kept = stash.Head[topRecord](found[0])
	} else if options.Mountpoint != "" {
		var err error
		if kept.Inode, c.top.Path, err = c.locateTop(ctx, options.Subdir); err != nil {
			return err
		}
		stash.Put(c.stash, keptTop, kept, nil)
	}
	if c.top.Inode = kept.Inode; kept.Account.UID != 0 {
		c.top.Everyone = &access.User{UID: kept.Account.UID, GID: kept.Account.GID}
	}
	return nil
}

// locateTop needs no session. It follows no link, as whoever can write a directory could then steer a mount.
func (c *Client) locateTop(ctx context.Context, subdir string) (_ Inode, wanted string, _ error) {
	volumes, err := c.reachable(ctx)
	if err != nil {
		return 0, "", err
	}
	if wanted = path.Join("/", subdir); subdir == "" && len(volumes) == 1 {
		return Inode(volumes[0].Root), string(volumes[0].Path), nil
	}
	inode, start := Root, ""
	for _, v := range volumes {
		if top := string(v.Path); len(top) > len(start) && atOrBelow(wanted, top) {
			inode, start = Inode(v.Root), top
		}
	}
	if start == "" && c.identity.Volumes.Limited() {
		return 0, "", c.outOfReach(wanted, volumes)
	}
	for name := range strings.FieldsFuncSeq(wanted[len(start):], func(r rune) bool { return r == '/' }) {
		attr, err := wire.Lookup.Call(ctx, c.nameNodes, &wire.LookupRequest{Parent: uint64(inode), Name: []byte(name)})
		switch {
		case errors.Is(err, errs.NotFound) || errors.Is(err, errs.Stale):
			return 0, "", errs.NotFound.Errorf("%q does not exist in the cluster: make it with 'steadfs fs mkdir'", wanted)
		case err != nil:
			return 0, "", err
		case attr.Mode&modeType != modeDir:
			return 0, "", errs.NotDir.Errorf("%q in %q is not a directory: name one, by a path with no symbolic links", name, wanted)
		case !c.identity.Volumes.Reach(newAttr(attr).Volume):
			return 0, "", c.outOfReach(wanted, volumes)
		}
		inode = Inode(attr.Inode)
	}
	return inode, wanted, nil
}

func atOrBelow(name, dir string) bool { return dir == "/" || strings.HasPrefix(name+"/", dir+"/") }

// parentOf never leads out of the top: in a snapshot, that lies in its .snapshot.
func (t Top) parentOf(dir, parent Inode) Inode {
	switch {
	case dir == t.Inode:
		return dir
	case dir.Frozen() && dir.Thaw(t.Inode.High()) == t.Inode:
		return t.Inode.Gallery()
	}
	return parent
}

// maxDepth ends a climb that renames keep going.
const maxDepth = 1 << 16

// Parent returns the directory that a directory lies in, or errs.Stale if it is not below the top.
func (c *Client) Parent(ctx context.Context, dir Attr) (Inode, error) {
	for at, depth := dir, 0; c.top.Inode != Root && at.Inode != c.top.Inode; depth++ {
		if at.Inode == Root || depth == maxDepth {
			return 0, errs.Stale.Errorf("directory %d is outside the mount", dir.Inode)
		}
		var err error
		if at, err = c.GetAttr(ctx, c.top.parentOf(at.Inode, at.Parent)); err != nil {
			return 0, err
		}
	}
	return c.top.parentOf(dir.Inode, dir.Parent), nil
}

// Locate returns the path from the top to an inode's newest name. It may be old by then.
func (c *Client) Locate(ctx context.Context, inode Inode) (string, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	if err := c.ahead.settle(ctx, inode); err != nil {
		return "", err
	}
	found, err := wire.Locate.Call(ctx, c.nameNodes, &wire.LocateRequest{Inode: uint64(inode), Top: uint64(c.top.Inode)})
	return string(found.GetPath()), err
}

// mayBeRefused reports whether the certificate keeps the client from acting as a file's owner.
func (c *Client) mayBeRefused(owner uint32) bool {
	if a := c.identity.AllSquash; a != nil {
		return owner != a.UID
	}
	return c.identity.RootSquash && owner == 0
}
