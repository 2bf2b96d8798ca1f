package disk

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/internal/base/errs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var owner = Identity{Format: 1, Cluster: "ours", Role: "datanode", Node: "dn1"}

func must(t *testing.T, steps ...error) {
	t.Helper()
	if err := errors.Join(steps...); err != nil {
		t.Fatal(err)
	}
}

func (r Register) try(dir string, as Identity) error {
	lock, err := r.Claim(OS{}, dir, as)
	if err != nil {
		return err
	}
	return lock.Close()
}

func TestOnlyItsOwnDirectoryIsMadePrivate(t *testing.T) {
	dir, r := t.TempDir(), Register("")
	expect := func(as Identity, want error, mode os.FileMode) {
		t.Helper()
		must(t, os.Chmod(dir, 0o755))
		err := r.try(dir, as)
		if info, _ := os.Stat(dir); !errors.Is(err, want) || info.Mode().Perm() != mode {
			t.Errorf("got %v and %v, want %v and %v", err, info.Mode(), want, mode)
		}
	}
	must(t, os.WriteFile(filepath.Join(dir, "thesis"), nil, 0o600))
	expect(owner, errs.NotEmpty, 0o755)
	must(t, os.Remove(filepath.Join(dir, "thesis")))
	expect(owner, nil, 0o700)
	expect(Identity{Format: 1, Cluster: "theirs", Role: owner.Role, Node: owner.Node}, errs.WrongCluster, 0o755)
}

func TestADirectoryIsFormattedOnce(t *testing.T) {
	dir, r := filepath.Join(t.TempDir(), "data"), Register(t.TempDir())
	must(t, r.try(dir, owner), os.Rename(dir, dir+"-away"))
	if err := r.try(dir, owner); !errors.Is(err, ErrVanished) {
		t.Fatalf("a missing directory gave %v", err)
	}
	must(t, os.Mkdir(dir, 0o700))
	if err := r.try(dir, owner); !errors.Is(err, ErrVanished) {
		t.Fatalf("an empty directory gave %v", err)
	}
	must(t, os.Remove(dir), os.Rename(dir+"-away", dir), r.try(dir, owner))
	must(t, os.RemoveAll(dir), r.Forget(OS{}, dir, owner), r.try(dir, owner))
}

func TestAFlippedByteInTheIdentityIsMended(t *testing.T) {
	dir, r := t.TempDir(), Register("")
	path, other := filepath.Join(dir, IdentityFile), owner
	other.Node = owner.Node[:len(owner.Node)-1] + "9"
	for at := range owner.content() {
		rotten := owner.content()
		rotten[at] ^= 2
		must(t, os.WriteFile(path, rotten, 0o600))
		if err := r.try(dir, other); err == nil {
			t.Fatalf("another node took %s", rotten)
		}
		must(t, r.try(dir, owner))
		if got, err := os.ReadFile(path); err != nil || string(got) != string(owner.content()) {
			t.Fatalf("%s became %s: %v", rotten, got, err)
		}
	}
}

func TestAnIdentityWithNoSumIsGivenOne(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, IdentityFile)
	old, err := json.Marshal(owner)
	must(t, err, os.WriteFile(path, old, 0o600), Register("").try(dir, owner))
	if got, err := os.ReadFile(path); err != nil || string(got) != string(owner.content()) {
		t.Errorf("%s became %s: %v", old, got, err)
	}
}

func TestAnOwnerThatReadsEveryFormatCanInspect(t *testing.T) {
	dir, r, anyFormat := t.TempDir(), Register(""), owner
	anyFormat.Format = math.MaxInt
	must(t, r.try(dir, owner), r.Inspect(OS{}, dir, anyFormat))
}
