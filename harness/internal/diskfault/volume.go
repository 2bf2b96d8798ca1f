// Package diskfault breaks the disks under real processes.
//
// A Volume is an ext4 image on a loop device, which takes root. Killing a
// process loses nothing that it wrote, so only cutting a Volume's power can
// reveal a missing fsync.
package diskfault

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/disk"
)

// From linux/fs.h and linux/ext4.h.
const (
	ioctlFreeze   = 0xc0045877
	ioctlThaw     = 0xc0045878
	ioctlShutdown = 0x8004587d
	noLogFlush    = 2
)

// Volume is one node's disk.
type Volume struct {
	// Path is its mount point; its image lies beside it.
	Path string
	// Run executes a command and fails if that does.
	Run func(args ...string) error
}

// Available says why volumes cannot be had here, if they cannot.
func Available() error {
	if os.Geteuid() != 0 {
		return errors.New("it needs root, to mount disk images: run it with sudo")
	}
	if _, err := os.Stat("/dev/loop-control"); err != nil {
		return errors.New("it needs loop devices: run 'modprobe loop', or use a privileged container")
	}
	if _, err := exec.LookPath("mkfs.ext4"); err != nil {
		return errors.New("it needs mkfs.ext4: install the e2fsprogs package")
	}
	return nil
}

func (v *Volume) image() string   { return v.Path + ".img" }
func (v *Volume) ballast() string { return filepath.Join(v.Path, "ballast") }

// Create makes and mounts an empty volume. Its image is sparse.
func (v *Volume) Create(size int64) error {
	if err := os.MkdirAll(v.Path, 0o700); err != nil {
		return err
	}
	if err := v.Run("mkfs.ext4", "-qF", "-m0", "-b4096", "-Jsize=16", "-Elazy_journal_init=1", v.image(), fmt.Sprintf("%dk", size>>10)); err != nil {
		return err
	}
	return v.mount()
}

// Without noauto_da_alloc, ext4 would cover for a missing sync before a rename.
func (v *Volume) mount() error {
	return v.Run("mount", "-t", "ext4", "-o", "loop,noinit_itable,noauto_da_alloc", v.image(), v.Path)
}

// CutPower drops all that is not synced. The volume fails until RestorePower.
func (v *Volume) CutPower() error { return ioctl(v.Path, ioctlShutdown, noLogFlush) }

// RestorePower mounts the volume again. No process may be using it.
func (v *Volume) RestorePower() error {
	if err := unix.Unmount(v.Path, 0); err != nil {
		return &os.PathError{Op: "unmount", Path: v.Path, Err: err}
	}
	return v.mount()
}

// Stall makes every write wait, unkillably, until Resume.
func (v *Volume) Stall() error { return ioctl(v.Path, ioctlFreeze, 0) }

// Resume ends the stall of the volume at path, if it has one.
func Resume(path string) error {
	if err := ioctl(path, ioctlThaw, 0); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

// Fill takes all the free space, until Free.
func (v *Volume) Fill() error {
	f, err := os.OpenFile(v.ballast(), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for size, step := int64(0), int64(256<<20); step >= 4096; {
		switch err := unix.Fallocate(int(f.Fd()), 0, size, step); {
		case err == nil:
			size += step
		case errors.Is(err, unix.ENOSPC):
			step /= 16
		case !errors.Is(err, unix.EINTR):
			return &os.PathError{Op: "fallocate", Path: f.Name(), Err: err}
		}
	}
	return nil
}

// Free gives back what Fill took, so that no power cut undoes it.
func (v *Volume) Free() error {
	if err := os.Remove(v.ballast()); errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return disk.OS{}.SyncDir(v.Path)
}

func ioctl(path string, request uint, value int) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	if err := unix.IoctlSetPointerInt(int(dir.Fd()), request, value); err != nil {
		return &os.PathError{Op: fmt.Sprintf("ioctl %#x", request), Path: path, Err: err}
	}
	return nil
}
