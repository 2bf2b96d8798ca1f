package store

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/journal/internal/witness"
)

// Fork durably gives the empty directory to the log that is in from, such that
// nothing later done to either shows in the other. Only the newest segment is
// ever written, so that is copied and the rest are linked.
//
// from may still be finishing one append. If that trims, a segment seems to be
// missing, and the next Fork succeeds.
func Fork(fs disk.FS, from, to string) error {
	source, target := newLog(fs, from, Options{}), newLog(fs, to, Options{})
	path := filepath.Join(from, stateName)
	m, err := source.file.read()
	if errors.Is(err, os.ErrNotExist) {
		if numbers, err := source.list(); err != nil || len(numbers) == 0 {
			return err
		}
	}
	for number := m.Oldest; err == nil && number < m.Next; number++ {
		if path = source.segmentPath(number); number+1 < m.Next {
			err = fs.Link(path, target.segmentPath(number))
		} else {
			err = copyFile(fs, path, target.segmentPath(number))
		}
	}
	if errors.Is(err, os.ErrNotExist) {
		return errs.Corrupt.Errorf("%s is missing", path)
	}
	if err != nil {
		return err
	}
	return target.file.write(m)
}

func copyFile(fs disk.FS, from, to string) error {
	content, err := disk.ReadFile(fs, from)
	if err != nil {
		return err
	}
	f, err := fs.Create(to)
	if err != nil {
		return err
	}
	for at := 0; at < len(content) && err == nil; at += page {
		_, err = f.WriteAt(content[at:min(at+page, len(content))], int64(at))
	}
	return errors.Join(err, f.Sync(), f.Close())
}

// Erase makes the log in dir, which nobody has open, blank.
func Erase(fs disk.FS, dir string) error {
	if err := disk.RemoveAll(fs, filepath.Join(dir, witness.FileName)); err != nil {
		return err
	}
	l := newLog(fs, dir, Options{})
	if err := l.file.write(manifest{}); err != nil {
		return err
	}
	return l.sweep()
}

// Started reports whether dir holds a segment.
func Started(fs disk.FS, dir string) (bool, error) {
	numbers, err := newLog(fs, dir, Options{}).list()
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	}
	return len(numbers) > 0, err
}
