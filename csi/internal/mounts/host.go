package mounts

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/errs"
)

// When a container ends, its runtime kills all that is in its control group, and takes away its
// files and its network. So a mount is started in the host's, from a copy of the program on the host.

const (
	self        = "/proc/self/exe"
	programFile = "steadfs"
	// aliveFD is inherited by every process of a mount. It is above all that they pass to each other.
	aliveFD = 200
)

// program is this one, as mounts run it.
type program struct {
	path, hash string
	hostPid    int
}

func install(dir string, hostPid int) (p program, err error) {
	p.hostPid = hostPid
	if p.hash, err = hashFile(self); err != nil || hostPid == 0 {
		p.path = self
		return p, err
	}
	if err := checkHost(dir, hostPid); err != nil {
		return p, err
	}
	p.path = filepath.Join(dir, programFile)
	if there, _ := hashFile(p.path); there != p.hash { // there may be none
		err = copyProgram(p.path)
	}
	if err == nil {
		err = p.run(context.Background(), nil, "version")
	}
	if err != nil {
		return p, fmt.Errorf("the host cannot run %s (%w): run the driver privileged, with --state-dir on a filesystem that allows programs", p.path, err)
	}
	return p, nil
}

func checkHost(dir string, pid int) error {
	same := func(a, b string) bool {
		one, _ := os.Stat(a) // what cannot be seen is not the same
		other, _ := os.Stat(b)
		return one != nil && other != nil && os.SameFile(one, other)
	}
	root := fmt.Sprintf("/proc/%d/root", pid)
	switch _, err := os.Stat(root); {
	case err != nil:
		return fmt.Errorf("cannot look at the host's process %d (%w): run the driver privileged, with hostPID", pid, err)
	case pid == os.Getpid() || !same(fmt.Sprintf("/proc/%d/ns/pid", pid), "/proc/self/ns/pid"):
		return fmt.Errorf("process %d is not the host's, so mounts would end with the driver: run it with hostPID", pid)
	case !same(dir, root+dir):
		return fmt.Errorf("the host does not have the state directory at %s: mount it at its own path, with no symbolic link in that, and run the driver with hostPID", dir)
	}
	return nil
}

func hashFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%x", sum.Sum(nil)[:16]), err
}

// copyProgram needs no sync, as each start checks the copy. Running mounts keep the last one open.
func copyProgram(path string) error {
	from, err := os.Open(self)
	if err != nil {
		return err
	}
	defer func() { _ = from.Close() }()
	to, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err = errors.Join(err, to.Close()); err != nil {
		return err
	}
	return os.Rename(to.Name(), path)
}

// run runs a steadfs command on the host. It gets nothing of the driver's environment that could
// lead it to the driver's own credentials.
func (p program) run(ctx context.Context, alive *os.File, args ...string) error {
	if p.hostPid != 0 {
		args = append([]string{"csi", "on-host", strconv.Itoa(p.hostPid), p.path}, args...)
	}
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Args[0], cmd.Dir, cmd.WaitDelay, cmd.SysProcAttr = programFile, "/", time.Second, &syscall.SysProcAttr{Setsid: true}
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return !strings.HasPrefix(entry, "STEADFS_LOG_") })
	cmd.Env = append(cmd.Env, "PATH=/usr/sbin:/usr/bin:/sbin:/bin")
	if alive != nil {
		cmd.ExtraFiles = append(make([]*os.File, aliveFD-3), alive)
	}
	out, err := cmd.CombinedOutput()
	if err != nil && len(out) > 0 {
		err = errs.Internal.Errorf("%s", bytes.TrimSpace(out))
	}
	return err
}

// OnHost replaces this process with a program, in the namespaces and control groups of another.
func OnHost(pid int, args []string) error {
	runtime.LockOSThread() // namespaces are a thread's, and exec keeps that one
	kinds := []string{"cgroup", "ipc", "uts", "net", "mnt"}
	var namespaces []*os.File
	for _, kind := range kinds {
		f, err := os.Open(fmt.Sprintf("/proc/%d/ns/%s", pid, kind))
		if err != nil {
			return err
		}
		namespaces = append(namespaces, f)
	}
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	for i, f := range namespaces {
		if err := unix.Setns(int(f.Fd()), 0); err != nil {
			return fmt.Errorf("cannot enter the %s namespace of process %d: %w", kinds[i], pid, err)
		}
	}
	runtime.KeepAlive(namespaces)
	if err := joinGroups(pid); err != nil {
		return fmt.Errorf("cannot enter the control groups of process %d: %w", pid, err)
	}
	return syscall.Exec(args[0], args, os.Environ())
}

// joinGroups moves this process in each hierarchy in which it is elsewhere.
func joinGroups(pid int) error {
	theirs, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	if err != nil {
		return err
	}
	own, err := os.ReadFile("/proc/thread-self/cgroup")
	if err != nil {
		return err
	}
	table, err := os.ReadFile("/proc/thread-self/mountinfo")
	if err != nil {
		return err
	}
	hierarchies, err := mountinfo.GetMountsFromReader(bytes.NewReader(table), mountinfo.FSTypeFilter("cgroup", "cgroup2"))
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(theirs)) {
		if slices.Contains(slices.Collect(strings.Lines(string(own))), line) {
			continue
		}
		// A runtime can have used only a hierarchy that the host has mounted.
		if dir := groupDir(hierarchies, line); dir != "" {
			if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0); err != nil {
				return err
			}
		}
	}
	return nil
}

// groupDir finds the group of a line of /proc/PID/cgroup, which is NUMBER:CONTROLLERS:PATH.
func groupDir(hierarchies []*mountinfo.Info, line string) string {
	_, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
	controllers, group, _ := strings.Cut(rest, ":")
	first, _, _ := strings.Cut(controllers, ",")
	for _, m := range hierarchies {
		matches := m.FSType == "cgroup2"
		if first != "" {
			matches = m.FSType == "cgroup" && slices.Contains(strings.Split(m.VFSOptions, ","), first)
		}
		if below, err := filepath.Rel(m.Root, group); matches && err == nil && filepath.IsLocal(below) {
			return filepath.Join(m.Mountpoint, below)
		}
	}
	return ""
}
