package pace_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
)

func TestJobsFallDueOnABeatAndAboutAPeriodApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 1000 {
			time.Sleep(7 * time.Millisecond)
			for _, period := range []time.Duration{pace.Beat, 4 * pace.Beat} {
				wait := pace.Next(period)
				if due := time.Now().Add(wait); wait <= period/8 || wait > period*9/8 || !due.Equal(due.Truncate(pace.Beat)) {
					t.Fatalf("a job of period %v waits %v, until %v", period, wait, due)
				}
			}
		}
	})
}

func TestTurnsAreSharedByFewAndNeverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const period = 2 * pace.Beat
		for nodes := 1; nodes < 200; nodes++ {
			time.Sleep(7 * time.Millisecond)
			sharing := map[time.Duration]int{}
			for i := range nodes {
				wait := pace.Turn(period, i, nodes)
				if sharing[wait]++; wait <= 0 || wait > period || sharing[wait] > 8 {
					t.Fatalf("node %d of %d waits %v, as %d do", i, nodes, wait, sharing[wait])
				}
			}
			if due := time.Now().Add(pace.Turn(period, 0, nodes)); len(sharing) != (nodes+7)/8 || !due.Equal(due.Truncate(pace.Beat)) {
				t.Fatalf("%d nodes take %d turns, the first at %v", nodes, len(sharing), due)
			}
		}
	})
}

func TestALimitedWaitEndsOnABeatAndNeverLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 1000 {
			time.Sleep(7 * time.Millisecond)
			for _, limit := range []time.Duration{0, time.Millisecond, pace.Beat, 2 * pace.Beat, time.Minute} {
				wait := pace.Within(limit)
				due := time.Now().Add(wait)
				if wait > limit || wait < limit/2 || !due.Equal(due.Truncate(pace.Beat)) && (wait != limit || limit >= 2*pace.Beat) {
					t.Fatalf("a wait of at most %v takes %v, until %v", limit, wait, due)
				}
			}
		}
	})
}
