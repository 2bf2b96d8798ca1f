package diskfault

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/disk"
)

// Files lists the files below dir that hold a node's data, and their total size.
// Those that vanish meanwhile are left out.
func Files(dir string) (paths []string, size int64) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && entry.Name() != disk.IdentityFile && entry.Name() != "ballast" {
			if info, err := entry.Info(); err == nil && info.Size() > 0 {
				paths, size = append(paths, path), size+info.Size()
			}
		}
		return nil
	})
	return paths, size
}

// Flip inverts one bit of a file, and reports whether it found one to invert.
// It picks a byte that is not zero, as space set aside for later is all zeros.
func Flip(path string, dice *rand.Rand) (bool, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, os.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = f.Close() }()
	info, err := f.Stat()
	if err != nil {
		return false, err
	}
	page := make([]byte, 512)
	for end := info.Size(); end > 0; {
		at := dice.Int64N(end)
		n, _ := f.ReadAt(page, at) // a file that has shrunk reads short
		for i, b := range page[:n] {
			if b != 0 {
				_, err := f.WriteAt([]byte{b ^ 1<<dice.IntN(8)}, at+int64(i))
				return true, errors.Join(err, f.Sync())
			}
		}
		end = at
	}
	return false, nil
}
