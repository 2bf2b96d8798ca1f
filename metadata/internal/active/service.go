package active

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/rpc"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/sessions"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// service routes calls to whichever term is serving.
type service struct {
	server  *rpc.Server
	current func() *Term
}

// Register serves every wire.Op. current returns the term that is serving, or nil.
func Register(server *rpc.Server, current func() *Term) {
	s := service{server, current}
	registerWatch(s)
	query(s, wire.Lookup, state.View.Lookup)
	query(s, wire.LostLocks, state.View.LostLocks)
	query(s, wire.OpenFiles, state.View.OpenFiles)

	change(s, wire.Create, (*state.Tx).Create)
	change(s, wire.Link, (*state.Tx).Link)
	change(s, wire.Remove, (*state.Tx).Remove)
	change(s, wire.Rename, (*state.Tx).Rename)
	change(s, wire.SetAttr, (*state.Tx).SetAttr)
	change(s, wire.SetXattr, (*state.Tx).SetXattr)
	change(s, wire.Clone, (*state.Tx).Clone)
	change(s, wire.Release, (*state.Tx).Release)
	change(s, wire.Claim, (*state.Tx).Claim)

	command(s, wire.SetPolicy, (*state.Tx).SetPolicy)
	command(s, wire.TakeHold, (*state.Tx).TakeHold)
	command(s, wire.SettleHold, (*state.Tx).SettleHold)
	command(s, wire.DropHold, (*state.Tx).DropHold)

	s.registerVolumes()

	ofParts := func(t *Term) *parts { return t.parts }
	handle(s, wire.GetAttr, ofParts, (*parts).getAttr)
	handle(s, wire.Locate, ofParts, (*parts).locate)
	handle(s, wire.Evict, ofParts, (*parts).evict)
	handle(s, wire.Poll, ofParts, (*parts).poll)
	handle(s, wire.Resume, ofParts, (*parts).resume)
	handle(s, wire.CloseSession, ofParts, (*parts).closeSession)

	ofFiles := func(t *Term) *files { return t.files }
	handle(s, wire.ReadDir, ofFiles, (*files).readDir)
	handle(s, wire.GetXattrs, ofFiles, (*files).getXattrs)
	handle(s, wire.GetExtents, ofFiles, (*files).getExtents)
	handle(s, wire.GetSpace, ofFiles, (*files).getSpace)
	handle(s, wire.Allocate, ofFiles, (*files).allocate)
	handle(s, wire.Batch, ofFiles, (*files).batch)
	handle(s, wire.Commit, ofFiles, (*files).commit)

	ofSessions := func(t *Term) *sessions.Table { return t.parts.sessions }
	handle(s, wire.OpenSession, ofSessions, (*sessions.Table).Open)
	handle(s, wire.Renew, ofSessions, (*sessions.Table).Renew)
	handle(s, wire.ListSessions, ofSessions, (*sessions.Table).List)
	handle(s, wire.Acquire, ofSessions, (*sessions.Table).Acquire)
	handle(s, wire.AwaitLease, ofSessions, (*sessions.Table).AwaitLease)
	handle(s, wire.RecoverLease, ofSessions, (*sessions.Table).RecoverLease)
	handle(s, wire.SetLock, ofSessions, (*sessions.Table).SetLock)
	handle(s, wire.GetLock, ofSessions, (*sessions.Table).GetLock)
	handle(s, wire.AwaitLock, ofSessions, (*sessions.Table).AwaitLock)

	ofCompaction := func(t *Term) *compaction { return t.compaction }
	handle(s, wire.GetWork, ofCompaction, (*compaction).getWork)
	handle(s, wire.AwaitWanted, ofCompaction, (*compaction).awaitWanted)
	handle(s, wire.References, ofCompaction, (*compaction).references)
	handle(s, wire.Shorten, ofCompaction, (*compaction).shorten)
	handle(s, wire.Swap, ofCompaction, (*compaction).swap)

	ofMembers := func(t *Term) *members { return t.members }
	handle(s, wire.AddMember, ofMembers, (*members).add)
	handle(s, wire.RemoveMember, ofMembers, (*members).remove)
	handle(s, wire.ChangeSetting, ofMembers, (*members).changeSetting)
	handle(s, wire.ReadRoster, ofMembers, (*members).read)
	query(s, wire.ListAmendments, state.View.Amendments)

	ofAdmin := func(t *Term) *admin { return t.admin }
	handle(s, wire.Report, ofAdmin, (*admin).report)
	handle(s, wire.SetSafeMode, ofAdmin, (*admin).setSafeMode)
	handle(s, wire.Drain, ofAdmin, (*admin).drain)
	handle(s, wire.Rebalance, ofAdmin, (*admin).rebalance)
	handle(s, wire.Fsck, ofAdmin, (*admin).fsck)
	handle(s, wire.GetToken, ofAdmin, (*admin).getToken)
}

