package blockmap_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/blockmap"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func TestAShardTakesAtMostFiftyBytes(t *testing.T) {
	const nodes, blocks, bound = 50, 40_000, 50
	for _, c := range []struct {
		name            string
		columns, spaced int
	}{
		{"coded blocks", 5, 1},
		{"copies of one block in ten", 3, 10},
		{"copies of one block in a hundred", 3, 100},
		{"coded blocks, each alone in its page", 5, 1000},
	} {
		m, dice := blockmap.New(config.Default(), new(stopwatch.Stopwatch), slog.New(slog.DiscardHandler)), rand.New(rand.NewPCG(1, 1))
		order, before := dice.Perm(blocks), liveHeap()
		// report has every node begin anew, and name the blocks that are a multiple of kept.
		report := func(kept int) {
			for node := range nodes {
				r := &wire.HeartbeatRequest{Node: fmt.Sprint("dn", node), Reported: true}
				for _, i := range order {
					if column := (node + i/4) % nodes; column < c.columns && i%kept == 0 {
						r.Shards = append(r.Shards, &wire.Shard{Block: uint64(1 + i*c.spaced), Column: uint32(column), Instance: dice.Uint64()})
					}
				}
				if _, err := m.Heartbeat(t.Context(), r); err != nil {
					t.Fatal(err)
				}
			}
			for sequence := range uint64(blocks / 1000) { // room is given back a few pages for each heartbeat
				if _, err := m.Heartbeat(t.Context(), &wire.HeartbeatRequest{Node: "dn0", Sequence: 1 + sequence}); err != nil {
					t.Fatal(err)
				}
			}
			each := (liveHeap() - before) / float64(blocks/kept*c.columns)
			if t.Logf("%s, one in %d kept: %.1f bytes a shard", c.name, kept, each); each > bound {
				t.Errorf("that is over %d", bound)
			}
		}
		if report(1); c.spaced == 1 {
			report(4)
		}
		runtime.KeepAlive(m)
		runtime.KeepAlive(order)
	}
}
