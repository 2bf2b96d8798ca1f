package chaos

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/harness/internal/workload"
)

func workOn(mount *rig.Node) *workload.Mount {
	return &workload.Mount{Name: mount.Name, Enter: func() (workload.Directory, error) {
		fd, err := unix.Open(mount.Path(workDir), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		return directory(fd), err
	}}
}

// directory is the work directory, through one life of a mount. A path could
// instead lead below the mount point while it is being mounted again.
type directory int

func (d directory) Close() error                      { return unix.Close(int(d)) }
func (d directory) Mkdir(path string) error           { return unix.Mkdirat(int(d), path, 0o755) }
func (d directory) Symlink(target, path string) error { return unix.Symlinkat(target, int(d), path) }
func (d directory) Unlink(path string) error          { return unix.Unlinkat(int(d), path, 0) }

func (d directory) Sync() error {
	fd, err := unix.Openat(int(d), ".", unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return errors.Join(unix.Fsync(fd), unix.Close(fd))
}

func (d directory) Readlink(path string) (string, error) {
	target := make([]byte, 64)
	n, err := unix.Readlinkat(int(d), path, target)
	return string(target[:max(n, 0)]), err
}

func (d directory) Rename(from, to string, replace bool) error {
	if replace {
		return unix.Renameat(int(d), from, int(d), to)
	}
	return unix.Renameat2(int(d), from, int(d), to, unix.RENAME_NOREPLACE)
}

func (d directory) Open(path string, flags int) (workload.File, error) {
	fd, err := unix.Openat(int(d), path, flags|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return file{os.NewFile(uintptr(fd), path)}, nil
}

func (d directory) Chmod(path string, mode uint32) error { return unix.Fchmodat(int(d), path, mode, 0) }

func (d directory) SetTimes(path string, to time.Time) error {
	at := unix.NsecToTimespec(to.UnixNano())
	return unix.UtimesNanoAt(int(d), path, []unix.Timespec{at, at}, 0)
}

func (d directory) Stat(path string) (mode uint32, mtime time.Time, err error) {
	var stat unix.Stat_t
	err = unix.Fstatat(int(d), path, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return stat.Mode, time.Unix(stat.Mtim.Unix()), err
}

// below is for the calls that take no directory.
func (d directory) below(path string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", d, path) }

func (d directory) SetXattr(path, name string, value []byte) error {
	return unix.Setxattr(d.below(path), name, value, 0)
}

func (d directory) GetXattr(path, name string) ([]byte, error) {
	value := make([]byte, 64)
	n, err := unix.Getxattr(d.below(path), name, value)
	if errors.Is(err, unix.ENODATA) {
		return nil, nil
	}
	return value[:max(n, 0)], err
}

func (d directory) List(path string) ([]string, error) {
	fd, err := unix.Openat(int(d), path, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	entries := make([]byte, 4<<10)
	n, err := unix.Getdents(fd, entries)
	_, _, names := unix.ParseDirent(entries[:max(n, 0)], -1, nil)
	return names, errors.Join(err, unix.Close(fd))
}

type file struct{ *os.File }

func (f file) Flock(how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("flock", err)
		}
	}
}
