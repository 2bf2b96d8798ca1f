package fs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

func localTree(t *testing.T, top string) map[string]string {
	found, files := map[string]string{}, os.DirFS(top)
	err := fs.WalkDir(files, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := e.Info()
		if err != nil {
			return err
		}
		text, _ := fs.ReadFile(files, name)
		target, _ := fs.ReadLink(files, name)
		found[name] = fmt.Sprint(info.Mode(), target, string(text))
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func TestFilesWithoutAMount(t *testing.T) {
	cluster, err := clustertest.Start()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Stop(); err != nil {
			t.Error(err)
		}
	})
	steadfs := func(line string, wantCode int, want string) {
		t.Helper()
		var out strings.Builder
		code := cli.Program{Commands: Commands}.Run(t.Context(), append(strings.Fields(line), "--config", cluster.ConfigFile), &out, &out)
		if got := out.String(); code != wantCode || !strings.Contains(got, want) || want == "" && got != "" {
			t.Fatalf("%s: exit %d and %q, not %d and %q", line, code, got, wantCode, want)
		}
	}
	t.Chdir(t.TempDir())
	err = errors.Join(os.MkdirAll("src/sub/empty", 0o750), os.WriteFile("src/a", []byte("one"), 0o600), os.WriteFile("src/sub/a", []byte("four"), 0o755),
		os.WriteFile("src/sub/я +%\x1b", []byte(strings.Repeat("x", 1<<20)), 0o644), os.Symlink("../a", "src/sub/link"), os.Chmod("src/sub/empty", 0o500))
	if err != nil {
		t.Fatal(err)
	}

	steadfs("fs mkdir -p /d/e", 0, "")
	steadfs("fs put src /d", 0, "")
	steadfs("fs get /d/src back", 0, "")
	if !cmp.Equal(localTree(t, "back"), localTree(t, "src")) {
		t.Error("the tree came back changed")
	}
	steadfs("fs cat /d/src/a /d/src/sub/link", 0, "oneone")
	steadfs("fs ls -R /d", 0, "/d/src/sub/link -> ../a\n")
	steadfs("fs ls /d/src/sub", 0, `\x1b`)
	steadfs("fs ls --json /d/src/a", 0, `{"path":"/d/src/a","type":"file","mode":"0600",`)
	steadfs("fs du -b /d", 0, "0\t/d/e\n1048587\t/d/src\n")

	// Nothing is replaced or removed without the flag that says so.
	steadfs("fs put src/sub/a /d/src", 1, "use -f")
	steadfs("fs get /d/src/sub/a src", 1, "use -f")
	steadfs("fs mv /d/src/sub/a /d/src", 1, "use -f")
	steadfs("fs mv -f /d/src/a /d/src/sub/a /d/e", 1, "would both become /d/e/a")
	steadfs("fs put src/a /missing/", 1, "there is no directory /missing/")
	steadfs("fs put src/a src/sub /d/src/a", 1, "is not a directory")
	steadfs("fs rm /d", 1, "use -r")
	steadfs("fs rm -r /", 1, "is the root")
	steadfs("fs cat /missing /d/src/a", 1, "open /missing: no such file or directory\none")
	steadfs("fs cat", cli.ExitUsage, "--help")

	// Nor, even with it, by a link to itself or by nothing.
	steadfs("fs mv -f /d/src/sub/link /d/src/a", 1, "are the same file")
	steadfs("fs mv -f /d/src/a /d/src", 1, "are the same file")
	if err := errors.Join(os.MkdirAll("trap/sub", 0o755), os.Symlink("a", "trap/sub/a")); err != nil {
		t.Fatal(err)
	}
	steadfs("fs put -f trap/sub /d/src", 1, "are the same file")
	empty, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer func(old *os.File) { os.Stdin = old; _ = empty.Close() }(os.Stdin)
	os.Stdin = empty
	steadfs("fs put -f - /d/src/a", 1, "standard input is empty")
	steadfs("fs cat /d/src/a /d/src/sub/a", 0, "onefour")
	if os.Stdin, err = os.Open("src/a"); err != nil {
		t.Fatal(err)
	}
	steadfs("fs put -f - /d/src/a", 0, "")
	_ = os.Stdin.Close()
	steadfs("fs ls /d/src/a", 0, "-rw-------")
	steadfs("fs get -f /d/src/sub back", 0, "")

	steadfs("fs put -f src/sub/a /d/src", 0, "")
	steadfs("fs mv /d/src/a /d/e", 0, "")
	steadfs("fs cat /d/e/a", 0, "four")
	steadfs("fs rm -rf /d /missing", 0, "")
	steadfs("fs ls", 0, "")

	steadfs("webhdfs --listen nowhere", cli.ExitUsage, "HOST:PORT")
	steadfs("webhdfs token root --valid 0", cli.ExitUsage, "at least 1s")
	steadfs("webhdfs token root --valid 100000h", 1, "cannot outlast")
}
