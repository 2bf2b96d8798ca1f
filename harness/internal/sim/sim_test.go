package sim_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/harness/internal/sim"
	"github.com/steadfs/steadfs/internal/base/pace"
)

var (
	first    = flag.Uint64("seed", 1, "the first seed")
	seeds    = flag.Uint64("seeds", 1, "how many seeds to run")
	duration = flag.Duration("duration", 4*time.Second, "each seed's virtual time under faults")
	collect  = flag.Bool("collect", false, "collect garbage at fixed virtual times, for harness/replay")
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// TestFaults overlaps every kind of fault under a full load.
func TestFaults(t *testing.T) { simulate(t, false) }

// TestStorm deposes one active after another.
func TestStorm(t *testing.T) { simulate(t, true) }

func simulate(t *testing.T, storm bool) {
	var total sim.Result
	began := time.Now()
	t.Cleanup(func() {
		t.Logf("%d seeds, %d operations, %d faults and %d failovers in %v", *seeds, total.Operations, total.Faults, total.Failovers, time.Since(began).Round(time.Second))
		if total.Failovers == 0 {
			t.Error("inconclusive: there was no failover")
		}
	})
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			result := perform(t, sim.Options{Seed: seed, Duration: *duration, Storm: storm})
			total.Operations += result.Operations
			total.Faults += result.Faults
			total.Failovers += result.Failovers
		})
	}
}

// collectGarbage runs the collector only while every goroutine is blocked, so that it
// cannot change their order.
func collectGarbage(ctx context.Context) {
	for pace.Sleep(ctx, time.Second) {
		synctest.Wait()
		runtime.GC()
	}
}

func perform(t *testing.T, options sim.Options) (result sim.Result) {
	var err error
	if options.Dir, err = os.MkdirTemp("", fmt.Sprintf("steadfs-simulation-%d-", options.Seed)); err != nil {
		t.Fatal(err)
	}
	cryptotest.SetGlobalRandom(t, options.Seed)
	synctest.Test(t, func(t *testing.T) {
		if *collect {
			go collectGarbage(t.Context())
		}
		result = sim.Run(options)
	})
	t.Logf("history %x of %d operations, %d faults and %d failovers", result.Fingerprint[:8], result.Operations, result.Faults, result.Failovers)
	for checker, why := range result.Failures {
		t.Errorf("checker %s: %v", checker, why)
	}
	if t.Failed() {
		t.Logf("the log and the history are in %s", options.Dir)
	} else if err := os.RemoveAll(options.Dir); err != nil {
		t.Error(err)
	}
	return result
}
