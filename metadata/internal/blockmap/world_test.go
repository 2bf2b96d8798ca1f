package blockmap_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	step      = 100 * time.Millisecond
	deadAfter = 5 * time.Second
	shardSize = 1 << 20
	capacity  = 1 << 30
)

var rs32 = ids.Layout{Data: 3, Parity: 2}

// world is a warden with pretended DataNodes and committed state. It fails the
// test if an order ever deletes a living block's last good copy of a column.
type world struct {
	t      *testing.T
	cfg    *config.Config
	clock  *stopwatch.Stopwatch
	m      *blockmap.Map
	warden *blockmap.Warden
	epoch  ids.Epoch
	nodes  []*dataNode
	blocks map[uint64]*state.Block
	totals *state.Totals
	// given is every order that a node has received, and found every round's findings.
	given     []given
	found     blockmap.Findings
	instances uint64
}

type given struct {
	node *dataNode
	*wire.Order
}

type dataNode struct {
	name, address, rack string
	trouble             string
	capacity            int64
	down, draining      bool
	// old has not said that it can shorten blocks.
	old bool
	// idle leaves orders undone, and failing fails them.
	idle, failing bool
	shards        map[uint64]*wire.Shard
	// rotten holds the instances that only a VERIFY would find damaged.
	rotten   map[uint64]bool
	told     map[uint64]*wire.Shard
	sequence uint64
	epoch    uint64
	orders   []*wire.Order
	results  []*wire.OrderResult
}

func simulate(t *testing.T, nodes int, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, cfg: config.Default(), blocks: map[uint64]*state.Block{}, totals: new(state.Totals)}
		w.cfg.Storage.DeadAfter.Duration = deadAfter
		for range nodes {
			w.addNode()
		}
		w.restart()
		w.run(time.Second)
		test(w)
	})
}

func (w *world) addNode() *dataNode {
	name := fmt.Sprint("dn", len(w.nodes))
	n := &dataNode{name: name, address: name + ":1", capacity: capacity, shards: map[uint64]*wire.Shard{}, rotten: map[uint64]bool{}}
	w.nodes, w.cfg.DataNodes = append(w.nodes, n), append(w.cfg.DataNodes, config.DataNode{Name: ids.Node(name), Address: n.address})
	return n
}

// restart replaces the NameNode with one that has heard nothing.
func (w *world) restart() {
	w.clock = new(stopwatch.Stopwatch)
	w.m = blockmap.New(w.cfg, w.clock, slog.New(slog.DiscardHandler))
	w.failOver()
}

func (w *world) failOver() {
	w.epoch++
	w.warden = w.m.Watch(w.epoch)
	for _, n := range w.nodes {
		n.orders, n.results = nil, nil
	}
}

func (w *world) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(step) {
		w.clock.Wind(step)
		var registered []*state.DataNode
		for _, n := range w.nodes {
			registered = append(registered, &state.DataNode{Name: n.name, Address: n.address, Rack: n.rack, Draining: n.draining})
			if !n.down {
				w.heartbeat(n)
			}
		}
		w.m.Learn(registered)
		found, err := w.warden.Round(func() (state.View, error) { return w.view(), nil })
		if err != nil {
			w.t.Fatal(err)
		}
		w.found.Widen = append(w.found.Widen, found.Widen...)
		w.found.Seal, w.found.Unknown = append(w.found.Seal, found.Seal...), max(w.found.Unknown, found.Unknown)
	}
}

func (w *world) heartbeat(n *dataNode) {
	for ; !n.idle && len(n.orders) > 0; n.orders = n.orders[1:] {
		n.results = append(n.results, &wire.OrderResult{Id: n.orders[0].Id, Epoch: n.epoch, Error: w.obey(n, n.orders[0])})
	}
	r := &wire.HeartbeatRequest{
		Node: n.name, Address: n.address, Rack: n.rack, Stream: 1, Sequence: n.sequence, Reported: true, Results: n.results,
		Epoch: n.epoch, Capacity: n.capacity, Used: n.used(), Free: n.capacity - n.used(), Trouble: n.trouble,
		Ballast: 16 << 20, Shortens: !n.old,
	}
	if n.sequence == 0 {
		n.told = map[uint64]*wire.Shard{}
	}
	for id := range n.told {
		if n.shards[id] == nil {
			r.Shards = append(r.Shards, &wire.Shard{Block: id, State: wire.Shard_GONE})
			delete(n.told, id)
		}
	}
	for id, s := range n.shards {
		if told := n.told[id]; told == nil || told.Instance != s.Instance || told.State != s.State || told.Generation != s.Generation {
			r.Shards, n.told[id] = append(r.Shards, s), proto.CloneOf(s)
		}
	}
	reply, err := w.m.Heartbeat(context.Background(), r)
	if err != nil {
		w.t.Fatal(err)
	}
	if n.sequence++; reply.Restart {
		n.sequence = 0
		return
	}
	n.results, n.epoch, n.orders = nil, reply.Epoch, append(n.orders, reply.Orders...)
	for _, o := range reply.Orders {
		w.given = append(w.given, given{n, o})
	}
}

func (n *dataNode) used() int64 { return int64(len(n.shards)) * shardSize }

