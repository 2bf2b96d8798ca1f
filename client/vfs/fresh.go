package vfs

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// These calls always ask the NameNode. They serve callers that have no kernel
// to keep their answers, and that must see what other clients have just done.

// Stat is GetAttr without the cache.
func (c *Client) Stat(ctx context.Context, inode Inode) (Attr, error) { return c.fetchAttr(ctx, inode) }

// Find is Lookup without the cache.
func (c *Client) Find(ctx context.Context, dir Inode, name string) (Attr, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	asked := time.Now()
	attr, err := wire.Lookup.Call(ctx, c.nameNodes, &wire.LookupRequest{Parent: uint64(dir), Name: []byte(name)})
	if err != nil {
		return Attr{}, c.forgetIfGone(dir, err)
	}
	return c.learn(attr, asked), nil
}

// List returns a page of the entries whose names come after a name, in byte order.
func (c *Client) List(ctx context.Context, dir Inode, after string) (entries []Entry, more bool, err error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	p, err := c.fetchPage(ctx, dir, []byte(after))
	if err != nil {
		return nil, false, err
	}
	for _, e := range p.Entries {
		entries = append(entries, Entry{Name: string(e.Name), Attr: c.learn(e.Attr, p.asked), Current: true})
	}
	return entries, p.More, nil
}

// Extents returns a file's first committed extents from an offset, and their blocks.
func (c *Client) Extents(ctx context.Context, inode Inode, offset int64) (*wire.ExtentsReply, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return wire.GetExtents.Call(ctx, c.nameNodes, &wire.ExtentsRequest{Inode: uint64(inode), Offset: offset, Limit: extentsAtOpen})
}
