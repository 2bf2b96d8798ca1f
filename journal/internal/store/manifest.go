package store

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/steadfs/steadfs/internal/base/disk"
	"github.com/steadfs/steadfs/internal/base/errs"
)

const (
	stateName    = "state"
	manifestName = "manifest"
)

// manifestFile is the manifest's place on disk. It is rewritten in place, so that a
// promise or a trim needs no room. It has two copies, and a change counts only once
// both are synced: so a power cut tears at most one, and falling back from a rotten
// copy to the other forgets nothing that was acknowledged.
type manifestFile struct {
	fs  disk.FS
	dir string
	// exists means that there is a file to rewrite, with a sound copy in it.
	exists bool
	// first is the copy to write first. The other must be sound meanwhile.
	first int
}

// read fails with os.ErrNotExist if the directory has no state file.
func (f *manifestFile) read() (m manifest, err error) {
	path := filepath.Join(f.dir, stateName)
	content, err := disk.ReadFile(f.fs, path)
	if err != nil {
		return m, err
	}
	format, body, err := unseal(path, content, manifestMagic)
	if err != nil {
		return m, err
	}
	if format == 1 {
		return decodeManifest(path, body)
	}
	path = filepath.Join(f.dir, manifestName)
	content, err = disk.ReadFile(f.fs, path)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return m, errs.Corrupt.Errorf("%s is missing", path)
	case err != nil:
		return m, err
	case len(content) != 2*manifestSize:
		return m, errs.Corrupt.Errorf("%s has the wrong length", path)
	}
	_, body, err = unseal(path, content[:manifestSize], manifestMagic)
	if _, second, failure := unseal(path, content[manifestSize:], manifestMagic); failure != nil {
		f.first = 1
	} else if err != nil {
		body, err = second, nil
	}
	if err != nil {
		return m, err
	}
	f.exists = true
	return decodeManifest(path, body)
}

func (f *manifestFile) write(m manifest) error {
	sealed, err := m.encode()
	if err != nil {
		return err
	}
	if !f.exists {
		return f.create(sealed)
	}
	file, err := f.fs.Open(filepath.Join(f.dir, manifestName))
	if err != nil {
		return err
	}
	for _, n := range []int{f.first, 1 - f.first} {
		if _, err = file.WriteAt(sealed, int64(n*manifestSize)); err == nil {
			err = file.Sync()
		}
		if err != nil {
			break
		}
	}
	f.first = 0 // readers prefer that copy, so it must not be the older
	return errors.Join(err, file.Close())
}

// create writes the state file last. Until then the directory is as it was: blank,
// damaged or of format 1.
func (f *manifestFile) create(sealed []byte) error {
	err := disk.ReplaceFile(f.fs, filepath.Join(f.dir, manifestName), slices.Repeat(sealed, 2))
	if err == nil {
		err = disk.ReplaceFile(f.fs, filepath.Join(f.dir, stateName), seal(manifestMagic, Format, nil))
	}
	f.exists = err == nil
	return err
}
