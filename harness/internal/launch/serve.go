package launch

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

type server struct {
	mu      sync.Mutex
	notices *json.Encoder
	// groups holds only children not yet reaped, whose pids cannot be reused.
	groups  map[int]int
	waiting sync.WaitGroup
}

// Serve is the helper. When orders ends it kills every process, calls sweep,
// which must free any that is stuck in the kernel, and waits for them.
func Serve(orders io.Reader, notices io.Writer, sweep func() error) error {
	// Reporting to a harness that has died must not end the clean-up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	s := &server{notices: json.NewEncoder(notices), groups: map[int]int{}}
	for decoder := json.NewDecoder(orders); ; {
		var o order
		if decoder.Decode(&o) != nil {
			break
		}
		s.obey(o)
	}
	s.mu.Lock()
	for _, group := range s.groups {
		_ = unix.Kill(-group, unix.SIGKILL)
	}
	s.mu.Unlock()
	defer s.waiting.Wait()
	return sweep()
}

func (s *server) obey(o order) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answer := notice{ID: o.ID}
	if o.Start == nil {
		if group, ok := s.groups[o.ID]; ok {
			_ = unix.Kill(-group, o.Signal)
		}
	} else if cmd, err := start(o.Start); err != nil {
		answer.Error = err.Error()
	} else {
		answer.Pid, s.groups[o.ID] = cmd.Process.Pid, cmd.Process.Pid
		s.waiting.Go(func() {
			s.reap(o.ID, cmd)
			awaitGroup(cmd.Process.Pid)
		})
	}
	_ = s.notices.Encode(answer)
}

func start(spec *Spec) (*exec.Cmd, error) {
	cmd := exec.Command(spec.Args[0], spec.Args[1:]...)
	cmd.Env = append(os.Environ(), spec.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	for path, stream := range map[*string]*io.Writer{&spec.Stdout: &cmd.Stdout, &spec.Stderr: &cmd.Stderr} {
		f, err := os.OpenFile(*path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
		if err != nil {
			return nil, err
		}
		defer func() { _ = f.Close() }()
		*stream = f
	}
	return cmd, cmd.Start()
}

func (s *server) reap(id int, cmd *exec.Cmd) {
	for unix.Waitid(unix.P_PID, cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR { //nolint:revive // only a retry
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // what a shell left in the background
	delete(s.groups, id)
	_ = cmd.Wait() // ProcessState tells
	_ = s.notices.Encode(notice{ID: id, Exited: true, Code: cmd.ProcessState.ExitCode()})
}

// awaitGroup waits for the rest of a killed group, such as a mount's server, which is no child of ours.
func awaitGroup(group int) {
	const patience, poll = 10 * time.Second, 5 * time.Millisecond
	for began := time.Now(); unix.Kill(-group, 0) == nil && lives(group) && time.Since(began) < patience; {
		time.Sleep(poll)
	}
}

// lives passes over zombies, which a container may never reap.
func lives(group int) bool {
	stats, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is sound
	return slices.ContainsFunc(stats, func(path string) bool {
		stat, _ := os.ReadFile(path) // it may have gone
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		return len(fields) > 2 && fields[0] != "Z" && fields[2] == strconv.Itoa(group)
	})
}
