package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// defaultSize is for a request that names none.
const defaultSize = 1 << 30

// Spec is what a volume is made from and with. Two requests for one name must agree in it.
type Spec struct {
	// At most one of these is set.
	Snapshot Name `json:"snapshot,omitempty"`
	Clone    ID   `json:"clone,omitzero"`
	// Mode is that of an empty volume's top. A copy has its source's.
	Mode   fs.FileMode `json:"mode"`
	Inodes int64       `json:"inodes,omitempty"`
	// Undo is negative for the cluster's default.
	Undo time.Duration `json:"undo"`
}

// Range bounds a size. Zero is no bound.
type Range struct{ Least, Most int64 }

// has takes a volume with no quota to be large enough for anything.
func (r Range) has(quota int64) bool {
	return quota == 0 || quota >= r.Least && (r.Most == 0 || quota <= r.Most)
}

// Volume is one that is ready.
type Volume struct {
	ID ID
	Spec
	// Path is that of its top.
	Path string
	client.Usage
}

// size is what a copy of it needs.
func (v Volume) size() int64 { return max(v.Quota, v.Bytes) }

type volumeRecord struct {
	versioned
	ID ID `json:"id"`
	Spec
	// Passing is the snapshot of Clone from which it is filled.
	Passing string `json:"passing,omitempty"`
}

func noVolume(id any) error { return errs.NotFound.Errorf("there is no volume %s", id) }

func (s *Store) named(ctx context.Context, name Name) (Volume, error) {
	var r volumeRecord
	if err := s.read(ctx, s.path(volumesDir, string(name), recordFile), &r); err != nil {
		return Volume{}, err
	}
	top := s.path(volumesDir, string(name), dataDir)
	v, err := s.fs.Volume(ctx, top)
	if err == nil && ids.Volume(v.ID) != r.ID.Volume {
		err = errs.InUse.Errorf("%s is no longer the volume that the driver made: save its files, and remove %s", top, path.Dir(top))
	}
	return Volume{r.ID, r.Spec, top, v.Usage}, err
}

// Volume finds one.
func (s *Store) Volume(ctx context.Context, id ID) (Volume, error) {
	v, err := s.named(ctx, id.Name)
	if missing(err) || err == nil && v.ID != id {
		return Volume{}, noVolume(id)
	}
	return v, err
}

// Volumes lists up to limit from a name on, and gives the name of the next.
func (s *Store) Volumes(ctx context.Context, from Name, limit int) ([]Volume, Name, error) {
	return page(ctx, s, volumesDir, from, limit, func(name Name) (Volume, error) {
		v, err := s.named(ctx, name)
		if errors.Is(err, errs.InUse) { // it must not hide the others
			err = nil
		}
		return v, err
	})
}

// Create returns the volume of that name, and first makes it if there is none.
func (s *Store) Create(ctx context.Context, name Name, size Range, spec Spec) (Volume, error) {
	if _, err := s.named(ctx, name); missing(err) {
		if err := s.make(ctx, name, size, spec); err != nil {
			return Volume{}, err
		}
	}
	v, err := s.named(ctx, name)
	switch {
	case err != nil:
	case v.Spec != spec:
		err = errs.Exists.Errorf("the volume %s exists with another source or other parameters: choose another name", name)
	case !size.has(v.Quota):
		err = errs.Exists.Errorf("the volume %s exists with %d bytes: expand it, or choose another name", name, v.Quota)
	}
	return v, err
}

func (s *Store) make(ctx context.Context, name Name, size Range, spec Spec) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	// A copy that was cut short is not gone on with: it would lose hard links and directories' times.
	err := s.discardAttempts(ctx, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), string(name)+".") })
	if err != nil {
		return err
	}
	quota, err := s.quotaFor(ctx, size, spec)
	if err != nil {
		return err
	}
	attempt := string(name) + "._" + rand.Text()
	if err = s.build(ctx, attempt, name, quota, spec); err == nil {
		err = s.fs.RenameNoReplace(ctx, s.path(makingDir, attempt), s.path(volumesDir, string(name)))
		if errors.Is(err, fs.ErrExist) { // another process has made it
			return s.discard(ctx, makingDir, attempt, attempt)
		}
	}
	if err != nil {
		_ = s.discard(ctx, makingDir, attempt, attempt) // or else the next attempt does, or Sweep
	}
	return err
}

