package datanode

import (
	"context"

	"github.com/steadfs/steadfs/blocks/internal/chunk"
	"github.com/steadfs/steadfs/blocks/internal/fetch"
	"github.com/steadfs/steadfs/blocks/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const (
	// maxOrders bounds the orders that are queued or running.
	maxOrders = 4096
	// repairWorkers rebuild at a time, and as many verify.
	repairWorkers = 2
	// maxResultText keeps maxResults within one message.
	maxResultText = 512
)

type order struct {
	*wire.Order
	epoch ids.Epoch
	from  *reporter
}

type orderID struct {
	epoch ids.Epoch
	id    uint64
}

// accept starts or queues an order without waiting. Rebuilds start in the order
// given, which puts the most endangered blocks first.
func (n *node) accept(ctx context.Context, o order) {
	n.mu.Lock()
	defer n.mu.Unlock()
	id := orderID{o.epoch, o.GetId()}
	if n.accepted[id] {
		return
	}
	if len(n.accepted) >= maxOrders {
		o.answer(errs.Overloaded.Errorf("%d orders are already waiting", maxOrders))
		return
	}
	n.accepted[id] = true
	switch o.GetKind() {
	case wire.Order_REBUILD:
		n.rebuilds <- o
	case wire.Order_VERIFY:
		n.verifications <- o
	default:
		n.running.Go(func() { n.obey(ctx, o) })
	}
}

func (n *node) work(ctx context.Context, queue <-chan order) {
	for {
		select {
		case o := <-queue:
			n.obey(ctx, o)
		case <-ctx.Done():
			return
		}
	}
}

func (n *node) obey(ctx context.Context, o order) {
	err := n.carryOut(ctx, o)
	if err != nil && ctx.Err() == nil {
		n.env.Log.Warn("cannot carry out an order", "order", o.GetKind(), "block", o.GetBlock().GetId(), "error", err)
	}
	if err == nil && o.GetKind() == wire.Order_REBUILD {
		n.counts.rebuilt.Add(1)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.accepted, orderID{o.epoch, o.GetId()})
	o.answer(err)
}

func (o order) answer(err error) {
	result := &wire.OrderResult{Id: o.GetId(), Epoch: uint64(o.epoch)}
	if err != nil {
		// Going through runes also mends a path that is not UTF-8, which protobuf refuses.
		text := err.Error()
		result.Error = string([]rune(text[:min(len(text), maxResultText)]))
	}
	o.from.add(result)
}

func (n *node) carryOut(ctx context.Context, o order) error {
	if err := n.store.Admit(ctx, o.epoch); err != nil {
		return err
	}
	block, instance := ids.Block(o.GetBlock().GetId()), ids.Instance(o.GetInstance())
	switch o.GetKind() {
	case wire.Order_DELETE:
		return n.store.Delete(o.epoch, block, instance)
	case wire.Order_VERIFY:
		return n.store.Verify(ctx, block, instance, n.repairs)
	case wire.Order_SEAL, wire.Order_REBUILD:
		info, err := o.shard()
		if err != nil {
			return err
		}
		if o.GetKind() == wire.Order_SEAL {
			return n.store.Seal(o.epoch, info)
		}
		return n.rebuild(ctx, o, info)
	default:
		return errs.Unsupported.Errorf("order %d is unknown to this DataNode: upgrade it", o.GetKind())
	}
}

// shard is what the order says that the node's shard should be.
func (o order) shard() (store.Info, error) {
	b := o.GetBlock()
	if err := fetch.Validate(b); err != nil {
		return store.Info{}, err
	}
	l := b.GetLayout().Value()
	if int(o.GetColumn()) >= l.Shards() {
		return store.Info{}, errs.Invalid.Errorf("block %d has no column %d in layout %s", b.GetId(), o.GetColumn(), l)
	}
	return store.Info{
		Block:      ids.Block(b.GetId()),
		Column:     ids.Column(o.GetColumn()),
		Replica:    l.Replicated(),
		Instance:   ids.Instance(o.GetInstance()),
		Generation: ids.Generation(b.GetGeneration()),
		Chunks:     chunk.Count(l, b.GetLength()),
	}, nil
}

func (n *node) ownToken(block ids.Block) []byte {
	return n.env.Endpoint().OwnToken(block, n.env.Config.Security.TokenLifetime.Duration)
}

func (n *node) rebuild(ctx context.Context, o order, info store.Info) error {
	o.Block.Token = n.ownToken(info.Block)
	key := chunk.KeyOf(info.Block, info.Column, info.Replica)
	want := make([]chunk.Span, chunk.Columns(o.GetBlock().GetLayout().Value()))
	return n.store.Replace(o.epoch, info, func(span chunk.Span, into []byte) error {
		if err := n.repairs.Wait(ctx, span.Len()); err != nil {
			return err
		}
		n.counts.written.Add(uint64(len(into)))
		want[key.Column] = span
		return n.pool.Columns(ctx, o.GetBlock(), want, func(_, first int, frames []byte, stamped bool) {
			if !stamped {
				key.Stamp(first, frames)
			}
			copy(into[(first-span.From)*chunk.FrameSize:], frames)
		})
	})
}
