package active

import (
	"context"
	"sync"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/credentials"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/pipeline"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// countBudget is the extents after which one GetWork counts no more blocks.
const countBudget = 128 << 10

// distinctCounts maps a block's id to its distinctCount, until the block changes.
// It is filled only while room is short, with at most one entry for a block.
type distinctCounts struct{ sync.Map }

// distinctCount is what DistinctLive gave when the block had that Live.
type distinctCount struct{ live, distinct int64 }

// cramped reports whether a block's dead bytes should be freed by shortening it.
func (c *compaction) cramped(v state.View, b *state.Block, budget *int) bool {
	if !b.Sealed() || b.Died != 0 {
		return false
	}
	stripe, waste := b.Layout.Value().StripeSize(), b.Length-b.Live
	pressure := c.warden.Pressure(b)
	if pressure != blockmap.Roomy && !c.warden.CanShorten(b) {
		return false
	}
	switch pressure {
	case blockmap.Tight:
		return waste >= max(stripe, b.Length/4)
	case blockmap.Short:
		// Live counts the bytes that clones share each time, which can hide dead ones.
		return waste >= stripe || b.Length-c.distinctLive(v, b, budget) >= stripe
	default:
		return false
	}
}

// distinctLive gives b.Live for a block that must wait for a later round's budget.
func (c *compaction) distinctLive(v state.View, b *state.Block, budget *int) int64 {
	known, _ := c.distinct.Load(b.Id)
	if count, ok := known.(distinctCount); ok && count.live == b.Live {
		return count.distinct
	}
	if *budget <= 0 {
		return b.Live
	}
	distinct, extents := v.DistinctLive(b, countBudget)
	*budget -= extents
	c.distinct.Store(b.Id, distinctCount{b.Live, distinct})
	return distinct
}

// shorten finds the block's live length itself, so no caller can cut off live bytes.
// It does so in a read, as a block can have too many extents to hold up mutations for.
func (c *compaction) shorten(ctx context.Context, r *wire.ShortenRequest) (*wire.ShortenReply, error) {
	id := ids.Block(r.Block)
	var length int64
	reply, err := pipeline.Read(ctx, c.pipeline, func(v state.View) (*wire.ShortenReply, error) {
		b := v.Block(id)
		if b != nil && (!v.Shortenable(b) || !c.warden.CanShorten(b)) {
			return new(wire.ShortenReply), nil
		}
		if freeing := c.warden.Freeing(id, b); freeing || b == nil {
			return &wire.ShortenReply{Freeing: freeing}, nil
		}
		if length = v.LiveLength(b); length < b.Length {
			return nil, nil
		}
		_, step, _ := c.warden.Beside(b) // no step says enough
		return &wire.ShortenReply{Block: c.sign(ctx, c.warden.Locate(b), credentials.Read), Step: step}, nil
	})
	if reply != nil || err != nil {
		return reply, err
	}
	c.compacting()
	return pipeline.Command(ctx, c.pipeline, func(tx *state.Tx) (*wire.ShortenReply, error) {
		tx.Shorten(id, length)
		return &wire.ShortenReply{Freeing: true}, nil
	})
}
