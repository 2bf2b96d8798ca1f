package disk

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// Register is a directory, off the data disks, with an entry for each data
// directory that this host has formatted. Without it a disk that is not mounted
// looks like a new one: its node would start afresh on the disk below, and later
// meet its own past. A Register that is "", or does not exist, remembers nothing.
type Register string

// RegisterBeside returns the register of the host that has this config file.
func RegisterBeside(configPath string) Register {
	if resolved, err := filepath.EvalSymlinks(configPath); err == nil {
		configPath = resolved
	}
	return Register(filepath.Join(filepath.Dir(configPath), "formatted"))
}

func entryName(dir string, owner Identity) string {
	sum := sha256.Sum256([]byte(string(owner.Cluster) + " " + dir))
	return fmt.Sprintf("%s-%x", owner.Node, sum[:6])
}

func (r Register) lookUp(fs FS, dir string, owner Identity) (kept, listed bool, err error) {
	if r == "" {
		return false, false, nil
	}
	names, err := fs.List(string(r))
	if errors.Is(err, os.ErrNotExist) {
		return false, false, nil
	}
	return true, slices.Contains(names, entryName(dir, owner)), err
}

// ErrVanished marks the refusal of a directory that was formatted and is no more.
var ErrVanished = errors.New("its disk is not mounted, or its files are gone")

// Inspect fails if Claim would refuse dir, and changes nothing.
func (r Register) Inspect(fs FS, dir string, owner Identity) error {
	if err := r.checkPresent(fs, dir, owner); err != nil {
		return err
	}
	_, _, err := inspect(fs, dir, owner)
	return err
}

func (r Register) checkPresent(fs FS, dir string, owner Identity) error {
	_, listed, err := r.lookUp(fs, dir, owner)
	if err != nil || !listed {
		return err
	}
	names, err := fs.List(dir)
	if errors.Is(err, os.ErrNotExist) || err == nil && !slices.Contains(names, IdentityFile) {
		return fmt.Errorf("%s had data in %s, but %w: mount the disk, or if it is lost for good run 'steadfs node --format %[2]s'", owner.Node, dir, ErrVanished)
	}
	return err
}

// Claim is the package's Claim, but formats no directory a second time.
func (r Register) Claim(fs FS, dir string, owner Identity) (io.Closer, error) {
	if err := r.checkPresent(fs, dir, owner); err != nil {
		return nil, err
	}
	lock, err := Claim(fs, dir, owner)
	if err != nil {
		return nil, err
	}
	kept, listed, err := r.lookUp(fs, dir, owner)
	if err == nil && kept && !listed {
		err = ReplaceFile(fs, filepath.Join(string(r), entryName(dir, owner)), []byte(dir+"\n"))
	}
	if err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

// Forget lets the next Claim format a directory that has vanished.
func (r Register) Forget(fs FS, dir string, owner Identity) error {
	if err := fs.Remove(filepath.Join(string(r), entryName(dir, owner))); err != nil {
		return err
	}
	return fs.SyncDir(string(r))
}
