package store

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Delete removes a volume's files. The volume itself stays, out of sight, while it has named snapshots.
func (s *Store) Delete(ctx context.Context, id ID) error {
	var r volumeRecord
	if err := s.read(ctx, s.path(volumesDir, string(id.Name), recordFile), &r); unlessMissing(err) != nil {
		return err
	}
	if r.ID != id {
		return s.purge(ctx, id.String())
	}
	if err := cmp.Or(s.checkOwn(ctx, id), s.prepare(ctx)); err != nil {
		return err
	}
	return s.discard(ctx, volumesDir, string(id.Name), id.String())
}

// checkOwn fails if deleting a volume would empty one that an administrator has made.
func (s *Store) checkOwn(ctx context.Context, id ID) error {
	v, err := s.named(ctx, id.Name)
	if err != nil {
		return unlessMissing(err)
	}
	own, err := s.fs.Volume(ctx, v.Path) // its path has no links in it
	if err != nil {
		return unlessMissing(err)
	}
	all, err := s.fs.Volumes(ctx)
	for _, other := range all {
		if strings.HasPrefix(other.Path, own.Path+"/") {
			return errs.InUse.Errorf("the volume has another in it, %q: save its files, and run 'steadfs volume remove' on it", other.Path)
		}
	}
	return err
}

// Kept lists the paths of the deleted volumes that are still there.
func (s *Store) Kept(ctx context.Context) (paths []string, err error) {
	deleted, err := s.list(ctx, deletedDir)
	for _, e := range deleted {
		paths = append(paths, s.path(deletedDir, e.Name(), dataDir))
	}
	return paths, err
}

// discard moves a directory among the deleted, under a new name, and purges it.
func (s *Store) discard(ctx context.Context, dir, name, as string) error {
	if err := s.fs.RenameNoReplace(ctx, s.path(dir, name), s.path(deletedDir, as)); unlessMissing(err) != nil {
		return err
	}
	return s.purge(ctx, as)
}

func (s *Store) discardAttempts(ctx context.Context, chosen func(fs.DirEntry) bool) error {
	attempts, err := s.list(ctx, makingDir)
	for _, e := range attempts {
		if chosen(e) {
			err = errors.Join(err, s.discard(ctx, makingDir, e.Name(), e.Name()))
		}
	}
	return err
}

// purge removes what it can of one of the deleted, from whatever state it was left in.
func (s *Store) purge(ctx context.Context, name string) error {
	release, err := s.purging.Take(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	var r volumeRecord
	if err = s.read(ctx, s.path(deletedDir, name, recordFile), &r); err == nil && r.Passing != "" {
		err = s.drop(ctx, r.Clone, r.Passing)
	}
	if unlessMissing(err) != nil {
		return err
	}
	for _, readOnly := range []bool{false, true} {
		if err := s.fs.RemoveAll(ctx, s.passPath(r.ID.Volume, readOnly)); err != nil {
			return err
		}
	}
	if kept, err := s.dissolve(ctx, name); kept || unlessMissing(err) != nil {
		return err
	}
	return s.fs.RemoveAll(ctx, s.path(deletedDir, name))
}

// dissolve empties a deleted volume, and makes it a plain directory unless snapshots keep it.
func (s *Store) dissolve(ctx context.Context, name string) (kept bool, err error) {
	top := s.path(deletedDir, name, dataDir)
	v, err := s.fs.Volume(ctx, top)
	if err != nil {
		return false, err
	}
	if outer, err := s.fs.Volume(ctx, s.path(deletedDir, name)); err != nil || outer.ID == v.ID {
		return false, err
	}
	if v.Undo != 0 || v.Hourly+v.Daily+v.Weekly != 0 {
		none := new(uint32)
		if _, err := s.fs.SetVolume(ctx, top, client.VolumeChange{Undo: new(time.Duration), Hourly: none, Daily: none, Weekly: none}); err != nil {
			return false, err
		}
	}
	// It removes all but the top.
	if err := s.fs.RemoveAll(ctx, top); !errors.Is(err, syscall.EBUSY) {
		return false, err
	}
	if err = s.fs.RemoveVolume(ctx, top); errors.Is(err, syscall.EBUSY) {
		return true, nil
	}
	return false, err
}

// Sweep clears away what calls that were never made again have left. An attempt from before
// the given time is taken to have been given up.
func (s *Store) Sweep(ctx context.Context, before time.Time) error {
	old := func(e fs.DirEntry) bool {
		info, err := e.Info()
		return err == nil && info.ModTime().Before(before)
	}
	failure := s.discardAttempts(ctx, old)
	deleted, err := s.list(ctx, deletedDir)
	for _, e := range deleted {
		err = errors.Join(err, s.purge(ctx, e.Name()))
	}
	return errors.Join(failure, err)
}
