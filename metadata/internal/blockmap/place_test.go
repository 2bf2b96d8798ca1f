package blockmap_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
)

func TestLayoutNarrowsBeforeItWeakens(t *testing.T) {
	simulate(t, 5, func(w *world) {
		for i, want := range []string{"RS-3-2", "RS-2-2", "replicated-3", "replicated-2"} {
			if layout, nodes, err := w.warden.Place(blockmap.Wish{Layout: rs32}); err != nil || layout.String() != want || len(nodes) != 5-i {
				w.t.Fatalf("with %d nodes down: %v on %v, %v", i, layout, nodes, err)
			}
			w.nodes[i].down = true
			w.run(2 * time.Second)
		}
		if _, _, err := w.warden.Place(blockmap.Wish{Layout: rs32}); !errors.Is(err, errs.Busy) {
			w.t.Fatalf("with one node: %v", err)
		}
	})
}

func TestFullNodesNeverLowerTolerance(t *testing.T) {
	simulate(t, 5, func(w *world) {
		w.nodes[0].capacity, w.nodes[1].capacity, w.nodes[2].capacity = 0, 0, 0
		w.run(step)
		if layout, err := w.m.Layout(rs32); !errors.Is(err, errs.NoSpace) || w.m.Space(rs32).Free != 0 {
			w.t.Fatalf("got %v, %v", layout, err)
		}
	})
}

func TestOneFullNodeAndABriefFaultAreNoLackOfSpace(t *testing.T) {
	simulate(t, 5, func(w *world) {
		w.nodes[0].capacity, w.nodes[1].down = 0, true
		w.run(2 * time.Second)
		if _, err := w.m.LayoutFor(blockmap.Wish{Layout: rs32, Avoid: []string{"dn2"}}); !errors.Is(err, errs.Busy) {
			w.t.Fatalf("got %v, want to be told to wait", err)
		}
	})
}

func TestPlacementSpreadsOverRacksThenHostsByFreeSpace(t *testing.T) {
	simulate(t, 12, func(w *world) {
		byName := map[string]*dataNode{}
		for i, n := range w.nodes {
			n.rack, n.address, byName[n.name] = fmt.Sprint(i/6), fmt.Sprintf("host%d:%d", i/2, i), n
			n.capacity = capacity * int64(1+i%2*2)
		}
		w.run(step)
		const blocks = 400
		onLarge := 0
		for range blocks {
			_, names, err := w.warden.Place(blockmap.Wish{Layout: ids.Layout{Data: 3, Parity: 2}, Avoid: []string{"dn0"}})
			count := map[string]int{}
			for _, name := range names {
				n := byName[name]
				host := n.address[:5]
				count[n.rack]++
				if count[host]++; count[n.rack] > 3 || count[host] > 1 || name == "dn0" {
					w.t.Fatalf("placed on %v", names)
				}
				if n.capacity > capacity {
					onLarge++
				}
			}
			if err != nil {
				w.t.Fatal(err)
			}
		}
		if share := float64(onLarge) / (5 * blocks); share < 0.72 || share > 0.85 {
			w.t.Errorf("nodes with three times the room got %.2f of the shards", share)
		}
	})
}

func TestSpaceCountsOnlyShardsAsUsedAndASharedDiskOnce(t *testing.T) {
	simulate(t, 5, func(w *world) {
		for _, n := range w.nodes {
			_, err := w.m.Heartbeat(w.t.Context(), &wire.HeartbeatRequest{Node: n.name, Volume: "one", Capacity: 1 << 40, Used: 10 << 20, Free: 500 << 20})
			if err != nil {
				w.t.Fatal(err)
			}
		}
		if got := w.m.Space(rs32); got.Total-got.Free != 30<<20 || got.Free != 300<<20 {
			w.t.Fatalf("got %v", got)
		}
	})
}
