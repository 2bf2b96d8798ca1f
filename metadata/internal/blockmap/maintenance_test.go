package blockmap_test

import (
	"testing"
	"time"

	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func TestMaintenanceHoldsOffRebuildingUntilItEnds(t *testing.T) {
	simulate(t, 6, func(w *world) {
		w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		absent := []*wire.Absence{{Node: w.nodes[0].name}}
		w.m.Expect(absent)
		w.nodes[0].down = true
		w.run(2 * deadAfter)
		if r := w.report(); r.DegradedBlocks != 1 || r.Datanodes[0].State != wire.DataNodeDead || r.Datanodes[0].Free != 0 {
			w.t.Fatalf("the report is %v", r)
		}
		w.restart()
		w.m.Expect(absent)
		w.run(2 * deadAfter)
		w.wantOrders(wire.Order_REBUILD, 0)
		w.m.Expect(nil)
		w.run(time.Second)
		w.wantWhole()
	})
}

func TestMaintenanceYieldsToABlockInDanger(t *testing.T) {
	simulate(t, 7, func(w *world) {
		w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.m.Expect([]*wire.Absence{{Node: w.nodes[0].name}})
		w.nodes[0].down, w.nodes[1].down = true, true
		w.run(2 * time.Second)
		w.wantWhole()
	})
}

func TestMaintenanceLetsOnlyABlockInDangerBeNarrowed(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.m.Expect([]*wire.Absence{{Node: w.nodes[0].name}, {Node: w.nodes[1].name}})
		for away, stranded := range []bool{false, true} {
			w.nodes[away].down = true
			if w.run(2 * deadAfter); w.warden.Stranded(b, rs32.Narrowed(4-away)) != stranded {
				w.t.Fatalf("with %d nodes away, being stranded is not %v", away+1, stranded)
			}
		}
	})
}

func TestSpareCountsTheBlocksThatNeedSomeNodes(t *testing.T) {
	simulate(t, 7, func(w *world) {
		w.store(2, 3, 4, 5, 6)
		needy := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		ask := func(nodes ...string) *wire.SpareReply {
			return w.warden.Spare(w.view(), &wire.SpareRequest{Nodes: nodes})
		}
		if two, three := ask("dn0", "dn1"), ask("dn0", "dn1", "dn2"); two.Unreadable != 0 || three.Unreadable != 1 || three.Example != needy.Id {
			w.t.Fatalf("without two nodes %v, and without three %v", two, three)
		}
		w.nodes[2].shards[needy.Id].State = wire.Shard_BAD
		w.nodes[2].idle, w.nodes[5].idle, w.nodes[6].idle = true, true, true
		if w.run(time.Second); ask("dn0", "dn1").Unreadable != 1 {
			w.t.Fatal("a damaged shard is counted on")
		}
	})
}
