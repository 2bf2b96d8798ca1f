package fuse

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"unsafe"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// A takeover is asked for through the mount itself, by ioctls on a directory, so there is no other
// name to find or to guard. The asker's own program then runs as the mount's user. So it must show
// a secret that only those can read who could already trace the serving process: being root in
// a container that shares the mount is not enough.
//
// Each ioctl takes and gives text, ended by a zero. Later releases must keep these numbers.
const (
	textSize   = 1024
	readsWrite = 3<<30 | textSize<<16 | 'S'<<8
	// askPid gives the serving process's.
	askPid = readsWrite | 0xe0
	// askTakeover takes the secret. The new process answers it, with nothing or with what went wrong.
	askTakeover = readsWrite | 0xe1
)

// ErrNoTakeover is for a mount by a program that cannot hand it over.
var ErrNoTakeover = errors.New("the program that serves it is too old to hand it over: unmount it, and mount it again")

func ask(root *os.File, command uint32, text string) (string, error) {
	var buffer [textSize]byte
	copy(buffer[:textSize-1], text)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, root.Fd(), uintptr(command), uintptr(unsafe.Pointer(&buffer)))
	if errno == unix.ENOTTY || errno == unix.ENOSYS {
		return "", ErrNoTakeover
	} else if errno != 0 {
		return "", errno
	}
	return unix.ByteSliceToString(buffer[:]), nil
}

// ServerOf returns the pid of the process that serves a mount, given the mount's root.
func ServerOf(root *os.File) (int, error) {
	pid, err := ask(root, askPid, "")
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(pid)
}

// TakeOver has this program serve a mount, in a new process. It returns once that does.
func TakeOver(root *os.File, secret string) error {
	failure, err := ask(root, askTakeover, secret)
	if failure != "" {
		return errors.New(failure)
	}
	return err
}

func (fs *filesystem) Ioctl(cancel <-chan struct{}, in *gofuse.IoctlIn, input []byte, _ *gofuse.IoctlOut, output []byte) gofuse.Status {
	if fs.succession.Replace == nil || in.Cmd != askPid && in.Cmd != askTakeover || len(output) < textSize {
		return gofuse.Status(syscall.ENOTTY)
	}
	header := in.InHeader // begin may map the caller, whose own uid counts here
	r := fs.begin(cancel, &header)
	defer r.end()
	clear(output)
	if secret, _, _ := bytes.Cut(input, []byte{0}); in.Cmd == askPid {
		copy(output, strconv.Itoa(os.Getpid()))
	} else if err := fs.handOver(r, in, secret); err != nil {
		copy(output[:textSize-1], err.Error())
	}
	return gofuse.OK
}

func (fs *filesystem) handOver(r *request, in *gofuse.IoctlIn, secret []byte) error {
	if subtle.ConstantTimeCompare(secret, []byte(fs.succession.Secret)) != 1 || int(in.Uid) != os.Geteuid() || r.pid == 0 {
		return fmt.Errorf("it is served by user %d: run this as that user, and outside any container that the mount was not made in", os.Geteuid())
	}
	name := fmt.Sprintf("/proc/%d/exe", r.pid)
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, name, unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: name, Err: err}
	} else if unix.Mkdev(stat.Dev_major, stat.Dev_minor) == fs.mount.Device() {
		return errors.New("this program lies in the mount that it is to serve: copy it elsewhere")
	}
	program, err := os.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	if !fs.device.Inherited(&in.InHeader) {
		return fs.succession.Replace(r, program)
	}
	asked, _ := program.Stat()
	if own, _ := os.Stat("/proc/self/exe"); !os.SameFile(asked, own) {
		return errors.New("the new process failed, and the old program serves again: see the mount's log")
	}
	return nil
}
