package blockmap

import (
	"fmt"
	"maps"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

const (
	// roundSize bounds the blocks that one round examines, for each of its parts.
	roundSize = 2048
	// sweepEvery is how often every block is examined although nothing happened.
	sweepEvery = 10 * time.Minute
)

// Warden keeps blocks whole for one epoch. Map.mu guards it. Each of its tables
// has at most one entry for a block or a shard.
type Warden struct {
	*Map
	epoch    ids.Epoch
	random   *rand.Rand
	started  time.Duration
	safeMode bool
	inDoubt  bool
	// examining means that a round has taken blocks out of dirty and is not done with them.
	examining bool

	// changed says when a block was last committed, and sealed when it was sealed,
	// while that is recent.
	changed, sealed map[ids.Block]time.Duration
	dirty           map[ids.Block]struct{}
	later           map[ids.Block]time.Duration
	// sweeping means that the blocks after cursor have yet to be examined.
	sweeping, sweepWanted bool
	cursor                ids.Block
	swept                 time.Duration
	// The state does not list dead blocks, so a sweep also goes through the table's
	// pages. strays is what is left of those that it has taken out of unswept.
	unswept    []pageNumber
	strays     []ids.Block
	conditions map[*node]condition

	// weak holds the tolerance of each block that has less than its policy asks.
	weak map[ids.Block]int
	// peakWeak is the most that weak has held since it was empty.
	peakWeak int
	// needy holds the tolerance of each block that waits for a rebuild.
	needy map[ids.Block]int

	// unknown holds, while the namespace is in doubt, the stored blocks that it lacks or
	// takes to be shorter, each with the shard length that it knows.
	unknown map[ids.Block]int64

	work                map[*node]*worklist
	orders              map[ids.Block][]*order // the same orders as in work
	lastOrder           uint64
	failures            map[ids.Block]failure
	verified, condemned instances

	// moving holds the node that each block being rebalanced is leaving, and
	// balanced is the last block that Rebalance looked at.
	moving   map[ids.Block]*node
	balanced ids.Block
	setbacks map[*node]setback
}

// condition is all about a node that can change what a block needs.
type condition struct {
	liveness             liveness
	draining, unwritable bool
	excused, maintained  bool
	// room is the magnitude of its free space, up to that of any shard.
	room int
}

// Watch starts giving orders under an epoch, until Stop.
func (m *Map) Watch(epoch ids.Epoch) *Warden {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.warden = &Warden{
		Map: m, epoch: epoch, random: rand.New(rand.NewPCG(uint64(epoch), 0)), started: m.clock.Now(), sweepWanted: true,
		changed: map[ids.Block]time.Duration{}, dirty: map[ids.Block]struct{}{}, later: map[ids.Block]time.Duration{},
		conditions: map[*node]condition{}, weak: map[ids.Block]int{}, needy: map[ids.Block]int{}, work: map[*node]*worklist{},
		failures: map[ids.Block]failure{}, verified: instances{}, condemned: instances{},
		sealed: map[ids.Block]time.Duration{}, moving: map[ids.Block]*node{}, setbacks: map[*node]setback{}, orders: map[ids.Block][]*order{},
		unknown: map[ids.Block]int64{},
	}
	return m.warden
}

// Stop ends the orders.
func (k *Warden) Stop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.warden = nil
}

// Changed says that a commit wrote a block.
func (k *Warden) Changed(id ids.Block) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.changed[id] = k.clock.Now()
	k.mark(id)
}

// Sealed says that a commit opened or sealed a block.
func (k *Warden) Sealed(id ids.Block) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sealed[id] = k.clock.Now()
	k.mark(id)
}

func (k *Warden) mark(id ids.Block) {
	if k != nil {
		k.dirty[id] = struct{}{}
	}
}

func (k *Warden) markAll() {
	if k != nil {
		k.sweepWanted = true
	}
}

func (k *Warden) markLater(id ids.Block, wait time.Duration) { k.later[id] = k.clock.Now() + wait }

// Findings is what a round needs committed.
type Findings struct {
	// Seal lists open blocks that have lost a shard.
	Seal []ids.Block
	// Widen lists blocks that are to have more copies.
	Widen []state.Widening
	// Unknown is the highest block that a DataNode holds and the view never allocated.
	Unknown ids.Block
	// More means that the next round need not wait.
	More bool
}

// Round examines some blocks and gives orders. It calls open for a view only once
// it has chosen them, so the view is no older than what marked them. It has one
// caller at a time.
func (k *Warden) Round(open func() (state.View, error)) (Findings, error) {
	k.mu.Lock()
	k.notice()
	var marked []ids.Block
	for id := range k.dirty {
		delete(k.dirty, id)
		if marked = append(marked, id); len(marked) == roundSize {
			break
		}
	}
	k.examining = true
	k.mu.Unlock()
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.examining = false
	}()

	view, err := open()
	if err != nil {
		return Findings{}, err
	}
	r := &round{Warden: k, view: view, totals: view.Totals()}
	if view.Err() != nil {
		return Findings{}, view.Err() // safe mode only seems off
	}
	k.mu.Lock()
	if k.safeMode != r.totals.SafeMode || k.inDoubt != r.totals.InDoubt() {
		k.safeMode, k.inDoubt, k.sweepWanted = r.totals.SafeMode, r.totals.InDoubt(), true
		clear(k.unknown)
	}
	r.cautious = k.safeMode || len(k.awaited()) > 0
	k.mu.Unlock()
	slices.Sort(marked)
	r.each(marked, r.examine)
	r.sweep()
	r.each(k.mostEndangered(), r.repair)
	r.More = k.sweeping || len(marked) == roundSize
	return r.Findings, view.Err()
}

