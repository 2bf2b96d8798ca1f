package node

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const (
	trialFile  = "probe"
	trialEvery = 5 * time.Second
)

// tryDisk makes and syncs an empty file: an idle node would not otherwise notice
// that its disk has stalled or turned read-only.
func (n *node) tryDisk() error {
	path := filepath.Join(n.dir, trialFile)
	f, err := n.env.Disk.Create(path)
	if errors.Is(err, os.ErrExist) { // left by a crash
		f, err = n.env.Disk.Open(path)
	}
	if err == nil {
		err = errors.Join(f.Sync(), f.Close(), n.env.Disk.Remove(path))
	}
	// The log has room set aside, and says itself when that runs out.
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	return err
}
