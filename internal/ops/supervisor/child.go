package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// drainLimit bounds the wait for a dead child's output, which its own children may hold open.
const drainLimit = 15 * time.Second

// Spec describes a process to start.
type Spec struct {
	Binary string
	Args   []string
	// Log is the file for its output. Such a child leads a session of its own, and
	// outlives this process. With no Log, it shares this process's output and dies with it.
	Log string
	// InGroup keeps a child with a Log in this process's group, until it calls setsid itself.
	InGroup bool
	// Env is added to this process's environment.
	Env []string
	// Files become its descriptors from 3 up.
	Files []*os.File
	// TimerSlack, unless zero, is how late the kernel may end its timed sleeps.
	TimerSlack time.Duration
}

// Child is a process that this one started. It is safe for concurrent use.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	// err is what waiting for it returned. It is set before done is closed.
	err error

	// Its output is in log from logStart on, or else it passes through tail.
	log      string
	logStart int64
	tail     tail
}

// Start starts a process.
func Start(s Spec) (*Child, error) {
	cmd := exec.Command(s.Binary, s.Args...)
	cmd.Dir, cmd.Env, cmd.ExtraFiles, cmd.WaitDelay = "/", append(os.Environ(), s.Env...), s.Files, drainLimit
	c := &Child{cmd: cmd, done: make(chan struct{}), log: s.Log}
	if s.Log == "" {
		cmd.Stdout, cmd.Stderr = os.Stdout, &c.tail
		// In a group of its own, so that Ctrl-C leaves the order of stopping to its parent.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	} else {
		out, err := openLog(s.Log)
		if err != nil {
			return nil, err
		}
		defer func() { _ = out.Close() }()
		if c.logStart, err = out.Seek(0, io.SeekEnd); err != nil {
			return nil, err
		}
		cmd.Stdout, cmd.Stderr, cmd.Env = out, out, append(cmd.Env, logVariable+"="+s.Log)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: !s.InGroup}
	}
	started := make(chan error)
	go c.live(s.TimerSlack, started)
	if err := <-started; err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Child) live(slack time.Duration, started chan<- error) {
	// Pdeathsig follows the thread that forked, so that thread must last.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	defer close(c.done)
	// A child inherits this from the thread, and zero is the thread's default. Without it the child is only slower.
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0)
	err := c.cmd.Start()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 0, 0, 0, 0)
	if started <- err; err == nil {
		c.err = c.cmd.Wait()
	}
}

// Wait reports whether the child exits before ctx ends.
func (c *Child) Wait(ctx context.Context) bool {
	select {
	case <-c.done:
		return true
	case <-ctx.Done():
		return false
	}
}

// Exited reports whether the child has ended.
func (c *Child) Exited() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// HasOwnSession reports whether the child leads a session.
func (c *Child) HasOwnSession() bool {
	session, err := unix.Getsid(c.cmd.Process.Pid)
	return err == nil && session == c.cmd.Process.Pid
}

// Signal signals the child, unless it has ended.
func (c *Child) Signal(sig os.Signal) { _ = c.cmd.Process.Signal(sig) }

// Stop asks the child to end, and kills it if that takes longer than grace. It then
// waits as long again at most, since a process that is stuck on a disk cannot die.
func (c *Child) Stop(grace time.Duration) {
	for _, sig := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		c.Signal(sig)
		select {
		case <-c.done:
			return
		case <-time.After(grace):
		}
	}
}

// Exit describes the end of a child that has exited. Its Reason is the child's last words, if any.
func (c *Child) Exit() Exit {
	code := c.cmd.ProcessState.ExitCode()
	exit := Exit{Final: code == ExitRetired, GaveUp: code > 0, Err: c.err}
	if c.log == "" {
		exit.Reason = lastWords(string(c.tail))
	} else {
		exit.Reason = LastWords(c.log, c.logStart)
	}
	return exit
}

// Failure says why a child that has exited did so, in its own words if it left any.
func (c *Child) Failure() error {
	if words := c.Exit().Reason; words != "" {
		return errors.New(words)
	}
	return fmt.Errorf("it ended with %s: see %s", c.cmd.ProcessState, cmp.Or(c.log, "its output"))
}
