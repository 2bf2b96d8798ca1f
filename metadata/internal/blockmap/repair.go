package blockmap

import (
	"maps"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// missing lists the columns to rebuild now: lost ones first, then those on nodes
// that are being drained. It is empty if too few shards are left to rebuild from.
func (k *Warden) missing(b *state.Block, hs holders) (columns []ids.Column) {
	layout := b.Layout.Value()
	// Damaged shards count as sources: their bad chunks seldom coincide.
	if hs.columns(func(h holder) bool { return h.liveness == live }).count() < layout.Data {
		return nil
	}
	present := expected
	if hs.tolerance(b) <= 0 {
		present = trusted // one loss from unreadable: wait for no silent node
	}
	var coming columnSet
	for _, o := range k.orders[ids.Block(b.Id)] {
		if o.Kind == wire.Order_REBUILD {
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
func (k *Warden) targets(b *state.Block, hs holders) (nodes []*node) {
	id := ids.Block(b.Id)
	for _, n := range k.nodes {
		occupied := slices.ContainsFunc(hs, func(h holder) bool { return h.node == n && h.good })
		if k.hasRoom(n, b) && !occupied && !k.isCondemned(id, n) && !k.busyWith(n, id) {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

func (k *Warden) hasRoom(n *node, b *state.Block) bool {
	return k.takesShards(n) && n.beat.Free >= b.Layout.Value().ShardLength(b.Length)
}

// mostEndangered returns the blocks to rebuild next, in order.
func (k *Warden) mostEndangered() []ids.Block {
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
	var chosen []*node
	for _, column := range r.missing(b, hs) {
		targets := r.targetsFor(b, hs, column)
		if len(targets) == 0 {
			continue
		}
		targets = slices.DeleteFunc(targets, func(n *node) bool { return !r.worklist(n).mayRebuild() })
		if len(targets) == 0 {
			return
		}
		target := r.choose(targets, append(hs.nodes(column), chosen...))
		chosen = append(chosen, target)
		r.give(target, wire.Order_REBUILD, hs.describe(b), shard{column: column})
	}
	delete(r.needy, id)
}

// targetsFor narrows targets for one column. A damaged shard is replaced by its
// own column, as it may hold the only copy of some of its chunks.
func (k *Warden) targetsFor(b *state.Block, hs holders, column ids.Column) []*node {
	var inPlace, empty []*node
	id := ids.Block(b.Id)
	for _, n := range k.targets(b, hs) {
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

// Unmendable reports whether a block is too damaged to rebuild, although enough of
// its shards are at hand that parts of it may be read.
func (k *Warden) Unmendable(b *state.Block) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, failed := k.failures[ids.Block(b.Id)]; !failed {
		return false
	}
	hs := k.holders(b)
	return hs.tolerance(b) < 0 && hs.columns(func(h holder) bool { return h.liveness == live }).count() >= int(b.Layout.Data)
}

// Stranded reports whether a sealed block lacks a column, or has one on a node
// that is being drained, and no node can take it: only a narrower copy would help.
func (k *Warden) Stranded(b *state.Block, achievable ids.Layout) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	id, hs := ids.Block(b.Id), k.holders(b)
	staying := hs.columns(func(h holder) bool { return expected(h) && !h.draining }).count()
	draining := slices.ContainsFunc(hs, func(h holder) bool { return h.draining && readable(h) })
	return hs.tolerance(b) >= 0 && !k.busy(id) && len(k.targets(b, hs)) == 0 &&
		(staying-int(b.Layout.Data) < achievable.Parity || (draining && achievable.Parity >= int(b.Layout.Parity)))
}
