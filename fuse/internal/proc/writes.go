package proc

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Writes counts the system calls that write which a thread has finished. So it stays the
// same for all the requests that the kernel makes of one such call.
type Writes struct {
	Thread uint32
	fd     int
}

// OpenWrites fails for a thread that cannot be read. Close the result.
func OpenWrites(thread uint32) (*Writes, error) {
	fd, err := unix.Open(fmt.Sprintf("/proc/%d/task/%[1]d/io", thread), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return &Writes{thread, fd}, nil
}

// Count reports false once the thread has ended.
func (w *Writes) Count() (uint64, bool) {
	var text [256]byte
	n, err := unix.Pread(w.fd, text[:], 0)
	if err != nil {
		return 0, false
	}
	count, err := strconv.ParseUint(strings.Join(field(string(text[:n]), "syscw"), ""), 10, 64)
	return count, err == nil
}

// Close ends its use.
func (w *Writes) Close() { _ = unix.Close(w.fd) }

// Shows reports whether the call that a thread waits in can be read.
func Shows(thread uint32) bool { return len(systemCall(thread)) > 0 }

// WriteFlags returns the flags of the pwritev2 that a thread is in, or zero, and whether its call can be read.
func WriteFlags(thread uint32) (flags uint64, seen bool) {
	const flagsArgument = 6
	call := systemCall(thread)
	if len(call) <= flagsArgument || call[0] != strconv.Itoa(unix.SYS_PWRITEV2) {
		return 0, len(call) > 0
	}
	flags, _ = strconv.ParseUint(call[flagsArgument], 0, 64) // the kernel writes numbers
	return flags, true
}

// InSyncFS reports whether a thread is known to be in syncfs(2).
func InSyncFS(thread uint32) bool {
	call := systemCall(thread)
	return len(call) > 0 && call[0] == strconv.Itoa(unix.SYS_SYNCFS)
}

// callFiles keeps open the files of the threads that were last asked about: opening one costs
// three times what reading it does.
var callFiles [16]struct {
	sync.Mutex
	thread uint32
	fd     int
}

// systemCall returns the number and the arguments of the call that a thread waits in, if they can be read.
func systemCall(thread uint32) []string {
	kept := &callFiles[thread%uint32(len(callFiles))]
	if !kept.TryLock() { // reading can wait for its thread
		fd, err := openCall(thread)
		if err != nil {
			return nil
		}
		defer func() { _ = unix.Close(fd) }()
		return readCall(fd)
	}
	defer kept.Unlock()
	if kept.thread == thread && thread != 0 {
		if call := readCall(kept.fd); len(call) > 0 { // or else another thread has its number now
			return call
		}
	}
	fd, err := openCall(thread)
	if err != nil {
		return nil
	}
	if kept.thread != 0 {
		_ = unix.Close(kept.fd)
	}
	kept.thread, kept.fd = thread, fd
	return readCall(fd)
}

func openCall(thread uint32) (int, error) {
	return unix.Open(fmt.Sprintf("/proc/%d/syscall", thread), unix.O_RDONLY|unix.O_CLOEXEC, 0)
}

func readCall(fd int) []string {
	const tries = 1000
	for range tries {
		var text [256]byte
		n, _ := unix.Pread(fd, text[:], 0) // a failure gives no fields
		if call := strings.Fields(string(text[:max(n, 0)])); len(call) != 1 {
			return call
		}
		time.Sleep(20 * time.Microsecond) // it has sent its request, but is not yet asleep
	}
	return nil
}
