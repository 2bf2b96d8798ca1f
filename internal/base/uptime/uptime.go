// Package uptime is the clock for a right that runs out.
//
// The clock of package time stops while the machine is suspended, but the other
// machines go on and take the right away. This one runs through a suspend, and is
// never set. Use it for "I may until", and package time for "I must wait until",
// where a clock that stops only makes the wait longer.
package uptime

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Time is a moment in this boot of this machine. The zero Time is long ago.
type Time int64

// boot keeps the zero Time long ago on a machine that has just started.
const boot = Time(100 * 365 * 24 * time.Hour)

// Now costs one system call. Under testing/synctest it is the simulated time.
func Now() Time {
	// Only a simulated time has no monotonic reading for Round to strip.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores that reading
		return Time(now.UnixNano())
	}
	var since unix.Timespec
	// An ordinary system call would wake the scheduler's monitor thread.
	if _, _, errno := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&since)), 0); errno != 0 {
		panic(errno) // every kernel that Go runs on has this clock
	}
	return boot + Time(since.Nano())
}

// Since is the time that has passed since t.
func Since(t Time) time.Duration { return Now().Sub(t) }

// Add returns the moment d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub is the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Before reports whether t is earlier than u.
func (t Time) Before(u Time) bool { return t < u }

// After reports whether t is later than u.
func (t Time) After(u Time) bool { return t > u }
