package tree

import (
	"context"
	"time"

	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

// Usage is what a volume, or one user in it, has and may have.
type Usage struct {
	// Bytes is those of files, less their holes.
	Bytes, Inodes int64
	// Zero means no limit.
	Quota, InodeLimit int64
}

func usageOf(u *wire.Usage) Usage {
	return Usage{u.GetBytes(), u.GetInodes(), u.GetQuota(), u.GetInodeLimit()}
}

// Volume is a directory with its own usage, limits and snapshots.
type Volume struct {
	// ID is never reused. The root's is zero.
	ID   uint64
	Path string
	Usage
	// Undo is how far back its undo snapshots reach.
	Undo time.Duration
	// Hourly, Daily and Weekly are how many scheduled snapshots it keeps.
	Hourly, Daily, Weekly    int
	Snapshots, UndoSnapshots int
	// SnapshotBytes is what files no longer have and named snapshots keep; UndoBytes what only undo does.
	SnapshotBytes, UndoBytes int64
	// Counting means that its usage is still being added up.
	Counting bool
}

func volumeOf(v *wire.VolumeInfo) Volume {
	s := v.GetSchedule()
	return Volume{
		v.GetId(), string(v.GetPath()), usageOf(v.GetUsage()), time.Duration(v.GetUndoSeconds()) * time.Second,
		int(s.GetHourly()), int(s.GetDaily()), int(s.GetWeekly()), int(v.GetSnapshots()), int(v.GetUndoSnapshots()),
		v.GetSnapshotBytes(), v.GetUndoBytes(), v.GetCounting(),
	}
}

// VolumeChange sets the fields that are not nil. A limit of zero is none.
type VolumeChange struct {
	Quota, InodeLimit *int64
	// User makes the two limits those of this uid within the volume.
	User *uint32
	// An Undo of zero also deletes the undo snapshots.
	Undo                  *time.Duration
	Hourly, Daily, Weekly *uint32
}

func (c VolumeChange) wire() *wire.VolumeChange {
	w := &wire.VolumeChange{Hourly: c.Hourly, Daily: c.Daily, Weekly: c.Weekly}
	if c.User == nil {
		w.Quota, w.InodeLimit = c.Quota, c.InodeLimit
	} else {
		w.User = &wire.UserLimits{Uid: *c.User, Quota: c.Quota, InodeLimit: c.InodeLimit}
	}
	if c.Undo != nil {
		seconds := int64(*c.Undo / time.Second)
		if *c.Undo%time.Second != 0 { // so that nothing but zero turns it off
			seconds += max(min(int64(*c.Undo), 1), -1)
		}
		w.UndoSeconds = &seconds
	}
	return w
}

// UserUsage is one user's part of a volume.
type UserUsage struct {
	UID uint32
	Usage
}

// operator fails unless the user is root, or owns the root directory or one of these.
func (t Tree) operator(ctx context.Context, others ...vfs.Attr) error {
	root, err := t.Client.GetAttr(ctx, vfs.Root)
	if err != nil {
		return err
	}
	for _, a := range append(others, root) {
		if t.User.Owns(a.File()) {
			return nil
		}
	}
	return errs.NotPermitted.Errorf("only an administrator may do that")
}

// Volume describes the volume that a path is in.
func (t Tree) Volume(ctx context.Context, path string) (v Volume, err error) {
	err = t.with(ctx, path, func(a vfs.Attr) error {
		info, err := vfs.Ask(ctx, t.Client, wire.GetVolume, &wire.InodeRequest{Inode: uint64(a.Inode)})
		v = volumeOf(info)
		return err
	})
	return v, err
}

// Volumes lists them all, oldest first.
func (t Tree) Volumes(ctx context.Context) (all []Volume, err error) {
	for request := new(wire.VolumesRequest); ; {
		page, err := vfs.Ask(ctx, t.Client, wire.ListVolumes, request)
		for _, v := range page.GetVolumes() {
			all = append(all, volumeOf(v))
		}
		if request.From = page.GetNext(); request.From == 0 {
			return all, err
		}
	}
}

// Users lists, by uid, who has files or limits in the volume that a path is in.
func (t Tree) Users(ctx context.Context, path string) (all []UserUsage, err error) {
	a, err := t.Stat(ctx, path)
	for request := (&wire.UsersRequest{Inode: uint64(a.Inode)}); err == nil; {
		var page *wire.UsersReply
		page, err = vfs.Ask(ctx, t.Client, wire.ListUsers, request)
		for _, u := range page.GetUsers() {
			all = append(all, UserUsage{u.Uid, usageOf(u.Usage)})
		}
		if request.From = page.GetNext(); request.From == 0 {
			break
		}
	}
	return all, err
}

func administer[Reply any](ctx context.Context, t Tree, op wire.Op[wire.VolumeRequest, Reply], path string, change VolumeChange) (reply *Reply, err error) {
	err = t.with(ctx, path, func(a vfs.Attr) (err error) {
		if err = t.operator(ctx); err == nil {
			reply, err = vfs.Administer(ctx, t.Client, op, &wire.VolumeRequest{Inode: uint64(a.Inode), Change: change.wire()})
		}
		return err
	})
	return reply, err
}

// CreateVolume makes a directory a volume, with all that is in it.
func (t Tree) CreateVolume(ctx context.Context, path string, change VolumeChange) (Volume, error) {
	info, err := administer(ctx, t, wire.CreateVolume, path, change)
	return volumeOf(info), err
}

// SetVolume changes a volume's limits and schedules.
func (t Tree) SetVolume(ctx context.Context, path string, change VolumeChange) (Volume, error) {
	info, err := administer(ctx, t, wire.SetVolume, path, change)
	return volumeOf(info), err
}

// RemoveVolume makes a volume a plain directory, with all that is in it.
func (t Tree) RemoveVolume(ctx context.Context, path string) error {
	_, err := administer(ctx, t, wire.RemoveVolume, path, VolumeChange{})
	return err
}
