package blockmap_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/state"
)

func TestSilentNodeIsRebuiltOnlyOnceDeadAndShedsOnReturn(t *testing.T) {
	simulate(t, 6, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.nodes[0].down = true
		w.run(deadAfter - time.Second)
		if w.wantOrders(wire.Order_REBUILD, 0); w.warden.Tolerance(b) != 1 || w.report().DegradedBlocks != 1 {
			w.t.Fatalf("the loss is not reported: %v", w.report())
		}
		w.run(2 * time.Second)
		w.wantWhole()
		w.nodes[0].down = false
		w.run(2 * time.Second)
		w.wantOrders(wire.Order_VERIFY, 1)
		w.wantWhole()
	})
}

func TestNodeThatCannotServeCountsAsAway(t *testing.T) {
	simulate(t, 6, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		for _, n := range w.nodes[:3] {
			n.trouble = "too many open files"
		}
		w.run(3 * step)
		layout, _ := w.m.Layout(rs32)
		if r := w.report(); r.MissingBlocks != 1 || r.Datanodes[0].Trouble == "" || layout.Shards() != 3 || w.warden.Locate(b).Lost {
			w.t.Fatalf("writes get %v, and the report is %v", layout, r)
		}
		w.nodes[1].trouble, w.nodes[2].trouble = "", ""
		w.run(deadAfter + time.Second)
		w.wantOrders(wire.Order_REBUILD, 1)
		w.wantOrders(wire.Order_DELETE, 0)
		w.nodes[0].down = true
		if w.run(2 * time.Second); w.report().Datanodes[0].Trouble != "" {
			w.t.Fatal("the trouble of a node that has gone is still reported")
		}
		w.wantWhole()
	})
}

func TestMostEndangeredGoFirstAndOrdersAreBounded(t *testing.T) {
	simulate(t, 7, func(w *world) {
		for range 100 {
			w.store(0, 2, 3, 4, 5)
		}
		urgent := w.store(0, 1, 2, 3, 4)
		w.run(2 * time.Second)
		w.totals.SafeMode, w.nodes[0].down, w.nodes[1].down, w.nodes[6].idle = true, true, true, true
		w.run(deadAfter + time.Second)
		w.wantOrders(wire.Order_REBUILD, 0)
		w.totals.SafeMode = false
		w.run(time.Second)
		if queue := w.nodes[6].orders; len(queue) != 16 || queue[0].Block.Id != urgent.Id {
			w.t.Fatalf("the spare node was given %d orders, beginning with %v", len(queue), queue[0])
		}
		w.nodes[6].idle = false
		w.run(3 * time.Second)
		w.wantWhole()
	})
}

func TestOneLossFromUnreadableWaitsForNobody(t *testing.T) {
	simulate(t, 7, func(w *world) {
		w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.nodes[0].down, w.nodes[1].down = true, true
		w.run(2 * time.Second)
		w.wantWhole()
	})
}

func TestLostMeansThatWaitingIsUseless(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.nodes[0].down, w.nodes[1].down, w.nodes[2].down = true, true, true
		if w.run(2 * time.Second); w.warden.Locate(b).Lost || w.report().MissingBlocks != 1 {
			w.t.Fatalf("with three nodes silent: %v, %v", w.warden.Locate(b), w.report())
		}
		if w.run(deadAfter); !w.warden.Locate(b).Lost || len(w.given) > 0 {
			w.t.Fatalf("with three nodes dead: %v, after orders %v", w.warden.Locate(b), w.given)
		}
	})
}

func TestOverwritesDoNotHideALostShard(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(3 * time.Second)
		delete(w.nodes[0].shards, b.Id)
		for range 10 {
			w.warden.Changed(ids.Block(b.Id))
			w.run(step)
		}
		w.wantWhole()
	})
}

func TestReportMayTrailTheCommit(t *testing.T) {
	simulate(t, 6, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		delete(w.nodes[0].shards, b.Id)
		if w.run(500 * time.Millisecond); w.warden.Tolerance(b) != 2 || len(w.given) > 0 {
			w.t.Fatalf("a shard was missed at once: %v", w.given)
		}
		w.run(2 * time.Second)
		w.wantWhole()
	})
}

