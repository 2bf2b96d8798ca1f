package client

import (
	"context"
	"errors"
	"io/fs"
	"syscall"

	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// The values of the calls about volumes and snapshots.
type (
	// Volume is a directory with its own usage, limits and snapshots. The root is one.
	Volume = tree.Volume
	// Usage is what a volume, or one user in it, has and may have.
	Usage = tree.Usage
	// UserUsage is one user's part of a volume.
	UserUsage = tree.UserUsage
	// VolumeChange sets the fields that are not nil. A limit of zero is none.
	VolumeChange = tree.VolumeChange
	// Snapshot is a volume as it was at one instant. Read it at DIR/.snapshot/NAME.
	Snapshot = tree.Snapshot
	// Difference is one change. A directory that was created or removed stands for all that is in it.
	Difference = tree.Difference
	// RestoreOptions adjusts a restore. The zero value brings back only what is missing.
	RestoreOptions = tree.RestoreOptions
	// Restored says what a restore did.
	Restored = tree.Restored
	// Version is what a path led to in an undo snapshot.
	Version = tree.Version
	// UndoOptions adjusts [Client.Undo].
	UndoOptions = tree.UndoOptions
	// Undone says what [Client.Undo] did.
	Undone = tree.Undone
)

// explained is an errno with the words that say what to do about it.
type explained struct {
	syscall.Errno
	text string
}

func (e explained) Error() string { return e.text }
func (e explained) Unwrap() error { return e.Errno }

// manage makes a call about a volume. An admin's certificate stands in for root.
func manage[T any](ctx context.Context, c *Client, op, name string, call func(tree.Tree) (T, error)) (result T, err error) {
	t := c.tree
	if t.Client.IsAdmin() {
		t.User = tree.User{}
	}
	var cause error
	err = c.try(ctx, func() error {
		result, cause = call(t)
		return cause
	})
	if number, exact := err.(syscall.Errno); exact { //nolint:errorlint // only a bare one lacks its words
		err = explained{number, cause.Error()}
	}
	if err != nil {
		err = &fs.PathError{Op: op, Path: name, Err: err}
	}
	return result, err
}

func order(ctx context.Context, c *Client, op, name string, call func(tree.Tree) error) error {
	_, err := manage(ctx, c, op, name, func(t tree.Tree) (struct{}, error) { return struct{}{}, call(t) })
	return err
}

// Volume describes the volume that a name is in.
func (c *Client) Volume(ctx context.Context, name string) (Volume, error) {
	return manage(ctx, c, "volume", name, func(t tree.Tree) (Volume, error) { return t.Volume(ctx, name) })
}

// Volumes lists all the volumes, oldest first.
func (c *Client) Volumes(ctx context.Context) ([]Volume, error) {
	return manage(ctx, c, "volumes", "/", func(t tree.Tree) ([]Volume, error) { return t.Volumes(ctx) })
}

// Users lists, by uid, who has files or limits in the volume that a name is in.
func (c *Client) Users(ctx context.Context, name string) ([]UserUsage, error) {
	return manage(ctx, c, "users", name, func(t tree.Tree) ([]UserUsage, error) { return t.Users(ctx, name) })
}

// CreateVolume makes a directory a volume, with all that is in it, and first makes the directory
// if it is missing. It fails with EXDEV if a file there also has a name outside. Like every call
// below but Snapshots, it takes an admin's certificate.
func (c *Client) CreateVolume(ctx context.Context, name string, change VolumeChange) (Volume, error) {
	return manage(ctx, c, "create volume", name, func(t tree.Tree) (Volume, error) {
		v, err := t.CreateVolume(ctx, name, change)
		if !errors.Is(err, errs.NotFound) || !t.Client.IsAdmin() {
			return v, err
		}
		if err := c.tree.Mkdir(ctx, name, 0o777); err != nil {
			return v, err
		}
		if v, err = t.CreateVolume(ctx, name, change); errors.Is(err, errs.Invalid) || errors.Is(err, errs.TooBig) || errors.Is(err, errs.Unsupported) {
			_ = c.tree.Remove(ctx, name) // the refusal is what matters
		}
		return v, err
	})
}

// SetVolume changes a volume's limits and schedules.
func (c *Client) SetVolume(ctx context.Context, name string, change VolumeChange) (Volume, error) {
	return manage(ctx, c, "set volume", name, func(t tree.Tree) (Volume, error) { return t.SetVolume(ctx, name, change) })
}

// RemoveVolume makes a volume a plain directory again. Its files stay, and its undo snapshots
// go. It fails with EBUSY while it has named snapshots.
func (c *Client) RemoveVolume(ctx context.Context, name string) error {
	return order(ctx, c, "remove volume", name, func(t tree.Tree) error { return t.RemoveVolume(ctx, name) })
}

// CreateSnapshot takes a snapshot of a volume. It has all that was closed or synced before, by any client.
func (c *Client) CreateSnapshot(ctx context.Context, volume, snapshot string) (Snapshot, error) {
	return manage(ctx, c, "snapshot", volume, func(t tree.Tree) (Snapshot, error) { return t.CreateSnapshot(ctx, volume, snapshot) })
}

// DeleteSnapshot deletes a snapshot. Its space returns in the background.
func (c *Client) DeleteSnapshot(ctx context.Context, volume, snapshot string) error {
	return order(ctx, c, "delete snapshot", volume, func(t tree.Tree) error { return t.DeleteSnapshot(ctx, volume, snapshot) })
}

// RenameSnapshot gives a snapshot another name. No schedule deletes it after that.
func (c *Client) RenameSnapshot(ctx context.Context, volume, snapshot, newName string) error {
	return order(ctx, c, "rename snapshot", volume, func(t tree.Tree) error { return t.RenameSnapshot(ctx, volume, snapshot, newName) })
}

// Snapshots lists, oldest first, the named snapshots of the volume that a name is in.
func (c *Client) Snapshots(ctx context.Context, name string) ([]Snapshot, error) {
	return manage(ctx, c, "snapshots", name, func(t tree.Tree) ([]Snapshot, error) { return t.Snapshots(ctx, name) })
}

// Diff visits what changed at or below a name between two snapshots, or, if to is empty, since one.
func (c *Client) Diff(ctx context.Context, name, from, to string, visit func(Difference) error) error {
	return order(ctx, c, "diff", name, func(t tree.Tree) error { return t.Diff(ctx, name, from, to, visit) })
}

// Restore brings back what a name led to in a snapshot, sharing its bytes. Each file appears
// whole or not at all, so a restore that was cut short can be run again.
func (c *Client) Restore(ctx context.Context, name, snapshot string, options RestoreOptions) (Restored, error) {
	return manage(ctx, c, "restore", name, func(t tree.Tree) (Restored, error) { return t.Restore(ctx, name, snapshot, options) })
}

// Versions lists, newest first, what a name led to in the undo snapshots.
func (c *Client) Versions(ctx context.Context, name string) ([]Version, error) {
	return manage(ctx, c, "undo", name, func(t tree.Tree) ([]Version, error) { return t.Versions(ctx, name) })
}

// Undo brings back a name that has been removed, or what was last removed from a directory.
func (c *Client) Undo(ctx context.Context, name string, options UndoOptions) (Undone, error) {
	return manage(ctx, c, "undo", name, func(t tree.Tree) (Undone, error) { return t.Undo(ctx, name, options) })
}
