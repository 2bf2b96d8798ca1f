package seat

import (
	"os"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// threads is this process.
type threads struct{}

func (threads) place() place { return placeOf(os.Getpid()) }

// move leaves alone a thread that somebody has put elsewhere. A new thread inherits its starter's place,
// so it goes round until it finds none to move. One that is being born just then waits for a later move.
func (threads) move(from, to place) {
	for again := from != to; again; {
		again = false
		all, _ := os.ReadDir("/proc/self/task") // with no /proc there is no seat
		for _, t := range all {
			id, _ := strconv.Atoi(t.Name())
			again = moveThread(id, from, to) || again
		}
	}
}

// moveThread reports whether anything has changed. The thread may have ended, or the kernel refuse.
func moveThread(id int, from, to place) bool {
	was := placeOf(id)
	if was.processors == from.processors && was.processors != to.processors {
		_ = unix.SchedSetaffinity(id, &to.processors)
	}
	if was.policy == from.policy && was.policy != to.policy {
		var priority int32 // unlike sched_setattr, this call keeps the thread's niceness
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_SETSCHEDULER, uintptr(id), uintptr(to.policy), uintptr(unsafe.Pointer(&priority)))
	}
	return placeOf(id) != was
}

func placeOf(thread int) (p place) {
	_ = unix.SchedGetaffinity(thread, &p.processors)
	policy, _, _ := unix.RawSyscall(unix.SYS_SCHED_GETSCHEDULER, uintptr(thread), 0, 0)
	p.policy = int(policy)
	return p
}
