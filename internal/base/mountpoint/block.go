package mountpoint

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Linux passes syncfs, sync and the end of an unmount on to a FUSE server only if its mount
// has a block device. So root's mounts stand on an empty loop device, which goes with them.

// blockSince is the first Linux that does so.
const blockSince = "6.18"

// Release is the running kernel's, as uname gives it.
func Release() string {
	var system unix.Utsname
	_ = unix.Uname(&system) // it fails only for a bad pointer
	return unix.ByteSliceToString(system.Release[:])
}

// CheckSync says why a mount by this user would not hear of syncfs and sync, if so.
func CheckSync() error {
	d, err := newEmptyDisk("probe")
	if err == nil {
		d.close()
	}
	return err
}

// emptyDisk is a loop device with no blocks. Its node lies in a filesystem that is mounted
// nowhere, so it can have the name that the mount table is to show as the source.
type emptyDisk struct{ dir, device int }

func newEmptyDisk(name string) (_ *emptyDisk, err error) {
	if release := Release(); older(release, blockSince) {
		return nil, fmt.Errorf("that needs Linux %s, and this is %s", blockSince, release)
	} else if os.Geteuid() != 0 {
		return nil, errors.New("that needs a mount by root")
	}
	d := &emptyDisk{-1, -1}
	if d.dir, err = looseDir(); err == nil {
		err = d.makeParents(name)
	}
	if err == nil {
		err = d.bind(name)
	}
	if err != nil {
		d.close()
		return nil, fmt.Errorf("that needs a loop device: %w", err)
	}
	return d, nil
}

func looseDir() (int, error) {
	context, err := unix.Fsopen("tmpfs", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer func() { _ = unix.Close(context) }()
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, err
	}
	return unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, 0)
}

// makeParents is for a name like CLUSTER:/PATH.
func (d *emptyDisk) makeParents(name string) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q cannot name one", name)
	}
	for i := range len(name) {
		if name[i] == '/' {
			if err := unix.Mkdirat(d.dir, name[:i], 0o700); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *emptyDisk) bind(name string) error {
	const loopMajor, tries = 7, 100
	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	nothing, err := unix.MemfdCreate("steadfs", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(nothing) }()
	for range tries {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return err
		}
		// With partitions, a device's minor is not its number.
		major, minor := uint32(loopMajor), uint32(number)
		if text, err := os.ReadFile(fmt.Sprintf("/sys/block/loop%d/dev", number)); err == nil {
			_, _ = fmt.Sscanf(string(text), "%d:%d", &major, &minor) // the kernel writes numbers
		}
		if err := unix.Mknodat(d.dir, name, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))); err != nil {
			return err
		}
		if d.device, err = unix.Openat(d.dir, name, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
			err = unix.IoctlLoopConfigure(d.device, &unix.LoopConfig{Fd: uint32(nothing), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) { // else another has taken it first
			return err
		}
		_, _, d.device = unix.Close(d.device), unix.Unlinkat(d.dir, name, 0), -1
	}
	return unix.EBUSY
}

func (d *emptyDisk) close() { _, _ = unix.Close(d.device), unix.Close(d.dir) }

// mount is unix.Mount for a thread that has entered ns.
func (d *emptyDisk) mount(ns Namespace, source, path string, flags uintptr, data string) error {
	mount := func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Fchdir(d.dir); err != nil {
			return err
		}
		return unix.Mount(source, path, blockType, flags, fmt.Sprintf("blksize=%d,%s", os.Getpagesize(), data))
	}
	if ns.own() {
		return onSpareThread(mount)
	}
	return mount()
}

// OutlastDevice comes before a process gets a mount's descriptor. If it is the last in its
// mount namespace, its death then closes the descriptor before it unmounts. The other way
// round it would wait for its own answer, and could never end.
func OutlastDevice() { outlast() }

var outlast = sync.OnceFunc(func() {
	_, _ = unix.Open("/proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0) // without /proc no mount is made
})
