package session

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// reserveAtOnce is how many sequence numbers one call of Options.Reserve covers.
const reserveAtOnce = 128

// Estate is what a process that has ended has left of its session.
type Estate struct {
	Session ids.Session
	// First is above every sequence number that it used.
	First uint64
	// Succeeded has the replies to those of the calls asked about that did.
	Succeeded map[uint64][]byte
	Leases    map[ids.Inode]ids.Grant
	Claims    []uint64
	Holder    ids.Holder

	fence  ids.Txid
	policy ids.Layout
}

// Resume stops the calls of a process that has ended, and finds out what became of some. It
// returns nil if the session has ended too. The next call of the session forgets the outcomes.
func Resume(ctx context.Context, nameNodes rpc.Caller, id ids.Session, first uint64, calls []uint64) (*Estate, error) {
	e := &Estate{Session: id, First: first, Succeeded: map[uint64][]byte{}, Leases: map[ids.Inode]ids.Grant{}}
	request := &wire.ResumeRequest{Session: uint64(id), First: first, Pid: int64(os.Getpid())}
	for more := true; more; {
		n := min(len(calls), wire.MaxBatch)
		request.Calls, calls = slices.Clone(calls[:n]), calls[n:]
		reply, err := wire.Resume.Call(ctx, nameNodes, request)
		if errors.Is(err, errs.Expired) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		for _, s := range reply.Succeeded {
			e.Succeeded[s.Sequence] = s.Reply
		}
		for _, l := range reply.Leases {
			e.Leases[ids.Inode(l.Inode)], request.LeasesAfter = ids.Grant(l.Grant), l.Inode
		}
		for _, inode := range reply.Claims {
			e.Claims, request.ClaimsAfter = append(e.Claims, inode), inode
		}
		e.fence, e.policy, e.Holder = ids.Txid(reply.Fence), reply.DefaultPolicy.Value(), ids.Holder(reply.Holder)
		more = len(calls) > 0 || max(len(reply.Leases), len(reply.Claims)) == wire.MaxBatch
	}
	return e, nil
}

// Ended stands for an earlier session, in which every call fails with errs.Expired.
func Ended(id ids.Session) *Session {
	s := &Session{id: id}
	s.life, s.end = context.WithCancel(context.Background())
	s.end()
	return s
}

// first returns the session to begin with, and the txid up to which it has heard of orphans.
func (k *Renewer) first(ctx context.Context) (*Session, uint64, error) {
	e := k.options.Estate
	if e == nil {
		return k.open(ctx)
	}
	return k.start(&Session{id: e.Session, policy: e.policy, fence: e.fence, sequence: e.First - 1}), 0, nil
}

func (k *Renewer) start(s *Session) *Session {
	s.nameNodes, s.reserve = k.nameNodes, k.options.Reserve
	s.life, s.end = context.WithCancel(k.life)
	s.reserveLocked()
	return s
}

// reserveLocked comes before the next sequence number is used.
func (s *Session) reserveLocked() {
	if s.reserve != nil && s.sequence >= s.reserved {
		s.reserved = s.sequence + reserveAtOnce
		s.reserve(s.id, s.reserved)
	}
}
