package webhdfs

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"path"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// What HDFS calls a snapshottable directory, or one with a quota, is a volume here.

// Hadoop's words for a limit that is to stay as it is, and for none.
const keepLimit, noLimit = math.MaxInt64, -1

func isVolume(a vfs.Attr) bool { return a.Top && a.Inode.Live() || a.Inode == vfs.Root }

// administer finds the directory of a call that takes an admin's certificate. The gateway
// lends its own to nobody who was vouched for by a lesser host's.
func (c *call) administer() (vfs.Attr, error) {
	switch {
	case c.bad != nil:
		return vfs.Attr{}, c.bad
	case !c.client.IsAdmin():
		return vfs.Attr{}, errs.Denied.Errorf("this gateway has a client's certificate: run one with an admin's or a node's")
	case c.lesserHost:
		return vfs.Attr{}, errs.Denied.Errorf("a client host vouches for the caller: use a user's certificate, or a token from an admin's")
	}
	a, err := c.tree.Stat(c.ctx, c.path)
	if err == nil && !tree.IsDir(a) {
		err = notDirectory.errorf("`%s': Is not a directory", c.path)
	}
	return a, err
}

// snapshottable is administer for a volume.
func (c *call) snapshottable() error {
	a, err := c.administer()
	if err == nil && !isVolume(a) {
		err = snapshotException.errorf("Directory is not a snapshottable directory: %s", c.path)
	}
	return err
}

// aboutSnapshot keeps a snapshot's absence from being taken for the directory's.
func (c *call) aboutSnapshot(err error) error {
	if errors.Is(err, errs.NotFound) || errors.Is(err, errs.Exists) {
		return snapshotException.errorf("%s: %v", c.path, err)
	}
	return err
}

func (c *call) allowSnapshot() error {
	a, err := c.administer()
	if err == nil && !isVolume(a) {
		_, err = c.tree.CreateVolume(c.ctx, c.path, tree.VolumeChange{})
	}
	return err
}

// disallowSnapshot leaves a volume alone, as its quota and its undo would go with it.
func (c *call) disallowSnapshot() error {
	a, err := c.administer()
	if err == nil && isVolume(a) {
		err = snapshotException.errorf("%s is a volume, and every volume can have snapshots: see 'steadfs volume remove'", c.path)
	}
	return err
}

func (c *call) snapshotPath(name string) string { return path.Join(c.path, wire.GalleryName, name) }

func (c *call) createSnapshot() error {
	if err := c.snapshottable(); err != nil {
		return err
	}
	name := cmp.Or(c.query.Get("snapshotname"), time.Now().Format("s20060102-150405.000"))
	if _, err := c.tree.CreateSnapshot(c.ctx, c.path, name); err != nil {
		return c.aboutSnapshot(err)
	}
	return c.answer(object{"Path": c.snapshotPath(name)})
}

func (c *call) deleteSnapshot() error {
	c.require("snapshotname")
	if err := c.snapshottable(); err != nil {
		return err
	}
	return c.aboutSnapshot(c.tree.DeleteSnapshot(c.ctx, c.path, c.query.Get("snapshotname")))
}

func (c *call) renameSnapshot() error {
	c.require("oldsnapshotname")
	c.require("snapshotname")
	if err := c.snapshottable(); err != nil {
		return err
	}
	return c.aboutSnapshot(c.tree.RenameSnapshot(c.ctx, c.path, c.query.Get("oldsnapshotname"), c.query.Get("snapshotname")))
}

var diffTypes = map[string]string{"modified": "MODIFY", "created": "CREATE", "removed": "DELETE", "renamed": "RENAME"}

func (c *call) getSnapshotDiff() error {
	// Both are Hadoop's names for the present, and for the directory itself.
	undotted := func(name string) string {
		if name == "." {
			return ""
		}
		return name
	}
	from, to := undotted(c.query.Get("oldsnapshotname")), undotted(c.query.Get("snapshotname"))
	if from == "" {
		c.reject("oldsnapshotname", "name the earlier snapshot")
	}
	if _, err := c.administer(); err != nil {
		return err
	}
	about, err := json.Marshal(object{"snapshotRoot": c.path, "fromSnapshot": from, "toSnapshot": to})
	if err != nil {
		return err
	}
	list := &stream{call: c, head: `{"SnapshotDiffReport":{"diffList":[`, tail: "]," + string(about[1:]) + "}\n"}
	err = c.tree.Diff(c.ctx, c.path, from, to, func(d tree.Difference) error {
		if d.Path == "" { // leaving it out would have a copy by this report miss a change
			return ioException.errorf("inode %d has changed, and has hard links whose names are not known: compare the snapshots' files instead", d.Inode)
		}
		entry := object{"type": diffTypes[d.Kind], "sourcePath": undotted(d.Path)}
		if d.NewPath != "" {
			entry["targetPath"] = undotted(d.NewPath)
		}
		return list.add(entry)
	})
	if err != nil {
		return c.aboutSnapshot(err)
	}
	return list.end()
}

