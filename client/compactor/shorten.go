package compactor

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// cutPolls bounds the looks, four to a heartbeat, at whether the DataNodes have cut a block.
const cutPolls = 80

// shortenAll frees the dead bytes of cramped blocks, most for the least work first.
func (r *round) shortenAll(ctx context.Context, cramped []*wire.BlockWork) error {
	liveShare := func(w *wire.BlockWork) float64 { return float64(w.Live) / float64(w.Block.Length) }
	slices.SortStableFunc(cramped, func(a, b *wire.BlockWork) int { return cmp.Compare(liveShare(a), liveShare(b)) })
	for _, work := range cramped {
		switch err := r.shorten(ctx, work.Block.Id); {
		case errors.Is(err, errs.NoSpace):
			r.log.Warn("cannot shorten a block now", "block", work.Block.Id, "error", err)
		case err != nil && !errors.Is(err, errs.Stale):
			return err
		}
	}
	return nil
}

// shorten copies the live bytes at a block's end, has that end cut off, and goes on
// so until less than a stripe is dead. Each step copies whole stripes into the same
// layout on the same nodes, so it takes no more room on any than the cut gives back.
func (r *round) shorten(ctx context.Context, id uint64) error {
	now, err := r.cut(ctx, id)
	if now.GetStep() == 0 {
		return err
	}
	block := now.Block
	layout, kind := block.Layout.Value(), pool.Kind{Policy: block.Policy.Value(), Reclaims: true, Beside: ids.Block(id)}
	r.layouts[kind] = layout
	live, err := r.liveSpans(ctx, id)
	if err != nil {
		return err
	}
	for live = worthMoving(live, block.Length, layout.StripeSize()); len(live) > 0; {
		var step []ranges.Span
		live, step = takeLast(live, now.Step)
		pieces := make([]piece, len(step))
		for i, span := range step {
			pieces[i] = piece{Span: span, block: now.Block}
		}
		if err := r.move(ctx, kind, pieces); err != nil {
			return err
		}
		// If some bytes stayed, the ballast is not paid back, and more steps would use it up.
		if now, err = r.cut(ctx, id); now.GetStep() == 0 || now.Block.Length >= step[0].From+layout.StripeSize() {
			return err
		}
	}
	return nil
}

// cut has a block's dead end cut off, and waits for the space. The reply has no
// step if nothing more can be done now.
func (r *round) cut(ctx context.Context, id uint64) (*wire.ShortenReply, error) {
	for range cutPolls {
		reply, err := wire.Shorten.Call(ctx, r.nameNodes, &wire.ShortenRequest{Block: id})
		if !reply.GetFreeing() {
			return reply, err
		}
		select {
		case <-time.After(r.env.Config.Storage.Heartbeat.Duration / 4):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errs.NoSpace.Errorf("a DataNode has yet to cut its shard")
}

// liveSpans lists in order the ranges of a block that files name.
func (r *round) liveSpans(ctx context.Context, id uint64) (spans []ranges.Span, err error) {
	var live extents.Map
	err = r.references(ctx, id, func(ref *wire.Reference, _ pool.Kind) error {
		live.Set(ranges.Span{From: ref.Extent.BlockOffset, To: ref.Extent.BlockOffset + ref.Extent.Length}, extents.Source{})
		if live.Len() > maxPieces {
			return errs.NoSpace.Errorf("it has more than %d live pieces", maxPieces)
		}
		return nil
	})
	for e := range live.Within(ranges.Span{To: ids.MaxBlockLength}) {
		spans = append(spans, e.Span)
	}
	return spans, err
}

// worthMoving returns the least of a block's live spans, from its end, whose copy
// lets it be cut so that the two take the fewest stripes.
func worthMoving(live []ranges.Span, length, stripe int64) []ranges.Span {
	keep, least := length, length
	i, beyond := len(live), int64(0) // beyond is the bytes in live[i:]
	for at := length - stripe; at >= 0; at -= stripe {
		for ; i > 0 && live[i-1].From >= at; i-- {
			beyond += live[i-1].Len()
		}
		moved := beyond
		if i > 0 {
			moved += max(live[i-1].To-at, 0)
		}
		if total := at + (moved+stripe-1)/stripe*stripe; total < least {
			keep, least = at, total
		}
	}
	var moving []ranges.Span
	for _, s := range live {
		if s.To > keep {
			moving = append(moving, ranges.Span{From: max(s.From, keep), To: s.To})
		}
	}
	return moving
}

// takeLast divides spans before their last n bytes.
func takeLast(spans []ranges.Span, n int64) (rest, last []ranges.Span) {
	i := len(spans)
	for ; i > 0 && spans[i-1].Len() <= n; i-- {
		n -= spans[i-1].Len()
	}
	rest, last = spans[:i], spans[i:]
	if i > 0 && n > 0 {
		rest[i-1].To -= n
		last = append([]ranges.Span{{From: rest[i-1].To, To: rest[i-1].To + n}}, last...)
	}
	return rest, last
}
