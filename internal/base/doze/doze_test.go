package doze

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAProcessDozesOnlyWhileItIsIdle(t *testing.T) {
	defer func(outside chan struct{}) { busy = outside }(busy)
	synctest.Test(t, func(t *testing.T) {
		busy = make(chan struct{}, 1)
		var dozing atomic.Bool
		var used atomic.Int64
		var running sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		running.Go(func() { run(ctx, func() time.Duration { return time.Duration(used.Load()) }, dozing.Store) })
		expect := func(after string, wait time.Duration, want bool) {
			t.Helper()
			time.Sleep(wait)
			if synctest.Wait(); dozing.Load() != want {
				t.Errorf("after %s: dozing is %t", after, !want)
			}
		}
		stir := func(times int) {
			for range times {
				Stir()
			}
		}
		expect("the start", period/2, false)
		expect("a quiet period", period, true)
		for range 3 {
			stir(busyStirs - 1)
			expect("heartbeats", period, true)
		}
		stir(busyStirs)
		expect("a burst", 0, false)
		for range 3 {
			stir(busyStirs)
			expect("more messages", period, false)
		}
		expect("their end", period, true)
		used.Add(int64(busyTime))
		expect("work with no messages", period, false)
		expect("its end", period, true)
		cancel()
		running.Wait()
		expect("the end", 0, false)
	})
}
