package blockmap_test

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

func TestLateHeartbeatsAreAwaitedBeforeABlockGetsFewerCopies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var clock stopwatch.Stopwatch
		m := blockmap.New(config.Default(), &clock, slog.New(slog.DiscardHandler))
		beat := func(d time.Duration, names ...string) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(step) {
				clock.Wind(step)
				for _, name := range names {
					if _, err := m.Heartbeat(t.Context(), &wire.HeartbeatRequest{Node: name, Reported: true, Free: 1 << 30}); err != nil {
						t.Fatal(err)
					}
				}
			}
		}
		threeCopies := blockmap.Wish{Layout: ids.Layout{Data: 1, Parity: 2}}
		beat(2*time.Second, "a", "b", "c")
		if beat(2*time.Second, "a", "b"); !m.Unsettled(threeCopies) {
			t.Error("a node that has just fallen silent is not awaited")
		}
		if beat(2*time.Second, "a", "b"); m.Unsettled(threeCopies) {
			t.Error("a node that has long been silent is still awaited")
		}
	})
}

func TestANewActiveGivesLateHeartbeatsTimeToArrive(t *testing.T) {
	for _, cutOff := range []time.Duration{2 * time.Second, 2 * deadAfter} {
		simulate(t, 7, func(w *world) {
			b := w.store(0, 1, 2, 3, 4)
			w.run(time.Second)
			w.warden.Stop()
			for _, n := range w.nodes {
				n.down = true
			}
			w.run(cutOff)
			w.failOver()
			if w.run(step); w.warden.Locate(b).Lost {
				t.Error("a block is lost before any node could be heard")
			}
			for _, n := range w.nodes[2:] {
				n.down = false
			}
			w.run(2 * time.Second)
			w.nodes[0].down = false
			w.run(step)
			w.wantOrders(wire.Order_REBUILD, 0)
			// The node that really is gone is still replaced.
			w.run(deadAfter)
			w.wantOrders(wire.Order_REBUILD, 1)
			w.wantWhole()
		})
	}
}

func TestANodeThatAWriterHasLostIsAwaitedOnlyUntilItIsOverdue(t *testing.T) {
	simulate(t, 3, func(w *world) {
		wish := blockmap.Wish{Layout: ids.Layout{Data: 1, Parity: 2}, Avoid: []string{"dn0"}}
		w.nodes[0].down = true
		if w.run(500 * time.Millisecond); !w.m.Unsettled(wish) {
			t.Error("a node whose heartbeat is on time is not awaited")
		}
		for range 10 {
			if w.run(300 * time.Millisecond); w.m.Unsettled(wish) {
				t.Fatal("a node that neither the writer nor the NameNode hears is awaited")
			}
		}
	})
}
