// Package disk is the seam between storage code and a machine's files.
//
// Nothing is durable until it is synced: a file's bytes and length by
// File.Sync, a name by SyncDir on its directory. Errors are those of package os.
package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// FS is one machine's files.
type FS interface {
	// Create makes a new file, and fails if the name exists.
	Create(path string) (File, error)
	// Open opens an existing file to read and write.
	Open(path string) (File, error)
	Mkdir(path string) error
	// MakePrivate shuts everyone but its owner out of dir.
	MakePrivate(dir string) error
	Rename(from, to string) error
	// Link gives a file one more name, and fails if that exists.
	Link(from, to string) error
	Remove(path string) error
	// List returns a directory's names in order.
	List(dir string) ([]string, error)
	SyncDir(dir string) error
	// Space returns the size of dir's filesystem and the bytes still free.
	Space(dir string) (total, free int64, err error)
	// Reserve makes path a file of size bytes that really occupy the disk, and are
	// never read or written. If it fails, the file holds no less than it did.
	Reserve(path string, size int64) error
	// Reserved returns the size of such a file.
	Reserved(path string) (int64, error)
	// Volume names dir's filesystem, differently from any other machine's.
	Volume(dir string) (string, error)
	// Lock takes dir for this process until closed, or fails with ErrLocked.
	Lock(dir string) (io.Closer, error)
}

// File is an open file, safe for concurrent use.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
	// StartWriteOut begins writing a range without waiting, to shorten the next Sync.
	StartWriteOut(offset, length int64)
	// Uncache has the kernel let go of the whole pages below size that are synced.
	Uncache(size int64)
}

// ErrLocked means that another process holds a directory.
var ErrLocked = errors.New("in use by another process")

// OS is the real disk. What it creates is private to its owner.
type OS struct{}

// Create implements FS.
func (OS) Create(path string) (File, error) { return openOS(path, os.O_CREATE|os.O_EXCL) }

// Open implements FS.
func (OS) Open(path string) (File, error) { return openOS(path, 0) }

// Mkdir implements FS.
func (OS) Mkdir(path string) error { return os.Mkdir(path, 0o700) }

// MakePrivate implements FS.
func (OS) MakePrivate(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || info.Mode()&0o077 == 0 {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Link implements FS.
func (OS) Link(from, to string) error { return os.Link(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.Remove(path) }

// List implements FS.
func (OS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, e := range entries {
		names[i] = e.Name()
	}
	return names, err
}

// SyncDir implements FS.
func (OS) SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// Space implements FS.
func (OS) Space(dir string) (total, free int64, err error) {
	var s unix.Statfs_t
	if err := unix.Statfs(dir, &s); err != nil {
		return 0, 0, &os.PathError{Op: "statfs", Path: dir, Err: err}
	}
	return int64(s.Blocks) * s.Bsize, int64(s.Bavail) * s.Bsize, nil
}

// Reserve implements FS.
func (OS) Reserve(path string, size int64) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// Shrinking must not allocate: some filesystems refuse that when they are full.
	held, err := osFile{f}.Size()
	if err == nil && size > held {
		err = osFile{f}.control(func(fd int) error { return unix.Fallocate(fd, 0, held, size-held) })
	}
	if err != nil {
		return errors.Join(&os.PathError{Op: "fallocate", Path: path, Err: err}, f.Close())
	}
	return errors.Join(f.Truncate(size), f.Close())
}

// Reserved implements FS.
func (OS) Reserved(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Volume implements FS.
func (OS) Volume(dir string) (string, error) {
	var s unix.Stat_t
	if err := unix.Stat(dir, &s); err != nil {
		return "", &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	// Machines cloned from one image share host names and filesystem ids, but not this.
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return fmt.Sprintf("%s/%x", bytes.TrimSpace(boot), s.Dev), err
}

// Lock implements FS.
func (OS) Lock(dir string) (io.Closer, error) {
	d, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = d.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrLocked
		}
		return nil, &os.PathError{Op: "lock", Path: dir, Err: err}
	}
	return d, nil
}

type osFile struct{ *os.File }

func openOS(path string, flags int) (File, error) {
	// os.OpenFile spends five more system calls on finding that a file cannot be polled.
	for {
		fd, err := unix.Open(path, unix.O_RDWR|unix.O_CLOEXEC|flags, 0o600)
		if err == nil {
			return osFile{os.NewFile(uintptr(fd), path)}, nil
		} else if !errors.Is(err, unix.EINTR) {
			return nil, &os.PathError{Op: "open", Path: path, Err: err}
		}
	}
}

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (f osFile) Sync() error {
	if err := f.control(unix.Fdatasync); err != nil {
		return &os.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
	}
	return nil
}

func (f osFile) StartWriteOut(offset, length int64) {
	// Only a hint: Sync reports any failure.
	_ = f.control(func(fd int) error { return unix.SyncFileRange(fd, offset, length, unix.SYNC_FILE_RANGE_WRITE) })
}

func (f osFile) Uncache(size int64) {
	_ = f.control(func(fd int) error { return unix.Fadvise(fd, 0, size, unix.FADV_DONTNEED) }) // it is only advice
}

// control keeps the descriptor open while call runs.
func (f osFile) control(call func(fd int) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	err = raw.Control(func(fd uintptr) { result = call(int(fd)) })
	return errors.Join(err, result)
}

// ReadFile returns a small file's bytes.
func ReadFile(fs FS, path string) ([]byte, error) {
	f, err := fs.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	size, err := f.Size()
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.NewSectionReader(f, 0, size))
}

// tempSuffix marks a file that ReplaceFile has not finished.
const tempSuffix = ".new"

// ReplaceFile durably gives path this content; a crash leaves the old or the new.
func ReplaceFile(fs FS, path string, content []byte) error {
	temp := path + tempSuffix
	if err := fs.Remove(temp); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	f, err := fs.Create(temp)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(content, 0); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := fs.Rename(temp, path); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(path))
}

// MakeDir durably creates dir and any missing parents.
func MakeDir(fs FS, dir string) error {
	parent := filepath.Dir(dir)
	err := fs.Mkdir(dir)
	if errors.Is(err, os.ErrNotExist) && parent != dir {
		if err = MakeDir(fs, parent); err == nil {
			err = fs.Mkdir(dir)
		}
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	// Even if it existed: whoever made it may have died before syncing.
	return fs.SyncDir(parent)
}

// RemoveAll removes path, if it exists, and all that is under it.
func RemoveAll(fs FS, path string) error {
	err := fs.Remove(path)
	if errors.Is(err, unix.ENOTEMPTY) {
		names, _ := fs.List(path) // the second Remove tells
		for _, name := range names {
			if err := RemoveAll(fs, filepath.Join(path, name)); err != nil {
				return err
			}
		}
		err = fs.Remove(path)
	}
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
