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
