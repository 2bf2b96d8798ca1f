package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
)

// The roles of the processes that are not nodes.
const (
	roleSupervisor = "supervisor"
	// A console is `steadfs up` waiting in the foreground.
	roleConsole = "console"
	// RoleHolder keeps a mount while its serving process is replaced.
	RoleHolder = "holder"
)

const recordVersion = 1

// Record describes a process of the cluster.
type Record struct {
	Name       string `json:"name"`
	Role       string `json:"role"`
	Mountpoint []byte `json:"mountpoint,omitempty"`
	// Source is the nameservice that a mount shows in the mount table.
	Source string `json:"source,omitempty"`
	// Supervised marks the mount that Up made, which is restarted if it dies.
	Supervised bool `json:"supervised,omitempty"`
	// Web is the URL of a mount's metrics and health.
	Web string `json:"web,omitempty"`
}

type storedRecord struct {
	Version int `json:"version"`
	Record
}

// Process is a record and who holds it.
type Process struct {
	Record
	// Pid is zero if the process has died.
	Pid  int
	path string
}

// own is the record that this process holds. Closing any descriptor of a file
// drops the process's POSIX lock on it, so it must never be opened again.
var own atomic.Pointer[os.File]

func isOwn(path string) bool {
	f := own.Load()
	if f == nil {
		return false
	}
	held, _ := f.Stat()
	named, _ := os.Stat(path)
	return os.SameFile(held, named)
}

// Enlist makes this process the one that r describes, until it exits. Calling
// leave says that it ended on purpose.
func (c Cluster) Enlist(r Record) (leave func(), err error) {
	defer leaveGate()
	content, err := json.Marshal(storedRecord{recordVersion, r})
	if err != nil {
		return nil, err
	}
	path := filepath.Join(c.runDir(), r.Name)
	// Again if the record was removed between being opened and being locked.
	for !isOwn(path) {
		f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o644)
		if err != nil {
			return nil, err
		}
		if err := unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
			_ = f.Close()
			if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
				return nil, errs.Busy.Errorf("%s is already running: see 'steadfs status'", r.Name)
			}
			return nil, &os.PathError{Op: "lock", Path: path, Err: err}
		}
		own.Store(f)
		// A full disk must not stop a node: a record's name and lock are enough to stop it by.
		_, _ = f.WriteAt(content, 0)
		_ = f.Truncate(int64(len(content)))
	}
	_ = os.Remove(c.retiredPath(r.Name)) // there is seldom one
	return func() {
		if isOwn(path) {
			_ = os.Remove(path)
		}
	}, nil
}

// Processes lists the records of other processes, living or dead.
func (c Cluster) Processes() ([]Process, error) {
	entries, err := os.ReadDir(c.runDir())
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	var all []Process
	for _, entry := range entries {
		path := filepath.Join(c.runDir(), entry.Name())
		if isOwn(path) {
			continue
		}
		if p, err := readRecord(path); err == nil {
			all = append(all, p)
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
	return all, nil
}

func readRecord(path string) (Process, error) {
	f, err := os.Open(path)
	if err != nil {
		return Process{}, err
	}
	defer func() { _ = f.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
		return Process{}, &os.PathError{Op: "test lock", Path: path, Err: err}
	}
	if lock.Type == unix.F_UNLCK {
		lock.Pid = 0
	} else if lock.Pid <= 0 {
		return Process{}, fmt.Errorf("%s is held by a process on another host or in another container: run this command there", path)
	}
	// Records are not synced, so a power cut may leave one empty.
	var stored storedRecord
	_ = json.NewDecoder(io.LimitReader(f, 64<<10)).Decode(&stored)
	if stored.Version > recordVersion {
		return Process{}, errs.TooNew.Errorf("%s was written by a newer steadfs: use that one", path)
	}
	stored.Name = filepath.Base(path)
	return Process{stored.Record, int(lock.Pid), path}, nil
}

// Frozen reports whether the process is stopped by a signal.
func (p Process) Frozen() bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid)) // gone is not frozen
	return strings.HasPrefix(string(stat[strings.LastIndexByte(string(stat), ')')+1:]), " T")
}

// forget removes the record of a process that has died.
func (p Process) forget() {
	if now, err := readRecord(p.path); err == nil && now.Pid == 0 {
		_ = os.Remove(p.path)
	}
}

// handle is a process that cannot be confused with a later one of the same pid.
type handle struct {
	Process
	pidfd *os.File
}

// grab returns handles of those processes that still hold their records.
func grab(processes []Process) []handle {
	var handles []handle
	for _, p := range processes {
		if p.Pid == 0 {
			continue
		}
		fd, err := unix.PidfdOpen(p.Pid, 0)
		if err != nil {
			continue
		}
		_ = unix.SetNonblock(fd, true) // so that Go's poller can wait on it
		h := handle{p, os.NewFile(uintptr(fd), p.Name)}
		// Asked after opening the pidfd, so the answer is about that very process.
		if now, err := readRecord(p.path); err == nil && now.Pid == p.Pid {
			handles = append(handles, h)
		} else {
			h.close()
		}
	}
	return handles
}

func (h handle) close() { _ = h.pidfd.Close() }

func (h handle) signal(sig unix.Signal) {
	if raw, err := h.pidfd.SyscallConn(); err == nil {
		// A failure shows as the process not exiting.
		_ = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	}
}

// wait reports whether the process exits before deadline, or before h is closed.
func (h handle) wait(deadline time.Time) bool {
	raw, err := h.pidfd.SyscallConn()
	if err != nil || h.pidfd.SetReadDeadline(deadline) != nil {
		return false
	}
	return raw.Read(func(fd uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n > 0
	}) == nil
}

// awaitExit returns when the process exits or ctx ends. It may return sooner, so the
// caller looks at the record again.
func (p Process) awaitExit(ctx context.Context) {
	handles := grab([]Process{p})
	if len(handles) == 0 {
		pace.Sleep(ctx, pollInterval)
		return
	}
	defer handles[0].close()
	defer context.AfterFunc(ctx, handles[0].close)()
	handles[0].wait(time.Time{})
}
