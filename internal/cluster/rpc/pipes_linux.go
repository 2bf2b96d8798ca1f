package rpc

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

// A busy connection to a loopback address runs over two pipes where it can. They carry the same
// bytes as TCP would, greeting and TLS included, and cost the kernel half as much. A Unix socket
// would not do: each read from one wakes the writer's poller.
//
// The server hands the pipes out on an abstract Unix socket that is named after its address, and so
// is reached from the same network namespace. Any user can take such a name, so each side deals only
// with its own user. Whatever goes wrong before the dialer has its pipes, it dials TCP instead.

const (
	// All of a user's pipes share 64 MiB. So a listener has at most maxPiped connections
	// over them, and a process widens at most maxWide.
	maxPiped, maxWide = 8, 24
	// PipeSize is what a pipe holds at first.
	PipeSize = 64 << 10
	// WidePipe holds a reply of shard bytes, and is the most that a user may ask for.
	WidePipe = 1 << 20
	// usersWide is the widest that any user but root gets. A server's relay is as wide again, and five DataNodes then take 23 MiB.
	usersWide = 256 << 10
	// pipesVersion is the byte that comes with the pipes.
	pipesVersion = 1
)

var (
	widePipes  = semaphore.NewWeighted(maxWide)
	errNoPipes = errors.New("the server gives no pipes")
)

type pipeKey struct{}

// Piped returns a network for connections that are busy. Those to its own machine may be
// pipes, with room for so many bytes of replies.
func Piped(n Network, size int) Network { return pipeNetwork{n, size} }

// Piped returns the endpoint on such a network.
func (e Endpoint) Piped(size int) Endpoint {
	e.Network = Piped(e.Network, size)
	return e
}

type pipeNetwork struct {
	Network
	size int
}

func (n pipeNetwork) Dial(ctx context.Context, address string) (net.Conn, error) {
	return n.Network.Dial(context.WithValue(ctx, pipeKey{}, n.size), address)
}

// pipesAt is where a server hands out pipes, or nil if its address is not on loopback.
func pipesAt(address string) *net.UnixAddr {
	if at, err := netip.ParseAddrPort(address); err != nil || !at.Addr().IsLoopback() {
		return nil
	}
	return &net.UnixAddr{Net: "unix", Name: "@steadfs/" + address}
}

func isOwnUser(conn *net.UnixConn) (own bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			other, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
			own = err == nil && int(other.Uid) == os.Geteuid()
		})
	}
	return own
}

// dialPipes fails with net.ErrClosed if ctx ends while it waits for the server.
func dialPipes(ctx context.Context, address string) (net.Conn, error) {
	size, _ := ctx.Value(pipeKey{}).(int)
	at := pipesAt(address)
	if size == 0 || at == nil {
		return nil, errNoPipes
	}
	conn, err := net.DialUnix("unix", nil, at) // it never waits: a full queue refuses
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if !isOwnUser(conn) {
		return nil, errNoPipes
	}
	version, rights := []byte{0}, make([]byte, unix.CmsgSpace(2*4))
	_, n, _, _, err := conn.ReadMsgUnix(version, rights)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 2 || version[0] != pipesVersion {
		closeAll(fds...)
		return nil, errNoPipes
	}
	closed := func() {}
	if os.Geteuid() != 0 {
		size = min(size, usersWide)
	}
	if size > PipeSize && widePipes.TryAcquire(1) {
		_ = resize(fds[0], size) // a narrow one serves too
		closed = func() { widePipes.Release(1) }
	}
	return newPiped(fds[0], fds[1], pipeDialer, pipeEnd(address), closed), nil
}

// handPipes sends a dialer its ends, and returns the server's.
func handPipes(to *net.UnixConn) (in, out int, err error) {
	requests, err := newPipe()
	if err != nil {
		return 0, 0, err
	}
	defer closeAll(requests[1])
	replies, err := newPipe()
	if err != nil {
		closeAll(requests[0])
		return 0, 0, err
	}
	defer closeAll(replies[0])
	if _, _, err = to.WriteMsgUnix([]byte{pipesVersion}, unix.UnixRights(replies[0], requests[1]), nil); err != nil {
		closeAll(requests[0], replies[1])
	}
	return requests[0], replies[1], err
}

// newPipe fails for a user who has so many that a new one would hold less than maxUnread.
func newPipe() (ends [2]int, err error) {
	if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
		return ends, err
	}
	if err = resize(ends[0], PipeSize); err != nil {
		closeAll(ends[:]...)
	}
	return ends, err
}

// resize leaves a pipe its usual 16 pages at least, as one that is partly read takes no more.
func resize(pipe, size int) error {
	_, err := unix.FcntlInt(uintptr(pipe), unix.F_SETPIPE_SZ, max(size, 16*os.Getpagesize()))
	return err
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
