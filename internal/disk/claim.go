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
// missing directory as owner's, and refuses any other that is not, untouched.
func Claim(fs FS, dir string, owner Identity) (io.Closer, error) {
	if err := MakeDir(fs, dir); err != nil {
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
	path := filepath.Join(dir, IdentityFile)
	content, err := ReadFile(fs, path)
	if errors.Is(err, os.ErrNotExist) {
		return mark(fs, dir, owner)
	}
	if err != nil {
		return err
	}
	var found Identity
	switch err := json.Unmarshal(content, &found); {
	case err != nil:
		return errs.Corrupt.Errorf("%s is damaged (%w): move %s away and the node will be rebuilt", path, err, dir)
	case found.Cluster != owner.Cluster:
		return errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: give %s another directory", dir, found.Cluster, owner.Cluster, owner.Node)
	case found.Role != owner.Role || found.Node != owner.Node:
		return errs.Invalid.Errorf("%s belongs to %s %q: give %s another directory", dir, found.Role, found.Node, owner.Node)
	case found.Format > owner.Format:
		return errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", dir, found.Format, owner.Format)
	}
	return nil
}

func mark(fs FS, dir string, owner Identity) error {
	names, err := fs.List(dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if name != "lost+found" && name != IdentityFile+tempSuffix {
			return errs.NotEmpty.Errorf("%s holds %q and is not a steadfs directory: give %s an empty one", dir, name, owner.Node)
		}
	}
	content, err := json.Marshal(owner)
	if err != nil {
		return err
	}
	return ReplaceFile(fs, filepath.Join(dir, IdentityFile), append(content, '\n'))
}