func (c *call) getSnapshotList() error {
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	if !isVolume(a) {
		return snapshotException.errorf("Directory is not a snapshottable directory: %s", c.path)
	}
	snapshots, err := c.tree.Snapshots(c.ctx, c.path)
	if err != nil {
		return err
	}
	list := []object{}
	for i, s := range snapshots {
		status, err := c.statusAt(c.snapshotPath(s.Name))
		if errors.Is(err, errs.NotFound) { // it has just been deleted
			continue
		} else if err != nil {
			return err
		}
		status.ModificationTime = s.Taken.UnixMilli()
		// Hadoop's ids have 32 bits, which a txid outgrows.
		list = append(list, object{"dirStatus": status, "fullPath": c.snapshotPath(s.Name), "snapshotID": i, "deletionStatus": "ACTIVE"})
	}
	return c.answer(object{"SnapshotList": list})
}

func (c *call) statusAt(where string) (fileStatus, error) {
	a, err := c.tree.Stat(c.ctx, where)
	if err != nil {
		return fileStatus{}, err
	}
	return c.status(strings.TrimPrefix(path.Base(where), "/"), a)
}

// getSnapshottableDirectoryList leaves out the volumes that the user cannot reach.
func (c *call) getSnapshottableDirectoryList() error {
	volumes, err := c.tree.Volumes(c.ctx)
	if err != nil {
		return err
	}
	list := &stream{call: c, head: `{"SnapshottableDirectoryList":[`, tail: "]}\n"}
	for _, v := range volumes {
		status, err := c.statusAt(v.Path)
		if err == nil {
			err = list.add(object{"dirStatus": status, "parentFullPath": path.Dir(v.Path), "snapshotNumber": v.Snapshots, "snapshotQuota": wire.MaxSnapshots})
		}
		if err != nil && !errors.Is(err, errs.Denied) && !errors.Is(err, errs.NotFound) {
			return err
		}
	}
	return list.end()
}

// limit reads a quota, and returns nil for one that is to stay.
func (c *call) limit(name string) *int64 {
	switch n := c.number(name, noLimit, keepLimit); n {
	case keepLimit:
		return nil
	case 0:
		c.reject(name, "give a limit above 0, or -1 for none")
		return nil
	default:
		return new(max(n, 0))
	}
}

func (c *call) setQuota() error {
	change := tree.VolumeChange{InodeLimit: c.limit("namespacequota"), Quota: c.limit("storagespacequota")}
	limits := func(n *int64) bool { return n != nil && *n > 0 }
	a, err := c.administer()
	switch {
	case err != nil:
	case isVolume(a):
		_, err = c.tree.SetVolume(c.ctx, c.path, change)
	case limits(change.InodeLimit) || limits(change.Quota):
		_, err = c.tree.CreateVolume(c.ctx, c.path, change)
	}
	return err
}

// addQuota puts a directory's limits in a summary. Under a quota, space is counted as that counts it.
func (c *call) addQuota(a vfs.Attr, summary object) (v tree.Volume, err error) {
	if isVolume(a) {
		if v, err = c.tree.Volume(c.ctx, c.path); errors.Is(err, errs.Unsupported) { // the cluster has no volumes yet
			err = nil
		}
	}
	summary["quota"], summary["spaceQuota"], summary["typeQuota"] = cmp.Or(v.InodeLimit, noLimit), cmp.Or(v.Quota, noLimit), object{}
	if v.Quota > 0 {
		summary["spaceConsumed"] = v.Bytes
	}
	return v, err
}

// getQuotaUsage needs no walk where there is a limit.
func (c *call) getQuotaUsage() error {
	a, err := c.tree.Stat(c.ctx, c.path)
	if err != nil {
		return err
	}
	usage := object{}
	v, err := c.addQuota(a, usage)
	if usage["fileAndDirectoryCount"], usage["spaceConsumed"] = v.Inodes, v.Bytes; err == nil && v.Quota == 0 && v.InodeLimit == 0 {
		var sum contents
		sum, err = c.addUp(a)
		usage["fileAndDirectoryCount"], usage["spaceConsumed"] = sum.files+sum.directories, sum.consumed
	}
	if err != nil {
		return err
	}
	return c.answer(object{"QuotaUsage": usage})
}
