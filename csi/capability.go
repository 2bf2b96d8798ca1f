package csi

import (
	"cmp"
	"io/fs"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/steadfs/steadfs/csi/internal/mounts"
	"github.com/steadfs/steadfs/csi/internal/store"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// accessOf reads how a volume is to be used.
func accessOf(c *spec.VolumeCapability) (a mounts.Access, err error) {
	mount, mode := c.GetMount(), c.GetAccessMode().GetMode()
	if c.GetBlock() != nil {
		return a, errs.Invalid.Errorf("SteadFS has no block devices: use the volume mode Filesystem")
	}
	known := mode != spec.VolumeCapability_AccessMode_UNKNOWN && spec.VolumeCapability_AccessMode_Mode_name[int32(mode)] != ""
	if err := cmp.Or(need("a volume capability of the type mount", mount != nil), need("a known access mode", known)); err != nil {
		return a, err
	}
	if mount.FsType != "" && mount.FsType != "steadfs" {
		return a, errs.Invalid.Errorf("a volume cannot have the filesystem type %q: leave it out", mount.FsType)
	}
	if a.Options, err = mounts.ParseOptions(mount.MountFlags); err != nil {
		return a, err
	}
	switch mode {
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY, spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:
		a = a.ReadOnly()
	case spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER:
		a.Alone = true
	}
	if mount.VolumeMountGroup != "" {
		gid, err := strconv.ParseUint(mount.VolumeMountGroup, 10, 32)
		if err != nil || gid == math.MaxUint32 {
			return a, errs.Invalid.Errorf("%q is no group: give its number", mount.VolumeMountGroup)
		}
		a.Group = new(uint32(gid))
	}
	return a, nil
}

func checkCapabilities(all []*spec.VolumeCapability) error {
	for _, c := range all {
		if _, err := accessOf(c); err != nil {
			return err
		}
	}
	return nil
}

func rangeOf(r *spec.CapacityRange) (store.Range, error) {
	size := store.Range{Least: r.GetRequiredBytes(), Most: r.GetLimitBytes()}
	if min(size.Least, size.Most) < 0 || size.Most > 0 && size.Most < size.Least {
		return size, errs.Invalid.Errorf("no size is at least %d and at most %d bytes", size.Least, size.Most)
	}
	return size, nil
}

// ownParameters yields, in order, those that Kubernetes has not added itself.
func ownParameters(all map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return strings.HasPrefix(key, "csi.storage.k8s.io/") })
}

// specOf reads a StorageClass's parameters.
func specOf(parameters map[string]string) (store.Spec, error) {
	s := store.Spec{Mode: 0o777, Undo: -1}
	for _, key := range ownParameters(parameters) {
		var err error
		var valid bool
		var cure string
		switch value := parameters[key]; key {
		case "mode":
			var mode uint64
			mode, err = strconv.ParseUint(value, 8, 32)
			s.Mode, valid, cure = fs.FileMode(mode), mode <= 0o777, "give up to 0777, in octal"
		case "inodes":
			s.Inodes, err = strconv.ParseInt(value, 10, 64)
			valid, cure = s.Inodes >= 0, "give a number, or 0 for no limit"
		case "undo":
			s.Undo, err = time.ParseDuration(value)
			valid, cure = s.Undo >= 0 && s.Undo <= wire.MaxUndo, "give a time like 72h, of up to "+wire.MaxUndo.String()
		default:
			cure = "the parameters are mode, inodes and undo"
		}
		if err != nil || !valid {
			return s, errs.Invalid.Errorf("the parameter %q cannot be %q: %s", key, parameters[key], cure)
		}
	}
	return s, nil
}
