// Package store keeps the driver's volumes and snapshots, and all that it knows of them, in one directory of the cluster:
//
//	volumes/NAME/data      a volume
//	volumes/NAME/record    what it was asked to be, out of its pods' reach
//	making/NAME.RANDOM/    the same, while one attempt builds it
//	deleted/               the same, until it is empty and has no snapshot
//	snapshots/NAME         which volume a snapshot is of
//	passes/NUMBER.rw       a volume's credential, sealed; or .ro
//
// A volume appears by one rename, when it is whole, and goes by one. So any call may be cut short and
// made again, here or in another process: an attempt that has been overtaken cannot make its rename.
//
// The caller runs one call at a time for each name. The only lock here is that of a purge, which is a leaf.
package store

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/csi/internal/turns"
	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	volumesDir, makingDir, deletedDir, snapshotsDir = "volumes", "making", "deleted", "snapshots"
	passesDir, dataDir, recordFile                  = "passes", "data", "record"

	recordVersion = 1
	maxRecord     = 16 << 10
)

// FS is what a Store needs of a client.Client.
type FS interface {
	Open(ctx context.Context, name string) (*client.File, error)
	ReadDir(ctx context.Context, name string) ([]fs.DirEntry, error)
	Volume(ctx context.Context, name string) (client.Volume, error)
	Volumes(ctx context.Context) ([]client.Volume, error)
	Snapshots(ctx context.Context, name string) ([]client.Snapshot, error)

	MkdirAll(ctx context.Context, name string, perm fs.FileMode) error
	Chmod(ctx context.Context, name string, mode fs.FileMode) error
	Put(ctx context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error
	RenameNoReplace(ctx context.Context, oldName, newName string) error
	RemoveAll(ctx context.Context, name string) error
	CreateVolume(ctx context.Context, name string, change client.VolumeChange) (client.Volume, error)
	SetVolume(ctx context.Context, name string, change client.VolumeChange) (client.Volume, error)
	RemoveVolume(ctx context.Context, name string) error
	CreateSnapshot(ctx context.Context, volume, snapshot string) (client.Snapshot, error)
	DeleteSnapshot(ctx context.Context, volume, snapshot string) error
	Restore(ctx context.Context, name, snapshot string, options client.RestoreOptions) (client.Restored, error)
}

// Store is safe for concurrent use. Its own refusals carry an errs.Kind.
type Store struct {
	fs      FS
	dir     string
	purging turns.Turns
}

// New makes nothing until it is needed.
func New(fs FS, dir string) *Store { return &Store{fs: fs, dir: dir} }

func (s *Store) path(names ...string) string { return path.Join(s.dir, path.Join(names...)) }

// prepare closes the directories to other hosts' users, as the volumes in them are open to all.
func (s *Store) prepare(ctx context.Context) error {
	for _, dir := range []string{volumesDir, makingDir, deletedDir, snapshotsDir, passesDir} {
		if err := s.fs.MkdirAll(ctx, s.path(dir), 0o700); err != nil {
			return err
		}
	}
	return nil
}

// list gives the names in order, and none before the directory is made.
func (s *Store) list(ctx context.Context, dir string) ([]fs.DirEntry, error) {
	entries, err := s.fs.ReadDir(ctx, s.path(dir))
	return entries, unlessMissing(err)
}

func missing(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, errs.NotFound) }

func unlessMissing(err error) error {
	if missing(err) {
		return nil
	}
	return err
}

func (s *Store) write(ctx context.Context, name string, record any) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.fs.Put(ctx, name, bytes.NewReader(append(text, '\n')), 0, 0o600)
}

// versioned begins every record.
type versioned struct {
	Version int `json:"version"`
}

func (s *Store) read(ctx context.Context, name string, record any) error {
	f, err := s.fs.Open(ctx, name)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	text, err := io.ReadAll(io.LimitReader(f, maxRecord))
	if err != nil {
		return err
	}
	var v versioned
	if err = json.Unmarshal(text, &v); v.Version > recordVersion {
		return errs.TooNew.Errorf("%s was written by a newer driver: upgrade this one", name)
	} else if err == nil {
		err = json.Unmarshal(text, record)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w): bring it back with 'steadfs undo'", name, err)
	}
	return nil
}

// page gives up to limit of a directory's items from a name on, and the name of the next. Zero is no limit.
func page[T any](ctx context.Context, s *Store, dir string, from Name, limit int, get func(Name) (T, error)) (items []T, next Name, err error) {
	entries, err := s.list(ctx, dir)
	for _, e := range entries {
		name, ours := ParseName(e.Name())
		if !ours || name < from {
			continue
		}
		switch item, err := get(name); {
		case missing(err):
		case err != nil:
			return nil, "", err
		case limit > 0 && len(items) == limit:
			return items, name, nil
		default:
			items = append(items, item)
		}
	}
	return items, "", err
}
