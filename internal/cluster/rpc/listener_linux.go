package rpc

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) { return newSocket(l.Listener.Accept()) }

// pipeListener accepts piped connections beside those of a TCP listener.
type pipeListener struct {
	net.Listener
	pipes *net.UnixListener
	// open counts the piped connections.
	open      atomic.Int32
	arrivals  chan arrival
	closed    chan struct{}
	closing   sync.Once
	accepting sync.WaitGroup
}

type arrival struct {
	conn net.Conn
	err  error
}

// withPipes returns the listener as it is if it cannot have pipes.
func withPipes(tcp net.Listener) net.Listener {
	at := pipesAt(tcp.Addr().String())
	if at == nil {
		return tcp
	}
	pipes, err := net.ListenUnix("unix", at)
	if err != nil {
		return tcp
	}
	l := &pipeListener{Listener: tcp, pipes: pipes, arrivals: make(chan arrival), closed: make(chan struct{})}
	l.accepting.Go(func() { l.pass(tcp.Accept) })
	l.accepting.Go(func() { l.pass(l.acceptPiped) })
	return l
}

func (l *pipeListener) acceptPiped() (net.Conn, error) {
	for {
		dialer, err := l.pipes.AcceptUnix()
		if err != nil {
			return nil, err
		}
		if conn := l.offer(dialer); conn != nil {
			return conn, nil
		}
	}
}

// offer returns nil if the dialer is left to use TCP.
func (l *pipeListener) offer(dialer *net.UnixConn) net.Conn {
	defer func() { _ = dialer.Close() }()
	if l.open.Load() >= maxPiped || !isOwnUser(dialer) {
		return nil
	}
	in, out, err := handPipes(dialer)
	if err != nil {
		return nil
	}
	l.open.Add(1)
	return newPiped(in, out, pipeEnd(l.Addr().String()), pipeDialer, func() { l.open.Add(-1) })
}

func (l *pipeListener) pass(accept func() (net.Conn, error)) {
	for {
		conn, err := accept()
		if errors.Is(err, net.ErrClosed) { // Accept says so only once both are
			return
		}
		select {
		case l.arrivals <- arrival{conn, err}:
		case <-l.closed:
			if err == nil {
				_ = conn.Close()
			}
			return
		}
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case a := <-l.arrivals:
		return a.conn, a.err
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Close frees the name first, so that whoever takes the port next can have that too.
func (l *pipeListener) Close() error {
	defer l.accepting.Wait()
	defer l.closing.Do(func() { close(l.closed) })
	return errors.Join(l.pipes.Close(), l.Listener.Close())
}
