// Package doze keeps a process to one processor while it has no use for more.
//
// With more, the Go runtime wakes a second thread at each timer, message and hand-off, which finds
// nothing to do and costs as much as the first. A process dozes after a second within its Load, and has
// all its processors back soon after it goes beyond that. Only speed depends on this.
// Its mutex is taken last.
package doze

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
)

// Load is the most that a process does while it dozes.
type Load int

const (
	// Idle is few messages and little work. It suits a process that waits for several disks at once.
	Idle Load = iota
	// Light is any number of messages, as long as they find the processor free.
	Light
)

const (
	// A process is idle while it stays below both of these in each period.
	period    = time.Second
	busyStirs = 200
	busyTime  = period / 20
	// A light load stays below this in each period.
	heavyTime = period * 6 / 10
	// Under a light load the processor is tried this often. It is crowded if it has been
	// in use for fullTime since, or if it takes longWait to get it twice in a row.
	glance   = 50 * time.Millisecond
	fullTime = glance * 9 / 10
	longWait = 2 * time.Millisecond
)

var (
	stirs atomic.Int64
	// stirred is nil in a process that never dozes.
	stirred atomic.Pointer[chan struct{}]

	mu sync.Mutex
	// all is how many processors a dozing process had, and zero while it is awake.
	all int
	// roused means that the present period is no reason to doze.
	roused bool
)

// Stir counts one read from the network. It never waits.
func Stir() {
	if wake := stirred.Load(); wake != nil && stirs.Load() < busyStirs && stirs.Add(1) == busyStirs {
		select {
		case *wake <- struct{}{}:
		default:
		}
	}
}

// Rouse gives the process all its processors for a period at least. Call it before anything is sized
// by their number. It may wait for a garbage collection to end.
func Rouse() {
	mu.Lock()
	defer mu.Unlock()
	roused = true
	setLocked(false)
}

// Forewarn is Rouse for a caller that is about to start long work, and must not wait.
func Forewarn() {
	if stirred.Load() != nil {
		go Rouse()
	}
}

func setLocked(dozing bool) {
	if dozing && all == 0 {
		all = runtime.GOMAXPROCS(1)
	} else if !dozing && all != 0 {
		runtime.GOMAXPROCS(all)
		all = 0
	}
}

// settle ends a period, and reports whether the process dozes in the next.
func settle(within bool) (dozing bool) {
	mu.Lock()
	defer mu.Unlock()
	dozing, roused = within && !roused, false
	setLocked(dozing)
	return dozing
}

// Run dozes whenever it can, until ctx ends.
func (most Load) Run(ctx context.Context) {
	if runtime.GOMAXPROCS(0) > 1 {
		watcher{most, processorTime, queue}.run(ctx)
	}
}

// watcher has the processor time that has been used, and a way to wait for the processor.
type watcher struct {
	most        Load
	used, queue func() time.Duration
}

func (w watcher) run(ctx context.Context) {
	wake := make(chan struct{}, 1)
	stirred.Store(&wake)
	defer stirred.Store(nil)
	Rouse() // the first period may be short
	defer Rouse()
	for before, idle, dozing := w.used(), false, false; ctx.Err() == nil; {
		end := time.Now().Add(pace.Next(period))
		if dozing && idle {
			pace.SleepUntil(ctx, time.Until(end), wake)
		}
		if dozing && time.Now().Before(end) && (w.most == Idle || w.crowdedBy(ctx, end)) {
			Rouse()
		}
		pace.Sleep(ctx, time.Until(end))
		select {
		case <-wake:
		default:
		}
		now := w.used()
		idle = stirs.Swap(0) < busyStirs && now-before < busyTime
		dozing, before = settle(idle || w.most == Light && now-before < heavyTime), now
	}
}

// crowdedBy reports whether the one processor gets crowded before a time.
func (w watcher) crowdedBy(ctx context.Context, end time.Time) bool {
	for before := w.used(); time.Now().Before(end) && pace.Sleep(ctx, min(glance, time.Until(end))); {
		now := w.used()
		if now-before >= fullTime || min(w.queue(), w.queue()) >= longWait {
			return true
		}
		before = now
	}
	return false
}

// queue waits behind the goroutines that are ready to run, and says how long that took.
func queue() time.Duration {
	began := time.Now()
	runtime.Gosched()
	return time.Since(began)
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
