package disk

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/errs"
	"github.com/steadfs/steadfs/internal/ids"
)

// IdentityFile names the file that says whose a data directory is.
const IdentityFile = "identity.json"

// Identity is the owner of a data directory and the format of its contents.
type Identity struct {
	Format  int         `json:"format"`
	Cluster ids.Cluster `json:"cluster"`
	Role    string      `json:"role"`
	Node    ids.Node    `json:"node"`
}

// Claim locks dir for owner until the result is closed. It marks an empty or
// missing directory as owner's and makes it private. It refuses any other that
// is not owner's, untouched.
func Claim(fs FS, dir string, owner Identity) (io.Closer, error) {
	if err := MakeDir(fs, dir); errors.Is(err, os.ErrPermission) {
		return nil, fmt.Errorf("%w: create %s as the property of the user that runs %s", err, dir, owner.Node)
	} else if err != nil {
		return nil, err
	}
	lock, err := fs.Lock(dir)
	if errors.Is(err, ErrLocked) {
		return nil, fmt.Errorf("%w: is %s already running?", err, owner.Node)
	}
	if err != nil {
		return nil, err
	}
	if err := checkOrMark(fs, dir, owner); err != nil {
		_ = lock.Close()
		return nil, err
	}
	return lock, nil
}

func checkOrMark(fs FS, dir string, owner Identity) error {
	blank, err := inspect(fs, dir, owner)
	if err != nil {
		return err
	}
	if err := fs.MakePrivate(dir); err != nil {
		return fmt.Errorf("%w: make it the property of the user that runs %s", err, owner.Node)
	}
	if !blank {
		return nil
	}
	content, err := json.Marshal(owner)
	if err != nil {
		return err
	}
	return ReplaceFile(fs, filepath.Join(dir, IdentityFile), append(content, '\n'))
}

// inspect fails unless dir is owner's or blank.
func inspect(fs FS, dir string, owner Identity) (blank bool, err error) {
	content, err := ReadFile(fs, filepath.Join(dir, IdentityFile))
	if errors.Is(err, os.ErrNotExist) {
		return true, checkEmpty(fs, dir, owner)
	}
	if err != nil {
		return false, err
	}
	return false, checkIdentity(content, dir, owner)
}

func checkIdentity(content []byte, dir string, owner Identity) error {
	var found Identity
	switch err := json.Unmarshal(content, &found); {
	case err != nil:
		return errs.Corrupt.Errorf("%s is damaged (%w): move %s away and the node will be rebuilt", filepath.Join(dir, IdentityFile), err, dir)
	case found.Cluster != owner.Cluster:
		return errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: give %s another directory", dir, found.Cluster, owner.Cluster, owner.Node)
	case found.Role != owner.Role || found.Node != owner.Node:
		return errs.Invalid.Errorf("%s belongs to %s %q: give %s another directory", dir, found.Role, found.Node, owner.Node)
	case found.Format > owner.Format:
		return errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", dir, found.Format, owner.Format)
	}
	return nil
}

func checkEmpty(fs FS, dir string, owner Identity) error {
	names, err := fs.List(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, name := range names {
		if name != "lost+found" && name != IdentityFile+tempSuffix {
			return errs.NotEmpty.Errorf("%s holds %q and is not a steadfs directory: give %s an empty one", dir, name, owner.Node)
		}
	}
	return nil
}