func (s *Store) quotaFor(ctx context.Context, size Range, spec Spec) (int64, error) {
	var source int64
	switch {
	case spec.Snapshot != "":
		from, err := s.Snapshot(ctx, spec.Snapshot)
		if source = from.Size; err != nil {
			return 0, err
		}
	case spec.Clone != ID{}:
		from, err := s.Volume(ctx, spec.Clone)
		if source = from.size(); err != nil {
			return 0, err
		}
	}
	quota := cmp.Or(max(size.Least, source), min(defaultSize, cmp.Or(size.Most, defaultSize)))
	if !size.has(quota) {
		return 0, errs.Quota.Errorf("the source has %d bytes: ask for at least as many", source)
	}
	return quota, nil
}

func (s *Store) build(ctx context.Context, attempt string, name Name, quota int64, spec Spec) error {
	top := s.path(makingDir, attempt, dataDir)
	if err := s.fs.MkdirAll(ctx, top, 0o700); err != nil {
		return err
	}
	v, err := s.fs.CreateVolume(ctx, top, client.VolumeChange{})
	if err != nil {
		return err
	}
	r := volumeRecord{versioned: versioned{recordVersion}, ID: ID{name, ids.Volume(v.ID)}, Spec: spec}
	if spec.Clone != (ID{}) {
		r.Passing = "clone_" + attempt
	}
	if err := s.write(ctx, s.path(makingDir, attempt, recordFile), r); err != nil {
		return err
	}
	if err := s.fill(ctx, top, r); err != nil {
		return err
	}
	// The limits come last, so that a copy is whole even of a source that was over its own.
	limits := client.VolumeChange{Quota: &quota, InodeLimit: &spec.Inodes}
	if spec.Undo >= 0 {
		limits.Undo = &spec.Undo
	}
	_, err = s.fs.SetVolume(ctx, top, limits)
	return err
}

func (s *Store) fill(ctx context.Context, top string, r volumeRecord) error {
	switch {
	case r.Snapshot != "":
		from, err := s.Snapshot(ctx, r.Snapshot)
		if err != nil {
			return err
		}
		if err := s.copy(ctx, from.Volume, string(from.Name), top); err != nil {
			return err
		}
		after, err := s.Snapshot(ctx, r.Snapshot)
		if err == nil && !after.Taken.Equal(from.Taken) {
			err = errs.NotFound.Errorf("the snapshot %s was deleted while it was being copied", r.Snapshot)
		}
		return err
	case r.Passing != "":
		if _, err := s.take(ctx, r.Clone, r.Passing); err != nil {
			return err
		}
		// After a failure too, as an attempt that has been overtaken has lost its record.
		return cmp.Or(s.copy(ctx, r.Clone, r.Passing, top), s.drop(ctx, r.Clone, r.Passing))
	}
	return s.fs.Chmod(ctx, top, r.Mode)
}

func (s *Store) copy(ctx context.Context, from ID, snapshot, to string) error {
	return s.at(ctx, from, func(top string) error {
		// Overwrite gives the top the source's owner and mode.
		_, err := s.fs.Restore(ctx, top, snapshot, client.RestoreOptions{To: to, Overwrite: true})
		return err
	})
}

// at calls work with the top of a volume, which may be deleted, and again if it is deleted meanwhile.
func (s *Store) at(ctx context.Context, id ID, work func(top string) error) error {
	for _, dir := range []string{s.path(volumesDir, string(id.Name)), s.path(deletedDir, id.String())} {
		top := path.Join(dir, dataDir)
		there := func() error {
			v, err := s.fs.Volume(ctx, top)
			if err == nil && ids.Volume(v.ID) != id.Volume {
				return errs.NotFound
			}
			return err
		}
		err := there()
		if err == nil {
			if err = work(top); !missing(err) || !missing(there()) {
				return err
			}
		} else if !missing(err) {
			return err
		}
	}
	return noVolume(id)
}

// Expand raises a volume's quota, and never lowers it.
func (s *Store) Expand(ctx context.Context, id ID, size Range) (quota int64, err error) {
	v, err := s.Volume(ctx, id)
	switch {
	case err != nil:
		return 0, err
	case size.has(v.Quota):
		return cmp.Or(v.Quota, size.Least), nil
	case v.Quota > size.Least:
		return 0, errs.Quota.Errorf("the volume has %d bytes already, and cannot shrink", v.Quota)
	}
	_, err = s.fs.SetVolume(ctx, v.Path, client.VolumeChange{Quota: &size.Least})
	return size.Least, err
}