func TestRecoveryCutsLongShardsAndRebuildsShortOnes(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		for i, n := range w.nodes {
			s := n.shards[b.Id]
			s.State, s.Generation, s.Length = wire.Shard_OPEN, 1, int64(i)*shardSize
		}
		w.nodes[4].down = true
		w.run(2 * step)
		w.failOver()
		w.run(2 * time.Second)
		w.nodes[4].down = false
		w.run(time.Second)
		w.wantOrders(wire.Order_REBUILD, 1)
		for _, n := range w.nodes {
			if s := n.shards[b.Id]; s.State != wire.Shard_SEALED || s.Generation != b.Generation || s.Length != shardSize {
				w.t.Errorf("%s has %v", n.name, s)
			}
		}
	})
}

func TestOpenBlockThatLosesAShardIsSealed(t *testing.T) {
	simulate(t, 6, func(w *world) {
		whole, hit := w.store(1, 2, 3, 4, 5), w.store(0, 1, 2, 3, 4)
		whole.Session, hit.Session, w.nodes[0].down = 1, 1, true
		w.run(2 * time.Second)
		if diff := cmp.Diff([]ids.Block{ids.Block(hit.Id)}, slices.Compact(w.found.Seal)); diff != "" || len(w.given) > 0 {
			w.t.Fatal(diff, w.given)
		}
	})
}

func TestSurplusGoesOnlyAfterTheKeptCopyIsVerified(t *testing.T) {
	for rotten := range 2 {
		simulate(t, 6, func(w *world) {
			b := w.store(0, 1, 2, 3, 4)
			w.put(w.nodes[5], b, 0)
			n := w.nodes[5*rotten]
			n.rotten[n.shards[b.Id].Instance] = true
			w.run(5 * time.Second)
			w.wantWhole()
		})
	}
}

func TestSecondCopyMakesWayForAMissingColumn(t *testing.T) {
	simulate(t, 5, func(w *world) {
		w.put(w.nodes[4], w.store(0, 1, 2, 3, 4), 0)
		w.run(5 * time.Second)
		w.wantWhole()
		w.wantOrders(wire.Order_DELETE, 0)
	})
}

func TestFailingTargetIsPassedOver(t *testing.T) {
	simulate(t, 6, func(w *world) {
		w.nodes[0].shards[w.store(0, 1, 2, 3, 4).Id].State, w.nodes[0].failing = wire.Shard_BAD, true
		w.run(10 * time.Second)
		if got := w.orders(wire.Order_REBUILD); len(got) != 2 || got[0].node != w.nodes[0] || got[1].node != w.nodes[5] || len(w.given) > 10 {
			w.t.Fatalf("the orders were %v", w.given)
		}
	})
}

func TestOnlyDeadBlocksAreDeleted(t *testing.T) {
	simulate(t, 5, func(w *world) {
		dead := w.store(0, 1, 2, 3, 4)
		w.put(w.nodes[0], &state.Block{Id: 99}, 0)
		w.run(time.Second)
		w.free(dead)
		w.run(time.Second)
		if w.wantOrders(wire.Order_DELETE, 5); w.nodes[0].shards[99] == nil || w.found.Unknown != 99 {
			w.t.Fatalf("a block above the allocation mark was deleted or missed: %v", w.found)
		}
	})
}

func TestNothingIsDoneBeforeEveryReportIsIn(t *testing.T) {
	simulate(t, 7, func(w *world) {
		w.store(0, 1, 2, 3, 4)
		w.free(w.store(2, 3, 4, 5, 6))
		w.nodes[0].down, w.nodes[1].down = true, true
		w.restart()
		if w.run(deadAfter - time.Second); len(w.given) > 0 || w.report().SafeMode == "" || w.warden.Steady() {
			w.t.Fatalf("orders %v, report %v", w.given, w.report())
		}
		w.run(3 * time.Second)
		w.wantWhole()
	})
}

func TestDrainedNodeIsForgottenOnceOutOfTheConfig(t *testing.T) {
	simulate(t, 6, func(w *world) {
		w.store(0, 1, 2, 3, 4)
		w.nodes[0].draining = true
		if w.run(step); w.report().Datanodes[0].Drained {
			w.t.Fatal("drained while it holds a shard")
		}
		w.run(3 * time.Second)
		if w.wantWhole(); !w.report().Datanodes[0].Drained {
			w.t.Fatal("not drained")
		}
		w.nodes[0].down, w.cfg.DataNodes = true, w.cfg.DataNodes[1:]
		w.restart()
		if w.run(time.Second); len(w.report().Datanodes) != 5 || !w.warden.Steady() {
			w.t.Fatalf("it is still awaited: %v", w.report())
		}
	})
}

