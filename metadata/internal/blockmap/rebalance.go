package blockmap

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// balanceMargin is how much fuller than the emptiest, as a share of its own
// fullness, a node may stay.
const balanceMargin = 0.1

// stuckAfter is how long a node may fail every move. Some moves fail in any case,
// as their files are deleted under them.
const stuckAfter = 5 * time.Second

// setback is a node's unbroken run of failures on blocks that are being moved.
type setback struct {
	first, last time.Duration
	// stuck says why, once an order that was given stuckAfter into the run has failed.
	stuck string
}

func (k *Warden) noteMove(n *node, o *order, failed string) {
	if k.moving[o.block()] == nil {
		return
	}
	if failed == "" {
		delete(k.setbacks, n)
		return
	}
	s, running := k.setbacks[n]
	if s.last = k.clock.Now(); !running {
		s.first = s.last
	}
	if o.given-s.first >= stuckAfter {
		s.stuck = failed
	}
	k.setbacks[n] = s
}

// Stuck says, once, that rebalancing cannot end because a node keeps failing.
func (k *Warden) Stuck() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, n := range k.nodes {
		if s := k.setbacks[n]; s.stuck != "" {
			// An old one is from a rebalance that was interrupted.
			if delete(k.setbacks, n); k.clock.Now()-s.last < 2*maxPause {
				return fmt.Errorf("%s keeps failing to move shards (%q): no data was harmed; see its log, repair or decommission it, and rebalance again", n.name, s.stuck)
			}
		}
	}
	return nil
}

// Rebalance copies shards from the fullest nodes to the emptiest; the originals
// then go as surplus. It returns how much is under way, and zero once a look at
// every block has found nothing to move. Repairs go first.
func (k *Warden) Rebalance(view state.View) (moving int) {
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
func (k *Warden) even(b *state.Block, shifted map[*node]int64) bool {
	id, hs := ids.Block(b.Id), slices.DeleteFunc(k.holders(b), func(h holder) bool { return h.liveness == dead })
	size := b.Layout.Value().ShardLength(b.Length)
	after := func(n *node, change int64) float64 {
		return float64(n.beat.Used+shifted[n]+change) / float64(max(n.beat.Capacity, 1))
	}
	targets := k.first(k.pool(false), len(k.nodes), func(n *node) bool { return k.isTarget(n, b, hs) && k.worklist(n).mayRebuild() })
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
