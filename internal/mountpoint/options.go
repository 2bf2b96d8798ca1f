package mountpoint

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// kernelOptions are the options of mount(8) that the kernel enforces.
var kernelOptions = map[string]struct{ set, clear uintptr }{
	"ro": {set: unix.MS_RDONLY}, "rw": {clear: unix.MS_RDONLY},
	"nosuid": {set: unix.MS_NOSUID}, "suid": {clear: unix.MS_NOSUID},
	"nodev": {set: unix.MS_NODEV}, "dev": {clear: unix.MS_NODEV},
	"noexec": {set: unix.MS_NOEXEC}, "exec": {clear: unix.MS_NOEXEC},
	"sync": {set: unix.MS_SYNCHRONOUS}, "async": {clear: unix.MS_SYNCHRONOUS},
	"noatime": {set: unix.MS_NOATIME}, "atime": {clear: unix.MS_NOATIME},
}

// IsKernelOption reports whether Flags knows option.
func IsKernelOption(option string) bool {
	_, known := kernelOptions[option]
	return known
}

// Flags turns options into the flags of mount(2), which are never zero. The last
// option wins, and as for any FUSE mount, nosuid and nodev come first.
func Flags(options []string) (uintptr, error) {
	flags := uintptr(unix.MS_SILENT | unix.MS_NOSUID | unix.MS_NODEV)
	for _, name := range options {
		option, known := kernelOptions[name]
		if !known {
			return 0, fmt.Errorf("unknown mount option %q: use ro, noexec, sync, suid, dev or their opposites", name)
		}
		flags = flags&^option.clear | option.set
	}
	return flags, nil
}

// Remount gives the SteadFS mount at path other kernel options.
func Remount(path string, options []string) error {
	flags, err := Flags(options)
	if err != nil {
		return err
	}
	if MountedType(path) != FSType {
		return fmt.Errorf("no SteadFS is mounted at %s: leave out remount", path)
	}
	if err := unix.Mount("", path, "", flags|unix.MS_REMOUNT, ""); err != nil {
		return fmt.Errorf("cannot remount %s (%w): do it as root, with no file on it open for writing", path, err)
	}
	return nil
}
