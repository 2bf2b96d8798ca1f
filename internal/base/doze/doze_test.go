package doze

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAProcessDozesOnlyWhileItIsIdle(t *testing.T) {
	const awake, dozing = 3, 1
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(awake))
	synctest.Test(t, func(t *testing.T) {
		var used atomic.Int64
		var running sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		expect := func(after string, wait time.Duration, want int) {
			t.Helper()
			time.Sleep(wait)
			if synctest.Wait(); runtime.GOMAXPROCS(0) != want {
				t.Errorf("after %s it has %d processors, want %d", after, runtime.GOMAXPROCS(0), want)
			}
		}
		stir := func(times int) {
			for range times {
				Stir()
			}
		}
		time.Sleep(period * 3 / 4)
		running.Go(func() { run(ctx, func() time.Duration { return time.Duration(used.Load()) }) })
		expect("a short first period", period, awake)
		expect("a quiet period", period, dozing)
		for range 3 {
			stir(busyStirs - 1)
			expect("heartbeats", period, dozing)
		}
		stir(busyStirs)
		expect("a burst", 0, awake)
		for range 20 {
			expect("steady messages", period/5, awake)
			stir(busyStirs / 4)
		}
		expect("their end", 2*period, dozing)
		used.Add(int64(busyTime))
		expect("work with no messages", period, awake)
		expect("its end", period, dozing)
		Rouse()
		expect("being roused", period, awake)
		expect("another period", period, dozing)
		cancel()
		running.Wait()
		expect("the end", 0, awake)
	})
}
