package rig

import (
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/launch"
	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Helper is the process that starts the others for the run in dir, and clears
// them away when orders ends.
func Helper(dir string, orders io.Reader, notices io.Writer) error {
	return launch.Serve(orders, notices, func() error { return sweep(dir) })
}

// sweep stops the daemons that `steadfs up` detached, and unmounts all below dir.
func sweep(dir string) error {
	mounts := func() []*mountinfo.Info {
		all, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir)) // they could not have been made without /proc
		return all
	}
	err := sweepMachines(dir)
	for _, m := range mounts() {
		if m.FSType == "ext4" {
			_ = diskfault.Resume(m.Mountpoint) // one without power refuses, and is not stalled
		}
	}
	entries, _ := disk.OS{}.List(dir)
	for _, name := range entries {
		path := filepath.Join(dir, name)
		if kind := mountpoint.MountedType(path); kind != "" && kind != "tmpfs" {
			continue // looking inside could hang
		}
		if cluster, ok := local.Of(filepath.Join(path, local.ConfigFile)); ok {
			_, failure := cluster.Down()
			err = errors.Join(err, failure)
		}
	}
	for _, m := range slices.Backward(mounts()) {
		if mountpoint.IsSteadFS(m.FSType) {
			err = errors.Join(err, mountpoint.Detach(m.Mountpoint))
		} else {
			err = errors.Join(err, unix.Unmount(m.Mountpoint, unix.MNT_DETACH))
		}
	}
	return err
}
