package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/fstest"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/internal/base/access"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/testkit/clustertest"
)

var cluster *clustertest.Cluster

func TestMain(m *testing.M) {
	var err error
	cluster, err = clustertest.Start()
	check(err)
	check(os.Setenv("STEADFS_CONFIG", cluster.ConfigFile))
	syscall.Umask(0o027)
	m.Run()
	check(errors.Join(cluster.Stop(), goleak.Find()))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func fails(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func connect(t *testing.T) *client.Client {
	c, err := client.Connect(t.Context(), cluster.ConfigFile)
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// start gives a test a client and an empty directory, as a relative path.
func start(t *testing.T) (context.Context, *client.Client, string) {
	c, dir := connect(t), fmt.Sprint(path.Base(t.Name()), rand.Uint32())
	must(t, c.Mkdir(t.Context(), dir, 0o777))
	return t.Context(), c, dir
}

func put(t *testing.T, c *client.Client, name, text string) {
	t.Helper()
	must(t, c.Put(t.Context(), name, strings.NewReader(text), 0, 0o666))
}

func content(t *testing.T, c *client.Client, name string) string {
	t.Helper()
	data, err := fs.ReadFile(c.FS(t.Context()), name)
	must(t, err)
	return string(data)
}

func names(t *testing.T, c *client.Client, dir string) (all []string) {
	t.Helper()
	entries, err := c.ReadDir(t.Context(), dir)
	must(t, err)
	for _, e := range entries {
		all = append(all, e.Name())
	}
	return all
}

func noise(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it cannot fail
	return p
}

func TestViewPassesFSTest(t *testing.T) {
	ctx, c, dir := start(t)
	must(t, c.MkdirAll(ctx, dir+"/a/empty", 0o755))
	put(t, c, dir+"/a/файл +%.txt", "some text")
	put(t, c, dir+"/none", "")
	put(t, c, dir+"/in a block", string(noise(wire.InlineLimit+1)))
	must(t, c.Symlink(ctx, "none", dir+"/link"))
	view, err := fs.Sub(c.FS(ctx), dir)
	must(t, err)
	must(t, fstest.TestFS(view, "a/empty", "a/файл +%.txt", "none", "in a block", "link"))
	for _, name := range []string{"/" + dir, dir + "/", dir + "/../" + dir, ""} {
		fails(t, second(c.FS(ctx).Open(name)), fs.ErrInvalid)
	}
}

func TestFileReadsWritesAndSeeks(t *testing.T) {
	ctx, c, dir := start(t)
	f, err := c.Create(ctx, dir+"/f")
	must(t, err)
	want := noise(5<<20 + 17)
	must(t, second(f.Write(want)))
	must(t, second(f.WriteAt([]byte("middle"), 1<<20-3)))
	copy(want[1<<20-3:], "middle")
	must(t, second(f.Seek(10, io.SeekEnd)))
	must(t, second(f.Write([]byte("after a hole"))))
	must(t, f.Truncate(int64(len(want)+15)))
	want = slices.Concat(want, make([]byte, 10), []byte("after"))
	must(t, f.Sync())
	if content(t, connect(t), dir+"/f") != string(want) {
		t.Error("another client reads other bytes")
	}
	got := make([]byte, len(want))
	if n, err := f.ReadAt(got, 1); !errors.Is(err, io.EOF) || !bytes.Equal(got[:n], want[1:]) {
		t.Errorf("ReadAt gives %d bytes and %v", n, err)
	}
	info, err := f.Stat()
	must(t, err)
	equal(t, []any{info.Name(), info.Size(), info.Mode(), info.Sys().(*syscall.Stat_t).Uid}, []any{"f", int64(len(want)), fs.FileMode(0o640), uint32(os.Geteuid())})
	fails(t, second(f.Seek(-1, io.SeekStart)), syscall.EINVAL)
	fails(t, second(f.ReadAt(got, -1)), syscall.EINVAL)
	must(t, f.Close())
	fails(t, f.Close(), fs.ErrClosed)
	fails(t, second(f.Read(got)), fs.ErrClosed)
}

func TestAppendersNeverOverwrite(t *testing.T) {
	ctx, c, dir := start(t)
	var want []string
	var writing sync.WaitGroup
	for i, c := range []*client.Client{c, c, connect(t)} {
		line := fmt.Sprintln("writer", i)
		want = append(want, slices.Repeat([]string{line}, 20)...)
		writing.Go(func() {
			f, err := c.OpenFile(ctx, dir+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND|os.O_SYNC, 0o666)
			for range 20 {
				err = errors.Join(err, second(io.WriteString(f, line)))
			}
			if err = errors.Join(err, f.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	writing.Wait()
	equal(t, slices.Sorted(strings.Lines(content(t, c, dir+"/log"))), want)
}

func TestErrorsAreThoseOfPackageOS(t *testing.T) {
	ctx, c, dir := start(t)
	put(t, c, dir+"/f", "x")
	_, err := c.Stat(ctx, dir+"/missing")
	if !os.IsNotExist(err) || err.Error() != "stat "+dir+"/missing: no such file or directory" {
		t.Errorf("a missing file gives %v", err)
	}
	fails(t, c.Mkdir(ctx, dir, 0o777), fs.ErrExist)
	fails(t, c.Remove(ctx, dir), syscall.ENOTEMPTY)
	fails(t, c.RemoveAll(ctx, "/"), syscall.EINVAL)
	fails(t, c.RemoveAll(ctx, dir+"/.."), syscall.EINVAL)
	fails(t, c.Mkdir(ctx, dir+"/"+strings.Repeat("n", 256), 0o777), syscall.ENAMETOOLONG)
	fails(t, c.Mkdir(ctx, dir+"/a\x00b", 0o777), syscall.EINVAL)
	fails(t, second(c.As(tree.User{User: access.User{UID: 7777, GID: 7777}}).Open(ctx, dir+"/f")), fs.ErrPermission)
	if _, ok := errors.AsType[*os.LinkError](c.Rename(ctx, dir+"/missing", dir+"/g")); !ok {
		t.Error("Rename gives no LinkError")
	}
	equal(t, content(t, c, dir+"/f"), "x")

	closed, err := client.Connect(ctx, cluster.ConfigFile)
	must(t, errors.Join(err, closed.Close()))
	fails(t, second(closed.Stat(ctx, "/")), fs.ErrClosed)
	fails(t, second(client.Connect(ctx, "/no/such.toml")), fs.ErrNotExist)
}

func TestCallsEndWithTheirContext(t *testing.T) {
	gone, err := clustertest.Start()
	must(t, err)
	c, err := client.Connect(t.Context(), gone.ConfigFile)
	must(t, err)
	defer func() { _ = c.Close() }() // the write is lost, which is checked below
	ctx, cancel := context.WithCancel(t.Context())
	f, err := c.Create(ctx, "f")
	must(t, errors.Join(err, gone.Stop()))

	soon, stop := context.WithTimeout(ctx, 20*time.Millisecond)
	defer stop()
	fails(t, c.Mkdir(soon, "d", 0o755), context.DeadlineExceeded)
	cancel()
	fails(t, second(f.Write([]byte("x"))), context.Canceled)
	fails(t, f.Close(), context.Canceled)
}

func TestPathsStayBelowTheRoot(t *testing.T) {
	ctx, c, dir := start(t)
	put(t, c, dir+"/f", "inside")
	must(t, c.Symlink(ctx, "/"+dir+"/f", dir+"/absolute"))
	must(t, c.Symlink(ctx, "../../../"+dir+"/f", dir+"/climbing"))
	must(t, c.Symlink(ctx, "/etc/passwd", dir+"/host"))
	equal(t, content(t, c, dir+"/absolute")+content(t, c, dir+"/climbing"), "insideinside")
	fails(t, second(c.Open(ctx, dir+"/host")), fs.ErrNotExist)
	must(t, second(c.Stat(ctx, "/../../"+dir)))
}

func TestStrangersLinkInASharedDirectoryIsNotFollowed(t *testing.T) {
	ctx, c, dir := start(t)
	root, stranger := c.As(tree.User{}), c.As(tree.User{User: access.User{UID: 7777, GID: 7777}})
	must(t, root.Chmod(ctx, dir, fs.ModeSticky|0o777))
	put(t, root, dir+"/precious", "kept")
	must(t, stranger.Symlink(ctx, "precious", dir+"/output"))
	fails(t, second(root.Create(ctx, dir+"/output")), fs.ErrPermission)
	equal(t, content(t, stranger, dir+"/output"), "kept")
}

func TestBrokenPutLeavesAllAsItWas(t *testing.T) {
	ctx, c, dir := start(t)
	put(t, c, dir+"/old", "good")
	broken := errors.New("broken")
	for _, name := range []string{"/old", "/new"} {
		fails(t, c.Put(ctx, dir+name, io.MultiReader(bytes.NewReader(noise(1<<20)), iotest.ErrReader(broken)), 0, 0o666), broken)
	}
	equal(t, names(t, c, dir), []string{"old"})
	equal(t, content(t, c, dir+"/old"), "good")
	put(t, c, dir+"/old", "better")
	equal(t, names(t, c, dir), []string{"old"})
	equal(t, content(t, connect(t), dir+"/old"), "better")
}

func TestRemoveAllFollowsNoLinkAndIsNotHalfPermitted(t *testing.T) {
	ctx, c, dir := start(t)
	root, user := c.As(tree.User{}), c.As(tree.User{User: access.User{UID: 7777, GID: 7777}})
	must(t, root.Chmod(ctx, dir, 0o777))
	must(t, user.MkdirAll(ctx, dir+"/tree/a", 0o755))
	put(t, user, dir+"/kept", "")
	must(t, user.Symlink(ctx, "..", dir+"/tree/link"))
	must(t, root.MkdirAll(ctx, dir+"/tree/z/z", 0o755))
	fails(t, user.RemoveAll(ctx, dir+"/tree"), fs.ErrPermission)
	equal(t, names(t, c, dir+"/tree"), []string{"a", "link", "z"})
	must(t, root.RemoveAll(ctx, dir+"/tree"))
	must(t, root.RemoveAll(ctx, dir+"/tree"))
	equal(t, names(t, c, dir), []string{"kept"})
}

func TestLongDirectoryIsListedOnce(t *testing.T) {
	ctx, c, dir := start(t)
	var want, got []string
	var making sync.WaitGroup
	for i := range wire.MaxBatch + 10 {
		name := fmt.Sprintf("%04d", i)
		want = append(want, name)
		making.Go(func() {
			if err := c.Mkdir(ctx, dir+"/"+name, 0o777); err != nil {
				t.Error(err)
			}
		})
	}
	making.Wait()
	equal(t, names(t, c, dir), want)
	f, err := c.Open(ctx, dir)
	must(t, err)
	for err == nil {
		var entries []fs.DirEntry
		entries, err = f.ReadDir(300)
		for _, e := range entries {
			got = append(got, e.Name())
		}
	}
	fails(t, err, io.EOF)
	equal(t, got, want)
	must(t, errors.Join(f.Close(), c.RemoveAll(ctx, dir)))
	fails(t, second(c.Stat(ctx, dir)), fs.ErrNotExist)
}

func TestChmodOfAFileBeingWrittenIsSeenAtOnce(t *testing.T) {
	ctx, c, dir := start(t)
	other := connect(t)
	f, err := c.Create(ctx, dir+"/f")
	must(t, errors.Join(err, c.Chmod(ctx, dir+"/f", 0o600)))
	info, err := other.Stat(ctx, dir+"/f")
	must(t, errors.Join(err, f.Close()))
	equal(t, info.Mode(), 0o600)
}
