package blockmap

import (
	"cmp"
	"slices"

	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// balanceMargin is how much fuller than the emptiest, as a share of its own
// fullness, a node may stay.
const balanceMargin = 0.1

// Rebalance copies shards from the fullest nodes to the emptiest; the originals
// then go as surplus. It returns how much is under way, and zero once a look at
// every block has found nothing to move. Repairs go first.
func (k *Keeper) Rebalance(view state.View) (moving int) {
	k.mu.Lock()
	if moving = len(k.moving) + len(k.needy); k.safeMode || len(k.awaited()) > 0 {
		moving = max(moving, 1)
	}
	from := k.balanced
	k.mu.Unlock()
	if moving > 0 {
		return moving // what nodes report as used is about to change
	}
	shifted, last := map[*node]int64{}, ids.Block(0)
	for b := range view.Blocks(from) {
		k.mu.Lock()
		if b.Sealed() && k.even(b, shifted) {
			moving++
		}
		k.mu.Unlock()
		if moving == maxRebuilds {
			last = ids.Block(b.Id)
			break
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.balanced = last; from != 0 {
		return max(moving, 1)
	}
	return moving
}

// even moves one of a whole block's shards if that evens out two nodes.
func (k *Keeper) even(b *state.Block, shifted map[*node]int64) bool {
	id, hs := ids.Block(b.Id), slices.DeleteFunc(k.holders(b), func(h holder) bool { return h.liveness == dead })
	size := b.Layout.Value().ShardLength(b.Length)
	after := func(n *node, change int64) float64 {
		return float64(n.beat.Used+shifted[n]+change) / float64(max(n.beat.Capacity, 1))
	}
	targets := slices.DeleteFunc(k.targets(b, hs), func(n *node) bool { return !k.worklist(n).mayRebuild() })
	if len(targets) == 0 || hs.columns(readable).count() != len(hs) || len(hs) != b.Layout.Value().Shards() {
		return false
	}
	from := slices.MaxFunc(hs, func(a, b holder) int { return cmp.Compare(after(a.node, 0), after(b.node, 0)) })
	others := hs.nodes(from.column)
	targets = slices.DeleteFunc(targets, func(n *node) bool { return crowding(n, others) > crowding(from.node, others) })
	if len(targets) == 0 {
		return false
	}
	to := slices.MinFunc(targets, func(a, b *node) int { return cmp.Compare(after(a, 0), after(b, 0)) })
	if after(to, size) >= after(from.node, 0) || after(to, 0) > after(from.node, 0)*(1-balanceMargin) {
		return false
	}
	k.moving[id] = from.node
	shifted[to] += size
	shifted[from.node] -= size
	k.give(to, wire.Order_REBUILD, hs.describe(b), shard{column: from.column})
	return true
}
