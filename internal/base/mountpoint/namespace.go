package mountpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Namespace is a mount namespace. The zero value is this process's own.
//
// The process never moves into another, so the config file, the credentials,
// the log and /dev/fuse need not exist there. Nor does it keep that one open,
// so a mount ends with the container that it was made for.
type Namespace struct {
	name string
	id   namespaceID
}

// namespaceID is zero for this process's own.
type namespaceID struct{ device, inode uint64 }

func idOf(info os.FileInfo) namespaceID {
	stat := info.Sys().(*syscall.Stat_t)
	return namespaceID{stat.Dev, stat.Ino}
}

// FindNamespace takes a pid or a namespace's file, as mount -N does. An empty
// name is this process's own.
func FindNamespace(name string) (Namespace, error) {
	if name == "" {
		return Namespace{}, nil
	}
	if _, err := strconv.ParseUint(name, 10, 32); err == nil {
		name = "/proc/" + name + "/ns/mnt"
	}
	id, err := os.Stat(name)
	if err != nil {
		return Namespace{}, fmt.Errorf("cannot find the mount namespace (%w): give the pid of a process in it", err)
	}
	return Namespace{name, idOf(id)}, nil
}

func (ns Namespace) own() bool { return ns.id == namespaceID{} }

// open also looks among the processes, as the name that mount(8) gives goes
// when it exits.
func (ns Namespace) open() (*os.File, error) {
	others, _ := filepath.Glob("/proc/[0-9]*/ns/mnt") // the pattern is sound
	for _, name := range append([]string{ns.name}, others...) {
		f, err := os.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		if info, err := f.Stat(); err == nil && idOf(info) == ns.id {
			return f, nil
		}
		_ = f.Close()
	}
	return nil, fmt.Errorf("the mount namespace %s has gone: give the pid of a process in it", ns.name)
}

// enter runs work in the namespace. Goroutines that work starts are not in it.
func (ns Namespace) enter(work func() error) error {
	if ns.own() {
		return work()
	}
	target, err := ns.open()
	if err != nil {
		return err
	}
	defer func() { _ = target.Close() }()
	proc, err := os.Open("/proc")
	if err != nil {
		return err
	}
	defer func() { _ = proc.Close() }()
	return onSpareThread(func() error {
		err := unix.Unshare(unix.CLONE_FS)
		if err == nil {
			err = unix.Setns(int(target.Fd()), unix.CLONE_NEWNS)
		}
		if err == nil {
			err = proc.Chdir()
		}
		if err != nil {
			return fmt.Errorf("cannot enter the mount namespace %s (%w): do it as root", ns.name, err)
		}
		return work()
	})
}

// proc names a file of our own /proc from within enter. Another namespace may
// have none, or one in which this process has no pid.
func (ns Namespace) proc(name string) string {
	if ns.own() {
		return "/proc/" + name
	}
	return name
}

// onSpareThread runs work on a thread that ends with it.
func onSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// The main thread never ends. While it is locked, the next try gets another.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(work)
	}()
	return <-done
}
