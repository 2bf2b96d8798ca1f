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

const awake, dozing = 3, 1

// process is one whose work is made up.
type process struct {
	*testing.T
	used atomic.Int64
	// waits are how long the next turns at the processor take to come.
	waits chan time.Duration
	looks atomic.Int64
}

func (p *process) expect(after string, wait time.Duration, want int) {
	p.Helper()
	time.Sleep(wait)
	if synctest.Wait(); runtime.GOMAXPROCS(0) != want {
		p.Errorf("after %s it has %d processors, want %d", after, runtime.GOMAXPROCS(0), want)
	}
}

func (p *process) queue() time.Duration {
	p.looks.Add(1)
	select {
	case wait := <-p.waits:
		return wait
	default:
		return 0
	}
}

func stir(times int) {
	for range times {
		Stir()
	}
}

// whileDozing runs a test from three quarters into a period.
func whileDozing(t *testing.T, most Load, test func(*process)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(awake))
	synctest.Test(t, func(t *testing.T) {
		p := &process{T: t, waits: make(chan time.Duration, 2)}
		var running sync.WaitGroup
		ctx, cancel := context.WithCancel(t.Context())
		time.Sleep(period * 3 / 4)
		running.Go(func() { watcher{most, func() time.Duration { return time.Duration(p.used.Load()) }, p.queue}.run(ctx) })
		p.expect("a short first period", period, awake)
		p.expect("a quiet period", period, dozing)
		test(p)
		cancel()
		running.Wait()
		p.expect("the end", 0, awake)
	})
}

func TestAProcessDozesOnlyWhileItIsIdle(t *testing.T) {
	whileDozing(t, Idle, func(p *process) {
		for range 3 {
			stir(busyStirs - 1)
			p.expect("heartbeats", period, dozing)
		}
		stir(busyStirs)
		p.expect("a burst", 0, awake)
		for range 20 {
			p.expect("steady messages", period/5, awake)
			stir(busyStirs / 4)
		}
		p.expect("their end", 2*period, dozing)
		p.used.Add(int64(busyTime))
		p.expect("work with no messages", period, awake)
		p.expect("its end", period, dozing)
		Rouse()
		p.expect("being roused", period, awake)
		p.expect("another period", period, dozing)
	})
}

func TestALightLoadKeepsToOneProcessorUntilThatIsCrowded(t *testing.T) {
	whileDozing(t, Light, func(p *process) {
		work := func(what string, each time.Duration, lasts time.Duration, want int) {
			p.Helper()
			for range lasts / glance {
				stir(busyStirs)
				p.used.Add(int64(each))
				time.Sleep(glance)
				synctest.Wait()
			}
			p.expect(what, 0, want)
		}
		light := func() {
			p.Helper()
			work("light work", glance/2, 3*period, dozing)
		}
		light()
		p.waits <- longWait
		work("one long wait", glance/2, glance, dozing)
		p.waits <- longWait
		p.waits <- longWait
		work("two long waits", glance/2, glance, awake)
		light()
		Forewarn()
		p.expect("a warning", 0, awake)
		light()
		work("a moment of full use", fullTime, glance, awake)
		light()
		work("heavy work", glance*3/4, 2*period, awake)
		work("more of it", glance*3/4, 2*period, awake)
		p.expect("its end", 3*period, dozing)
		looks := p.looks.Load()
		if p.expect("idling", 5*period, dozing); p.looks.Load() != looks {
			p.Errorf("an idle process tried its processor %d times", p.looks.Load()-looks)
		}
	})
}

func TestABusyGoroutineIsWaitedFor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var busy sync.WaitGroup
	defer busy.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	busy.Go(func() {
		for ctx.Err() == nil {
			continue
		}
	})
	for min(queue(), queue()) < longWait {
		if ctx.Err() != nil {
			t.Fatal("a goroutine that keeps the processor went unnoticed")
		}
	}
}
