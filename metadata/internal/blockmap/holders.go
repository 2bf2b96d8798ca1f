package blockmap

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

// holder is a node's shard of a block.
type holder struct {
	*node
	shard
	liveness liveness
	// presumed means that the block was placed here, and that the node has had no
	// time to report the shard.
	presumed bool
	// good means that it has all the committed bytes, as far as anyone knows.
	good bool
	// excused means that the node only seems away: see Warden.excuses.
	excused bool
}

type holders []holder

// grace is how long a report of a shard may trail the commit that names it.
func (k *Warden) grace() time.Duration { return 2 * k.cfg.Heartbeat.Duration }

// excuses reports whether a node that is not live has had no chance to be heard in
// this epoch. A standby may have been cut off, or too busy to listen.
func (k *Warden) excuses(n *node) bool {
	return n.lastBeat <= k.started && k.clock.Now() < k.started+2*k.silentAfter() && !n.retired() && k.liveness(n) != live
}

// holders lists a block's shards, less those that have been ordered deleted.
func (k *Warden) holders(b *state.Block) holders {
	id, layout := ids.Block(b.Id), b.Layout.Value()
	changed := k.changed[id]
	if b.Sealed() {
		changed = k.sealed[id] // every overwrite and delete still commits it, but makes no shard
	}
	changed = max(changed, k.started, k.clock.Now()-2*k.grace())
	found := make(holders, 0, layout.Shards())
	for n, s := range k.table.of(id) {
		if !k.isCondemned(id, n) {
			short := s.state == wire.Shard_SEALED && int64(s.length) < layout.ShardLength(b.Length)
			good := s.state != wire.Shard_BAD && !short && int(s.column) < layout.Shards()
			found = append(found, holder{node: n, shard: s, liveness: k.liveness(n), good: good, excused: k.excuses(n)})
		}
	}
	for column, name := range b.Placement {
		i, known := k.search(ids.Node(name))
		if !known || found.has(k.nodes[i]) {
			continue
		}
		n := k.nodes[i]
		if _, held := k.table.get(id, n); !held && (b.Length == 0 || !n.reported || n.heard < changed+k.grace()) {
			found = append(found, holder{node: n, shard: shard{column: ids.Column(column)}, liveness: k.liveness(n), presumed: true, good: true, excused: k.excuses(n)})
		}
	}
	slices.SortFunc(found, func(a, b holder) int { return cmp.Compare(a.name, b.name) })
	return found
}

func (hs holders) has(n *node) bool {
	return slices.ContainsFunc(hs, func(h holder) bool { return h.node == n })
}

// columnSet has a bit for each column.
type columnSet uint32

func (c columnSet) has(column ids.Column) bool { return c&(1<<column) != 0 }
func (c columnSet) count() int                 { return bits.OnesCount32(uint32(c)) }

// columns returns those that have a holder which passes the test.
func (hs holders) columns(test func(holder) bool) (set columnSet) {
	for _, h := range hs {
		if test(h) {
			set |= 1 << h.column
		}
	}
	return set
}

func readable(h holder) bool { return h.good && h.liveness == live }
func expected(h holder) bool { return h.good && (h.liveness != dead || h.excused || h.maintained) }

// trusted is readable, but for a node that may only seem to be away.
func trusted(h holder) bool { return h.good && (h.liveness == live || h.excused) }

// tolerance is how many more losses a block survives; negative if it is unreadable.
func (hs holders) tolerance(b *state.Block) int {
	return hs.columns(readable).count() - int(b.Layout.Data)
}

func (hs holders) describe(b *state.Block) *wire.Block {
	located := &wire.Block{
		Id: b.Id, Layout: b.Layout, Policy: b.Policy, Generation: b.Generation, Length: b.Length, Sealed: b.Sealed(),
		Lost: hs.columns(expected).count() < int(b.Layout.Data),
	}
	// A damaged shard stays listed, to be tried last: most of its chunks are sound.
	for _, h := range hs {
		if h.column < ids.Column(b.Layout.Value().Shards()) {
			located.Shards = append(located.Shards, &wire.Location{Column: uint32(h.column), Node: string(h.name), Address: h.address, Silent: !readable(h)})
		}
	}
	slices.SortStableFunc(located.Shards, func(a, b *wire.Location) int { return int(a.Column) - int(b.Column) })
	return located
}

// Locate says where a block's shards are.
func (k *Warden) Locate(b *state.Block) *wire.Block {
	k.mu.Lock()
	defer k.mu.Unlock()
	located := k.holders(b).describe(b)
	// Shards may have moved to a node that has yet to report.
	located.Lost = located.Lost && len(k.awaited()) == 0
	return located
}

// Tolerance is how many more losses a block survives; negative if it is unreadable.
func (k *Warden) Tolerance(b *state.Block) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.holders(b).tolerance(b)
}

// Assess describes a block for fsck.
func (k *Warden) Assess(b *state.Block) *wire.BlockHealth {
	k.mu.Lock()
	defer k.mu.Unlock()
	hs := k.holders(b)
	health := &wire.BlockHealth{Block: hs.describe(b), Tolerance: int32(hs.tolerance(b)), Wanted: int32(b.Policy.Parity)}
	for _, s := range health.Block.Shards {
		health.Racks = append(health.Racks, k.ensure(ids.Node(s.Node)).rack)
	}
	return health
}
