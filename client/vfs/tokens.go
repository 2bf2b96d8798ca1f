package vfs

import (
	"context"
	"errors"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// CancelToken has every gateway refuse a token from now on.
func (c *Client) CancelToken(ctx context.Context, token *wire.TokenDigest) error {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	_, err := wire.CancelToken.Call(ctx, c.nameNodes, token)
	return err
}

// TokenCancelled reports whether any gateway has cancelled a token.
func (c *Client) TokenCancelled(ctx context.Context, token *wire.TokenDigest) (bool, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	state, err := wire.CheckToken.Call(ctx, c.nameNodes, token)
	if errors.Is(err, errs.Unsupported) { // nothing is cancelled until every NameNode knows how
		return false, nil
	}
	return state.GetCancelled(), err
}
