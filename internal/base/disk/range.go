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
	var by *relay
	defer func() { by.close() }()
	err = to.Write(func(fd uintptr) bool {
		if size, notPipe := unix.FcntlInt(fd, unix.F_GETPIPE_SZ, 0); notPipe != nil {
			failure = r.send(int(fd))
		} else if by != nil {
			failure = by.pass(&r, int(fd))
		} else if by, failure = newRelay(size); failure == nil {
			failure = by.pass(&r, int(fd))
		}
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

// relay is a pipe of the sender's own. Sending from a file holds a pipe's lock while it waits for
// the disk, and another process that read that pipe could not be woken from its wait for the lock.
type relay struct {
	ends [2]int
	held int64
}

func newRelay(size int) (*relay, error) {
	by := new(relay)
	if err := unix.Pipe2(by.ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	_, _ = unix.FcntlInt(uintptr(by.ends[0]), unix.F_SETPIPE_SZ, size) // a narrow one serves too
	return by, nil
}

// close accepts nil.
func (by *relay) close() {
	if by != nil {
		_, _ = unix.Close(by.ends[0]), unix.Close(by.ends[1])
	}
}

// pass is Range.send to a pipe. The relay keeps what that has no room for.
func (by *relay) pass(r *Range, to int) error {
	for by.held > 0 || r.length > 0 {
		if by.held == 0 {
			if err := by.fill(r); err != nil {
				return err
			}
			continue
		}
		n, err := unix.Splice(by.ends[0], nil, to, nil, int(by.held), unix.SPLICE_F_NONBLOCK)
		if err != nil {
			return err
		}
		by.held -= int64(n) //nolint:unconvert // it is an int on 32-bit machines
	}
	return nil
}

// fill makes one call, as on some kernels a second would wait for room.
func (by *relay) fill(r *Range) error {
	return r.file.control(func(from int) error {
		n, err := unix.Sendfile(by.ends[1], from, &r.offset, int(r.length))
		if errors.Is(err, unix.EINTR) {
			return nil // pass comes again
		}
		if err != nil {
			return err
		} else if n == 0 {
			return io.EOF
		}
		by.held, r.length = int64(n), r.length-int64(n)
		return nil
	})
}
