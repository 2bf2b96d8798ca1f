package local

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const (
	// LogVariable names the file that a process's standard error already goes
	// to, which the process then keeps from growing past maxLog.
	LogVariable = "STEADFS_LOG"
	// gateVariable tells a child that its descriptor gateFD is the gate.
	gateVariable = "STEADFS_GATE"
	gateFD       = 3

	maxLog = 8 << 20
)

// DaemonArgs is the command line, after the binary, that runs a node.
func (c Cluster) DaemonArgs(n config.Node) []string {
	return []string{n.Role, "--name", string(n.Entry), "--config", c.ConfigPath()}
}

// job is a process that should be running.
type job struct {
	name string
	args []string
}

func (c Cluster) daemonJob(n config.Node) job { return job{string(n.Name), c.DaemonArgs(n)} }

func (c Cluster) mountJob(path string) job {
	return job{mountpoint.Name(path), []string{"mount", path, "--supervised", "--config", c.ConfigPath()}}
}

func (c Cluster) start(j job, gate *os.File) (*Child, error) {
	return spawn(c.Binary, j.args, c.LogPath(j.name), gate, true)
}

// Child is a process that this one started, and that may outlive it.
type Child struct {
	cmd      *exec.Cmd
	done     chan struct{}
	log      string
	logStart int64
}

// Spawn starts a program in a session of its own, with its output in a log file.
func Spawn(binary string, args []string, log string) (*Child, error) {
	return spawn(binary, args, log, nil, true)
}

// SpawnInGroup is Spawn for a program that starts in this process's group, and
// calls setsid itself.
func SpawnInGroup(binary string, args []string, log string) (*Child, error) {
	return spawn(binary, args, log, nil, false)
}

// HasOwnSession reports whether the child leads a session.
func (c *Child) HasOwnSession() bool {
	session, err := unix.Getsid(c.cmd.Process.Pid)
	return err == nil && session == c.cmd.Process.Pid
}

func spawn(binary string, args []string, log string, gate *os.File, ownSession bool) (*Child, error) {
	out, err := openLog(log)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: ownSession}
	cmd.Env = append(os.Environ(), LogVariable+"="+log)
	if gate != nil {
		cmd.ExtraFiles, cmd.Env = []*os.File{gate}, append(cmd.Env, gateVariable+"=1")
	}
	child := &Child{cmd: cmd, done: make(chan struct{}), log: log}
	if child.logStart, err = out.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // ProcessState tells
		close(child.done)
	}()
	return child, nil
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

// Signal signals the child, unless it has ended.
func (c *Child) Signal(sig os.Signal) { _ = c.cmd.Process.Signal(sig) }

// gaveUp reports whether the child ended with an error, rather than by a signal.
func (c *Child) gaveUp() bool { return c != nil && c.Exited() && c.cmd.ProcessState.ExitCode() > 0 }

// Failure says why a child that has exited did so, in its own last words.
func (c *Child) Failure() error {
	text, _ := os.ReadFile(c.log) // without it, the exit status must do
	if words := ExitReason(string(text[min(c.logStart, int64(len(text))):])); words != "" {
		return fmt.Errorf("%s", words)
	}
	return fmt.Errorf("it ended with %s: see %s", c.cmd.ProcessState, c.log)
}

// leaveGate gives up the share in the gate that this process was born with.
func leaveGate() {
	if os.Getenv(gateVariable) != "" {
		_ = os.Unsetenv(gateVariable)
		_ = unix.Close(gateFD)
	}
}

// openLog opens a log to append to, first setting it aside if it is full.
func openLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && info.Size() >= maxLog {
		if err := os.Rename(path, path+".1"); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
}

// Stderr is this process's standard error, bounded if LogVariable is set.
func Stderr() io.Writer {
	path := os.Getenv(LogVariable)
	if path == "" {
		return os.Stderr
	}
	_ = os.Unsetenv(LogVariable) // our children's output goes elsewhere
	return &boundedLog{path: path}
}

// boundedLog swaps the file under the standard descriptors, so that a panic's
// trace lands in the current log too.
type boundedLog struct {
	mu   sync.Mutex
	path string
}

func (l *boundedLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if info, err := os.Stderr.Stat(); err == nil && info.Size() >= maxLog {
		next, err := openLog(l.path)
		if err != nil {
			return 0, err
		}
		_ = unix.Dup3(int(next.Fd()), unix.Stdout, 0)
		_ = unix.Dup3(int(next.Fd()), unix.Stderr, 0)
		_ = next.Close()
	}
	return os.Stderr.Write(p)
}
