package blockmap

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

// newMap has a clock that stands still.
func newMap() *Map {
	return New(config.Default(), new(stopwatch.Stopwatch), slog.New(slog.DiscardHandler))
}

func hear(connection context.Context, t testing.TB, m *Map, r *wire.HeartbeatRequest) {
	if _, err := m.Heartbeat(connection, r); err != nil {
		t.Fatal(err)
	}
}

func TestTheTableHoldsWhatWasReported(t *testing.T) {
	const nodes, blocks, spacing = 6, 40, pageBlocks / 2
	type model struct {
		sequence uint64
		// whole is what the report that is arriving has had.
		held, whole map[ids.Block]ids.Instance
	}
	m, dice, models := newMap(), rand.New(rand.NewPCG(1, 1)), make([]model, nodes)
	for i := range models {
		models[i].held = map[ids.Block]ids.Instance{}
	}
	sawVoid := false
	for step := range 3000 {
		i := dice.IntN(nodes)
		want := &models[i]
		if want.sequence == 0 || dice.IntN(8) == 0 {
			want.sequence, want.whole = 0, map[ids.Block]ids.Instance{}
		}
		r := &wire.HeartbeatRequest{Node: fmt.Sprint("dn", i), Sequence: want.sequence, Reported: dice.IntN(2) == 0}
		for range dice.IntN(12) {
			s := &wire.Shard{Block: dice.Uint64N(blocks) * spacing, Instance: dice.Uint64()}
			r.Shards = append(r.Shards, s)
			gone := dice.IntN(4) == 0
			for _, set := range []map[ids.Block]ids.Instance{want.held, want.whole} {
				if gone {
					s.State = wire.Shard_GONE
					delete(set, ids.Block(s.Block))
				} else if set != nil {
					set[ids.Block(s.Block)] = ids.Instance(s.Instance)
				}
			}
		}
		if want.sequence++; r.Reported && want.whole != nil {
			want.held, want.whole = want.whole, nil
		}
		hear(t.Context(), t, m, r)

		n, got, entries := m.ensure(ids.Node(r.Node)), map[ids.Block]ids.Instance{}, 0
		for number, page := range m.table.pages {
			entries += len(page)
			for _, id := range m.table.appendBlocks(nil, number) {
				if s, held := maps.Collect(m.table.of(id))[n]; held {
					got[id] = s.instance
				}
			}
		}
		for id := ids.Block(0); id < blocks*spacing; id += spacing {
			if s, _ := m.table.get(id, n); s.instance != want.held[id] {
				t.Fatalf("at step %d, block %d has instance %d, not %d", step, id, s.instance, want.held[id])
			}
		}
		for _, other := range m.nodes {
			entries -= other.shards
		}
		if !maps.Equal(want.held, got) || n.shards != len(got) || entries != m.table.void {
			t.Fatalf("at step %d, %d shards and %d of %d void entries are counted: %s", step, n.shards, m.table.void, entries, cmp.Diff(want.held, got))
		}
		sawVoid = sawVoid || entries > 0
	}
	if !sawVoid {
		t.Error("no void entry outlasted a heartbeat")
	}
}

func TestEveryGenerationOfABlockFitsAnEntry(t *testing.T) {
	if highest := 2 + ids.MaxBlockLength/ids.ChunkSize; highest >= math.MaxUint16 {
		t.Errorf("a block that is shortened chunk by chunk reaches generation %d", highest)
	}
}

// Whatever the pools remember, each choice must be one that a look at every node allows.
func TestPlacementIsThatOfALookAtEveryNode(t *testing.T) {
	for seed := range uint64(30) {
		m, dice := newMap(), rand.New(rand.NewPCG(seed, 1))
		k, nodes, racks, hosts := m.Watch(1), 2+dice.IntN(40), 1+dice.IntN(8), 1+dice.IntN(30)
		name, hangUps := func() string { return fmt.Sprint("dn", dice.IntN(nodes)) }, map[string]func(){}
		for range 300 {
			switch who := name(); dice.IntN(8) {
			case 0:
				m.Learn([]*state.DataNode{{Name: who, Draining: dice.IntN(2) == 0}})
			case 1:
				if hangUp := hangUps[who]; hangUp != nil {
					hangUp()
				}
			default:
				connection, hangUp := context.WithCancel(t.Context())
				hangUps[who] = hangUp
				hear(connection, t, m, &wire.HeartbeatRequest{
					Node: who, Rack: fmt.Sprint(dice.IntN(racks)), Address: fmt.Sprintf("host%d:1", dice.IntN(hosts)),
					Free: dice.Int64N(8) * fullBelow, ReclaimRoom: dice.Int64N(2) * fullBelow, Unwritable: dice.IntN(10) == 0,
				})
			}
			w := Wish{Layout: ids.Policies[dice.IntN(len(ids.Policies))], Avoid: []string{name()}, Reclaims: dice.IntN(2) == 0}
			want, usable, wantErr := m.narrow(w)
			layout, names, err := k.Place(w)
			if layout != want || fmt.Sprint(err) != fmt.Sprint(wantErr) || err == nil && len(names) != want.Shards() {
				t.Fatalf("seed %d: got %v on %v and %v, want %v and %v", seed, layout, names, err, want, wantErr)
			}
			var chosen []*node
			for _, name := range names {
				n := m.ensure(ids.Node(name))
				if !slices.Contains(usable, n) || crowding(n, chosen) != crowding(k.choose(usable, chosen), chosen) {
					t.Fatalf("seed %d: %s is no best choice in %v", seed, name, names)
				}
				chosen, usable = append(chosen, n), slices.DeleteFunc(usable, func(other *node) bool { return other == n })
			}
		}
	}
}

// watched is a connection that counts how often a node's liveness is judged.
type watched struct {
	context.Context
	looks *int
}

func (w watched) Err() error {
	*w.looks++
	return nil
}

func TestABlockCostsNoLookAtEveryNode(t *testing.T) {
	const nodes, blocks = 1000, 200
	for name, rackOf := range map[string]func(int) int{
		"one rack":             func(int) int { return 0 },
		"three racks":          func(i int) int { return i % 3 },
		"a rack for each":      func(i int) int { return i },
		"a rack of one beside": func(i int) int { return min(i, 1) },
	} {
		m, looks := newMap(), 0
		k := m.Watch(1)
		for i := range nodes {
			r := &wire.HeartbeatRequest{Node: fmt.Sprint("dn", i), Rack: fmt.Sprint(rackOf(i)), Address: fmt.Sprintf("host%d:1", i/2), Free: int64(1+i%7) << 30, Reported: true}
			hear(watched{t.Context(), &looks}, t, m, r)
		}
		looks = 0
		for id := range ids.Block(blocks) {
			layout, names, err := k.Place(Wish{Layout: ids.Layout{Data: 3, Parity: 2}})
			if err != nil {
				t.Fatal(err)
			}
			// It lacks a column, so it is rebuilt too.
			b := &state.Block{Id: uint64(id), Layout: wire.NewLayout(layout), Policy: wire.NewLayout(layout), Placement: names[:4], Live: 1}
			r := &round{Warden: k}
			r.examine(id, b)
			if r.repair(id, b); !k.busy(id) {
				t.Fatalf("%s: block %d is not rebuilt", name, id)
			}
		}
		if t.Logf("%s: %d looks for each block", name, looks/blocks); looks/blocks > nodes/10 {
			t.Errorf("that is too many of %d nodes", nodes)
		}
	}
}
