package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
)

// ErrEnded is for a mount whose holder and server have both died.
var ErrEnded = errs.Unavailable.Errorf("the volume's mount has ended: delete the pods that use it, and their successors get a new one")

// canonical is the kernel's name for a path, which need not exist. It enters no mount that is there.
func canonical(path string) string {
	if resolved, err := mountpoint.Resolve(path); err == nil {
		return resolved
	}
	if parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Clean(path))); err == nil {
		return filepath.Join(parent, filepath.Base(path))
	}
	return filepath.Clean(path)
}

// device tells filesystems apart. Zero is none.
type device uint64

// mounted has the SteadFS mount that is on top at each path.
func mounted() (map[string]device, error) {
	all, err := mountinfo.GetMounts(nil)
	devices := map[string]device{}
	for _, m := range all {
		if delete(devices, m.Mountpoint); mountpoint.IsSteadFS(m.FSType) {
			devices[m.Mountpoint] = device(unix.Mkdev(uint32(m.Major), uint32(m.Minor)))
		}
	}
	return devices, err
}

// unmount detaches a mount that something holds open, as a probe does in an outage. Unstage
// waits for its end.
func unmount(path string) error {
	for mountpoint.IsSteadFS(mountpoint.MountedType(path)) {
		err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW)
		if errors.Is(err, unix.EBUSY) {
			err = unix.Unmount(path, unix.UMOUNT_NOFOLLOW|unix.MNT_DETACH)
		}
		if err != nil {
			return &os.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
	return nil
}

// bind sets the flags before the mount appears. A remount would not reach the copies of it
// that the host and the pod get.
func bind(from, to string, options []string) error {
	var attr unix.MountAttr
	for flag, set := range map[uint64]bool{
		unix.MOUNT_ATTR_RDONLY:      readOnly(options),
		unix.MOUNT_ATTR_NOEXEC:      isSet(options, "noexec", "exec"),
		unix.MOUNT_ATTR_NOSUID:      isSet(options, "nosuid", "suid", "allow_suid"),
		unix.MOUNT_ATTR_NODEV:       isSet(options, "nodev", "dev", "allow_dev"),
		unix.MOUNT_ATTR_NOSYMFOLLOW: isSet(options, "nosymfollow", "symfollow"),
	} {
		if set {
			attr.Attr_set |= flag
		}
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, from, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return &os.PathError{Op: "open_tree", Path: from, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	// Were the mount to have gone meanwhile, the pod would write to the node's own disk.
	var copied, parent unix.Statx_t
	if err := errors.Join(unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &copied),
		unix.Statx(unix.AT_FDCWD, filepath.Dir(from), unix.AT_STATX_DONT_SYNC, 0, &parent)); err != nil {
		return err
	} else if copied.Dev_major == parent.Dev_major && copied.Dev_minor == parent.Dev_minor {
		return errs.Unavailable.Errorf("%s has just been unmounted: try again", from)
	}
	if attr.Attr_set != 0 {
		if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, &attr); err != nil {
			return fmt.Errorf("cannot restrict the mount at %s (%w): that needs Linux 5.14", to, err)
		}
	}
	if err := unix.MoveMount(fd, "", unix.AT_FDCWD, to, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return &os.PathError{Op: "move_mount", Path: to, Err: err}
	}
	return nil
}

// Amount is of bytes or of inodes.
type Amount struct{ Total, Free int64 }

// Usage is a volume's, as df shows it.
type Usage struct{ Bytes, Inodes Amount }

// Probe asks a volume's mount, if it is at path: its staging path, a target, or "" for the first.
// It fails with errs.NotFound if it is not, with ErrEnded, or after so long.
func (t *Table) Probe(ctx context.Context, handle, path string, patience time.Duration) (Usage, error) {
	r, err := t.load(handle)
	if err != nil {
		return Usage{}, err
	} else if r == nil {
		return Usage{}, errs.NotFound.Errorf("the volume %q is not mounted on this node", handle)
	}
	if path == "" {
		path = r.Staging
	}
	path = canonical(path)
	devices, err := mounted()
	switch _, target := r.Targets[path]; {
	case err != nil:
		return Usage{}, err
	case devices[path] == 0 || !target && path != r.Staging:
		return Usage{}, errs.NotFound.Errorf("the volume %q is not mounted at %q", handle, path)
	case devices[path] != devices[r.Staging]:
		return Usage{}, ErrEnded
	}
	// A question to a mount that waits for its cluster keeps a thread, so each has at most one.
	answer := t.probes.DoChan(fmt.Sprint(devices[path]), func() (any, error) {
		var s unix.Statfs_t
		err := unix.Statfs(r.Staging, &s)
		return Usage{Amount{int64(s.Blocks) * s.Frsize, int64(s.Bavail) * s.Frsize}, Amount{int64(s.Files), int64(s.Ffree)}}, err
	})
	select {
	case a := <-answer:
		if errors.Is(a.Err, unix.ENOTCONN) || errors.Is(a.Err, unix.ECONNABORTED) {
			return Usage{}, ErrEnded
		}
		return a.Val.(Usage), a.Err
	case <-time.After(patience):
		return Usage{}, errs.Unavailable.Errorf("the volume's mount does not answer: see 'steadfs status', and %s on the node", t.path(handle, logFile))
	case <-ctx.Done():
		return Usage{}, ctx.Err()
	}
}
