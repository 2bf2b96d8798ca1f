package rpc

import (
	"io"
	"net"
	"syscall"
	"time"
	"unsafe"

	"github.com/steadfs/steadfs/internal/base/linger"
)

// maxQuick is the most that a quick system call copies.
const maxQuick = 64 << 10

// socket reads and writes small messages without telling the Go scheduler of the
// system call, which cannot block. Telling it wakes its monitor thread, and in a
// process that is idle between messages that doubles the context switches.
type socket struct {
	*net.TCPConn
	raw syscall.RawConn
}

func newSocket(conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	s := &socket{TCPConn: conn.(*net.TCPConn)}
	if s.raw, err = s.SyscallConn(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *socket) Read(p []byte) (int, error) {
	if len(p) == 0 || len(p) > maxQuick {
		return s.TCPConn.Read(p)
	}
	n, err := quickly(s.raw.Read, syscall.SYS_READ, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func (s *socket) Write(p []byte) (written int, err error) {
	if len(p) > maxQuick {
		return s.TCPConn.Write(p)
	}
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = quickly(s.raw.Write, syscall.SYS_WRITE, p[written:])
	}
	return written, err
}

// quickly makes one call once the socket is ready for it.
func quickly(whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var (
		n     uintptr
		errno syscall.Errno
	)
	err := whenReady(func(fd uintptr) bool {
		n, _, errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
		return errno != syscall.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, errno
	}
	return int(n), nil
}

// Linger has a lookout look for a connection's next bytes, if it is a socket.
func Linger(conn net.Conn, l *linger.Lookout, limit time.Duration) {
	if c, ok := conn.(*secured); ok {
		conn = c.under.Conn
	}
	if s, ok := conn.(*socket); ok {
		_ = s.raw.Control(func(fd uintptr) { l.Look(int(fd), limit) }) // reading meets the same failure
	}
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) { return newSocket(l.Listener.Accept()) }
