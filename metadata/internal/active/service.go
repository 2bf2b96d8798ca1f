package active

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// service routes calls to whichever term is serving.
type service struct {
	server  *rpc.Server
	current func() *Term
}

// Register serves every call that needs an active NameNode. current returns the
// term that is serving, or nil.
func Register(server *rpc.Server, current func() *Term) {
	s := service{server, current}

	query(s, wire.Lookup, state.View.Lookup)
	query(s, wire.GetAttr, state.View.GetAttr)
	query(s, wire.ReadDir, state.View.ReadDir)
	handle(s, wire.GetXattrs, (*Term).getXattrs)
	handle(s, wire.GetExtents, (*Term).getExtents)
	handle(s, wire.GetSpace, (*Term).getSpace)

	change(s, wire.Create, (*state.Tx).Create)
	change(s, wire.Link, (*state.Tx).Link)
	change(s, wire.Remove, (*state.Tx).Remove)
	change(s, wire.Rename, (*state.Tx).Rename)
	change(s, wire.SetAttr, (*state.Tx).SetAttr)
	change(s, wire.SetXattr, (*state.Tx).SetXattr)
	change(s, wire.Clone, (*state.Tx).Clone)

	// Safe mode lets through what finishes or gives up work already begun.
	handle(s, wire.Allocate, (*Term).allocate)
	handle(s, wire.Commit, (*Term).commit)
	mutation(s, wire.Release, func(_ *Term, tx *state.Tx, r *wire.ReleaseRequest) (*wire.Empty, error) { return tx.Release(r) })
	mutation(s, wire.Claim, func(_ *Term, tx *state.Tx, r *wire.ClaimRequest) (*wire.Empty, error) { return tx.Claim(r) })

	handle(s, wire.OpenSession, (*Term).openSession)
	handle(s, wire.Renew, (*Term).renew)
	handle(s, wire.CloseSession, (*Term).closeSession)
	mutation(s, wire.Acquire, (*Term).acquire)
	handle(s, wire.AwaitLease, (*Term).awaitLease)
	mutation(s, wire.SetLock, (*Term).setLock)
	query(s, wire.LostLocks, state.View.LostLocks)
	handle(s, wire.GetLock, (*Term).getLock)
	handle(s, wire.AwaitLock, (*Term).awaitLock)

	handle(s, wire.GetWork, (*Term).getWork)
	handle(s, wire.References, (*Term).references)
	handle(s, wire.Shorten, (*Term).shorten)
	mutation(s, wire.Swap, (*Term).swap)

	handle(s, wire.ListSessions, (*Term).listSessions)
	handle(s, wire.Evict, (*Term).evict)
	query(s, wire.OpenFiles, state.View.OpenFiles)
	handle(s, wire.RecoverLease, (*Term).recoverLease)
	handle(s, wire.Report, (*Term).report)
	handle(s, wire.SetSafeMode, (*Term).setSafeMode)
	handle(s, wire.Drain, (*Term).drain)
	handle(s, wire.Rebalance, (*Term).rebalance)
	handle(s, wire.SetPolicy, (*Term).setPolicy)
	handle(s, wire.Fsck, (*Term).fsck)
	handle(s, wire.TakeHold, (*Term).takeHold)
	handle(s, wire.SettleHold, (*Term).settleHold)
	handle(s, wire.DropHold, (*Term).dropHold)
	handle(s, wire.GetToken, (*Term).getToken)
}

func handle[Request, Reply any](s service, m rpc.Method[Request, Reply], serve func(*Term, context.Context, *Request) (*Reply, error)) {
	m.Handle(s.server, func(ctx context.Context, r *Request) (*Reply, error) {
		t := s.current()
		if t == nil {
			return nil, errs.NotActive
		}
		t.calls.Add(1)
		if err := t.admit(ctx, r); err != nil {
			return nil, err
		}
		return serve(t, ctx, r)
	})
}

func query[Request, Reply any](s service, m rpc.Method[Request, Reply], look func(state.View, *Request) (*Reply, error)) {
	handle(s, m, func(t *Term, ctx context.Context, r *Request) (*Reply, error) {
		return read(ctx, t, func(v state.View) (*Reply, error) {
			if err := squash(ctx, v, r); err != nil {
				return nil, err
			}
			return look(v, r)
		})
	})
}

