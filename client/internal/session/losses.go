package session

import (
	"context"
	"errors"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Losses says which locks a session had lost by a fence.
type Losses struct{ known *wire.LostLocksReply }

// Fence is the txid of the latest loss.
func (l Losses) Fence() ids.Txid { return ids.Txid(l.known.GetFence()) }

// Since reports whether the locks on a file may have been lost after a fence.
func (l Losses) Since(fence ids.Txid, inode ids.Inode) bool {
	return uint64(fence) < l.known.GetUnlistedUntil() || slices.ContainsFunc(l.known.GetLosses(), func(lost *wire.LostLock) bool {
		return lost.Inode == uint64(inode) && lost.Txid > uint64(fence)
	})
}

// Losses asks the NameNode only if the session's fence has risen since it last did.
func (s *Session) Losses(ctx context.Context) (Losses, error) {
	s.mu.Lock()
	known, fence := Losses{s.losses}, s.fence
	s.mu.Unlock()
	if known.Fence() >= fence {
		return known, nil
	}
	return s.fetchLosses(ctx, fence)
}

func (s *Session) fetchLosses(ctx context.Context, fence ids.Txid) (Losses, error) {
	reply, err := wire.LostLocks.Call(ctx, s, &wire.LostLocksRequest{Session: uint64(s.id)})
	if errors.Is(err, errs.Unsupported) { // the NameNode has yet to be upgraded
		reply, err = &wire.LostLocksReply{Fence: uint64(fence), UnlistedUntil: uint64(fence)}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if reply.GetFence() > s.losses.GetFence() {
		s.losses = reply
	}
	return Losses{s.losses}, err
}

// Vouched sends mutations whose caller relied on no lock that was lost by At. If
// the session has lost another since, the call fails with errs.LockLost without
// having run, and Session.Losses then tells of that loss.
type Vouched struct {
	Session *Session
	At      ids.Txid
}

// With is Session.With for such mutations.
func (v Vouched) With(terms Terms) rpc.Caller { return withTerms{v.Session, new(uint64(v.At)), terms} }
