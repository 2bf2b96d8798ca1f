package mountpoint

import (
	"encoding/binary"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const textFormat = "%q %d %t %q %d %d"

// Text describes the mount for ParseMount in another process.
func (m Mount) Text() string {
	return fmt.Sprintf(textFormat, m.path, m.device, m.onDisk, m.ns.name, m.ns.id.device, m.ns.id.inode)
}

// ParseMount undoes Text.
func ParseMount(text string) (m Mount, err error) {
	_, err = fmt.Sscanf(text, textFormat, &m.path, &m.device, &m.onDisk, &m.ns.name, &m.ns.id.device, &m.ns.id.inode)
	return m, err
}

// OpenRoot opens the top of the SteadFS mount at path. Unlike all else here, that uses the mount.
func (ns Namespace) OpenRoot(path string) (root *os.File, err error) {
	err = ns.enter(func() (err error) {
		if !IsSteadFS(ns.mountedType(path)) {
			return fmt.Errorf("no SteadFS is mounted at %s", path)
		}
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return &os.PathError{Op: "open", Path: path, Err: err}
		}
		root = os.NewFile(uintptr(fd), path)
		return nil
	})
	return root, err
}

// Spot is one of a mount's inodes. Root finds it by its number, and anyone else by its path from the top.
type Spot struct {
	Inode uint64
	Path  string
}

// Refresh has the kernel fetch an inode's attributes, or look up a name in it if one is
// given. The process that serves the mount must never do this, nor the errands below.
func (m Mount) Refresh(s Spot, name string) error {
	return m.at(s, func(fd int) error {
		var stat unix.Statx_t
		err := unix.Statx(fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &stat)
		if err == nil && s.Path != "" && name == "" && stat.Ino != s.Inode {
			return unix.ESTALE
		}
		return err
	})
}

// Touch asks for a file's times to be set to the present.
func (m Mount) Touch(s Spot) error {
	return m.withCopy(s, func(fd int, _ *unix.Statx_t) error { return unix.UtimesNanoAt(fd, "", nil, unix.AT_EMPTY_PATH) })
}

// NotEmpty fails with ENODATA if the kernel's own copy of a file's size is zero.
func (m Mount) NotEmpty(s Spot) error {
	return m.withCopy(s, func(_ int, stat *unix.Statx_t) error {
		if stat.Size == 0 {
			return unix.ENODATA
		}
		return nil
	})
}

// withCopy is at, with the attributes that the kernel has already.
func (m Mount) withCopy(s Spot, use func(fd int, stat *unix.Statx_t) error) error {
	return m.at(s, func(fd int) error {
		var stat unix.Statx_t
		if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO|unix.STATX_SIZE, &stat); err != nil {
			return err
		} else if s.Path != "" && stat.Ino != s.Inode {
			return unix.ESTALE
		}
		return use(fd, &stat)
	})
}

// Rename moves a name from one directory to another.
func (m Mount) Rename(from, to Spot, name string) error {
	return m.at(from, func(fromFD int) error {
		return m.at(to, func(toFD int) error { return unix.Renameat(fromFD, name, toFD, name) })
	})
}

func (m Mount) at(s Spot, use func(fd int) error) error {
	fd := -1
	err := m.ns.enter(func() error {
		p, err := m.ns.pin(m.path)
		if err != nil {
			return err
		}
		defer p.close()
		switch {
		case p.device != m.device:
			err = unix.ENODEV
		case s.Path == "":
			fd, err = p.openByNumber(s.Inode)
		default:
			fd, err = unix.Openat2(p.fd, s.Path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS})
		}
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	return use(fd)
}

func (p pinned) openByNumber(inode uint64) (int, error) {
	// fuseHandle is the kernel's FILEID_INO64_GEN: the two halves of a node id, and a generation.
	const fuseHandle = 0x81
	handle, _ := binary.Append(nil, binary.NativeEndian, [3]uint32{uint32(inode >> 32), uint32(inode), 0}) // it is of fixed size
	root, err := unix.Openat(p.fd, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	defer func() { _ = unix.Close(root) }()
	return unix.OpenByHandleAt(root, unix.NewFileHandle(fuseHandle, handle), unix.O_PATH|unix.O_CLOEXEC)
}
