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

// isTarget reports whether a node could take a shard of a block: it has none, or a
// damaged one.
func (k *Warden) isTarget(n *node, b *state.Block, hs holders) bool {
	id := ids.Block(b.Id)
	occupied := slices.ContainsFunc(hs, func(h holder) bool { return h.node == n && h.good })
	return k.hasRoom(n, b) && !occupied && !k.isCondemned(id, n) && !k.busyWith(n, id)
}

func (k *Warden) hasTarget(b *state.Block, hs holders) bool {
	return len(k.first(k.pool(false), 1, func(n *node) bool { return k.isTarget(n, b, hs) })) > 0
}

func (k *Warden) hasRoom(n *node, b *state.Block) bool {
	return k.takes(n, false) && n.beat.Free >= b.Layout.Value().ShardLength(b.Length)
}

// mostEndangered returns the blocks to rebuild next, in order.
func (k *Warden) mostEndangered() []ids.Block {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.ContainsFunc(k.nodes, func(n *node) bool { return k.takes(n, false) && k.worklist(n).mayRebuild() }) {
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
		target, exists := r.targetFor(b, hs, column, append(hs.nodes(column), chosen...))
		if !exists {
			continue
		}
		if target == nil {
			return
		}
		chosen = append(chosen, target)
		r.give(target, wire.Order_REBUILD, hs.describe(b), shard{column: column})
	}
	delete(r.needy, id)
}

// targetFor chooses where to rebuild a column. The node is nil if those that suit best
// have too much to do. A damaged shard is replaced by its own column, as it may hold the
// only copy of some of its chunks.
func (k *Warden) targetFor(b *state.Block, hs holders, column ids.Column, others []*node) (_ *node, exists bool) {
	id, p := ids.Block(b.Id), k.pool(false)
	failing := k.failures[id].node
	var inPlace []*node
	for _, h := range hs {
		if !h.presumed && h.column == column && k.isTarget(h.node, b, hs) {
			inPlace = append(inPlace, h.node)
		}
	}
	empty := func(n *node) bool {
		s, held := k.table.get(id, n)
		return k.isTarget(n, b, hs) && (!held || s.column != column && hs.columns(readable).has(s.column))
	}
	busy := func(n *node) bool { return !k.worklist(n).mayRebuild() }
	nodes := slices.DeleteFunc(slices.Clone(inPlace), func(n *node) bool { return n == failing })
	switch {
	case len(nodes) > 0:
	case len(k.first(p, 1, func(n *node) bool { return n != failing && empty(n) })) > 0:
		return k.pick(p, others, func(n *node) bool { return n != failing && empty(n) && !busy(n) }), true
	case len(inPlace) > 0:
		nodes = inPlace
	case failing != nil && empty(failing):
		nodes = []*node{failing}
	default:
		return nil, false
	}
	return k.choose(slices.DeleteFunc(nodes, busy), others), true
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
	// One loss from unreadable, a block does not wait for the end of maintenance.
	urgent := hs.tolerance(b) <= 0
	staying := hs.columns(func(h holder) bool { return expected(h) && !h.draining && (!urgent || !h.maintained || trusted(h)) }).count()
	draining := slices.ContainsFunc(hs, func(h holder) bool { return h.draining && readable(h) })
	return hs.tolerance(b) >= 0 && !k.busy(id) && !k.hasTarget(b, hs) &&
		(staying-int(b.Layout.Data) < achievable.Parity || (draining && achievable.Parity >= int(b.Layout.Parity)))
}