func mutation[Request, Reply any](s service, m rpc.Method[Request, Reply], run func(*Term, *state.Tx, *Request) (*Reply, error)) {
	_, name, _ := strings.Cut(string(m), ".")
	handle(s, m, func(t *Term, ctx context.Context, r *Request) (*Reply, error) {
		call := any(r).(interface{ GetCall() *wire.Call }).GetCall()
		return once(t, name, call, func(tx *state.Tx) (*Reply, error) {
			if err := squash(ctx, tx.View(), r); err != nil {
				return nil, err
			}
			return run(t, tx, r)
		})
	})
}

// change serves a mutation that safe mode refuses.
func change[Request, Reply any](s service, m rpc.Method[Request, Reply], run func(*state.Tx, *Request) (*Reply, error)) {
	mutation(s, m, func(t *Term, tx *state.Tx, r *Request) (*Reply, error) {
		if err := t.writable(); err != nil {
			return nil, err
		}
		return run(tx, r)
	})
}

func (t *Term) writable() error {
	if t.safeMode.Load() {
		return errs.ReadOnly.Errorf("the NameNode is in safe mode: 'steadfs status' says why")
	}
	return nil
}

func (t *Term) getExtents(ctx context.Context, r *wire.ExtentsRequest) (*wire.ExtentsReply, error) {
	return read(ctx, t, func(v state.View) (*wire.ExtentsReply, error) {
		if err := squash(ctx, v, r); err != nil {
			return nil, err
		}
		return v.GetExtents(r, func(b *state.Block) *wire.Block { return t.sign(ctx, t.keeper.Locate(b), credentials.Read) })
	})
}

func (t *Term) getXattrs(ctx context.Context, r *wire.InodeRequest) (*wire.Xattrs, error) {
	return read(ctx, t, func(v state.View) (*wire.Xattrs, error) {
		all, err := v.GetXattrs(r)
		if err == nil && rpc.PeerOf(ctx).RootSquash {
			v.SquashXattrs(all)
		}
		return all, err
	})
}

func (t *Term) getSpace(ctx context.Context, _ *wire.Empty) (*wire.Space, error) {
	return read(ctx, t, func(v state.View) (*wire.Space, error) {
		space := t.Blocks.Space(t.policy)
		space.Inodes = v.Totals().Inodes
		return space, nil
	})
}

func (t *Term) commit(ctx context.Context, r *wire.CommitRequest) (*wire.Changed, error) {
	var full error // small files must not fill the NameNode in the DataNodes' place
	if slices.ContainsFunc(r.Extents, func(e *wire.Extent) bool { return len(e.Inline) > 0 }) {
		_, full = t.Blocks.Layout(t.policy)
	}
	var progress state.Progress
	changed, err := once(t, "Commit", r.Call, func(tx *state.Tx) (*wire.Changed, error) {
		if errs.KindOf(full) == errs.NoSpace {
			return nil, full
		}
		if err := squash(ctx, tx.View(), r); err != nil {
			return nil, err
		}
		return tx.Commit(r, &progress)
	})
	if err == nil {
		t.staged.committed(r, changed)
	}
	return changed, err
}

// hold is the longest that a call waits for something to change.
const hold = time.Second

func (t *Term) allocate(ctx context.Context, r *wire.AllocateRequest) (*wire.Block, error) {
	if r.Beside != 0 {
		return t.allocateBeside(ctx, r)
	}
	if err := state.CheckPolicy(r.Policy); err != nil {
		return nil, err
	}
	policy := t.policy
	if r.Policy != nil {
		policy = r.Policy.Value()
	}
	wish := blockmap.Wish{Layout: policy, Avoid: r.Avoid, Reclaims: r.Reclaims}
	if r.Packed {
		wish.Layout.Data = 1
	}
	for until := time.Now().Add(hold); t.Blocks.Unsettled(wish) && time.Now().Before(until); {
		if !t.sleep(ctx, hold/100, nil) {
			return nil, errs.NotActive.Errorf("the call or the epoch ended while DataNodes were awaited")
		}
	}
	allocated, err := once(t, "Allocate", r.Call, func(tx *state.Tx) (*wire.Block, error) {
		// The next round raises the mark. A number that a DataNode has already would condemn its shard.
		if uint64(t.Blocks.HighestBlock()) > tx.View().Totals().LastBlock {
			return nil, errs.Overloaded.Errorf("a DataNode holds blocks that this namespace never allocated")
		}
		layout, nodes, err := t.keeper.Place(wish)
		if err != nil {
			return nil, err
		}
		b, err := tx.Allocate(policy, layout, r.Packed, nodes)
		if err != nil {
			return nil, err
		}
		located := t.keeper.Locate(b)
		located.Reclaims = r.Reclaims
		return located, nil
	})
	if err != nil {
		return nil, err
	}
	return t.sign(ctx, allocated, credentials.Write), nil
}
