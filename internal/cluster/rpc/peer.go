package rpc

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
)

// Peer is the other end of a connection to a server. In a cluster without
// credentials every peer is a node with no name, and tokens are empty.
type Peer struct {
	credentials.Certificate
	// Session is for the server to note whose calls the connection carries.
	Session atomic.Uint64

	bundle *credentials.Bundle
	conn   net.Conn
	life   context.Context
	end    context.CancelFunc
	room   room
	// share is set on a connection that carries calls.
	share *share
	seat
}

type peerKey struct{}

// PeerOf returns who made the call, or opened the channel, whose handler was given ctx.
func PeerOf(ctx context.Context) *Peer { return ctx.Value(peerKey{}).(*Peer) }

// Connection returns a context that ends with the connection that carried the
// call whose handler was given ctx. It tells of a peer's crash at once.
func Connection(ctx context.Context) context.Context { return PeerOf(ctx).life }

// Token lets the peer, and nobody else, use a block for a while.
func (p *Peer) Token(block ids.Block, access credentials.Access, lifetime time.Duration) []byte {
	if p.bundle == nil {
		return nil
	}
	return p.bundle.TokenKey().Sign(p.Name, block, access, time.Now().Add(lifetime))
}

// CheckToken says why a token does not let the peer use a block.
func (p *Peer) CheckToken(token []byte, block ids.Block, access credentials.Access) error {
	if p.bundle == nil {
		return nil
	}
	if access == credentials.Write && !p.Role.Covers(credentials.Client) {
		return errs.Denied.Errorf("the certificate of %q is %s", p.Name, p.Role)
	}
	return p.bundle.TokenKey().Check(token, p.Name, block, access)
}

// Within runs one request of a bulk channel once the server has room for its
// size. The connection fails if the peer dawdles over the request's bytes.
func (p *Peer) Within(size int, serve func() error) error {
	p.hear()
	h, ok := p.room.try(size)
	if !ok {
		h = hold{&p.room, int64(size), true}
		if err := p.room.name.Acquire(p.life, h.size); err != nil {
			return err
		}
		if err := p.room.total.Acquire(p.life, h.size); err != nil {
			p.room.name.Release(h.size)
			return err
		}
	}
	defer h.release()
	return p.promptly(h, serve)
}

// promptly keeps a peer from holding for long the room that others need.
func (p *Peer) promptly(h hold, move func() error) error {
	if h.shared && h.size > ownRoom {
		defer time.AfterFunc(messageTimeout, p.end).Stop()
	}
	return move()
}

func (p *Peer) hear() { p.heard.Store(time.Now().UnixNano()) }

// may says why the peer's role does not cover need.
func (p *Peer) may(need credentials.Role, what string) error {
	switch {
	case p.Role.Covers(need):
		return nil
	case p.Role == credentials.ReadOnly && need == credentials.Client:
		return errs.ReadOnly.Errorf("the certificate of %q is read-only: writing takes one with the role client", p.Name)
	}
	return errs.Denied.Errorf("the certificate of %q has the role %s, and %s takes %s: use other credentials", p.Name, p.Role, what, need)
}
