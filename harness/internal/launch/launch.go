// Package launch starts a run's processes from a helper process.
//
// The harness cannot fork for itself. A child closes its copies of the parent's
// files, and closing a file on a mount waits for the cluster: restarting a dead
// cluster would deadlock, and every start would sync the workloads' writes.
//
// The helper kills all that it started when its input ends, so nothing outlives
// the harness, however that ends.
package launch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// Spec describes a process.
type Spec struct {
	Args []string
	// Env is added to the harness's environment.
	Env []string
	// Stdout and Stderr are files to append to.
	Stdout, Stderr string
}

// order is sent to the helper, which answers each with one notice.
type order struct {
	ID     int
	Start  *Spec
	Signal syscall.Signal
}

// notice is an answer, or says that process ID has exited.
type notice struct {
	ID     int
	Pid    int
	Error  string
	Exited bool
	Code   int
}

// Launcher is the harness's end. It is safe for concurrent use.
type Launcher struct {
	helper  *exec.Cmd
	orders  io.WriteCloser
	answers chan notice

	asking sync.Mutex // one order at a time

	mu        sync.Mutex
	lastID    int
	processes map[int]*Process
}

// Process is a process that the helper started.
type Process struct {
	Pid      int
	id       int
	launcher *Launcher
	done     chan struct{}
	code     int
}

// New starts a helper, whose command line must lead to Serve.
func New(helper ...string) (*Launcher, error) {
	l := &Launcher{helper: exec.Command(helper[0], helper[1:]...), answers: make(chan notice, 1), processes: map[int]*Process{}}
	l.helper.Stderr = os.Stderr
	l.helper.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C is for the harness alone
	notices, err := l.helper.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if l.orders, err = l.helper.StdinPipe(); err != nil {
		return nil, err
	}
	if err := l.helper.Start(); err != nil {
		return nil, err
	}
	go l.listen(json.NewDecoder(notices))
	return l, nil
}

func (l *Launcher) listen(notices *json.Decoder) {
	defer close(l.answers)
	for {
		var n notice
		if notices.Decode(&n) != nil {
			return
		}
		if !n.Exited {
			l.answers <- n
			continue
		}
		l.mu.Lock()
		p := l.processes[n.ID]
		delete(l.processes, n.ID)
		l.mu.Unlock()
		p.code = n.Code
		close(p.done)
	}
}

func (l *Launcher) ask(o order) (notice, error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	if json.NewEncoder(l.orders).Encode(o) == nil {
		if answer, ok := <-l.answers; ok && answer.Error != "" {
			return answer, errors.New(answer.Error)
		} else if ok {
			return answer, nil
		}
	}
	return notice{}, errors.New("the run has ended")
}

// Start starts a process, in a process group of its own.
func (l *Launcher) Start(s Spec) (*Process, error) {
	l.mu.Lock()
	l.lastID++
	p := &Process{id: l.lastID, launcher: l, done: make(chan struct{})}
	l.processes[p.id] = p
	l.mu.Unlock()
	answer, err := l.ask(order{ID: p.id, Start: &s})
	if err != nil {
		return nil, fmt.Errorf("cannot start %s: %w", s.Args[0], err)
	}
	p.Pid = answer.Pid
	return p, nil
}

// Close kills every process and waits for the helper to clean up.
func (l *Launcher) Close() error {
	l.asking.Lock()
	defer l.asking.Unlock()
	_ = l.orders.Close()
	for range l.answers { //nolint:revive // the channel closes when the helper has finished
	}
	return l.helper.Wait()
}

// Signal signals the process's group, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) {
	_, _ = p.launcher.ask(order{ID: p.id, Signal: sig}) // without a helper it is dead already
}

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether Done is closed.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Code is the exit code of a process that has exited, or -1 if a signal ended it.
func (p *Process) Code() int { return p.code }
