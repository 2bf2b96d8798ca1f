package active

import (
	"context"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// admit keeps a caller to its own sessions. Another's looks as if it had ended,
// so a mount that is given a bundle under a new name opens a new one.
func (t *Term) admit(ctx context.Context, request any) error {
	peer := rpc.PeerOf(ctx)
	if peer.Role == credentials.Node {
		return nil
	}
	var id ids.Session
	switch r := request.(type) {
	case *wire.EvictRequest:
		return nil
	case *wire.ExtentsRequest: // the session is optional, and only selects a fence
		return nil
	case *wire.LockQuery:
		id = ids.Session(r.Lock.GetSession())
	case interface{ GetCall() *wire.Call }:
		id = ids.Session(r.GetCall().GetSession())
	case interface{ GetSession() uint64 }:
		id = ids.Session(r.GetSession())
	default:
		return nil
	}
	owner, err := t.owner(ctx, id)
	if err == nil && owner != peer.Name {
		return errs.Expired.Errorf("session %d was not opened by %q", id, peer.Name)
	}
	if r, ok := request.(*wire.SetLockRequest); ok && peer.Role == credentials.ReadOnly && r.Lock.GetType() == wire.Lock_WRITE {
		return errs.ReadOnly.Errorf("the certificate of %q is read-only, and takes no write locks", peer.Name)
	}
	return err
}

// owner never changes, so it is read from the state once in a term.
func (t *Term) owner(ctx context.Context, id ids.Session) (name string, err error) {
	t.sessions.mu.Lock()
	if p := t.sessions.known[id]; p != nil {
		name = p.owner
	}
	t.sessions.mu.Unlock()
	if name != "" {
		return name, nil
	}
	s, err := read(ctx, t, func(v state.View) (*state.Session, error) { return v.Session(id) })
	if err != nil {
		return "", err
	}
	t.withPresence(id, func(p *presence) { p.owner = s.Owner })
	return s.Owner, nil
}

// squash holds the caller to state.View.Squash, if its certificate says so.
func squash(ctx context.Context, v state.View, request any) error {
	if !rpc.PeerOf(ctx).RootSquash {
		return nil
	}
	return v.Squash(request)
}

// sign adds the caller's token to a block. Tokens are never journaled, so a call
// that is sent again gets a fresh one.
func (t *Term) sign(ctx context.Context, b *wire.Block, access credentials.Access) *wire.Block {
	b.Token = rpc.PeerOf(ctx).Token(ids.Block(b.Id), access, t.Config.Security.TokenLifetime.Duration)
	return b
}

func (t *Term) getToken(ctx context.Context, r *wire.TokenRequest) (*wire.Token, error) {
	return &wire.Token{Token: t.sign(ctx, &wire.Block{Id: r.Block}, credentials.Read).Token}, nil
}
