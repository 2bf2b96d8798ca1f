// Package mountpoint inspects and clears mount points from outside the process
// that serves them. Nothing here waits for long on a mount that hangs.
package mountpoint

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// FSType is how the mount table lists a SteadFS mount.
	FSType      = "fuse.steadfs"
	patience    = time.Second
	maxSymlinks = 40
)

// State is what is at a mount point.
type State int

// The states of a mount point.
const (
	// Free means that nothing is mounted.
	Free State = iota
	// Serving is a SteadFS mount that answers.
	Serving
	// Silent is a SteadFS mount whose process is frozen or waiting for its cluster.
	Silent
	// Stale is a SteadFS mount whose process has died.
	Stale
	// Foreign is another filesystem.
	Foreign
)

// Name is what status and log files call the mount at path on this host.
func Name(path string) string {
	host, _ := os.Hostname() // only seasoning
	return NameOn(host, path)
}

// NameOn is Name for any host.
func NameOn(host, path string) string {
	return fmt.Sprintf("mount-%08x", crc32.ChecksumIEEE([]byte(host+":"+path)))
}

// Resolve returns the kernel's name for a mount point, without entering
// whatever is mounted there. The other functions take such a name.
func Resolve(given string) (string, error) {
	path, err := filepath.Abs(given)
	for links := 0; err == nil; links++ {
		var parent, target string
		if parent, err = filepath.EvalSymlinks(filepath.Dir(path)); err != nil {
			break
		}
		path = filepath.Join(parent, filepath.Base(path))
		if MountedType(path) != "" {
			return path, nil
		}
		if target, err = os.Readlink(path); errors.Is(err, unix.EINVAL) {
			return path, nil
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(parent, target)
		}
		if links == maxSymlinks {
			err = unix.ELOOP
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		return "", fmt.Errorf("the mount point %s does not exist: create it with mkdir, or name another", given)
	}
	return "", fmt.Errorf("cannot use the mount point %s (%w): name another", given, err)
}

// MountedType is the type of the topmost filesystem mounted at path, or "".
func MountedType(path string) string {
	// Without /proc nothing is known to be mounted, and mounting says why it fails.
	mounts, _ := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if len(mounts) == 0 {
		return ""
	}
	return mounts[len(mounts)-1].FSType
}

// Split divides a local path into the SteadFS mount that it lies in and the rest,
// without entering the mount. mount is empty if it lies in none.
func Split(given string) (mount, rest string) {
	if !filepath.IsAbs(given) {
		cwd, err := unix.Getwd() // os.Getwd would stat it
		if err != nil {
			return "", given
		}
		given = filepath.Join(cwd, given)
	}
	names, at := strings.Split(filepath.Clean(given), "/"), "/"
	for links := 0; len(names) > 0 && links < maxSymlinks; {
		next := filepath.Join(at, names[0])
		if names = names[1:]; MountedType(next) == FSType {
			return next, "/" + filepath.Join(names...)
		}
		target, err := os.Readlink(next)
		switch {
		case errors.Is(err, unix.EINVAL):
			at = next
			continue
		case err != nil:
			return "", given
		case filepath.IsAbs(target):
			at = "/"
		}
		names, links = append(strings.Split(target, "/"), names...), links+1
	}
	return "", given
}

// Inspect says what is at path, within a second.
func Inspect(path string) State {
	switch MountedType(path) {
	case "":
		return Free
	case FSType:
	default:
		return Foreign
	}
	answer := make(chan error, 1)
	// Unlike stat, statfs is never answered from the kernel's cache.
	go func() { answer <- unix.Statfs(path, new(unix.Statfs_t)) }()
	select {
	case err := <-answer:
		if err == nil {
			return Serving
		}
		if errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
			return Stale
		}
	case <-time.After(patience):
	}
	return Silent
}

// ClearStale unmounts path if its process has died.
func ClearStale(path string) error {
	for Inspect(path) == Stale {
		if err := Detach(path); err != nil {
			return err
		}
	}
	return nil
}

// Detach unmounts a SteadFS mount at once, even if files on it are open.
func Detach(path string) error {
	if MountedType(path) != FSType {
		return nil
	}
	err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	if errors.Is(err, unix.EPERM) {
		var out []byte
		if out, err = exec.Command("fusermount3", "-u", "-z", "--", path).CombinedOutput(); err != nil {
			err = fmt.Errorf("%s: %w", strings.TrimSpace(string(out)), err)
		}
	}
	if err != nil && MountedType(path) == FSType {
		return fmt.Errorf("cannot unmount %s (%w): run 'umount -l' on it as root", path, err)
	}
	return nil
}

// Prepare clears a stale mount and checks that path can be mounted on.
func Prepare(path string) error {
	if err := CheckFUSE(); err != nil {
		return err
	}
	if err := ClearStale(path); err != nil {
		return err
	}
	if kind := MountedType(path); kind != "" {
		return fmt.Errorf("the mount point %s is busy, as %s is already mounted there: unmount it, or name another", path, kind)
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return fmt.Errorf("cannot use the mount point (%w): name an empty directory of your own", err)
	}
	defer func() { _ = dir.Close() }()
	if names, err := dir.Readdirnames(1); len(names) > 0 {
		return fmt.Errorf("the mount point %s is not empty, and mounting would hide %q: empty it, or name another", path, names[0])
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	if unix.Access(path, unix.W_OK) != nil && os.Geteuid() != 0 {
		return fmt.Errorf("you may not write to the mount point %s: name a directory of your own", path)
	}
	return nil
}

// CheckFUSE says why this user cannot mount, if so.
func CheckFUSE() error {
	device, err := os.OpenFile("/dev/fuse", os.O_RDWR, 0)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("no access to FUSE (%w): run as root, or give /dev/fuse its usual mode, 0666", err)
	} else if err != nil {
		return fmt.Errorf("no access to FUSE (%w): run 'modprobe fuse', or give a container '--device /dev/fuse --cap-add SYS_ADMIN'", err)
	}
	_ = device.Close()
	if _, err := exec.LookPath("fusermount3"); err != nil && os.Geteuid() != 0 {
		return errors.New("no access to FUSE, as an ordinary user mounts through fusermount3: install the fuse3 package")
	}
	return nil
}
