package fuse_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/testkit/model"
)

const patience = 30 * time.Second

func need(t *testing.T, lack error) {
	t.Helper()
	if lack != nil && os.Getenv("CI") == "" {
		t.Skip(lack)
	}
	must(t, lack)
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		need(t, errors.New("this test needs root"))
	}
}

// views are one directory, or one name, as each mount has it.
type views struct{ a, b, slow, uncached string }

func (v views) join(name string) views {
	return views{v.a + "/" + name, v.b + "/" + name, v.slow + "/" + name, v.uncached + "/" + name}
}

var dirsMade atomic.Int64

func newDir(t *testing.T) views {
	t.Helper()
	need(t, noFUSE)
	root := views{filepath.Join(mounts, "a"), filepath.Join(mounts, "b"), filepath.Join(mounts, "slow"), filepath.Join(mounts, "uncached")}
	dir := root.join(fmt.Sprint(dirsMade.Add(1)))
	must(t, os.Mkdir(dir.a, 0o755))
	return dir
}

func newFile(t *testing.T, content []byte) views {
	t.Helper()
	file := newDir(t).join("file")
	must(t, os.WriteFile(file.a, content, 0o644))
	return file
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func second[T any](_ T, err error) error { return err }

func fails(t *testing.T, err error, want unix.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %s", err, unix.ErrnoName(want))
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for began := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("still waiting for " + what)
		}
	}
}

func open(t *testing.T, path string, flags int) *os.File {
	t.Helper()
	f, err := os.OpenFile(path, flags, 0o644)
	must(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

func fd(f *os.File) int { return int(f.Fd()) }

func lstat(t *testing.T, path string) (s unix.Stat_t) {
	t.Helper()
	must(t, unix.Lstat(path, &s))
	return s
}

func noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

func sameBytes(t *testing.T, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		t.Errorf("got %d bytes, want %d; they differ from offset %d", len(got), len(want), at)
	}
}

func holds(t *testing.T, path string, want []byte) {
	t.Helper()
	got, err := os.ReadFile(path)
	must(t, err)
	sameBytes(t, got, want)
}

// reads checks all of an open file.
func reads(t *testing.T, f *os.File, want []byte) {
	t.Helper()
	got := make([]byte, len(want)+1)
	n, err := unix.Pread(fd(f), got, 0)
	must(t, err)
	sameBytes(t, got[:n], want)
}

var as = model.As