func TestDeadNodeIsDrainedOnlyOnceItsShardsAreRebuilt(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		w.run(time.Second)
		w.nodes[0].down, w.nodes[0].draining = true, true
		if w.run(2 * deadAfter); w.report().Datanodes[0].Drained || !w.warden.Stranded(b, rs32.Narrowed(4)) {
			w.t.Fatalf("with no spare node: %v", w.report())
		}
		w.addNode()
		if w.run(time.Second); !w.report().Datanodes[0].Drained {
			w.t.Fatalf("with a spare node: %v", w.report())
		}
	})
}

func TestRebalanceEndsWhileCommitsGoOn(t *testing.T) {
	simulate(t, 5, func(w *world) {
		for range 60 {
			w.store(0, 1, 2, 3, 4)
		}
		added := w.addNode()
		w.run(2 * time.Second)
		for calls := 0; w.warden.Rebalance(w.view()) > 0; calls++ {
			if w.run(step); calls > 200 {
				w.t.Fatalf("it never ends: %v", w.report())
			}
			w.warden.Changed(1)
		}
		w.wantWhole()
		for _, n := range w.nodes {
			if len(added.shards) < len(n.shards)*9/10 {
				w.t.Errorf("%s has %d shards and the new node %d", n.name, len(n.shards), len(added.shards))
			}
		}
		if moves := len(w.orders(wire.Order_REBUILD)); moves > 55 {
			w.t.Errorf("%d shards moved where 50 would do", moves)
		}
	})
}

func TestRebalanceIsStuckOnlyOnANodeThatKeepsFailing(t *testing.T) {
	simulate(t, 5, func(w *world) {
		for range 60 {
			w.store(0, 1, 2, 3, 4)
		}
		added := w.addNode()
		w.run(2 * time.Second)
		rebalance := func(failFor time.Duration) error {
			for began := time.Now(); time.Since(began) < time.Minute; w.run(step) {
				added.failing = time.Since(began) < failFor
				if err := w.warden.Stuck(); err != nil || w.warden.Rebalance(w.view()) == 0 {
					return err
				}
			}
			w.t.Fatalf("it never ends: %v", w.report())
			return nil
		}
		if err := rebalance(time.Hour); !strings.Contains(fmt.Sprint(err), `dn5 keeps failing to move shards ("it always fails")`) {
			w.t.Fatalf("with a failing target: %v", err)
		}
		if err := rebalance(2 * time.Second); err != nil || len(added.shards) == 0 {
			w.t.Fatalf("with a target that recovers: %v, and it holds %d shards", err, len(added.shards))
		}
		w.wantWhole()
	})
}

// The world itself checks that no order lowers what survives.
func TestRandomFaultsHeal(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			dice := rand.New(rand.NewPCG(seed, 0))
			simulate(t, 5+dice.IntN(4), func(w *world) {
				for range 6 {
					w.store(dice.Perm(len(w.nodes))[:5]...)
				}
				for range 40 {
					w.misbehave(dice)
					w.run(time.Duration(dice.IntN(12)) * step)
				}
				for _, n := range w.nodes {
					n.down, n.idle, n.draining = false, false, false
				}
				w.run(30 * time.Second)
				w.wantWhole()
			})
		})
	}
}

func (w *world) misbehave(dice *rand.Rand) {
	n, b := w.nodes[dice.IntN(len(w.nodes))], w.blocks[1+dice.Uint64N(w.totals.LastBlock)]
	canLose := b != nil && n.shards[b.Id] != nil && w.columns(b, anyNode) == rs32.Shards() && w.report().Orders == 0
	switch choice := dice.IntN(12); {
	case choice < 4:
		n.down, n.sequence, n.orders = !n.down, 0, nil
	case choice == 4:
		n.draining = !n.draining
	case choice == 5:
		n.idle = !n.idle
	case choice == 6:
		w.failOver()
	case choice == 7:
		w.restart()
	case choice == 8:
		w.warden.Rebalance(w.view())
	case choice == 9 && canLose:
		delete(n.shards, b.Id)
	case canLose:
		n.shards[b.Id].State = wire.Shard_BAD
	}
}

func TestNothingIsLostWhileAReportIsAwaited(t *testing.T) {
	simulate(t, 8, func(w *world) {
		b := w.store(0, 1, 5, 6, 7)
		b.Placement = []string{"dn0", "dn1", "dn2", "dn3", "dn4"} // three shards have moved since
		w.nodes[5].down, w.nodes[6].down, w.nodes[7].down = true, true, true
		w.restart()
		if w.run(3 * time.Second); w.warden.Locate(b).Lost {
			w.t.Fatal("a block is lost although its holders are still starting")
		}
	})
}

