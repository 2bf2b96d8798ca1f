package proc

import (
	"fmt"
	"slices"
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

// plainWrites are the calls that write with no flags.
var plainWrites = []int{unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_SPLICE, unix.SYS_SENDFILE, unix.SYS_COPY_FILE_RANGE}

// noCounter is the program counter of a thread that runs only in the kernel. The rest of its call means nothing.
const noCounter = "0x0"

// WriteFlags returns the flags of the write that a thread is in, and whether they can be read.
// Those of a write that was queued, by io_uring or AIO, cannot.
func WriteFlags(thread uint32) (flags uint64, seen bool) {
	const flagsArgument = 6
	call := systemCall(thread)
	if len(call) == 0 {
		return 0, false
	} else if call[len(call)-1] == noCounter {
		return 0, !isIOWorker(thread)
	}
	number, _ := strconv.Atoi(call[0]) // the kernel writes numbers
	if len(call) <= flagsArgument || number != unix.SYS_PWRITEV2 {
		return 0, slices.Contains(plainWrites, number)
	}
	flags, _ = strconv.ParseUint(call[flagsArgument], 0, 64)
	return flags, true
}

func isIOWorker(thread uint32) bool {
	const flagsField, ioWorker = 6, 0x10
	return statField(thread, flagsField)&ioWorker != 0
}

// Queues reports whether a thread is known to write for io_uring or AIO.
func Queues(thread uint32) bool {
	return isIn(thread, unix.SYS_IO_SUBMIT, unix.SYS_IO_URING_ENTER) || isIOWorker(thread)
}

// InSyncFS reports whether a thread is known to be in syncfs(2).
func InSyncFS(thread uint32) bool { return isIn(thread, unix.SYS_SYNCFS) }

// InTruncate reports whether a thread is known to be in ftruncate(2).
func InTruncate(thread uint32) bool { return isIn(thread, unix.SYS_FTRUNCATE) }

// InWrite reports whether a thread is known to be in a call that can write but not truncate.
func InWrite(thread uint32) bool {
	return isIn(thread, append([]int{unix.SYS_PWRITEV2, unix.SYS_IO_SUBMIT}, plainWrites...)...)
}

func isIn(thread uint32, numbers ...int) bool {
	call := systemCall(thread)
	if len(call) == 0 || call[len(call)-1] == noCounter {
		return false
	}
	number, _ := strconv.Atoi(call[0]) // the kernel writes numbers
	return slices.Contains(numbers, number)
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
