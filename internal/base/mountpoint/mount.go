package mountpoint

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount is one mounted filesystem, as opposed to whatever its path leads to now.
type Mount struct {
	ns   Namespace
	path string
	// device is the filesystem's alone until it has ended; then the next gets it.
	device uint64
	// onDisk means that it stands on a block device.
	onDisk bool
}

// Attach mounts a new FUSE connection at path, which only root may. The caller
// serves the descriptor, and closes it.
func (ns Namespace) Attach(source, path string, maxRead int, options []string) (fd int, m Mount, err error) {
	flags, labels, err := parse(safeFlags, options)
	if err != nil {
		return -1, m, err
	}
	OutlastDevice()
	// Not inherited: a child that kept it would turn a crash into a hang.
	if fd, err = unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return -1, m, &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d,max_read=%d,allow_other", fd, unix.S_IFDIR, os.Geteuid(), os.Getegid(), maxRead)
	data = strings.Join(slices.Concat([]string{data}, checking(options), labels), ",")
	disk, _ := newEmptyDisk(source) // it can do without, and CheckSync says why it must
	if disk != nil {
		defer disk.close()
	}
	err = ns.enter(func() (err error) {
		onDisk := disk != nil && disk.mount(ns, source, path, flags, data) == nil
		if !onDisk {
			err = unix.Mount(source, path, plainType, flags, data)
		}
		if errors.Is(err, unix.EINVAL) && len(labels) > 0 {
			return fmt.Errorf("the kernel refuses %s: give a label that its security policy knows, or none if it runs neither SELinux nor Smack", strings.Join(labels, ","))
		} else if err != nil {
			return fmt.Errorf("%w: root needs CAP_SYS_ADMIN to mount", err)
		}
		m, err = ns.at(path)
		m.onDisk = onDisk
		return err
	})
	if err != nil {
		_ = unix.Close(fd)
		return -1, m, err
	}
	return fd, m, nil
}

func (ns Namespace) at(path string) (Mount, error) {
	p, err := ns.pin(path)
	if err != nil {
		return Mount{}, err
	}
	defer p.close()
	return p.Mount, nil
}

// Device is the st_dev of its files.
func (m Mount) Device() uint64 { return m.device }

// HearsSync reports whether it was mounted so that the kernel passes syncfs on.
func (m Mount) HearsSync() bool { return m.onDisk }

// Detach unmounts m at once, even if files on it are open, and leaves alone
// whatever has taken its place. exists says whether the filesystem has not yet
// ended, which only its server can know.
func (m Mount) Detach(exists func() bool) error {
	if !exists() {
		return nil
	}
	return m.ns.enter(func() error {
		if p, err := m.ns.pin(m.path); err == nil {
			defer p.close()
			// Asked after pinning: two filesystems never have one number at one time.
			if p.device == m.device && exists() {
				return p.detach(m.onDisk)
			}
		}
		if m.listed() && exists() {
			return fmt.Errorf("cannot unmount %s, as another filesystem is mounted over it: unmount that one, and then this", m.path)
		}
		return nil
	})
}

func device(m *mountinfo.Info) uint64 { return unix.Mkdev(uint32(m.Major), uint32(m.Minor)) }

// entry is nil unless the mount table has m as a SteadFS mount.
func (m Mount) entry() *mountinfo.Info {
	for _, e := range m.ns.table() {
		if e.Mountpoint == m.path && IsSteadFS(e.FSType) && device(e) == m.device {
			return e
		}
	}
	return nil
}

func (m Mount) listed() bool { return m.entry() != nil }

// pinned holds on to a mount, so that what is checked is what is unmounted,
// whatever comes to be at its path in between.
type pinned struct {
	Mount
	fd int
}

// pin asks the filesystem nothing, so it works on one that hangs or has died.
func (ns Namespace) pin(path string) (pinned, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return pinned{}, &os.PathError{Op: "open", Path: path, Err: err}
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		_ = unix.Close(fd)
		return pinned{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	return pinned{Mount{ns: ns, path: path, device: unix.Mkdev(stat.Dev_major, stat.Dev_minor)}, fd}, nil
}

func (p pinned) close() { _ = unix.Close(p.fd) }

// inspect answers within a second.
func (p pinned) inspect() State {
	// The question may outlast the pin.
	fd, err := unix.FcntlInt(uintptr(p.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return Silent
	}
	answer := make(chan error, 1)
	go func() {
		// Unlike stat, statfs is never answered from the kernel's cache.
		err := unix.Fstatfs(fd, new(unix.Statfs_t))
		_ = unix.Close(fd)
		answer <- err
	}()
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

// detach with abort also cuts the server off. The last user of a mount on a block device
// otherwise waits for its server, and a server that waited for itself could not be killed.
func (p pinned) detach(abort bool) error {
	flags := unix.MNT_DETACH
	if abort {
		flags |= unix.MNT_FORCE
	}
	err := unix.Unmount(p.ns.proc(fmt.Sprintf("self/fd/%d", p.fd)), flags)
	// fusermount3 takes only a path, so it is checked once more, as late as can be.
	if errors.Is(err, unix.EPERM) && p.listed() {
		var out []byte
		if out, err = exec.Command("fusermount3", "-u", "-z", "--", p.path).CombinedOutput(); err != nil {
			err = fmt.Errorf("%s: %w", strings.TrimSpace(string(out)), err)
		}
	}
	if err != nil && p.listed() {
		return fmt.Errorf("cannot unmount %s (%w): run 'umount -l' on it as root", p.path, err)
	}
	return nil
}

// detachIf unmounts the topmost mount at path, if it is SteadFS's and is chosen.
func (ns Namespace) detachIf(path string, chosen func(pinned) bool) (did bool, err error) {
	if !IsSteadFS(ns.mountedType(path)) {
		return false, nil
	}
	p, err := ns.pin(path)
	if err != nil {
		return false, err
	}
	defer p.close()
	if !p.listed() || !chosen(p) {
		return false, nil
	}
	return true, p.detach(false)
}

// ClearStale unmounts path if its process has died.
func ClearStale(path string) error { return Namespace{}.clearStale("", path) }

// ClearStaleOf is ClearStale for a mount of one cluster, or with no name of any.
// Another's is left, as it keeps programs out of the directory until it is replaced.
func ClearStaleOf(source, path string) error { return Namespace{}.clearStale(source, path) }

func (ns Namespace) clearStale(source, path string) error {
	stale := func(p pinned) bool {
		entry := p.entry()
		return entry != nil && (source == "" || clusterOf(entry.Source) == source) && p.inspect() == Stale
	}
	for {
		if did, err := ns.detachIf(path, stale); !did || err != nil {
			return err
		}
	}
}

// Detach is umount -l of whichever SteadFS mount is at path. It is for tests,
// which own the directory; a server uses Mount.Detach.
func Detach(path string) error {
	_, err := Namespace{}.detachIf(path, func(pinned) bool { return true })
	return err
}
