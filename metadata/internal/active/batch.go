package active

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/callbacks"
	"github.com/steadfs/steadfs/metadata/internal/meter"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// step is one of a batch's changes, decoded.
type step struct {
	request interface{ GetCall() *wire.Call }
	run     func(*state.Tx) (*wire.Changed, error)
	shows   func(*wire.Changed) []wire.Sight
}

func stepOf[Request any](op wire.Op[Request, wire.Changed], r *Request, run func(*state.Tx, *Request) (*wire.Changed, error)) step {
	return step{
		any(r).(interface{ GetCall() *wire.Call }),
		func(tx *state.Tx) (*wire.Changed, error) { return run(tx, r) },
		func(changed *wire.Changed) []wire.Sight { return op.Shows(r, changed) },
	}
}

func (f *files) decode(s *wire.Step) (step, error) {
	var request proto.Message
	if d := wire.Ops[s.Method]; d != nil {
		request = d.NewRequest()
		if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(s.Request, request); err != nil {
			return step{}, errs.Invalid.Errorf("bad %s request: %w", s.Method, err)
		}
	}
	switch r := request.(type) {
	case *wire.CreateRequest:
		return stepOf(wire.Create, r, (*state.Tx).Create), nil
	case *wire.LinkRequest:
		return stepOf(wire.Link, r, (*state.Tx).Link), nil
	case *wire.RemoveRequest:
		return stepOf(wire.Remove, r, (*state.Tx).Remove), nil
	case *wire.RenameRequest:
		return stepOf(wire.Rename, r, (*state.Tx).Rename), nil
	case *wire.SetAttrRequest:
		return stepOf(wire.SetAttr, r, (*state.Tx).SetAttr), nil
	case *wire.AcquireRequest:
		return stepOf(wire.Acquire, r, f.sessions.AcquireIn), nil
	case *wire.CommitRequest:
		commit := f.committer(r)
		return stepOf(wire.Commit, r, func(tx *state.Tx, _ *wire.CommitRequest) (*wire.Changed, error) { return commit(tx) }), nil
	}
	return step{}, errs.Unsupported.Errorf("%q cannot be a step of a batch", s.Method)
}

// grantOf is the last that some answers gave on an inode, or zero.
func grantOf(inode uint64, answers []*wire.Changed) uint64 {
	for _, a := range slices.Backward(answers) {
		if a.Attr.Inode == inode && a.Grant != 0 {
			return a.Grant
		}
		for _, e := range a.Exclusive {
			if e.Lease.Inode == inode {
				return e.Lease.Grant
			}
		}
	}
	return 0
}

// plan holds a step to its descriptor.
func (f *files) plan(ctx context.Context, session uint64, s *wire.Step, decoded step) (pipeline.Step, error) {
	id := decoded.request.GetCall()
	if id.GetSession() != session || len(s.Under) > wire.MaxChecks {
		return pipeline.Step{}, errs.Invalid.Errorf("a step is of another session, or names too many directories")
	}
	// Only a change of a directory that the client has exclusively can have been reported as done.
	create, _ := decoded.request.(*wire.CreateRequest)
	call, err := f.admit(ctx, wire.Ops[s.Method], decoded.request, len(s.Under) > 0 || create.GetInode() != 0)
	return pipeline.Step{Call: call, ID: id, Run: func(tx *state.Tx, before []*wire.Changed) (*wire.Changed, error) {
		for _, l := range s.Under {
			l.Grant = cmp.Or(l.Grant, grantOf(l.Inode, before))
		}
		if commit, ok := decoded.request.(*wire.CommitRequest); ok && commit.Grant == 0 {
			commit.Grant = grantOf(commit.Inode, before)
		}
		if err := tx.AsStep(s.Time, s.Under); err != nil {
			return nil, err
		}
		return decoded.run(tx)
	}}, err
}

func (f *files) batch(ctx context.Context, r *wire.BatchRequest) (*wire.BatchReply, error) {
	began, bodies := time.Now(), make([][]byte, len(r.Steps))
	for i, s := range r.Steps {
		bodies[i] = s.Request
	}
	if len(r.Steps) > wire.MaxSteps || !rpc.Decodable(bodies...) {
		return nil, errs.TooBig.Errorf("a batch has too many steps or items: send at most %d at a time", wire.MaxSteps)
	}
	decoded, planned := make([]step, len(r.Steps)), make([]pipeline.Step, len(r.Steps))
	for i, s := range r.Steps {
		var err error
		if decoded[i], err = f.decode(s); err == nil {
			planned[i], err = f.plan(ctx, r.Session, s, decoded[i])
		}
		if err != nil {
			return nil, err
		}
	}
	answers, refusal, err := f.pipeline.Batch(ctx, planned)
	took := time.Since(began)
	if err != nil {
		return nil, err
	}
	reply, call := &wire.BatchReply{Changed: answers}, pipeline.CallOf(ctx)
	shown := callbacks.Answer{Holder: ids.Holder(r.Holder), Txid: call.Txid, Replayed: call.Replayed}
	for i, changed := range answers {
		f.answered(meter.Client{Session: ids.Session(r.Session)}, wire.Ops[r.Steps[i].Method], decoded[i].request, changed, began)
		reply.Fence, shown.Sights = max(reply.Fence, changed.Fence), append(shown.Sights, decoded[i].shows(changed)...)
		if commit, ok := decoded[i].request.(*wire.CommitRequest); ok {
			f.staged.committed(commit, changed)
		}
	}
	if refusal != nil {
		reply.ErrorKind, reply.Error = string(errs.KindOf(refusal)), []byte(refusal.Error())
	}
	if f.callbacks.Show(ctx, shown); call.Generous {
		reply.Free = f.Blocks.Space(f.policy).Free
	}
	reply.Contended, reply.Slowed = rpc.GiveWay(ctx, int(r.Waiting), took)
	return reply, nil
}
