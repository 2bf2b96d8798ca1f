package disk

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// Range is bytes of an open file that can go to a socket without being copied.
type Range struct {
	file           osFile
	offset, length int64
}

// nowhere is /dev/null, once it has been opened.
var nowhere atomic.Pointer[os.File]

// Load brings a range into the kernel's cache. It fails as reading would, so that a sender can
// know before it promises the bytes; or with errors.ErrUnsupported.
func Load(f File, offset, length int64) (Range, error) {
	file, onDisk := f.(osFile)
	if onDisk && nowhere.Load() == nil {
		if null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0); err == nil && !nowhere.CompareAndSwap(nil, null) {
			_ = null.Close() // another has opened it too
		}
	}
	if !onDisk || nowhere.Load() == nil {
		return Range{}, errors.ErrUnsupported
	}
	whole := Range{file, offset, length}
	rest := whole
	// Writing through the file would take its lock, and so have one disk wait for another.
	err := osFile{nowhere.Load()}.control(rest.send)
	if errors.Is(err, unix.EINVAL) {
		err = errors.ErrUnsupported
	}
	return whole, err
}

// SendTo writes all of the range.
func (r Range) SendTo(conn syscall.Conn) error {
	to, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = to.Write(func(fd uintptr) bool {
		failure = r.send(int(fd))
		return !errors.Is(failure, unix.EAGAIN)
	})
	return errors.Join(err, failure)
}

// send leaves in r what it could not send.
func (r *Range) send(to int) error {
	return r.file.control(func(from int) error {
		for r.length > 0 {
			switch n, err := unix.Sendfile(to, from, &r.offset, int(r.length)); {
			case errors.Is(err, unix.EINTR):
			case err != nil:
				return err
			case n == 0:
				return io.EOF
			default:
				r.length -= int64(n)
			}
		}
		return nil
	})
}
