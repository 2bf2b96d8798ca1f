package store

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	// failureMemory is how long a background failure counts against health.
	// Pebble retries by itself and reports only failures.
	failureMemory = 2 * time.Second
	retryPause    = 100 * time.Millisecond
	tableSuffix   = ".sst"
)

// ErrDamaged marks every failure that comes of the state's files no longer holding
// what was written. Such an error is also errs.Corrupt.
var ErrDamaged = errors.New("the state is damaged")

func damaged(path string, cause error) error {
	line, _, _ := strings.Cut(cause.Error(), "\n")
	return errs.Corrupt.Errorf("%w in %s (%s)", ErrDamaged, path, line)
}

// classify takes a failure to read for damage, unless the system gave a reason
// that lies outside the file, such as a lack of room, descriptors or permission.
func classify(path string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if err == nil || errors.Is(err, ErrDamaged) || ok && errno != syscall.ENOENT && !unreadable(err) {
		return err
	}
	return damaged(path, err)
}

// unreadable recognises a bad sector, and a failed checksum of the filesystem's own.
func unreadable(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, syscall.EBADMSG) || errors.Is(err, syscall.EUCLEAN)
}

// condition is what has gone wrong with one database. It takes no lock, as Pebble
// reports to it while holding its own.
type condition struct {
	// misses counts the blocks that the kernel has had to fetch from the disk.
	misses  atomic.Int64
	log     *slog.Logger
	damage  atomic.Pointer[error]
	failure atomic.Pointer[failure]
}

type failure struct {
	err  error
	when time.Time
}

func (c *condition) setDamage(err error) { c.damage.CompareAndSwap(nil, &err) }

func (c *condition) damaged() error {
	if err := c.damage.Load(); err != nil {
		return *err
	}
	return nil
}

func (c *condition) backgroundFailed(err error) {
	if pebble.IsCorruptionError(err) {
		c.setDamage(damaged("a table", err))
	} else if c.problem() == nil {
		c.log.Error("cannot write the state", "error", err)
	}
	c.failure.Store(&failure{err, time.Now()})
}

func (c *condition) problem() error {
	if f := c.failure.Load(); f != nil && time.Since(f.when) < failureMemory && !pebble.IsCorruptionError(f.err) {
		return f.err
	}
	return nil
}

// backOff spaces out the retries of background work, which Pebble would repeat at
// once and for ever. Call it only where Pebble does not hold its mutex.
func (c *condition) backOff() {
	if f := c.failure.Load(); f != nil {
		time.Sleep(retryPause - time.Since(f.when))
	}
}

// watchedFS makes Pebble back off before it starts on a table, and see a table that
// the disk cannot read as a corrupt one.
type watchedFS struct {
	vfs.FS
	condition *condition
}

func (fs watchedFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	if strings.HasSuffix(name, tableSuffix) {
		fs.condition.backOff()
	}
	return fs.FS.Create(name, category)
}

func (fs watchedFS) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	f, err := fs.FS.Open(name, options...)
	switch {
	case !strings.HasSuffix(name, tableSuffix):
		return f, err
	case err != nil:
		fs.condition.backOff()
		return nil, err
	}
	return watchedTable{f, fs.condition}, nil
}

type watchedTable struct {
	vfs.File
	condition *condition
}

func (f watchedTable) ReadAt(p []byte, offset int64) (int, error) {
	if fd := f.Fd(); fd != vfs.InvalidFd {
		if read, missed := disk.ReadCached(fd, p, offset); read {
			return len(p), nil
		} else if missed {
			f.condition.misses.Add(1)
		}
	}
	n, err := f.File.ReadAt(p, offset)
	if unreadable(err) {
		err = fmt.Errorf("%s: %w", err.Error(), pebble.ErrCorruption)
	}
	return n, err
}
