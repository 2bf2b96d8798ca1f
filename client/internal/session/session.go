// Package session keeps a client registered with the NameNode and makes its
// mutations run exactly once.
//
// A Session numbers its calls and carries the floor. A call is never sent under
// another session than its first: one that meets errs.Expired may have run. A
// Renewer renews the session and opens the next when it ends.
package session

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/seat"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Session is one registration. It implements rpc.Caller.
type Session struct {
	id        ids.Session
	policy    ids.Layout
	nameNodes rpc.Caller
	life      context.Context
	end       context.CancelFunc
	reserve   func(ids.Session, uint64)

	mu                 sync.Mutex
	sequence, reserved uint64
	unanswered         []uint64 // ascending
	fence              ids.Txid
	losses             *wire.LostLocksReply
}

// ID is the session's number.
func (s *Session) ID() ids.Session { return s.id }

// DefaultPolicy is the layout of files that have no policy.
func (s *Session) DefaultPolicy() ids.Layout { return s.policy }

// Context ends when the session is known to have ended.
func (s *Session) Context() context.Context { return s.life }

// Fence is the txid at which the session last lost a lock by force.
func (s *Session) Fence() ids.Txid {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fence
}

// Call waits for the active NameNode's answer. If the request has a wire.Call,
// Call fills it in; when ctx ends first, the mutation may or may not run.
func (s *Session) Call(ctx context.Context, method string, request, reply proto.Message) error {
	return s.call(ctx, method, request, reply, nil, Terms{})
}

func (s *Session) call(ctx context.Context, method string, request, reply proto.Message, fence *uint64, terms Terms) (err error) {
	if s.life.Err() != nil {
		return s.Explain(s.life.Err())
	}
	if _, ok := request.(interface{ GetCall() *wire.Call }); ok {
		call := s.begin()
		if call.Floor == call.Sequence { // several callers need all the processors, and so do batches
			seat.Calls.Count()
		}
		call.Fence, call.Holder, call.Checks = fence, terms.Holder, terms.Checks
		defer s.finish(call.Sequence)
		if terms.Witness != nil {
			answered := terms.Witness(call)
			defer func() { answered(reply, err) }()
		}
		m := request.ProtoReflect()
		m.Set(m.Descriptor().Fields().ByName("call"), protoreflect.ValueOfMessage(call.ProtoReflect()))
	}
	err = s.nameNodes.Call(ctx, method, request, reply)
	if errors.Is(err, errs.Expired) {
		s.end()
	}
	if r, ok := reply.(interface{ GetFence() uint64 }); ok && err == nil {
		s.mu.Lock()
		s.fence = max(s.fence, ids.Txid(r.GetFence()))
		s.mu.Unlock()
	}
	return s.Explain(err)
}

// Terms are the parts of a wire.Call that its caller chooses.
type Terms struct {
	Holder uint64
	Checks []*wire.Check
	// Witness may be nil.
	Witness Witness
}

// Witness sees a mutation before it is sent, and then its answer while the NameNode still remembers that.
type Witness func(*wire.Call) (answered func(reply proto.Message, err error))

type withTerms struct {
	session *Session
	fence   *uint64
	terms   Terms
}

// With returns a caller whose mutations carry these terms.
func (s *Session) With(terms Terms) rpc.Caller { return withTerms{s, nil, terms} }

func (w withTerms) Call(ctx context.Context, method string, request, reply proto.Message) error {
	err := w.session.call(ctx, method, request, reply, w.fence, w.terms)
	if errors.Is(err, errs.LockLost) {
		if _, failure := w.session.fetchLosses(ctx, ids.Txid(*w.fence)); failure != nil {
			return failure
		}
	}
	return err
}

// NewCall is for a step of a batch. Call Finish once it has been answered. fence is as in
// wire.Call, and may be nil.
func (s *Session) NewCall(fence *uint64) *wire.Call {
	call := s.begin()
	call.Fence = fence
	return call
}

// Finish ends a call from NewCall.
func (s *Session) Finish(call *wire.Call) { s.finish(call.Sequence) }

// Explain turns the end of the session's context into errs.Expired.
func (s *Session) Explain(err error) error {
	if s.life.Err() != nil && errors.Is(err, context.Canceled) {
		return errs.Expired.Errorf("session %d has ended", s.id)
	}
	return err
}

func (s *Session) begin() *wire.Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserveLocked()
	s.sequence++
	s.unanswered = append(s.unanswered, s.sequence)
	return &wire.Call{Session: uint64(s.id), Sequence: s.sequence, Floor: s.unanswered[0]}
}

func (s *Session) finish(sequence uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i, _ := slices.BinarySearch(s.unanswered, sequence)
	s.unanswered = slices.Delete(s.unanswered, i, i+1)
}
