package active

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// workScan bounds the blocks that one GetWork looks at, and workPage those it returns.
	workScan = 16 << 10
	workPage = 256
	// smallBlock is the size under which blocks are worth joining.
	smallBlock = 4 << 20
)

// compaction serves the compactor.
type compaction struct {
	*parts
	staged   *stagedFiles
	distinct distinctCounts
}

func (c *compaction) getWork(ctx context.Context, r *wire.WorkRequest) (*wire.WorkReply, error) {
	rpc.Background(ctx)
	return pipeline.Read(ctx, c.pipeline, func(v state.View) (*wire.WorkReply, error) {
		reply := &wire.WorkReply{DefaultPolicy: wire.NewLayout(c.policy), Txid: uint64(v.Txid())}
		if !c.warden.Steady() {
			return reply, nil
		}
		achievable := c.planLayouts(reply)
		if r.After == 0 {
			reply.Files, reply.Staged = c.settledRewrites(v), c.abandoned(v)
		}
		describe := func(work *wire.BlockWork, b *state.Block) *wire.BlockWork {
			work.Block, work.Live, work.Policy = c.sign(ctx, c.warden.Locate(b), credentials.Read), b.Live, b.Policy
			return work
		}
		space, heldUpTo, scanned, budget := c.Blocks.Space(c.policy), v.HeldUpTo(), 0, countBudget
		for b := range v.Blocks(ids.Block(r.After)) {
			work := c.workOn(b, achievable[b.Policy.Value()])
			if ids.Block(b.Id) <= heldUpTo {
				work = whileHeld(work, space)
			} else if c.cramped(v, b, &budget) {
				reply.Cramped = append(reply.Cramped, describe(new(wire.BlockWork), b))
				if _, _, err := c.warden.Beside(b); err == nil && work.GetReclaims() {
					work = nil // shortening frees as much, and cannot run out of room
				}
			}
			if work != nil {
				reply.Blocks = append(reply.Blocks, describe(work, b))
			}
			if scanned++; scanned == workScan || len(reply.Blocks)+len(reply.Cramped) >= workPage {
				reply.After = b.Id
				break
			}
		}
		return reply, nil
	})
}

// planLayouts puts in a reply the layouts that copies get now, and returns them by policy.
func (c *compaction) planLayouts(reply *wire.WorkReply) map[ids.Layout]outlook {
	achievable := map[ids.Layout]outlook{}
	for _, policy := range ids.Policies {
		o := outlook{c.layoutFor(blockmap.Wish{Layout: policy}), c.layoutFor(blockmap.Wish{Layout: policy, Reclaims: true})}
		achievable[policy] = o
		reply.Layouts, reply.ReclaimLayouts = append(reply.Layouts, wire.NewLayout(o.plain)), append(reply.ReclaimLayouts, wire.NewLayout(o.reclaiming))
	}
	return achievable
}

// settledRewrites leaves out files that are still being written.
func (c *compaction) settledRewrites(v state.View) (files []*wire.FileVersion) {
	for n, asked := range v.Rewrites() {
		changed := time.Unix(n.Attr.Ctime.GetSeconds(), int64(n.Attr.Ctime.GetNanos()))
		if time.Since(changed).Abs() >= c.Config.Storage.CompactEvery.Duration {
			if files = append(files, &wire.FileVersion{Inode: n.Attr.Inode, Txid: uint64(asked)}); len(files) == wire.MaxBatch {
				break
			}
		}
	}
	return files
}

// outlook is the layouts that copies of one policy get now; zero where none can be written.
type outlook struct{ plain, reclaiming ids.Layout }

func (c *compaction) layoutFor(w blockmap.Wish) ids.Layout {
	if layout, err := c.Blocks.LayoutFor(w); err == nil {
		return layout
	}
	return ids.Layout{}
}

// workOn says why a copy would be better than b, or returns nil.
func (c *compaction) workOn(b *state.Block, o outlook) *wire.BlockWork {
	layout := b.Layout.Value()
	if b.Died != 0 {
		return nil
	}
	if b.Sealed() && c.warden.Unmendable(b) {
		return new(wire.BlockWork) // the files that the damage spared move out
	}
	if !b.Sealed() || c.warden.Tolerance(b) < 0 {
		return nil
	}
	if o.plain.Valid() && (o.plain.Parity > layout.Parity || c.warden.Stranded(b, o.plain)) {
		return new(wire.BlockWork)
	}
	to := o.reclaiming
	if !to.Valid() || to.Parity < layout.Parity {
		return nil
	}
	// A narrower copy can take more room than the dead bytes do.
	shrinks := b.Live*int64(to.Shards()*layout.Data) <= b.Length*int64(layout.Shards()*to.Data)
	wasteful := b.Length-b.Live >= max(layout.StripeSize(), b.Length/4)
	narrow := to.Data > layout.Data
	switch {
	case wasteful && shrinks, narrow && b.Live >= to.StripeSize():
		return &wire.BlockWork{Reclaims: true}
	case narrow, b.Length < smallBlock && to.Data == layout.Data:
		return &wire.BlockWork{Reclaims: true, OnlySmall: true}
	}
	return nil
}

// whileHeld amends the work on a block that a hold covers. Its copy frees nothing
// until the hold ends, so unless it is for safety it is made only in ample room.
func whileHeld(work *wire.BlockWork, space *wire.Space) *wire.BlockWork {
	if !work.GetReclaims() {
		return work
	}
	if space.Free <= space.Total/4 {
		return nil
	}
	work.Reclaims = false
	return work
}

func (c *compaction) references(ctx context.Context, r *wire.ReferencesRequest) (*wire.ReferencesReply, error) {
	return pipeline.Read(ctx, c.pipeline, func(v state.View) (*wire.ReferencesReply, error) {
		reply, err := v.References(r, c.policy)
		if b := v.Block(ids.Block(r.Block)); b != nil && r.After == nil && len(reply.GetReferences()) > 0 {
			reply.Block = c.sign(ctx, c.warden.Locate(b), credentials.Read)
		}
		return reply, err
	})
}

func (c *compaction) swap(ctx context.Context, r *wire.SwapRequest) (*wire.SwapReply, error) {
	c.compacting()
	return pipeline.Once(ctx, c.pipeline, r.Call, func(tx *state.Tx) (*wire.SwapReply, error) { return tx.Swap(r, c.warden.Tolerance) })
}
