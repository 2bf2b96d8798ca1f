package vfs

import (
	"context"
	"errors"

	"github.com/steadfs/steadfs/client/internal/session"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Ask makes a call that changes nothing, and whose answer is not cached.
func Ask[Request, Reply any](ctx context.Context, c *Client, op wire.Op[Request, Reply], request *Request) (*Reply, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	return op.Call(ctx, c.nameNodes, request)
}

// Administer makes a call about a volume or its snapshots, exactly once.
func Administer[Request, Reply any](ctx context.Context, c *Client, op wire.Op[Request, Reply], request *Request) (*Reply, error) {
	return detach(ctx, c, func(s *session.Session) (*Reply, error) {
		for _, use := range op.Uses(request) {
			defer c.cache.Drop(Inode(use.Inode)) // a session's own change recalls nothing from it
		}
		return op.Call(s.Context(), s, request)
	}, nil)
}

// IsAdmin reports whether the client's certificate, if it needs one, is an admin's.
func (c *Client) IsAdmin() bool { return c.admin }

// SpaceAt is Space within the limits of an inode's volume.
func (c *Client) SpaceAt(ctx context.Context, inode Inode) (Space, error) {
	s, err := Ask(ctx, c, wire.GetSpaceAt, &wire.InodeRequest{Inode: uint64(inode)})
	if errors.Is(err, errs.Unsupported) { // the active has yet to be upgraded, so there are no limits
		return c.Space(ctx)
	}
	return Space{s.GetTotal(), s.GetFree(), s.GetInodes(), s.GetInodeLimit()}, err
}