// handle serves a call by a method of one part of the term.
func handle[Part, Request, Reply any](s service, op wire.Op[Request, Reply], part func(*Term) Part, serve func(Part, context.Context, *Request) (*Reply, error)) {
	op.Handle(s.server, func(ctx context.Context, r *Request) (*Reply, error) {
		t := s.current()
		if t == nil {
			return nil, errs.NotActive
		}
		began := time.Now()
		t.admin.calls[op.Label].Add(1)
		call, err := t.parts.admit(ctx, op.Descriptor, r, false)
		if err != nil {
			return nil, err
		}
		ctx = pipeline.WithCall(ctx, call)
		client := clientOf(ctx, op.Descriptor, r)
		t.parts.arrived(client, r)
		reply, err := coherently(ctx, t.parts, op, call, r, func() (*Reply, error) { return serve(part(t), ctx, r) })
		t.parts.answered(client, op.Descriptor, r, reply, began)
		return reply, err
	})
}

func ofPipeline(t *Term) *pipeline.Pipeline { return t.parts.pipeline }

// query serves a call that only looks at the state.
func query[Request, Reply any](s service, op wire.Op[Request, Reply], look func(state.View, *Request) (*Reply, error)) {
	handle(s, op, ofPipeline, func(p *pipeline.Pipeline, ctx context.Context, r *Request) (*Reply, error) {
		return pipeline.Read(ctx, p, func(v state.View) (*Reply, error) { return look(v, r) })
	})
}

// change serves a session's call that only changes the state.
func change[Request, Reply any](s service, op wire.Op[Request, Reply], run func(*state.Tx, *Request) (*Reply, error)) {
	handle(s, op, ofPipeline, func(p *pipeline.Pipeline, ctx context.Context, r *Request) (*Reply, error) {
		call := any(r).(interface{ GetCall() *wire.Call }).GetCall()
		return pipeline.Once(ctx, p, call, func(tx *state.Tx) (*Reply, error) { return run(tx, r) })
	})
}

// command is change for a call that has no session, and may run twice.
func command[Request, Reply any](s service, op wire.Op[Request, Reply], run func(*state.Tx, *Request) (*Reply, error)) {
	handle(s, op, ofPipeline, func(p *pipeline.Pipeline, ctx context.Context, r *Request) (*Reply, error) {
		return pipeline.Command(ctx, p, func(tx *state.Tx) (*Reply, error) { return run(tx, r) })
	})
}

// callCounts has a counter for each descriptor's label.
type callCounts map[string]*atomic.Uint64

func newCallCounts() callCounts {
	counts := callCounts{}
	for _, d := range wire.Ops {
		counts[d.Label] = new(atomic.Uint64)
	}
	return counts
}

func (c callCounts) read() (each map[string]uint64, all uint64) {
	each = map[string]uint64{}
	for label, count := range c {
		each[label] = count.Load()
		all += each[label]
	}
	return each, all
}
