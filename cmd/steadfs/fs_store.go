package main

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/client"
)

// fileStore is either end of a copy. Its methods are those of client.Client.
type fileStore interface {
	Stat(ctx context.Context, name string) (fs.FileInfo, error)
	Readlink(ctx context.Context, name string) (string, error)
	Lstat(ctx context.Context, name string) (fs.FileInfo, error)
	Mkdir(ctx context.Context, name string, perm fs.FileMode) error
	Symlink(ctx context.Context, target, name string) error
	Chmod(ctx context.Context, name string, mode fs.FileMode) error
	Remove(ctx context.Context, name string) error
	Put(ctx context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error
	open(ctx context.Context, name string) (fs.ReadDirFile, error)
}

// eachEntry lists a directory a page at a time.
func eachEntry(ctx context.Context, store fileStore, dir string, visit func(name string, info fs.FileInfo) error) error {
	f, err := store.open(ctx, dir)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	for {
		entries, err := f.ReadDir(256)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, e := range entries {
			info, err := e.Info()
			if err == nil {
				err = visit(inside(dir, e.Name()), info)
			}
			if err != nil {
				return err
			}
		}
	}
}

type clusterStore struct{ *client.Client }

func (s clusterStore) open(ctx context.Context, name string) (fs.ReadDirFile, error) {
	return s.Open(ctx, name)
}

type localStore struct{}

func (localStore) open(_ context.Context, name string) (fs.ReadDirFile, error) { return os.Open(name) }
func (localStore) Stat(_ context.Context, name string) (fs.FileInfo, error)    { return os.Stat(name) }
func (localStore) Lstat(_ context.Context, name string) (fs.FileInfo, error)   { return os.Lstat(name) }
func (localStore) Readlink(_ context.Context, name string) (string, error)     { return os.Readlink(name) }
func (localStore) Remove(_ context.Context, name string) error                 { return os.Remove(name) }

func (localStore) Mkdir(_ context.Context, name string, perm fs.FileMode) error {
	return os.Mkdir(name, perm)
}

func (localStore) Symlink(_ context.Context, target, name string) error {
	return os.Symlink(target, name)
}

func (localStore) Chmod(_ context.Context, name string, mode fs.FileMode) error {
	return os.Chmod(name, mode)
}

// Put goes by way of a temporary name, so that a broken copy replaces nothing.
func (localStore) Put(_ context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error {
	dir, _ := filepath.Split(name)
	f, err := os.OpenFile(dir+".steadfs-"+rand.Text(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return &fs.PathError{Op: "create", Path: name, Err: errors.Unwrap(err)}
	}
	if _, err = io.Copy(f, r); err == nil {
		err = f.Sync()
	}
	err = errors.Join(err, f.Close())
	if _, missing := os.Lstat(name); err == nil && missing == nil && flag == os.O_EXCL {
		err = existsAlready(name)
	}
	if err == nil {
		err = os.Rename(f.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
