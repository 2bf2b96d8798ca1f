package rpc

import (
	"errors"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// pipeEnd is an address of a piped connection. The server's is the one at which it listens.
type pipeEnd string

// pipeDialer is no end of any TCP connection, as those are numbers.
const pipeDialer pipeEnd = "localhost:0"

func (pipeEnd) Network() string  { return "pipe" }
func (e pipeEnd) String() string { return string(e) }

// piped is one end of a connection over two pipes. Both ends take a pipe's lock in calls that
// must not sleep, so neither may wait for a disk while it has that.
type piped struct {
	in, out    *os.File
	raw        *rawPipes
	own, other pipeEnd
	closed     func()
}

// rawPipes reads and controls the one pipe, and writes the other.
type rawPipes struct {
	syscall.RawConn
	out    syscall.RawConn
	giveUp func()
}

// Write ends the connection if the pipe stays full for as long as a TCP window may.
func (r *rawPipes) Write(f func(fd uintptr) bool) error {
	var stuck *time.Timer
	err := r.out.Write(func(fd uintptr) bool {
		if stuck != nil {
			stuck.Stop()
		}
		done := f(fd)
		if !done {
			stuck = time.AfterFunc(stuckAfter, r.giveUp)
		}
		return done
	})
	if stuck != nil {
		stuck.Stop()
	}
	return err
}

// newPiped takes over two descriptors that do not block.
func newPiped(in, out int, own, other pipeEnd, closed func()) *piped {
	p := &piped{
		in: os.NewFile(uintptr(in), string(other)), out: os.NewFile(uintptr(out), string(other)),
		own: own, other: other, closed: sync.OnceFunc(closed),
	}
	p.raw = &rawPipes{giveUp: func() { _ = p.Close() }}
	p.raw.RawConn, _ = p.in.SyscallConn() // only a nil file has none
	p.raw.out, _ = p.out.SyscallConn()
	return p
}

func (p *piped) Read(b []byte) (int, error)  { return readQuickly(p.raw, p.in, b) }
func (p *piped) Write(b []byte) (int, error) { return writeQuickly(p.raw, b) }
func (p *piped) CloseWrite() error           { return p.out.Close() }

func (p *piped) Close() error {
	defer p.closed()
	return errors.Join(p.out.Close(), p.in.Close())
}

func (p *piped) LocalAddr() net.Addr                   { return p.own }
func (p *piped) RemoteAddr() net.Addr                  { return p.other }
func (p *piped) SyscallConn() (syscall.RawConn, error) { return p.raw, nil }
func (p *piped) SetReadDeadline(t time.Time) error     { return p.in.SetReadDeadline(t) }
func (p *piped) SetWriteDeadline(t time.Time) error    { return p.out.SetWriteDeadline(t) }

func (p *piped) SetDeadline(t time.Time) error {
	return errors.Join(p.SetReadDeadline(t), p.SetWriteDeadline(t))
}
