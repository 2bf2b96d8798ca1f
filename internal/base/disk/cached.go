package disk

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// maxCachedRead is copied in a few microseconds.
const maxCachedRead = 32 << 10

// ReadCached fills a short p from the kernel's cache. It reports whether all of it was there, and if not whether
// it is known to be on disk only. It never waits, so Go's scheduler need not be told, which would wake a thread
// and cost more than the read.
func ReadCached(fd uintptr, p []byte, offset int64) (read, missed bool) {
	if len(p) == 0 || len(p) > maxCachedRead {
		return false, false
	}
	into := unix.Iovec{Base: &p[0]}
	into.SetLen(len(p))
	n, _, errno := unix.RawSyscall6(unix.SYS_PREADV2, fd, uintptr(unsafe.Pointer(&into)), 1, uintptr(offset), uintptr(offset>>32), unix.RWF_NOWAIT)
	return errno == 0 && int(n) == len(p), errno == unix.EAGAIN
}
