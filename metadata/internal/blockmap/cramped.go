package blockmap

import (
	"slices"

	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// A node is short of room with less than a twentieth of it free, and less than ampleRoom.
const ampleRoom = 256 << 20

func (n *node) shortOfRoom() bool {
	return n.beat.Free < max(min(n.beat.Capacity/20, ampleRoom), fullBelow)
}

// Cramped reports whether a block's dead bytes should be freed by shortening it:
// it is a quarter dead and a whole copy might not fit, or the cluster is so short
// of room that any stripe is worth the work.
func (k *Keeper) Cramped(b *state.Block) bool {
	layout, waste := b.Layout.Value(), b.Length-b.Live
	if !b.Sealed() || b.Live == 0 || waste < layout.StripeSize() {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// All the shards are counted against each node, as nodes can share a disk.
	whole, short := layout.ShardLength(b.Live)*int64(layout.Shards()), false
	for _, h := range k.holders(b) {
		if h.liveness != live {
			continue
		}
		if waste >= b.Length/4 && h.beat.Free < max(whole, fullBelow) {
			return true
		}
		short = short || h.shortOfRoom()
	}
	return short && !k.roomyNodes(b.Policy.Value().Shards())
}

// roomyNodes reports whether so many nodes have room, or else all that work do.
func (k *Keeper) roomyNodes(wanted int) bool {
	working, roomy := 0, 0
	for _, n := range k.nodes {
		if !n.working(k.liveness(n)) {
			continue
		}
		if working++; !n.shortOfRoom() {
			roomy++
		}
	}
	return roomy >= min(wanted, working)
}

// Beside returns a node for each column of a copy of a block's end, and the bytes
// that may be copied before the block is shortened. They are the block's own nodes,
// so the cut gives each as much room as the copy took.
func (k *Keeper) Beside(b *state.Block) (nodes []string, step int64, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	layout, hs := b.Layout.Value(), k.holders(b)
	step = ids.MaxBlockLength
	for column := range ids.Column(layout.Shards()) {
		i := slices.IndexFunc(hs, func(h holder) bool { return h.column == column && h.good && h.working(h.liveness) })
		if i < 0 {
			return nil, 0, errs.NoSpace.Errorf("no working DataNode has column %d of block %d", column, b.Id)
		}
		// Half of the ballast leaves room for checksums, and for what others take meanwhile.
		if step = min(step, hs[i].beat.Ballast/2/layout.CellSize()*layout.StripeSize()); step <= 0 {
			return nil, 0, errs.NoSpace.Errorf("DataNode %s has no ballast to lend", hs[i].name)
		}
		nodes = append(nodes, string(hs[i].name))
	}
	return nodes, step, nil
}

// Freeing reports whether a live node has yet to cut a sealed block, or, if b is
// nil, to delete it.
func (k *Keeper) Freeing(id ids.Block, b *state.Block) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if b != nil {
		return slices.ContainsFunc(k.holders(b), func(h holder) bool { return readable(h) && !h.recovered(b) })
	}
	return slices.ContainsFunc(k.nodes, func(n *node) bool {
		_, held := n.shards[id]
		return held && k.liveness(n) == live
	})
}
