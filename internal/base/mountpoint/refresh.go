package mountpoint

import (
	"encoding/binary"
	"strconv"

	"golang.org/x/sys/unix"
)

// Words describes the mount for Refresh in another process.
func (m Mount) Words() []string { return []string{m.path, strconv.FormatUint(m.device, 10), m.ns.name} }

// Refresh has the kernel fetch the attributes of one of a mount's inodes, or look up a
// name in it if one is given. Only root may, and never the process that serves the mount.
func Refresh(words []string, inode uint64, name string) error {
	// fuseHandle is the kernel's FILEID_INO64_GEN: the two halves of a node id, and a generation.
	const fuseHandle = 0x81
	handle, _ := binary.Append(nil, binary.NativeEndian, [3]uint32{uint32(inode >> 32), uint32(inode), 0}) // it is of fixed size
	ns, err := FindNamespace(words[2])
	if err != nil {
		return err
	}
	return ns.enter(func() error {
		p, err := ns.pin(words[0])
		if err != nil {
			return err
		}
		defer p.close()
		if strconv.FormatUint(p.device, 10) != words[1] {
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
