package vfs

import (
	"context"
	"fmt"
	"path"
	"strings"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Guide leads one walk from the root. A client that is limited to volumes cannot look into the
// directories above them, so it is given stand-ins, which lead only to its volumes.
type Guide struct {
	client  *Client
	volumes []*wire.VolumeInfo
}

// Guide also returns the root.
func (c *Client) Guide(ctx context.Context) (g Guide, root Attr, err error) {
	g.client = c
	if g.volumes, err = c.reachable(ctx); err != nil {
		return g, root, err
	}
	if !c.identity.Volumes.Reach(0) {
		return g, standIn(Root, "/"), nil
	}
	root, err = c.GetAttr(ctx, Root)
	root.path = "/"
	return g, root, err
}

// unreachable is no volume's id.
const unreachable = 1<<64 - 1

// standIn has the number of a directory that is out of reach, so the NameNode refuses every call about it.
func standIn(refused Inode, name string) Attr {
	return Attr{Inode: refused, Mode: modeDir | 0o111, Links: 2, Volume: unreachable, path: name}
}

// Lookup is Client.Lookup in a directory that the guide has given.
func (g Guide) Lookup(ctx context.Context, dir Attr, name string) (a Attr, err error) {
	c := g.client
	if !c.identity.Volumes.Limited() {
		return c.Lookup(ctx, dir.Inode, name)
	}
	wanted := path.Join(dir.path, name)
	if c.identity.Volumes.Reach(dir.Volume) {
		a, err = c.Lookup(ctx, dir.Inode, name)
		a.path = wanted
		return a, err
	}
	err = c.outOfReach(wanted, g.volumes)
	for _, v := range g.volumes {
		if top := string(v.Path); top == wanted {
			a, err = c.GetAttr(ctx, Inode(v.Root))
			a.path = wanted
			break
		} else if atOrBelow(top, wanted) {
			a, err = standIn(dir.Inode, wanted), nil
		}
	}
	return a, err
}

// reachable lists the volumes that the client is limited to, if it is. They fit one page.
func (c *Client) reachable(ctx context.Context) ([]*wire.VolumeInfo, error) {
	if !c.identity.Volumes.Limited() {
		return nil, nil
	}
	reply, err := Ask(ctx, c, wire.ListVolumes, new(wire.VolumesRequest))
	return reply.GetVolumes(), err
}

func (c *Client) outOfReach(name string, volumes []*wire.VolumeInfo) error {
	if len(volumes) == 0 {
		return errs.Denied.Errorf("the volumes that the certificate of %q is limited to have been removed: get another", c.identity.Name)
	}
	var tops []string
	for _, v := range volumes {
		tops = append(tops, fmt.Sprintf("%q", v.Path))
	}
	return errs.Denied.Errorf("the certificate of %q does not reach %q: name a directory in %s", c.identity.Name, name, strings.Join(tops, " or "))
}
