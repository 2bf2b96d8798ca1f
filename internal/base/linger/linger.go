// Package linger waits a moment for a descriptor without going to sleep.
//
// Waking a thread on an idle processor takes about as long as a short request does. So where
// the next message usually follows at once, it is quicker to keep looking for it.
//
// A Lookout keeps one thread at most, gives way to any other that can run, and mostly stops
// looking while that does not pay. It takes no lock.
package linger

import (
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A look that finds a message earns one credit, and one that does not costs two.
	maxCredit, missCost = 8, 2
	// With no credit, one wait in retryEvery looks all the same.
	retryEvery = 32
)

// Lookout is safe for concurrent use.
type Lookout struct {
	looking atomic.Bool
	// These belong to whoever has set looking.
	credit, skipped int
}

// Look returns once fd can be read, after limit, or sooner. The caller then waits as it would have.
func (l *Lookout) Look(fd int, limit time.Duration) {
	l.try(func() bool { return readableWithin(fd, limit) })
}

func (l *Lookout) try(look func() (found bool)) {
	if !l.looking.CompareAndSwap(false, true) {
		return
	}
	defer l.looking.Store(false)
	if l.skipped++; l.credit <= 0 && l.skipped < retryEvery {
		return
	}
	if l.skipped = 0; look() {
		l.credit = min(l.credit+1, maxCredit)
	} else {
		l.credit = max(l.credit-missCost, 0)
	}
}

// readableWithin does not tell Go's scheduler of its system calls, as neither sleeps. On busy
// processors giving way uses up the limit, so there looking does not pay.
func readableWithin(fd int, limit time.Duration) bool {
	var atOnce unix.Timespec
	wanted := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
	for began := time.Now(); time.Since(began) < limit; {
		if n, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&wanted)), 1, uintptr(unsafe.Pointer(&atOnce)), 0, 0, 0); errno == 0 && n > 0 {
			return true
		}
		unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	return false
}
