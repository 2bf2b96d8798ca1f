package blockmap

import (
	"cmp"
	"slices"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// examine works out what a block needs; b is nil if the state lacks it. Rebuilds
// are only queued, so that the most endangered can go first.
func (r *round) examine(id ids.Block, b *state.Block) {
	delete(r.weak, id)
	delete(r.needy, id)
	if b == nil && uint64(id) > r.totals.LastBlock {
		r.Unknown = max(r.Unknown, id)
		return
	}
	if b == nil && r.inDoubt {
		r.unknown[id] = 0
	}
	resting := r.clock.Now() < r.failures[id].until
	if resting {
		r.later[id] = r.failures[id].until
	}
	r.discard(id, b == nil, resting)
	if b == nil {
		delete(r.moving, id)
		return
	}
	hs := r.holders(b)
	known := b.Layout.Value().ShardLength(b.Length)
	if r.inDoubt && slices.ContainsFunc(hs, func(h holder) bool { return int64(h.length) > known }) {
		r.unknown[id] = known
	}
	// A block that only a hold keeps is never counted as missing, as a restored image lists some that are gone.
	if tolerance := hs.tolerance(b); tolerance < int(b.Policy.Parity) && (b.Live > 0 || b.Died != 0 && tolerance >= 0) {
		r.weak[id] = tolerance
	}
	if b.Length > 0 && slices.ContainsFunc(hs, func(h holder) bool { return h.presumed && h.liveness == live }) {
		r.markLater(id, r.grace())
	}
	if !b.Sealed() {
		if hs.columns(func(h holder) bool { return trusted(h) && !h.draining }).count() < len(b.Placement) {
			r.Seal = append(r.Seal, id)
		}
		return
	}
	if resting || r.inDoubt { // a later history may name the bytes that a seal would cut off
		return
	}
	r.recover(b, hs)
	if r.cautious {
		return
	}
	r.widen(b, hs)
	missing := r.missing(b, hs)
	if len(missing) > 0 && r.hasTarget(b, hs) {
		r.needy[id] = hs.tolerance(b)
	} else if !r.busy(id) && !r.shed(b, hs) {
		if delete(r.moving, id); len(missing) == 0 {
			delete(r.failures, id)
		}
	}
}

// widen is for a block that was written with too few copies. The compactor cannot move one that only
// a hold keeps, so that gets them in place; and a backup that is restored does not know of those.
func (r *round) widen(b *state.Block, hs holders) {
	if !b.Layout.Value().Replicated() || b.Layout.Parity >= b.Policy.Parity {
		return
	}
	var copies uint32
	for _, n := range r.nodes {
		if b.Died != 0 && hs.tolerance(b) >= 0 && r.liveness(n) == live && !n.draining {
			copies++
		}
	}
	for _, h := range hs {
		if h.state == wire.Shard_SEALED {
			copies = max(copies, uint32(h.column)+1)
		}
	}
	if copies > b.Layout.Parity+1 {
		r.Widen = append(r.Widen, state.Widening{Block: ids.Block(b.Id), Parity: min(copies-1, b.Policy.Parity)})
	}
}

// discard deletes a dead block's shards, or a living one's condemned shards.
func (r *round) discard(id ids.Block, isDead, resting bool) {
	for n := range r.condemned[id] {
		if _, held := r.table.get(id, n); !held || (!isDead && !r.isCondemned(id, n)) {
			r.condemned.unset(id, n)
		}
	}
	remaining := false
	for n, s := range r.table.of(id) {
		if remaining = true; (isDead || r.isCondemned(id, n)) && !r.cautious && !resting {
			r.give(n, wire.Order_DELETE, &wire.Block{Id: uint64(id)}, s)
		}
	}
	if isDead {
		if delete(r.verified, id); !remaining {
			delete(r.failures, id)
		}
	}
}

// recover has each shard of a sealed block adopt its generation and length.
func (r *round) recover(b *state.Block, hs holders) {
	for _, h := range hs {
		shortens := h.state == wire.Shard_SEALED && int64(h.length) > b.Layout.Value().ShardLength(b.Length)
		if !h.presumed && h.good && !h.recovered(b) && (!shortens || h.beat.GetShortens()) {
			r.give(h.node, wire.Order_SEAL, &wire.Block{Id: b.Id, Layout: b.Layout, Generation: b.Generation, Length: b.Length, Sealed: true}, h.shard)
		}
	}
}

func (h holder) recovered(b *state.Block) bool {
	return h.state == wire.Shard_SEALED && uint64(h.generation) >= b.Generation
}

// shed takes one step towards deleting a block's surplus shards, and reports
// whether there was one to take.
func (r *round) shed(b *state.Block, hs holders) (acted bool) {
	id := ids.Block(b.Id)
	sound := func(h holder) bool { return readable(h) && !h.presumed && h.recovered(b) }
	current := func(h holder) bool { return sound(h) && ids.Epoch(h.beat.Epoch) == r.epoch }
	if hs.columns(sound).count() == len(hs) {
		return false
	}
	if hs.columns(current) != hs.columns(sound) {
		r.markLater(id, r.grace())
		return true
	}
	// A block that cannot be made whole may be unable to because a second copy of
	// one column fills the only node that could take another. That copy is then
	// replaced, not deleted.
	whole := hs.columns(sound).count() == b.Layout.Value().Shards()
	missing := r.missing(b, hs)
	if !whole && len(missing) == 0 {
		return false
	}
	for _, h := range hs {
		kept, ok := r.best(id, hs, h.column, sound)
		if !ok || h.node == kept.node || h.presumed || h.liveness != live || (!whole && !r.hasRoom(h.node, b)) {
			continue
		}
		acted = true
		if r.verified[id][kept.node] != kept.instance {
			r.give(kept.node, wire.Order_VERIFY, hs.describe(b), kept.shard)
			continue
		}
		if r.verified.unset(id, kept.node); !whole {
			r.give(h.node, wire.Order_REBUILD, hs.describe(b), shard{column: missing[0]})
			break
		}
		r.condemn(id, h)
	}
	return acted
}

// best is the copy of a column to keep: on a node that stays, and that holds least.
func (r *round) best(id ids.Block, hs holders, column ids.Column, sound func(holder) bool) (holder, bool) {
	var copies holders
	var others []*node
	for _, h := range hs {
		if h.column != column {
			others = append(others, h.node)
		} else if sound(h) {
			copies = append(copies, h)
		}
	}
	if len(copies) == 0 {
		return holder{}, false
	}
	leaving := func(h holder) int {
		switch {
		case h.draining:
			return 2
		case h.node == r.moving[id]:
			return 1
		}
		return 0
	}
	return slices.MinFunc(copies, func(a, b holder) int {
		return cmp.Or(leaving(a)-leaving(b), crowding(a.node, others)-crowding(b.node, others), cmp.Compare(a.fullness(), b.fullness()))
	}), true
}

func (n *node) fullness() float64 { return float64(n.beat.Used) / float64(max(n.beat.Capacity, 1)) }
