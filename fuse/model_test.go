package fuse_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/steadfs/steadfs/internal/testkit/model"
)

var (
	modelFirst = flag.Uint64("model.seed", 0, "the model test's first seed")
	modelSeeds = flag.Uint64("model.seeds", 2, "how many seeds the model test runs")
	modelSteps = flag.Int("model.steps", 800, "how many operations each seed makes")
)

func TestMountMatchesLocalDirectory(t *testing.T) { matchLocalDirectory(t, 1) }

func TestThreeMountsMatchLocalDirectory(t *testing.T) { matchLocalDirectory(t, 3) }

// matchLocalDirectory spreads the calls over some mounts. All must then show the same tree.
func matchLocalDirectory(t *testing.T, used int) {
	for seed := *modelFirst; seed < *modelFirst+*modelSeeds; seed++ {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			dir := newDir(t)
			all := []string{dir.a, dir.slow, dir.b, dir.uncached}
			m, err := model.New(seed, t.TempDir(), all...)
			must(t, err)
			defer func() { must(t, m.Close()) }()
			// Long runs on one mount fill its caches, and short ones interleave most.
			dice, mount := rand.New(rand.NewPCG(seed, 2)), 0
			for run := 1 + 3*int(seed%3); m.Steps < *modelSteps; {
				if dice.IntN(run) == 0 {
					mount = dice.IntN(used)
				}
				if must(t, m.Step(mount)); dice.IntN(50) == 0 {
					must(t, m.CompareTrees(dice.IntN(used)))
				}
			}
			if m.Succeeded < m.Steps/5 {
				t.Errorf("only %d operations succeeded, which proves little", m.Succeeded)
			}
			must(t, m.CompareTrees(mount))
			must(t, m.Close())
			for mount := range all {
				must(t, m.CompareTrees(mount))
			}
		})
	}
}
