package rpc

import (
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// stuckAfter is how long a connection's bytes may go untaken.
const stuckAfter = 5 * time.Second

// limitRetransmission ends a connection that is stuck.
// TCP's back-off would otherwise keep it silent long after a partition heals.
func limitRetransmission(_, _ string, c syscall.RawConn) error {
	var set error
	err := c.Control(func(fd uintptr) {
		set = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(stuckAfter.Milliseconds()))
	})
	return errors.Join(err, set)
}