func TestANodeWithNoRoomForTheShardIsNoTarget(t *testing.T) {
	simulate(t, 6, func(w *world) {
		b := w.store(0, 1, 2, 3, 4)
		b.Length, w.nodes[5].capacity, w.nodes[0].down = 3*20*shardSize, 10*shardSize, true
		for _, n := range w.nodes[:5] {
			n.shards[b.Id].Length = 20 * shardSize
		}
		w.restart()
		if w.run(2 * deadAfter); len(w.given) > 0 || !w.warden.Stranded(b, ids.Layout{Data: 2, Parity: 2}) {
			w.t.Fatalf("the block is not left to the compactor, after orders %v", w.given)
		}
		w.nodes[5].capacity = capacity
		if w.run(time.Second); len(w.orders(wire.Order_REBUILD)) == 0 {
			w.t.Fatal("the room that the node gained is not used")
		}
	})
}

func TestRebalanceOverlooksADeadHolder(t *testing.T) {
	simulate(t, 6, func(w *world) {
		for range 20 {
			w.store(0, 1, 2, 3, 4)
		}
		w.run(time.Second)
		w.nodes[0].down = true
		w.run(2 * deadAfter)
		w.addNode()
		if w.run(time.Second); w.warden.Rebalance(w.view()) == 0 {
			w.t.Fatal("nothing moves to an empty node")
		}
	})
}

func TestShorteningWaitsForEveryHolderToSupportIt(t *testing.T) {
	simulate(t, 7, func(w *world) {
		old := w.nodes[0]
		old.old = true
		b, elsewhere := w.store(0, 1, 2, 3, 4), w.store(1, 2, 3, 4, 5)
		want := func(b *state.Block, can bool, when string) {
			if _, _, err := w.warden.Beside(b); w.warden.CanShorten(b) != can || (err == nil) != can {
				w.t.Fatalf("%s: CanShorten is %v, and Beside gives %v", when, w.warden.CanShorten(b), err)
			}
		}
		w.run(time.Second)
		want(b, false, "with an old holder")
		want(elsewhere, true, "with an old node that is no holder")
		old.down = true
		w.run(2 * time.Second)
		want(b, false, "while the old holder is silent")
		old.down, old.old, old.sequence = false, false, 0
		w.run(step)
		want(b, true, "after its upgrade")
	})
}

func TestAnOldNodeThatReturnsIsNotToldToCutASealedShard(t *testing.T) {
	simulate(t, 5, func(w *world) {
		b, old := w.store(0, 1, 2, 3, 4), w.nodes[0]
		old.old = true
		w.run(time.Second)
		old.down = true
		if w.run(2 * deadAfter); !w.warden.CanShorten(b) {
			w.t.Fatal("a dead node is waited for")
		}
		b.Length, b.Generation, old.down = b.Length/2, b.Generation+1, false
		w.warden.Changed(ids.Block(b.Id))
		w.run(2 * time.Second)
		if w.wantOrders(wire.Order_SEAL, 4); old.shards[b.Id].Length != shardSize {
			w.t.Fatalf("the old node has %v", old.shards[b.Id])
		}
		old.old, old.sequence = false, 0
		if w.run(time.Second); old.shards[b.Id].Length != shardSize/2 {
			w.t.Fatalf("after its upgrade it has %v", old.shards[b.Id])
		}
	})
}

func TestANarrowBlockIsWidenedAsFarAsThereAreNodesOrCopies(t *testing.T) {
	for name, c := range map[string]struct {
		died   uint64
		copies int
		want   []uint32
	}{"held": {5, 2, []uint32{3}}, "the compactor's": {0, 2, nil}, "restored": {0, 3, []uint32{2}}} {
		simulate(t, 4, func(w *world) {
			b := w.store([]int{0, 1, 2}[:c.copies]...)
			b.Layout, b.Policy, b.Length, b.Died = &wire.Layout{Data: 1, Parity: 1}, &wire.Layout{Data: 10, Parity: 4}, shardSize, c.died
			b.Placement = b.Placement[:2]
			w.restart()
			w.run(time.Minute)
			var got []uint32
			for _, asked := range w.found.Widen {
				got = append(got, asked.Parity)
			}
			if !slices.Equal(slices.Compact(got), c.want) {
				w.t.Errorf("the %s block was to have parity %v, not %v", name, got, c.want)
			}
		})
	}
}
