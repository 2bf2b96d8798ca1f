package harness_test

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness"
	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/version"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// testdata holds a tiny cluster from each release, and a listing of its files.
// Every later release must open them all, so none is ever rewritten or removed.
var writeFixture = flag.Bool("write-fixture", false, "add this release's cluster to testdata")

const thisFixture = "testdata/cluster-" + version.Number

func tell(t *testing.T, name string, story func(*rig.T)) {
	t.Helper()
	for checker, why := range perform(t, harness.Scenario{Name: name, Run: story}, config.ElectionFile).Failures {
		t.Errorf("%s: %s", checker, why)
	}
}

func TestWriteFixture(t *testing.T) {
	_, missing := os.Stat(thisFixture + ".tar.gz")
	switch {
	case missing != nil && *writeFixture:
		tell(t, "write-fixture", makeFixture)
	case missing != nil:
		t.Error("this release has no fixture: run 'go test ./harness -run WriteFixture -write-fixture'")
	case *writeFixture:
		t.Error("this release has a fixture already: raise the version first")
	}
}

// makeFixture leaves some changes in a checkpoint and some only in the journal,
// with a session that was never closed.
func makeFixture(t *rig.T) {
	l := t.Local()
	// Repeats keep it small, and an odd period makes every cell differ.
	striped := bytes.Repeat(rig.Pattern(1).Bytes(0, 251), 16<<10)
	l.Up("--no-restart").OK()
	t.Must(os.WriteFile(filepath.Join(l.Mount, "striped"), striped, 0o644))
	t.Shell(`cd "$1"; umask 022; mkdir -m 1777 shared; mkdir -p dir/below replicated
		echo inline >dir/inline; head -c 20000 striped >dir/small; : >empty
		ln dir/small hard; ln -s dir/inline soft; mkfifo pipe; chmod 4755 empty
		echo bytes >"$(printf 'odd \377\nname')"; touch -d 2001-02-03T04:05:06.789Z dir/inline`, l.Mount).OK()
	t.Must(unix.Setxattr(filepath.Join(l.Mount, "striped"), fixtureXattr, []byte("kept"), 0))
	l.Steadfs("ec", "-setPolicy", "-path", "/replicated", "-policy", "replication").OK()
	l.Down().OK()

	l.Up("--no-restart").OK()
	t.Shell(`cd "$1"; umask 022; head -c 300000 striped >replicated/file; mv dir/below moved; echo gone >gone; rm gone
		head -c 9000 dir/small | dd of=striped bs=9000 seek=7 conv=notrunc status=none
		truncate -s 3M sparse; echo end >>sparse`, l.Mount).OK()
	files := listFiles(t, l.Mount)
	l.Signal(syscall.SIGKILL, l.Status()...)
	l.Down().OK()
	// No key is kept: `up` makes new credentials, so the fixture never expires.
	t.Shell(`tar -C "$1" --sort=name --sparse --numeric-owner --exclude=./authority --exclude=./credentials --exclude=./logs --exclude=./run -czf "$2" .`,
		l.Dir, thisFixture+".tar.gz").OK()
	t.Must(os.WriteFile(thisFixture+".txt", []byte(files), 0o644))
}

const fixtureXattr = "user.fixture"

func listFiles(t *rig.T, mount string) string {
	var list strings.Builder
	t.Must(filepath.Walk(mount, func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		stat := info.Sys().(*syscall.Stat_t)
		fmt.Fprintf(&list, "%q inode=%d %v links=%d owner=%d:%d mtime=%d", strings.TrimPrefix(path, mount), stat.Ino, info.Mode(), stat.Nlink, stat.Uid, stat.Gid, info.ModTime().UnixNano())
		if target, err := os.Readlink(path); err == nil {
			fmt.Fprintf(&list, " target=%q", target)
		}
		value := make([]byte, 64)
		if n, err := unix.Lgetxattr(path, fixtureXattr, value); err == nil {
			fmt.Fprintf(&list, " xattr=%q", value[:n])
		}
		if info.Mode().IsRegular() {
			content, err := os.ReadFile(path)
			t.Must(err)
			fmt.Fprintf(&list, " size=%d sha256=%x", len(content), sha256.Sum256(content))
		}
		return list.WriteByte('\n')
	}))
	return list.String()
}

func TestOldClustersOpen(t *testing.T) {
	archives, _ := filepath.Glob("testdata/cluster-*.tar.gz")
	for _, archive := range archives {
		name := strings.TrimSuffix(archive, ".tar.gz")
		t.Run(filepath.Base(name), func(t *testing.T) { tell(t, "old-cluster", func(t *rig.T) { openFixture(t, name) }) })
	}
}

func openFixture(t *rig.T, name string) {
	want, err := os.ReadFile(name + ".txt")
	t.Must(err)
	l := t.Local()
	t.Run("tar", "-C", l.Dir, "-xzf", name+".tar.gz").OK()
	l.Up("--no-restart").OK()
	diff := cmp.Diff(string(want), listFiles(t, l.Mount))
	t.Expect("same-files", diff == "", "%s", diff)
	t.Check("fsck", l.Steadfs("fsck", "--verify").Err())

	// It takes writes, and the other NameNode's copy is as good.
	added := filepath.Join(l.Mount, "shared", "new")
	t.Must(rig.Pattern(2).WriteFile(added, 100_000))
	files := listFiles(t, l.Mount)
	l.Signal(syscall.SIGKILL, l.Active())
	second := t.NewDir("mount")
	l.Steadfs("mount", second, "--detach", "--wait", rig.Patience.String()).OK()
	diff = cmp.Diff(files, listFiles(t, second))
	t.Expect("same-files", diff == "", "after a failover: %s", diff)
}
