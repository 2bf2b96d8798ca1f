// Package transfer copies trees between a cluster and the local filesystem, and
// moves files within a cluster, through package client alone.
//
// A copied file gets its name only once it is whole and durable. Nothing is
// replaced unless the caller forces that, and then never by a link to itself.
package transfer

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client"
)

// Store is either end of a copy. Its exported methods are those of client.Client.
type Store interface {
	Stat(ctx context.Context, name string) (fs.FileInfo, error)
	Readlink(ctx context.Context, name string) (string, error)
	Lstat(ctx context.Context, name string) (fs.FileInfo, error)
	Mkdir(ctx context.Context, name string, perm fs.FileMode) error
	Symlink(ctx context.Context, target, name string) error
	Chmod(ctx context.Context, name string, mode fs.FileMode) error
	Remove(ctx context.Context, name string) error
	Rename(ctx context.Context, oldName, newName string) error
	Put(ctx context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error
	open(ctx context.Context, name string) (fs.ReadDirFile, error)
}

// EachEntry lists a directory a page at a time.
func EachEntry(ctx context.Context, store Store, dir string, visit func(name string, info fs.FileInfo) error) error {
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
				err = visit(Inside(dir, e.Name()), info)
			}
			if err != nil {
				return err
			}
		}
	}
}

// Cluster is the filesystem that c is connected to.
func Cluster(c *client.Client) Store { return clusterStore{c} }

// Local is this machine's filesystem.
var Local Store = localStore{}

type clusterStore struct{ *client.Client }

func (s clusterStore) open(ctx context.Context, name string) (fs.ReadDirFile, error) {
	return s.Open(ctx, name)
}

// localStore makes each new name durable before it returns, as the cluster
// does: whoever has copied a file out may go on to remove the original.
type localStore struct{}

func (localStore) open(_ context.Context, name string) (fs.ReadDirFile, error) { return os.Open(name) }
func (localStore) Stat(_ context.Context, name string) (fs.FileInfo, error)    { return os.Stat(name) }
func (localStore) Lstat(_ context.Context, name string) (fs.FileInfo, error)   { return os.Lstat(name) }
func (localStore) Readlink(_ context.Context, name string) (string, error)     { return os.Readlink(name) }
func (localStore) Remove(_ context.Context, name string) error                 { return os.Remove(name) }

func (localStore) Mkdir(_ context.Context, name string, perm fs.FileMode) error {
	return syncName(name, os.Mkdir(name, perm))
}

func (localStore) Symlink(_ context.Context, target, name string) error {
	return syncName(name, os.Symlink(target, name))
}

func (localStore) Rename(_ context.Context, oldName, newName string) error {
	return syncName(newName, os.Rename(oldName, newName))
}

// syncName syncs the directory that holds a name, unless making it failed.
func syncName(name string, failure error) error {
	if failure != nil {
		return failure
	}
	parent, _ := filepath.Split(strings.TrimRight(name, "/"))
	dir, err := os.Open(parent + ".")
	if errors.Is(err, fs.ErrPermission) {
		unix.Sync() // the only way to sync a directory that may not be read
		return nil
	} else if err != nil {
		return err
	}
	if err = dir.Sync(); errors.Is(err, unix.EINVAL) {
		err = nil // this filesystem has nothing to sync for a directory
	}
	return errors.Join(err, dir.Close())
}

func temporaryBeside(name string) string {
	dir, _ := filepath.Split(name)
	return dir + ".steadfs-" + rand.Text()
}

// renameNoReplace is atomic where the filesystem can do that; NFS cannot.
func renameNoReplace(oldName, newName string) error {
	err := unix.Renameat2(unix.AT_FDCWD, oldName, unix.AT_FDCWD, newName, unix.RENAME_NOREPLACE)
	switch {
	case errors.Is(err, unix.EEXIST):
		return existsAlready(newName)
	case errors.Is(err, unix.EINVAL): // the kernel has just found the name free
		return os.Rename(oldName, newName)
	case err != nil:
		return &os.LinkError{Op: "rename", Old: oldName, New: newName, Err: err}
	}
	return nil
}

func (localStore) Chmod(_ context.Context, name string, mode fs.FileMode) error {
	return os.Chmod(name, mode)
}

// Put goes by way of a temporary name, so that a broken copy replaces nothing.
func (localStore) Put(_ context.Context, name string, r io.Reader, flag int, perm fs.FileMode) error {
	f, err := os.OpenFile(temporaryBeside(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return &fs.PathError{Op: "create", Path: name, Err: errors.Unwrap(err)}
	}
	if _, err = io.Copy(f, r); err == nil {
		err = f.Sync()
	}
	rename := os.Rename
	if flag == os.O_EXCL {
		rename = renameNoReplace
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = rename(f.Name(), name)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return syncName(name, nil)
}
