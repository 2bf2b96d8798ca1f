// Package doze keeps an idle process to one processor.
//
// With more, the Go runtime wakes a second thread at each timer and message, which finds nothing to
// do and costs as much as the first. A process dozes after a second with few messages and little
// work, and has all its processors back at the message that ends that. Only speed depends on this.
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

const (
	// A process is idle while it stays below both of these in each period.
	period    = time.Second
	busyStirs = 200
	busyTime  = period / 20
)

var (
	stirs atomic.Int64

	mu sync.Mutex
	// all is how many processors a dozing process had, and zero while it is awake. It changes under mu.
	all atomic.Int64
)

// Stir counts one read from the network. It never waits.
func Stir() {
	if stirs.Load() < busyStirs && stirs.Add(1) == busyStirs && all.Load() != 0 {
		go Rouse() // that waits for a garbage collection to end
	}
}

// Rouse gives the process all its processors for a period at least. Call it before anything is sized by their number.
func Rouse() {
	mu.Lock()
	defer mu.Unlock()
	stirs.Store(busyStirs)
	setLocked(false)
}

func setLocked(idle bool) {
	if idle && all.Load() == 0 {
		all.Store(int64(runtime.GOMAXPROCS(0)))
		runtime.GOMAXPROCS(1)
	} else if !idle && all.Load() != 0 {
		runtime.GOMAXPROCS(int(all.Swap(0)))
	}
}

// Run dozes whenever it can, until ctx ends.
func Run(ctx context.Context) {
	if runtime.GOMAXPROCS(0) > 1 {
		run(ctx, processorTime)
	}
}

func run(ctx context.Context, used func() time.Duration) {
	Rouse() // the first period may be short
	defer Rouse()
	for before := used(); pace.Sleep(ctx, pace.Next(period)); {
		now := used()
		mu.Lock()
		setLocked(stirs.Swap(0) < busyStirs && now-before < busyTime)
		mu.Unlock()
		before = now
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