// notice marks the blocks that the passing of time affects.
func (k *Warden) notice() {
	if k.peakWeak = max(k.peakWeak, len(k.weak)); len(k.weak) == 0 {
		k.peakWeak = 0
	}
	now := k.clock.Now()
	for _, n := range k.nodes {
		c := condition{k.liveness(n), n.draining, n.beat.GetUnwritable(), k.excuses(n), n.maintained, bits.Len64(uint64(min(max(n.beat.GetFree(), 0), ids.MaxBlockLength) / fullBelow))}
		old := k.conditions[n]
		if c == old {
			continue
		}
		k.conditions[n], k.sweepWanted = c, true
		if c.liveness != old.liveness && old.liveness != "" {
			k.log.Info("a DataNode changed state", "node", n.name, "state", c.liveness)
		}
		if c.liveness != live || c.unwritable {
			k.dropOrders(n)
		}
	}
	old := func(_ ids.Block, at time.Duration) bool { return now-at > 2*k.grace() }
	maps.DeleteFunc(k.changed, old)
	maps.DeleteFunc(k.sealed, old)
	for id, at := range k.later {
		if at <= now {
			delete(k.later, id)
			k.mark(id)
		}
	}
	if k.sweeping || (!k.sweepWanted && now-k.swept < sweepEvery) {
		return
	}
	k.sweeping, k.sweepWanted, k.cursor, k.swept = true, false, 0, now
	k.expireOrders()
	k.unswept = k.table.pageNumbers()
}

// round is one pass over a view.
type round struct {
	*Warden
	Findings
	view   state.View
	totals *state.Totals
	// cautious means safe mode: nothing is rebuilt or deleted.
	cautious bool
}

// each reads blocks without the lock, so that a slow disk delays no heartbeat.
func (r *round) each(blocks []ids.Block, visit func(ids.Block, *state.Block)) {
	for _, id := range blocks {
		b := r.view.Block(id)
		if r.view.Err() != nil {
			return // it only seems dead
		}
		r.mu.Lock()
		visit(id, b)
		r.mu.Unlock()
	}
}

func (r *round) sweep() {
	if !r.sweeping {
		return
	}
	count := 0
	for b := range r.view.Blocks(r.cursor) {
		r.mu.Lock()
		r.cursor = ids.Block(b.Id)
		r.examine(r.cursor, b)
		r.mu.Unlock()
		if count++; count == roundSize {
			return
		}
	}
	r.mu.Lock()
	for len(r.strays) < roundSize && len(r.unswept) > 0 {
		r.strays, r.unswept = r.table.appendBlocks(r.strays, r.unswept[0]), r.unswept[1:]
	}
	next := r.strays[:min(len(r.strays), roundSize)]
	r.strays = r.strays[len(next):]
	r.sweeping = len(r.strays)+len(r.unswept) > 0
	r.mu.Unlock()
	r.each(next, func(id ids.Block, b *state.Block) {
		if b == nil {
			r.mark(id) // the view may be older than the report
		}
	})
}

// Report fills in what the warden knows of the cluster.
func (k *Warden) Report(report *wire.ClusterReport) {
	k.mu.Lock()
	defer k.mu.Unlock()
	examining := k.sweeping || k.sweepWanted
	for _, n := range k.nodes {
		if n.retired() {
			continue
		}
		empty := n.reported && n.shards == 0
		replaced := k.liveness(n) == dead && !examining && len(k.weak) == 0
		report.Datanodes = append(report.Datanodes, &wire.DataNodeReport{
			Name: string(n.name), Address: n.address, Rack: n.rack, State: string(k.liveness(n)), Draining: n.draining,
			Capacity: n.beat.GetCapacity(), Used: n.beat.GetUsed(), Free: n.beat.GetFree(), Shards: uint64(n.shards),
			FailedDisks: n.beat.GetFailedDisks(), Unwritable: n.beat.GetUnwritable(), Drained: n.draining && (empty || replaced),
			Trouble: k.trouble(n),
		})
		if k.liveness(n) == dead {
			report.Datanodes[len(report.Datanodes)-1].Free = 0
		}
		report.Orders += uint64(len(k.worklist(n).byID))
	}
	if report.Orders += uint64(len(k.needy)); examining {
		report.Orders++
	}
	for _, tolerance := range k.weak {
		if tolerance < 0 {
			report.MissingBlocks++
		} else if report.DegradedBlocks++; report.DegradedBlocks == 1 || uint32(tolerance) < report.LeastTolerance {
			report.LeastTolerance = uint32(tolerance)
		}
	}
	report.PeakWeakBlocks, report.Counting = uint64(max(k.peakWeak, len(k.weak))), examining
	if names := k.awaited(); len(names) > 0 {
		report.SafeMode = fmt.Sprintf("waiting up to %v for a first report from %s", k.cfg.DeadAfter, strings.Join(names, ", "))
	}
}

// Steady reports whether the set of live nodes can be planned on: safe mode is off,
// and every node is live or dead.
func (k *Warden) Steady() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return !k.safeMode && len(k.awaited()) == 0 && !slices.ContainsFunc(k.nodes, func(n *node) bool { return k.liveness(n) == silent })
}
