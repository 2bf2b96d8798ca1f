package disk

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/ids"
)

// IdentityFile names the file that says whose a data directory is.
const IdentityFile = "identity.json"

// maxFormat is above any that has been written. An owner with a higher one accepts them all.
const maxFormat = 64

// Identity is the owner of a data directory and the format of its contents.
type Identity struct {
	Format  int         `json:"format"`
	Cluster ids.Cluster `json:"cluster"`
	Role    string      `json:"role"`
	Node    ids.Node    `json:"node"`
}

// content is the identity's file. The sum makes any two owners' files differ in many
// bytes, so a file that is one byte from an owner's own is that owner's, and rotten.
func (i Identity) content() []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %q", i.Format, i.Cluster, i.Role, i.Node))
	content, _ := json.Marshal(struct { // numbers and strings always can be
		Identity
		Sum string `json:"sum"`
	}{i, hex.EncodeToString(sum[:8])})
	return append(content, '\n')
}

func oneByteApart(a, b []byte) bool {
	differing := 0
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			differing++
		}
	}
	return len(a) == len(b) && differing == 1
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
	old, found, err := inspect(fs, dir, owner)
	if err != nil {
		return err
	}
	if err := fs.MakePrivate(dir); err != nil {
		return fmt.Errorf("%w: make it the property of the user that runs %s", err, owner.Node)
	}
	if bytes.Equal(old, found.content()) {
		return nil
	}
	err = ReplaceFile(fs, filepath.Join(dir, IdentityFile), found.content())
	if old != nil && IsFull(err) {
		return nil // the old file has served, and the next start mends it
	}
	return err
}

// inspect fails unless dir is owner's or blank. It returns the identity's file, nil
// if dir is blank, and what that should say.
func inspect(fs FS, dir string, owner Identity) (content []byte, found Identity, err error) {
	content, err = ReadFile(fs, filepath.Join(dir, IdentityFile))
	if errors.Is(err, os.ErrNotExist) {
		return nil, owner, checkEmpty(fs, dir, owner)
	}
	if err == nil {
		found, err = checkIdentity(content, dir, owner)
	}
	return content, found, err
}

func checkIdentity(content []byte, dir string, owner Identity) (found Identity, err error) {
	rotten := owner
	for rotten.Format = min(owner.Format, maxFormat); rotten.Format > 0; rotten.Format-- {
		if oneByteApart(content, rotten.content()) {
			return rotten, nil
		}
	}
	switch err = json.Unmarshal(content, &found); {
	case err != nil:
		err = errs.Corrupt.Errorf("%s is damaged (%w), but the data beside it may be whole: check the disk, and if %s is %s's directory, put this line in the file: %s",
			filepath.Join(dir, IdentityFile), err, dir, owner.Node, bytes.TrimSpace(owner.content()))
	case found.Cluster != owner.Cluster:
		err = errs.WrongCluster.Errorf("%s belongs to cluster %q, not %q: use that cluster's config file, or keep it and give %s another directory", dir, found.Cluster, owner.Cluster, owner.Node)
	case found.Role != owner.Role || found.Node != owner.Node:
		err = errs.Invalid.Errorf("%s belongs to %s %q: keep it, and give %s another directory", dir, found.Role, found.Node, owner.Node)
	case found.Format > owner.Format:
		err = errs.TooNew.Errorf("%s has format %d and this steadfs reads up to %d: upgrade it", dir, found.Format, owner.Format)
	}
	return found, err
}

func checkEmpty(fs FS, dir string, owner Identity) error {
	names, err := fs.List(dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	for _, name := range names {
		if name != "lost+found" && name != IdentityFile+tempSuffix {
			return errs.NotEmpty.Errorf("%s holds %q and is not a steadfs directory, or has lost its %s: keep its files, and give %s an empty one", dir, name, IdentityFile, owner.Node)
		}
	}
	return nil
}

// Raise records that a claimed directory is about to hold a newer format, so that older
// releases refuse it.
func Raise(fs FS, dir string, format int) error {
	path := filepath.Join(dir, IdentityFile)
	content, err := ReadFile(fs, path)
	if err != nil {
		return err
	}
	var owner Identity
	if err := json.Unmarshal(content, &owner); err != nil || owner.Format >= format {
		return err
	}
	owner.Format = format
	return ReplaceFile(fs, path, owner.content())
}
