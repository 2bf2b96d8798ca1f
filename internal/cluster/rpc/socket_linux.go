package rpc

import (
	"io"
	"net"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/steadfs/steadfs/internal/base/doze"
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

func (s *socket) Read(p []byte) (int, error) { return readQuickly(s.raw, s.TCPConn, p) }

func (s *socket) Write(p []byte) (int, error) {
	if len(p) > maxQuick {
		return s.TCPConn.Write(p)
	}
	return writeQuickly(s.raw, p)
}

func readQuickly(raw syscall.RawConn, ordinary io.Reader, p []byte) (int, error) {
	doze.Stir()
	if len(p) == 0 || len(p) > maxQuick {
		return ordinary.Read(p)
	}
	n, err := quickly(raw, syscall.SYS_READ, p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

func writeQuickly(raw syscall.RawConn, p []byte) (written int, err error) {
	for n := 0; written < len(p) && err == nil; written += n {
		n, err = quickly(raw, syscall.SYS_WRITE, p[written:min(written+maxQuick, len(p))])
	}
	return written, err
}

// quickCall is one read or write. They are pooled, as each would otherwise cost four allocations.
type quickCall struct {
	number uintptr
	p      []byte
	n      uintptr
	errno  syscall.Errno
	try    func(fd uintptr) (done bool)
}

var quickCalls = sync.Pool{New: func() any {
	c := new(quickCall)
	c.try = func(fd uintptr) bool {
		c.n, _, c.errno = syscall.RawSyscall(c.number, fd, uintptr(unsafe.Pointer(&c.p[0])), uintptr(len(c.p)))
		return c.errno != syscall.EAGAIN
	}
	return c
}}

// quickly makes one call once the connection is ready for it.
func quickly(raw syscall.RawConn, number uintptr, p []byte) (n int, err error) {
	c := quickCalls.Get().(*quickCall)
	defer quickCalls.Put(c)
	if c.number, c.p = number, p; number == syscall.SYS_READ {
		err = raw.Read(c.try)
	} else {
		err = raw.Write(c.try)
	}
	switch c.p = nil; {
	case err != nil:
		return 0, err
	case c.errno != 0:
		return 0, c.errno
	}
	return int(c.n), nil
}

// Linger has a lookout look for a connection's next bytes, if it is a real one.
func Linger(conn net.Conn, l *linger.Lookout, limit time.Duration) {
	if c, ok := conn.(*secured); ok {
		conn = c.under.Conn
	}
	look := func(fd uintptr) { l.Look(int(fd), limit) }
	switch c := conn.(type) {
	case *socket:
		_ = c.raw.Control(look) // reading meets the same failure
	case *piped:
		_ = c.raw.Control(look)
	}
}
