package store

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/internal/base/errs"
)

// Snapshot is a named snapshot of a volume, which it outlives. Its record is written
// first and removed last, and counts only while the cluster has the snapshot.
type Snapshot struct {
	Name   Name `json:"-"`
	Volume ID   `json:"volume"`
	// Size is what a volume that is made from it needs.
	Size  int64     `json:"size"`
	Taken time.Time `json:"-"`
}

type snapshotRecord struct {
	versioned
	Snapshot
}

// Snapshot finds one.
func (s *Store) Snapshot(ctx context.Context, name Name) (Snapshot, error) {
	return s.snapshotOf(ctx, name, ID{})
}

// snapshotOf finds only one of that volume, unless it is zero.
func (s *Store) snapshotOf(ctx context.Context, name Name, volume ID) (Snapshot, error) {
	r := snapshotRecord{Snapshot: Snapshot{Name: name}}
	err := s.read(ctx, s.path(snapshotsDir, string(name)), &r)
	if err == nil && cmp.Or(volume, r.Volume) == r.Volume {
		err = s.at(ctx, r.Volume, func(top string) error {
			all, err := s.fs.Snapshots(ctx, top)
			if i := slices.IndexFunc(all, func(one client.Snapshot) bool { return one.Name == string(name) }); i >= 0 {
				r.Taken = all[i].Taken
			}
			return err
		})
	}
	if err = unlessMissing(err); err == nil && r.Taken.IsZero() {
		err = errs.NotFound.Errorf("there is no snapshot %s", name)
	}
	return r.Snapshot, err
}

// Snapshots lists, as Volumes does, those of a volume or with a zero one of all.
func (s *Store) Snapshots(ctx context.Context, volume ID, from Name, limit int) ([]Snapshot, Name, error) {
	return page(ctx, s, snapshotsDir, from, limit, func(name Name) (Snapshot, error) { return s.snapshotOf(ctx, name, volume) })
}

// CreateSnapshot returns the snapshot of that name, and first takes it if there is none.
func (s *Store) CreateSnapshot(ctx context.Context, name Name, id ID) (Snapshot, error) {
	if found, err := s.Snapshot(ctx, name); err == nil && found.Volume != id {
		return found, errs.Exists.Errorf("the snapshot %s exists, and is of the volume %s: choose another name", name, found.Volume)
	} else if !missing(err) {
		return found, err
	}
	v, err := s.Volume(ctx, id)
	if err != nil {
		return Snapshot{}, err
	}
	made := Snapshot{Name: name, Volume: id, Size: v.size()}
	if err := s.write(ctx, s.path(snapshotsDir, string(name)), snapshotRecord{versioned{recordVersion}, made}); err != nil {
		return made, err
	}
	if made.Taken, err = s.take(ctx, id, string(name)); err != nil {
		// Kubernetes deletes no snapshot that it was refused.
		if _, failure := s.Snapshot(ctx, name); missing(failure) {
			_ = s.fs.RemoveAll(ctx, s.path(snapshotsDir, string(name))) // it counts for nothing
		}
	}
	return made, err
}

// take takes a snapshot of a volume that has not been deleted.
func (s *Store) take(ctx context.Context, id ID, name string) (time.Time, error) {
	v, err := s.Volume(ctx, id)
	if err != nil {
		return time.Time{}, err
	}
	taken, err := s.fs.CreateSnapshot(ctx, v.Path, name)
	if err != nil {
		return time.Time{}, err
	}
	// If the volume has been deleted meanwhile, the snapshot may show it half emptied.
	if _, err = s.Volume(ctx, id); missing(err) {
		err = cmp.Or(s.drop(ctx, id, name), err)
	}
	return taken.Taken, err
}

// drop deletes a snapshot if it is there.
func (s *Store) drop(ctx context.Context, id ID, name string) error {
	return unlessMissing(s.at(ctx, id, func(top string) error { return s.fs.DeleteSnapshot(ctx, top, name) }))
}

// DeleteSnapshot also ends a deleted volume whose last snapshot it is.
func (s *Store) DeleteSnapshot(ctx context.Context, name Name) error {
	var r snapshotRecord
	record := s.path(snapshotsDir, string(name))
	if err := s.read(ctx, record, &r); err != nil {
		return unlessMissing(err)
	}
	if err := s.drop(ctx, r.Volume, string(name)); err != nil {
		return err
	}
	if err := s.purge(ctx, r.Volume.String()); err != nil {
		return err
	}
	return s.fs.RemoveAll(ctx, record)
}
