package rpc

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// limitRetransmission ends a connection whose bytes go unacknowledged for 5 s.
// TCP's back-off would otherwise keep it silent long after a partition heals.
func limitRetransmission(_, _ string, c syscall.RawConn) error {
	var set error
	err := c.Control(func(fd uintptr) {
		set = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 5000)
	})
	return errors.Join(err, set)
}
