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
func TestAMountSeesWhatWasWrittenOverItsOwnBufferedChanges(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, file := rand.New(rand.NewPCG(seed, 0)), newFile(t, nil)
			paths := []string{file.a, file.b, filepath.Join(t.TempDir(), "local")}
			var files []*os.File
			for _, path := range paths {
				files = append(files, open(t, path, os.O_RDWR|os.O_CREATE))
			}
			for step := range 300 {
				by, kind, at := random.IntN(2), random.IntN(5), random.Int64N(10_000)
				p := bytes.Repeat([]byte{byte(step | 1)}, 1+random.IntN(3000))
				for _, i := range []int{by, 2} {
					must(t, edit(t, files[i], kind, at, p))
				}
				seeing := files[by : by+1]
				if random.IntN(2) == 0 {
					must(t, files[by].Sync())
					seeing = files[:2]
				}
				want := contentOf(t, files[2])
				for _, f := range seeing {
					if got := contentOf(t, f); !bytes.Equal(got, want) {
						t.Fatalf("after step %d, of kind %d on %s, %s has other bytes: %d against %d", step, kind, paths[by], f.Name(), len(got), len(want))
					}
				}
			}
		})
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
