package disk

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Range is bytes of an open file that can go to a socket without being copied.
type Range struct {
	file           osFile
	offset, length int64
}

var nowhere = sync.OnceValues(func() (*os.File, error) { return os.OpenFile(os.DevNull, os.O_WRONLY, 0) })

// Load brings a range into the kernel's cache. It fails as reading would, so that a sender can
// know before it promises the bytes; or with errors.ErrUnsupported.
func Load(f File, offset, length int64) (Range, error) {
	file, onDisk := f.(osFile)
	null, err := nowhere()
	if !onDisk || err != nil {
		return Range{}, errors.ErrUnsupported
	}
	r := Range{file, offset, length}
	if err = r.SendTo(null); errors.Is(err, unix.EINVAL) {
		err = errors.ErrUnsupported
	}
	return r, err
}

// SendTo writes all of the range.
func (r Range) SendTo(conn syscall.Conn) error {
	to, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	end := r.offset + r.length
	return r.file.control(func(from int) (failure error) {
		err := to.Write(func(fd uintptr) bool {
			for failure = nil; r.offset < end && (failure == nil || errors.Is(failure, unix.EINTR)); {
				var n int
				if n, failure = unix.Sendfile(int(fd), from, &r.offset, int(end-r.offset)); n == 0 && failure == nil {
					failure = io.EOF
				}
			}
			return !errors.Is(failure, unix.EAGAIN)
		})
		return errors.Join(err, failure)
	})
}
