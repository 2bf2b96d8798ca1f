package compactor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/steadfs/steadfs/client/internal/extents"
	"github.com/steadfs/steadfs/client/internal/pool"
	"github.com/steadfs/steadfs/client/internal/ranges"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// bufferSize is how much is read before it is written.
	bufferSize = 8 << 20
	// maxMoves bounds the moves that gather before they are sent.
	maxMoves = 128 << 10
	// movesPerSwap keeps each record short, as clients' calls wait behind it.
	movesPerSwap = 256
)

// copying is a batch on its way into new blocks.
type copying struct {
	*round
	kind pool.Kind
	// copies maps, for each source block, its ranges to where their copies lie.
	copies map[uint64]*extents.Map
	ends   map[uint64]*wire.BlockEnd
	stored []*pool.Stored
}

func (r *round) flushAll(ctx context.Context) error {
	for _, kind := range inOrder(r.batches) {
		if err := r.flush(ctx, kind); err != nil {
			return err
		}
	}
	return nil
}

// flush copies a batch and points the files at the copies. A kind that finds no
// room is given up for the round, while the others go on: they may make some.
func (r *round) flush(ctx context.Context, kind pool.Kind) error {
	pieces := r.batch(kind).inFileOrder()
	if delete(r.batches, kind); len(pieces) > 0 && r.layouts[inAnyVolume(kind)].Valid() {
		err := r.move(ctx, kind, slices.Clone(pieces))
		if !errors.Is(err, errs.NoSpace) {
			return err
		}
		r.log.Warn("no room for a copy", "error", err)
		delete(r.layouts, inAnyVolume(kind))
	}
	for _, p := range pieces {
		r.leaveBehind(p.inode)
	}
	return nil
}

func (r *round) move(ctx context.Context, kind pool.Kind, pieces []piece) (err error) {
	if err := r.startWriting(ctx); err != nil {
		return err
	}
	c := &copying{round: r, kind: kind, copies: map[uint64]*extents.Map{}, ends: map[uint64]*wire.BlockEnd{}}
	defer func() {
		for _, s := range c.stored {
			s.Done(err)
		}
	}()
	for len(pieces) > 0 {
		var now []piece
		stripe := r.layouts[inAnyVolume(kind)].StripeSize()
		now, pieces = take(pieces, bufferSize/stripe*stripe)
		if err := c.copy(ctx, now); err != nil {
			return err
		}
	}
	return c.swap(ctx)
}

// take divides pieces after n bytes.
func take(pieces []piece, n int64) (head, rest []piece) {
	for i, p := range pieces {
		if n == 0 {
			return pieces[:i], pieces[i:]
		}
		if n < p.Len() {
			pieces[i].From, p.To = p.From+n, p.From+n
			return append(slices.Clone(pieces[:i]), p), pieces[i:]
		}
		n -= p.Len()
	}
	return pieces, nil
}

func (c *copying) copy(ctx context.Context, pieces []piece) error {
	pieces, data := c.read(ctx, pieces)
	if err := c.throttle.WaitN(ctx, int(length(pieces))); err != nil {
		return err
	}
	stored, err := c.pool.Store(ctx, c.session, c.kind, data)
	if err != nil {
		return err
	}
	c.stored = append(c.stored, stored)
	for _, part := range stored.Parts {
		// A worse copy would only be copied again.
		if got, wanted := part.Block.Layout.Value(), c.layouts[inAnyVolume(c.kind)]; got != wanted && !c.awaited {
			return errs.NoSpace.Errorf("too few DataNodes take a copy: it got layout %v where %v was planned", got, wanted)
		}
		c.ends[part.Block.Id], c.copied = part.End(), c.copied+part.Length
		var inPart []piece
		inPart, pieces = take(pieces, part.Length)
		for _, p := range inPart {
			if c.copies[p.block.Id] == nil {
				c.copies[p.block.Id] = new(extents.Map)
			}
			c.copies[p.block.Id].Set(p.Span, extents.Source{Block: part.Block, Offset: part.Offset})
			part.Offset += p.Len()
		}
	}
	return nil
}

func length(pieces []piece) (n int64) {
	for _, p := range pieces {
		n += p.Len()
	}
	return n
}

// read returns the pieces that could be read, and their bytes. The others stay
// where they are: their block has been freed, or waits for repair.
func (c *copying) read(ctx context.Context, pieces []piece) (read []piece, data [][]byte) {
	wanted := make([]extents.Extent, len(pieces))
	var at int64
	for i, p := range pieces {
		wanted[i] = extents.Extent{Span: ranges.Span{From: at, To: at + p.Len()}, Value: extents.Source{Block: p.block, Offset: p.From}}
		at += p.Len()
	}
	failed := map[int64]bool{}
	for _, failure := range extents.Read(ctx, c.blocks, c.buffer, 0, wanted) {
		failed[failure.From] = true
	}
	for i, e := range wanted {
		if failed[e.From] {
			c.leaveBehind(pieces[i].inode)
		} else {
			read, data = append(read, pieces[i]), append(data, c.buffer[e.From:e.To])
		}
	}
	return read, data
}

// swap moves every extent of the policy and the volume that names copied bytes now, whichever
// file they were copied for. A block can be shortened only if all the others move too.
func (c *copying) swap(ctx context.Context) error {
	var moves []*wire.Move
	for _, block := range slices.Sorted(maps.Keys(c.copies)) {
		err := c.references(ctx, block, func(ref *wire.Reference, of pool.Kind) (err error) {
			if (of.Policy != c.kind.Policy || of.Volume != c.kind.Volume) && c.kind.Beside == 0 {
				return nil
			}
			e := ref.Extent
			for copied := range c.copies[block].Within(ranges.Span{From: e.BlockOffset, To: e.BlockOffset + e.Length}) {
				from := e.Slice(e.Offset+copied.From-e.BlockOffset, e.Offset+copied.To-e.BlockOffset)
				moves = append(moves, &wire.Move{From: &wire.Reference{Inode: ref.Inode, Extent: from}, Block: copied.Value.Block.Id, BlockOffset: copied.Value.Offset})
			}
			if len(moves) >= maxMoves {
				err, moves = c.send(ctx, moves), nil
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.send(ctx, moves)
}

// send goes through each file in order, as an extent joins only the one before it.
func (c *copying) send(ctx context.Context, moves []*wire.Move) error {
	slices.SortFunc(moves, func(a, b *wire.Move) int {
		return cmp.Or(cmp.Compare(a.From.Inode, b.From.Inode), cmp.Compare(a.From.Extent.Offset, b.From.Extent.Offset))
	})
	ends := slices.Collect(maps.Values(c.ends))
	for some := range slices.Chunk(moves, movesPerSwap) {
		reply, err := wire.Swap.Call(ctx, c.session, &wire.SwapRequest{Moves: some, Ends: ends})
		if err != nil {
			return err
		}
		var asked int64
		for _, m := range some {
			asked += m.From.Extent.Length
		}
		for i := 0; reply.Moved < asked && i < len(some); i++ {
			c.leaveBehind(some[i].From.Inode)
		}
	}
	return nil
}
