package fuse_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAMountSeesWhatWasWrittenAfterItsOwnBufferedTruncation(t *testing.T) {
	t.Parallel()
	for range 200 {
		file := newFile(t, []byte("old"))
		a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)
		must(t, errors.Join(b.Truncate(0), second(a.WriteAt([]byte("new"), 3)), a.Sync()))
		equal(t, string(contentOf(t, b)), "\x00\x00\x00new")
		must(t, errors.Join(a.Close(), b.Close()))
	}
}

// Most changes here are left buffered, so that it is the next writer who has them committed.
func TestAMountSeesWhatWasWrittenAfterItsOwnBufferedChanges(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, local := rand.New(rand.NewPCG(seed, 0)), filepath.Join(t.TempDir(), "local")
			for range 150 {
				handOver(t, random, local)
			}
		})
	}
}

// handOver makes a few edits of a new file through two mounts, and of a local one.
func handOver(t *testing.T, random *rand.Rand, local string) {
	pick := func(from ...int) int { return from[random.IntN(len(from))] }
	old := bytes.Repeat([]byte("o"), pick(0, 3, 5000, 20_000))
	file := newFile(t, old)
	must(t, os.WriteFile(local, old, 0o644))
	files, story := []*os.File{open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR), open(t, local, os.O_RDWR)}, fmt.Sprintf("%d bytes", len(old))
	for left := pick(1, 2, 3); left >= 0; left-- {
		by, kind, at := pick(0, 1), pick(0, 1, 2, 3, 3), int64(pick(0, 0, 3, 4096, 9000))
		p := bytes.Repeat([]byte{byte('a' + left)}, pick(1, 3, 4096, 10_000))
		story += fmt.Sprintf(", kind %d by %d of %d at %d", kind, by, len(p), at)
		must(t, errors.Join(edit(t, files[by], kind, at, p), edit(t, files[2], kind, at, p)))
		if left > 0 && pick(0, 1, 2) > 0 {
			continue
		}
		must(t, files[by].Sync())
		want := contentOf(t, files[2])
		for _, i := range []int{1 - by, by} {
			if got := contentOf(t, files[i]); !bytes.Equal(got, want) {
				t.Fatalf("after %s, mount %d has other bytes: %d against %d", story, i, len(got), len(want))
			}
		}
	}
	for _, f := range files {
		must(t, f.Close())
	}
}

func edit(t *testing.T, f *os.File, kind int, at int64, p []byte) error {
	switch kind {
	case 0:
		return f.Truncate(at)
	case 1:
		return unix.Fallocate(fd(f), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, int64(len(p)))
	case 2:
		log := open(t, f.Name(), os.O_WRONLY|os.O_APPEND)
		return errors.Join(second(log.Write(p)), log.Close())
	}
	return second(f.WriteAt(p, at))
}

func contentOf(t *testing.T, f *os.File) []byte {
	t.Helper()
	content, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<20))
	must(t, err)
	return content
}
