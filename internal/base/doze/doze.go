// Package doze keeps an idle process to one processor.
//
// With more, the Go runtime wakes a second thread at each timer and message, which finds nothing to
// do and costs as much as the first. A process dozes after a second with few messages and little
// work, and has all its processors back at the message that ends that. Only speed depends on this.
package doze

import (
	"context"
	"runtime"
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
	busy  = make(chan struct{}, 1)
)

// Stir counts one read from the network. It never waits.
func Stir() {
	if stirs.Load() < busyStirs && stirs.Add(1) == busyStirs {
		select {
		case busy <- struct{}{}:
		default:
		}
	}
}

// Run dozes whenever it can, until ctx ends. The process otherwise has the processors that it has now.
func Run(ctx context.Context) {
	all := runtime.GOMAXPROCS(0)
	if all == 1 {
		return
	}
	run(ctx, processorTime, func(dozing bool) {
		if dozing {
			runtime.GOMAXPROCS(1)
		} else {
			runtime.GOMAXPROCS(all)
		}
	})
}

func run(ctx context.Context, used func() time.Duration, set func(dozing bool)) {
	defer set(false)
	for dozing := false; ctx.Err() == nil; {
		before, wake := used(), busy
		if stirs.Store(0); !dozing {
			wake = nil
		}
		pace.SleepUntil(ctx, pace.Next(period), wake)
		if idle := stirs.Load() < busyStirs && used()-before < busyTime; idle != dozing {
			dozing = idle
			set(dozing)
		}
	}
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it cannot fail
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
