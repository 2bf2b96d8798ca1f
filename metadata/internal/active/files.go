package active

import (
	"context"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// settleWait is the longest that an allocation waits for DataNodes to be heard.
const settleWait = time.Second

// files serves the calls about files that need more than the state to answer.
type files struct {
	*parts
	staged *stagedFiles
}

func (f *files) getExtents(ctx context.Context, r *wire.ExtentsRequest) (*wire.ExtentsReply, error) {
	peer := rpc.PeerOf(ctx)
	var waiting copyWait
	for {
		var withheld state.Withheld
		reply, err := pipeline.Read(ctx, f.pipeline, func(v state.View) (*wire.ExtentsReply, error) {
			reply, err := v.GetExtents(r, func(b *state.Block) *wire.Block { return f.sign(ctx, f.warden.Locate(b), credentials.Read) })
			if err == nil && peer.Volumes.Limited() {
				withheld, err = v.Withhold(peer.Volumes, r.Offset, reply)
			}
			if err == nil && r.Neighbours && !peer.Squashed() { // only the inode itself has been checked
				reply.Neighbours = v.Neighbours(r.Inode, peer.Volumes)
			}
			return reply, err
		})
		if err != nil || len(withheld.Wanted) == 0 || r.Opening {
			return reply, err
		}
		tried := f.wants.add(withheld.Wanted)
		if withheld.First == nil {
			return reply, nil
		}
		if err := f.awaitCopy(ctx, &waiting, withheld, tried); err != nil {
			return nil, err
		}
	}
}

func (f *files) readDir(ctx context.Context, r *wire.ReadDirRequest) (*wire.ReadDirReply, error) {
	const shortPage = 16
	if (r.Limit == 0 || r.Limit > shortPage) && rpc.Slowed(ctx) {
		r.Limit = shortPage
	}
	return pipeline.Read(ctx, f.pipeline, func(v state.View) (*wire.ReadDirReply, error) { return v.ReadDir(r) })
}

func (f *files) getXattrs(ctx context.Context, r *wire.InodeRequest) (*wire.Xattrs, error) {
	return pipeline.Read(ctx, f.pipeline, func(v state.View) (*wire.Xattrs, error) {
		all, err := v.GetXattrs(r)
		if peer := rpc.PeerOf(ctx); err == nil && peer.Squashed() {
			v.SquashXattrs(peer.Identity, all)
		}
		return all, err
	})
}

func (f *files) getSpace(ctx context.Context, _ *wire.Empty) (*wire.Space, error) {
	return pipeline.Read(ctx, f.pipeline, func(v state.View) (*wire.Space, error) { return f.space(v), nil })
}

func (f *files) commit(ctx context.Context, r *wire.CommitRequest) (*wire.Changed, error) {
	changed, err := pipeline.Once(ctx, f.pipeline, r.Call, f.committer(r))
	if err == nil {
		f.staged.committed(r, changed)
	}
	return changed, err
}

// committer returns the change that makes a commit, in as many records as it takes.
func (f *files) committer(r *wire.CommitRequest) func(*state.Tx) (*wire.Changed, error) {
	var full error // small files must not fill the NameNode in the DataNodes' place
	if slices.ContainsFunc(r.Extents, func(e *wire.Extent) bool { return len(e.Inline) > 0 }) {
		_, full = f.Blocks.Layout(f.policy)
	}
	var progress state.Progress
	return func(tx *state.Tx) (*wire.Changed, error) {
		if errs.KindOf(full) == errs.NoSpace {
			return nil, f.awaitYield(tx.View(), full)
		}
		return tx.Commit(r, &progress)
	}
}

func (f *files) allocate(ctx context.Context, r *wire.AllocateRequest) (*wire.Block, error) {
	if volumes := rpc.PeerOf(ctx).Volumes; volumes.Limited() && (r.Beside != 0 || r.Reclaims || r.Volume == nil || !volumes.Reach(ids.Volume(*r.Volume))) {
		return nil, errs.Denied.Errorf("this client's certificate lets it open blocks only for its own volumes' files")
	}
	if r.Beside != 0 {
		return f.allocateBeside(ctx, r)
	}
	if err := state.CheckPolicy(r.Policy); err != nil {
		return nil, err
	}
	policy := f.policy
	if r.Policy != nil {
		policy = r.Policy.Value()
	}
	wish := blockmap.Wish{Layout: policy, Avoid: r.Avoid, Reclaims: r.Reclaims}
	if r.Packed {
		wish.Layout.Data = 1
	}
	for until := time.Now().Add(settleWait); f.Blocks.Unsettled(wish) && time.Now().Before(until); {
		if !f.pipeline.Sleep(ctx, settleWait/100, nil) {
			return nil, errs.NotActive.Errorf("the call or the epoch ended while DataNodes were awaited")
		}
	}
	allocated, err := pipeline.Once(ctx, f.pipeline, r.Call, func(tx *state.Tx) (*wire.Block, error) {
		// The next round raises the mark. A number that a DataNode has already would condemn its shard.
		if uint64(f.Blocks.HighestBlock()) > tx.View().Totals().LastBlock {
			return nil, errs.Overloaded.Errorf("a DataNode holds blocks that this namespace never allocated")
		}
		layout, nodes, err := f.warden.Place(wish)
		if err != nil && !r.Background { // the compactor must go on, as it makes the room
			err = f.awaitYield(tx.View(), err)
		}
		if err != nil {
			return nil, err
		}
		b, err := tx.Allocate(policy, layout, r.Packed, nodes)
		if err != nil {
			return nil, err
		}
		if tx.Dedicate(b, r.Volume, r.AsOf); r.Reclaims {
			f.copying()
		}
		located := f.warden.Locate(b)
		located.Reclaims = r.Reclaims
		return located, nil
	})
	if err != nil {
		return nil, err
	}
	return f.sign(ctx, allocated, credentials.Write), nil
}

// allocateBeside answers a wire.Allocate that names a block to shorten.
func (f *files) allocateBeside(ctx context.Context, r *wire.AllocateRequest) (*wire.Block, error) {
	allocated, err := pipeline.Once(ctx, f.pipeline, r.Call, func(tx *state.Tx) (*wire.Block, error) {
		source := tx.View().Block(ids.Block(r.Beside))
		if source == nil {
			return nil, errs.Stale.Errorf("block %d has been freed", r.Beside)
		}
		nodes, _, err := f.warden.Beside(source)
		if err != nil {
			return nil, err
		}
		b, err := tx.Allocate(source.Policy.Value(), source.Layout.Value(), source.Packed, nodes)
		if err != nil {
			return nil, err
		}
		tx.Dedicate(b, source.Volume, source.Since)
		located := f.warden.Locate(b)
		located.Reclaims, located.Borrows = true, true
		return located, nil
	})
	if err != nil {
		return nil, err
	}
	return f.sign(ctx, allocated, credentials.Write), nil
}
