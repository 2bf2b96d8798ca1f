package chaos

import (
	"errors"
	"os"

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

type file struct{ *os.File }

func (f file) Flock(how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("flock", err)
		}
	}
}
