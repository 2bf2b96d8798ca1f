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

// Refresh has the kernel fetch the attributes of one of the mount's inodes, or look up a
// name in it if one is given. Only root may, and never the process that serves the mount.
func (m Mount) Refresh(inode uint64, name string) error {
	// fuseHandle is the kernel's FILEID_INO64_GEN: the two halves of a node id, and a generation.
	const fuseHandle = 0x81
	handle, _ := binary.Append(nil, binary.NativeEndian, [3]uint32{uint32(inode >> 32), uint32(inode), 0}) // it is of fixed size
	return m.ns.enter(func() error {
		p, err := m.ns.pin(m.path)
		if err != nil {
			return err
		}
		defer p.close()
		if p.device != m.device {
			return unix.ENODEV
		}
		root, err := unix.Openat(p.fd, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(root) }()
		fd, err := unix.OpenByHandleAt(root, unix.NewFileHandle(fuseHandle, handle), unix.O_PATH|unix.O_CLOEXEC)
		if err != nil {
			return err
		}
		defer func() { _ = unix.Close(fd) }()
		return unix.Statx(fd, name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, new(unix.Statx_t))
	})
}