func (w *world) obey(n *dataNode, o *wire.Order) (failure string) {
	id := o.Block.Id
	s := n.shards[id]
	switch {
	case n.failing:
		return "it always fails"
	case o.Kind == wire.Order_REBUILD:
		if b := w.blocks[id]; b == nil || w.columns(b, func(n *dataNode) bool { return !n.down }) < int(b.Layout.Data) {
			return "too few sources"
		}
		w.put(n, w.blocks[id], int(o.Column))
	case s.GetInstance() != o.Instance:
		return "no such instance"
	case o.Kind == wire.Order_SEAL:
		s.State, s.Generation, s.Length = wire.Shard_SEALED, o.Block.Generation, min(s.Length, o.Block.Layout.Value().ShardLength(o.Block.Length))
	case o.Kind == wire.Order_VERIFY && n.rotten[s.Instance]:
		s.State = wire.Shard_BAD
		return "it is damaged"
	case o.Kind == wire.Order_DELETE:
		b := w.blocks[id]
		before := w.columns(b, anyNode)
		if delete(n.shards, id); w.columns(b, anyNode) < before {
			w.t.Errorf("%s was told to delete the last good copy of column %d of block %d", n.name, s.Column, id)
		}
	}
	return ""
}

func anyNode(*dataNode) bool { return true }

// columns counts those of which a node that passes the test has a good copy.
func (w *world) columns(b *state.Block, test func(*dataNode) bool) int {
	good := map[uint32]bool{}
	for _, n := range w.nodes {
		if s := n.shards[b.GetId()]; s != nil && test(n) && s.State != wire.Shard_BAD && !n.rotten[s.Instance] && s.Length >= shardSize {
			good[s.Column] = true
		}
	}
	return len(good)
}

func (w *world) put(n *dataNode, b *state.Block, column int) *wire.Shard {
	w.instances++
	n.shards[b.Id] = &wire.Shard{Block: b.Id, Column: uint32(column), Instance: w.instances, Generation: b.Generation, Length: shardSize, State: wire.Shard_SEALED}
	return n.shards[b.Id]
}

// store commits a sealed block of RS-3-2 on the nodes with these numbers.
func (w *world) store(on ...int) *state.Block {
	w.totals.LastBlock++
	b := &state.Block{Id: w.totals.LastBlock, Layout: wire.NewLayout(rs32), Policy: wire.NewLayout(rs32), Generation: 2, Length: 3 * shardSize, Live: 1}
	for column, i := range on {
		b.Placement = append(b.Placement, w.nodes[i].name)
		w.put(w.nodes[i], b, column)
	}
	w.blocks[b.Id] = b
	w.warden.Changed(ids.Block(b.Id))
	w.warden.Sealed(ids.Block(b.Id))
	return b
}

func (w *world) free(b *state.Block) {
	delete(w.blocks, b.Id)
	w.warden.Changed(ids.Block(b.Id))
}

func (w *world) orders(kind wire.Order_Kind) []given {
	return slices.DeleteFunc(slices.Clone(w.given), func(g given) bool { return g.Kind != kind })
}

func (w *world) wantOrders(kind wire.Order_Kind, want int) {
	w.t.Helper()
	if got := w.orders(kind); len(got) != want {
		w.t.Fatalf("%d orders to %v were given, not %d: %v", len(got), kind, want, got)
	}
}

func (w *world) report() *wire.ClusterReport {
	r := new(wire.ClusterReport)
	w.warden.Report(r)
	return r
}

// wantWhole checks that the nodes which are up hold each column exactly once.
func (w *world) wantWhole() {
	w.t.Helper()
	shards := 0
	for _, n := range w.nodes {
		if !n.down {
			shards += len(n.shards)
		}
	}
	for _, b := range w.blocks {
		if got := w.columns(b, func(n *dataNode) bool { return !n.down && !n.draining }); got != rs32.Shards() {
			w.t.Fatalf("block %d has %d good columns: %v", b.Id, got, w.warden.Locate(b))
		}
	}
	if r := w.report(); shards != len(w.blocks)*rs32.Shards() || r.Orders+r.DegradedBlocks+r.MissingBlocks > 0 {
		w.t.Fatalf("%d blocks have %d shards, and the report is %v", len(w.blocks), shards, r)
	}
}

func (w *world) view() state.View { return state.View{Reader: committed{w}} }

// committed is the two tables that a warden reads.
type committed struct{ *world }

func blockKey(id uint64) []byte {
	return binary.BigEndian.AppendUint64([]byte{byte(state.BlockTable)}, id)
}

func (c committed) Get(key []byte) ([]byte, bool) {
	var value proto.Message = c.totals
	if table, id := state.ParseKey(key); table == state.BlockTable {
		if value = c.blocks[id]; c.blocks[id] == nil {
			return nil, false
		}
	}
	encoded, err := proto.Marshal(value)
	c.Fail(err)
	return encoded, true
}

func (c committed) Scan(from, _ []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func([]byte, []byte) bool) {
		for _, id := range slices.Sorted(maps.Keys(c.blocks)) {
			if value, _ := c.Get(blockKey(id)); string(blockKey(id)) >= string(from) && !yield(blockKey(id), value) {
				return
			}
		}
	}
}

func (c committed) Txid() ids.Txid { return 1 }
func (c committed) Err() error     { return nil }

func (c committed) Fail(err error) {
	if err != nil {
		c.t.Fatal(err)
	}
}
