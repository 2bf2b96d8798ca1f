package local

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"syscall"
)

const (
	lowestPort  = 10000
	highestPort = 65535
)

// Ports hands out loopback addresses. Until it is closed it holds the UDP port
// of the same number as each, which tells other Ports, in any process, that the
// TCP port is spoken for although nothing listens there yet.
type Ports struct{ held []io.Closer }

// Close gives up the reservations.
func (p *Ports) Close() {
	for _, token := range p.held {
		_ = token.Close()
	}
	p.held = nil
}

// Next reserves a free address.
func (p *Ports) Next() (string, error) {
	port, err := p.span(1, func(int) bool { return false })
	return loopback(port), err
}

// span reserves count consecutive ports that are free and not used, and returns the first.
func (p *Ports) span(count int, used func(port int) bool) (int, error) {
	from, to := ephemeralRange()
	err := error(syscall.EADDRINUSE)
	for try := range 2000 {
		first := lowestPort + rand.IntN(highestPort-lowestPort+2-count)
		// An outgoing connection could take an ephemeral port while its daemon
		// restarts, so those are a last resort.
		if first+count > from && first <= to && try < 1000 {
			continue
		}
		var attempt Ports
		for port := first; port < first+count && !used(port); port++ {
			if failure := attempt.reserve(loopback(port)); failure != nil {
				err = failure
				break
			}
		}
		if len(attempt.held) == count {
			p.held = append(p.held, attempt.held...)
			return first, nil
		}
		attempt.Close()
	}
	return 0, fmt.Errorf("no loopback port is free (%w): check that the lo interface is up", err)
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

func (p *Ports) reserve(address string) error {
	token, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	if err := tryListen(address); err != nil {
		_ = token.Close()
		return err
	}
	p.held = append(p.held, token)
	return nil
}

func tryListen(address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return listener.Close()
}

func ephemeralRange() (from, to int) {
	from, to = 32768, 60999 // Linux's default
	if text, err := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range"); err == nil {
		_, _ = fmt.Sscan(string(text), &from, &to)
	}
	return from, to
}
