// Package mountpoint makes, inspects and clears mounts, without using them.
// Nothing here waits for long on a mount that hangs.
//
// A path does not name a mount: another can take its place at any time. So
// whatever unmounts first pins the mount, and checks and unmounts that very one.
package mountpoint

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const (
	// The mount table lists a SteadFS mount as one of these; see block.go.
	plainType = "fuse.steadfs"
	blockType = "fuseblk.steadfs"

	patience    = time.Second
	maxSymlinks = 40
)

// IsSteadFS reports whether a type in the mount table is that of a SteadFS mount.
func IsSteadFS(fsType string) bool { return fsType == plainType || fsType == blockType }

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
func Resolve(given string) (string, error) { return Namespace{}.Resolve(given) }

// Resolve is the function of that name, in ns.
func (ns Namespace) Resolve(given string) (path string, err error) {
	if path, err = filepath.Abs(given); err == nil {
		err = ns.enter(func() (err error) {
			path, err = ns.resolve(given, path)
			return err
		})
	}
	return path, err
}

func (ns Namespace) resolve(given, path string) (_ string, err error) {
	for links := 0; err == nil; links++ {
		var parent, target string
		if parent, err = filepath.EvalSymlinks(filepath.Dir(path)); err != nil {
			break
		}
		path = filepath.Join(parent, filepath.Base(path))
		if ns.mountedType(path) != "" {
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
func MountedType(path string) string { return Namespace{}.mountedType(path) }

func (ns Namespace) mountedType(path string) string {
	if top := ns.topmost(path); top != nil {
		return top.FSType
	}
	return ""
}

func (ns Namespace) topmost(path string) *mountinfo.Info {
	for _, m := range slices.Backward(ns.table()) {
		if m.Mountpoint == path {
			return m
		}
	}
	return nil
}

// table is empty without /proc: nothing is known to be mounted, and mounting says why it fails.
func (ns Namespace) table() []*mountinfo.Info {
	text, _ := os.ReadFile(ns.proc("thread-self/mountinfo"))
	mounts, _ := mountinfo.GetMountsFromReader(bytes.NewReader(text), nil)
	return mounts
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
		if names = names[1:]; IsSteadFS(MountedType(next)) {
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
	case plainType, blockType:
	default:
		return Foreign
	}
	p, err := Namespace{}.pin(path)
	if err != nil {
		return Silent
	}
	defer p.close()
	if !p.listed() {
		return Free // it has just gone
	}
	return p.inspect()
}

// Prepare clears a stale mount and checks that path can be mounted on. It may
// be another filesystem's mount point, as an automount or a bind mount is.
func Prepare(path string) error { return Namespace{}.Prepare(path) }

// Prepare is the function of that name, in ns.
func (ns Namespace) Prepare(path string) error {
	if err := CheckFUSE(); err != nil {
		return err
	}
	return ns.enter(func() error { return ns.prepare(path) })
}

func (ns Namespace) prepare(path string) error {
	if err := ns.clearStale("", path); err != nil {
		return err
	}
	if mounted := ns.mountedType(path); IsSteadFS(mounted) {
		return fmt.Errorf("the mount point %s is busy, as %s is already mounted there: unmount it, or name another", path, mounted)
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
