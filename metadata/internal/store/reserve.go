package store

import (
	"os"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/disk"
)

// spendStep is small, since another program may take what a write leaves of it.
const spendStep = 64 << 10

// WithReserve returns files that draw on a ballast of size bytes when the disk is
// full, and give the room back to it when they are removed.
//
// Tables leave the last eighth to the other files: Pebble tries a table again, but
// cannot go on once a write to its manifest has failed.
func WithReserve(fs vfs.FS, ballast *disk.Ballast, size int64) vfs.FS {
	return reservedFS{fs, ballast, size}
}

type reservedFS struct {
	vfs.FS
	ballast *disk.Ballast
	size    int64
}

// spend runs op on a file until it has had enough room, or there is no more to give.
func (fs reservedFS) spend(name string, op func() error) error {
	for {
		err := op()
		if !disk.IsFull(err) || strings.HasSuffix(name, tableSuffix) && fs.ballast.Missing()+spendStep > fs.size-fs.size/8 {
			return err
		}
		if freed, _ := fs.ballast.Release(spendStep); freed <= 0 {
			return err
		}
	}
}

func (fs reservedFS) Create(name string, category vfs.DiskWriteCategory) (f vfs.File, err error) {
	err = fs.spend(name, func() (err error) {
		f, err = fs.FS.Create(name, category)
		return err
	})
	if err != nil {
		return nil, err
	}
	return reservedFile{f, fs, name}, nil
}

func (fs reservedFS) MkdirAll(dir string, perm os.FileMode) error {
	return fs.spend(dir, func() error { return fs.FS.MkdirAll(dir, perm) })
}

func (fs reservedFS) Rename(from, to string) error {
	return fs.spend(to, func() error { return fs.FS.Rename(from, to) })
}

func (fs reservedFS) Remove(name string) error {
	info, unknown := fs.Stat(name)
	if err := fs.FS.Remove(name); err != nil || unknown != nil || fs.ballast.Missing() == 0 {
		return err
	}
	// Take back only this file's room: the rest may be another daemon's reserve.
	if usage, err := fs.GetDiskUsage(fs.PathDir(name)); err == nil {
		_ = fs.ballast.Fill(max(int64(usage.AvailBytes)-info.Size(), 0)) // its owner fills it too, and reports failures
	}
	return nil
}

type reservedFile struct {
	vfs.File
	fs   reservedFS
	name string
}

func (f reservedFile) Write(p []byte) (written int, err error) {
	err = f.fs.spend(f.name, func() error {
		n, err := f.File.Write(p[written:])
		written += n
		return err
	})
	return written, err
}
