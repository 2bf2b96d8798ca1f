package blockmap

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/metadata/internal/stopwatch"
)

func TestHintsFollowTheReportsOfNodesThatShareBits(t *testing.T) {
	m, dice := New(config.Default(), new(stopwatch.Stopwatch), slog.New(slog.DiscardHandler)), rand.New(rand.NewPCG(1, 1))
	sequences := make([]uint64, 150)
	for step := range 5000 {
		i := dice.IntN(len(sequences))
		if dice.IntN(4) == 0 {
			sequences[i] = 0
		}
		r := &wire.HeartbeatRequest{Node: fmt.Sprint("dn", i), Sequence: sequences[i], Reported: dice.IntN(2) == 0}
		for range dice.IntN(4) {
			r.Shards = append(r.Shards, &wire.Shard{Block: dice.Uint64N(12), State: []wire.Shard_State{wire.Shard_SEALED, wire.Shard_GONE}[dice.IntN(2)]})
		}
		sequences[i]++
		if _, err := m.Heartbeat(t.Context(), r); err != nil {
			t.Fatal(err)
		}
		want := map[ids.Block]uint64{}
		for _, n := range m.nodes {
			for id := range n.shards {
				want[id] |= n.bit
			}
		}
		if !maps.Equal(want, m.hints) {
			t.Fatalf("at step %d: %s", step, cmp.Diff(want, m.hints))
		}
	}
}
