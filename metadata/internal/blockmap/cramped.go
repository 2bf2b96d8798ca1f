package blockmap

import (
	"slices"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// A node is short of room with less than a twentieth of it free, and less than ampleRoom.
const ampleRoom = 256 << 20

func (n *node) shortOfRoom() bool {
	return n.beat.Free < max(min(n.beat.Capacity/20, ampleRoom), fullBelow)
}

// Pressure says how little room there is on a block's nodes.
type Pressure int

const (
	// Roomy means that a whole copy of the block fits.
	Roomy Pressure = iota
	// Tight means that it might not.
	Tight
	// Short means that the cluster has so little room that any stripe is worth freeing.
	Short
)

// Pressure judges the room around a block.
func (k *Warden) Pressure(b *state.Block) (p Pressure) {
	k.mu.Lock()
	defer k.mu.Unlock()
	// All the shards are counted against each node, as nodes can share a disk.
	layout, short := b.Layout.Value(), false
	whole := layout.ShardLength(min(b.Live, b.Length)) * int64(layout.Shards())
	for _, h := range k.holders(b) {
		if h.liveness != live {
			continue
		}
		if short = short || h.shortOfRoom(); h.beat.Free < max(whole, fullBelow) {
			p = Tight
		}
	}
	if short && !k.roomyNodes(b.Policy.Value().Shards()) {
		return Short
	}
	return p
}

// roomyNodes reports whether so many nodes have room, or else all that work do.
func (k *Warden) roomyNodes(wanted int) bool {
	working, roomy := 0, 0
	for _, n := range k.nodes {
		if !n.working(k.liveness(n)) {
			continue
		}
		if working++; !n.shortOfRoom() {
			roomy++
		}
		if roomy == wanted {
			break
		}
	}
	return roomy >= min(wanted, working)
}

// CanShorten reports whether each of a block's nodes has said that it can take part in
// shortening. A dead one is not waited for: if it returns, its own cut waits instead.
func (k *Warden) CanShorten(b *state.Block) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holders(b).canShorten()
}

func (hs holders) canShorten() bool {
	return !slices.ContainsFunc(hs, func(h holder) bool { return h.liveness != dead && !h.beat.GetShortens() })
}

// Beside returns a node for each column of a copy of a block's end, and the bytes
// that may be copied before the block is shortened. They are the block's own nodes,
// so the cut gives each as much room as the copy took.
func (k *Warden) Beside(b *state.Block) (nodes []string, step int64, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	layout, hs := b.Layout.Value(), k.holders(b)
	if !hs.canShorten() {
		return nil, 0, errs.NoSpace.Errorf("a DataNode of block %d has not said that it can shorten blocks: start or upgrade it", b.Id)
	}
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
func (k *Warden) Freeing(id ids.Block, b *state.Block) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if b != nil {
		return slices.ContainsFunc(k.holders(b), func(h holder) bool { return readable(h) && !h.recovered(b) })
	}
	for n := range k.table.of(id) {
		if k.liveness(n) == live {
			return true
		}
	}
	return false
}
