package blockmap

import (
	"cmp"
	"maps"
	"slices"

	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// missing lists the columns to rebuild now: lost ones first, then those on nodes
// that are being drained. It is empty if too few shards are left to rebuild from.
func (k *Keeper) missing(b *state.Block, hs holders) (columns []ids.Column) {
	layout := b.Layout.Value()
	// Damaged shards count as sources: their bad chunks seldom coincide.
	if hs.columns(func(h holder) bool { return h.liveness == live }).count() < layout.Data {
		return nil
	}
	present := expected
	if hs.tolerance(b) <= 0 {
		present = readable // one loss from unreadable: wait for no silent node
	}
	var coming columnSet
	for _, n := range k.nodes {
		if o := k.worklist(n).byBlock[ids.Block(b.Id)]; o != nil && o.Kind == wire.Order_REBUILD {
			coming |= 1 << o.Column
		}
	}
	have := coming | hs.columns(present)
	staying := coming | hs.columns(func(h holder) bool { return present(h) && !h.draining })
	for _, wanted := range []columnSet{^have, have &^ staying} {
		for column := range ids.Column(layout.Shards()) {
			if wanted.has(column) {
				columns = append(columns, column)
			}
		}
	}
	return columns
}

// targets lists the nodes that could take a shard of a block: those with none, or
// with a damaged one.
func (k *Keeper) targets(id ids.Block, hs holders) (nodes []*node) {
	for _, n := range k.nodes {
		occupied := slices.ContainsFunc(hs, func(h holder) bool { return h.node == n && h.good })
		if k.takesShards(n) && !occupied && !k.isCondemned(id, n) && k.worklist(n).byBlock[id] == nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// mostEndangered returns the blocks to rebuild next, in order.
func (k *Keeper) mostEndangered() []ids.Block {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.ContainsFunc(k.nodes, func(n *node) bool { return k.takesShards(n) && k.worklist(n).mayRebuild() }) {
		return nil
	}
	byTolerance := map[int][]ids.Block{}
	for id, tolerance := range k.needy {
		if len(byTolerance[tolerance]) < roundSize {
			byTolerance[tolerance] = append(byTolerance[tolerance], id)
		}
	}
	var blocks []ids.Block
	for _, tolerance := range slices.Sorted(maps.Keys(byTolerance)) {
		slices.Sort(byTolerance[tolerance])
		blocks = append(blocks, byTolerance[tolerance]...)
	}
	return blocks[:min(len(blocks), roundSize)]
}

// repair orders a needy block's rebuilds, as far as nodes have room for them.
func (r *round) repair(id ids.Block, b *state.Block) {
	if b == nil || r.cautious {
		delete(r.needy, id)
		return
	}
	hs := r.holders(b)
	for _, column := range r.missing(b, hs) {
		targets := r.targetsFor(id, hs, column)
		if len(targets) == 0 {
			continue
		}
		targets = slices.DeleteFunc(targets, func(n *node) bool { return !r.worklist(n).mayRebuild() })
		if len(targets) == 0 {
			return
		}
		r.give(r.choose(targets, hs.nodes(column)), wire.Order_REBUILD, hs.describe(b), shard{column: column})
	}
	delete(r.needy, id)
}

// targetsFor narrows targets for one column. A damaged shard is replaced by its
// own column, as it may hold the only copy of some of its chunks.
func (k *Keeper) targetsFor(id ids.Block, hs holders, column ids.Column) []*node {
	var inPlace, empty []*node
	for _, n := range k.targets(id, hs) {
		if s, held := n.shards[id]; held && s.column == column {
			inPlace = append(inPlace, n)
		} else if !held || hs.columns(readable).has(s.column) {
			empty = append(empty, n)
		}
	}
	notFailing := func(nodes []*node) []*node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n *node) bool { return n == k.failures[id].node })
	}
	for _, nodes := range [][]*node{notFailing(inPlace), notFailing(empty), inPlace} {
		if len(nodes) > 0 {
			return nodes
		}
	}
	return empty
}

// nodes lists the holders of the other columns.
func (hs holders) nodes(except ids.Column) (nodes []*node) {
	for _, h := range hs {
		if h.column != except && expected(h) {
			nodes = append(nodes, h.node)
		}
	}
	return nodes
}

// Stranded reports whether a sealed block lacks a column, or has one on a node
// that is being drained, and no node can take it: only a narrower copy would help.
func (k *Keeper) Stranded(b *state.Block, achievable ids.Layout) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	id, hs := ids.Block(b.Id), k.holders(b)
	staying := hs.columns(func(h holder) bool { return expected(h) && !h.draining }).count()
	draining := slices.ContainsFunc(hs, func(h holder) bool { return h.draining && readable(h) })
	return hs.tolerance(b) >= 0 && !k.busy(id) && len(k.targets(id, hs)) == 0 &&
		(staying-int(b.Layout.Data) < achievable.Parity || (draining && achievable.Parity >= int(b.Layout.Parity)))
}

// balanceMargin is how much fuller than the emptiest, as a share of its own
// fullness, a node may stay.
const balanceMargin = 0.1

// Rebalance copies shards from the fullest nodes to the emptiest; the originals
// then go as surplus. It returns the number of orders under way.
func (k *Keeper) Rebalance(view state.View) (moving int) {
	k.mu.Lock()
	for _, w := range k.work {
		moving += len(w.byID)
	}
	if moving += len(k.needy) + len(k.dirty) + len(k.later); k.safeMode || len(k.awaited()) > 0 {
		moving = max(moving, 1)
	}
	k.mu.Unlock()
	if moving > 0 {
		return moving // what nodes report as used is about to change
	}
	shifted := map[*node]int64{}
	for b := range view.Blocks(0) {
		k.mu.Lock()
		if b.Sealed() && k.even(b, shifted) {
			moving++
		}
		k.mu.Unlock()
	}
	return moving
}

// even moves one of a whole block's shards if that evens out two nodes.
func (k *Keeper) even(b *state.Block, shifted map[*node]int64) bool {
	id, hs := ids.Block(b.Id), k.holders(b)
	size := b.Layout.Value().ShardLength(b.Length)
	after := func(n *node, change int64) float64 {
		return float64(n.beat.Used+shifted[n]+change) / float64(max(n.beat.Capacity, 1))
	}
	targets := slices.DeleteFunc(k.targets(id, hs), func(n *node) bool { return !k.worklist(n).mayRebuild() })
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
	shifted[to] += size
	shifted[from.node] -= size
	k.give(to, wire.Order_REBUILD, hs.describe(b), shard{column: from.column})
	return true
}
