package fuse_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

const punchHole = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE

func mmap(t *testing.T, f *os.File, length, flags int) []byte {
	t.Helper()
	memory, err := unix.Mmap(fd(f), 0, length, unix.PROT_READ|unix.PROT_WRITE, flags)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory
}

// layout lists the offsets at which data starts and ends.
func layout(t *testing.T, path string) (edges []int64) {
	t.Helper()
	f := open(t, path, os.O_RDONLY)
	for at := int64(0); ; {
		start, err := f.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return edges
		}
		must(t, err)
		at, err = f.Seek(start, unix.SEEK_HOLE)
		must(t, err)
		edges = append(edges, start, at)
	}
}

func TestSparseFile(t *testing.T) {
	const k, far = 1 << 10, 1 << 40
	file := newFile(t, noise(1, 512*k))
	f := open(t, file.a, os.O_RDWR)
	must(t, second(f.WriteAt(noise(2, 4*k), far)))
	must(t, unix.Fallocate(fd(f), punchHole, 64*k, 64*k))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_ZERO_RANGE, 256*k, 4*k))
	must(t, f.Truncate(2*far))
	for _, path := range []string{file.a, file.b} { // the first has it all in its buffers
		equal(t, layout(t, path), []int64{0, 64 * k, 128 * k, 256 * k, 260 * k, 512 * k, far, far + 4*k})
		stat := lstat(t, path)
		equal(t, []int64{stat.Size, stat.Blocks * 512}, []int64{2 * far, 448 * k})
	}

	must(t, f.Truncate(300*k))
	must(t, unix.Fallocate(fd(f), 0, 0, 400*k))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_ZERO_RANGE, 390*k, 20*k))
	must(t, unix.Fallocate(fd(f), unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, 400*k, 99*k))
	fails(t, unix.Fallocate(fd(f), unix.FALLOC_FL_COLLAPSE_RANGE, 0, 4*k), unix.EOPNOTSUPP)
	fails(t, unix.Fallocate(fd(f), 0, 0, 1<<60), unix.ENOSPC)
	must(t, f.Close())
	want := noise(1, 410*k)
	clear(want[64*k : 128*k])
	clear(want[256*k : 260*k])
	clear(want[300*k:])
	holds(t, file.b, want)
}

func TestLargestFile(t *testing.T) {
	file := newFile(t, nil)
	f := open(t, file.a, os.O_WRONLY)
	must(t, second(f.WriteAt([]byte("z"), math.MaxInt64-1)))
	must(t, f.Close())
	equal(t, layout(t, file.b), []int64{math.MaxInt64 - 1, math.MaxInt64})
	last := make([]byte, 1)
	must(t, second(unix.Pread(fd(open(t, file.b, unix.O_DIRECT)), last, math.MaxInt64-1)))
	equal(t, string(last), "z")
	fails(t, second(open(t, file.b, os.O_WRONLY|os.O_APPEND).WriteString("x")), unix.EFBIG)
}

func TestSyncedWritesAreVisibleBeforeClose(t *testing.T) {
	for _, flags := range []int{os.O_WRONLY | unix.O_SYNC, os.O_RDWR | unix.O_DSYNC, os.O_RDWR | unix.O_DIRECT | unix.O_SYNC, os.O_RDWR | os.O_APPEND | unix.O_SYNC} {
		file, want := newFile(t, nil), noise(1, 300<<10+1)
		must(t, second(open(t, file.a, flags).Write(want)))
		holds(t, file.b, want)
		reads(t, open(t, file.b, unix.O_DIRECT), want)
	}
	for _, flags := range []int{os.O_WRONLY, os.O_RDWR} {
		file := newFile(t, nil)
		must(t, second(unix.Pwritev2(fd(open(t, file.a, flags)), [][]byte{[]byte("synced")}, 0, unix.RWF_DSYNC)))
		holds(t, file.b, []byte("synced"))
	}
}

func TestMappings(t *testing.T) {
	for _, flags := range []int{os.O_RDWR, os.O_RDWR | os.O_APPEND} {
		want := noise(1, 100<<10)
		file := newFile(t, want)
		f := open(t, file.a, flags)
		private, shared := mmap(t, f, len(want), unix.MAP_PRIVATE), mmap(t, f, len(want), unix.MAP_SHARED)
		copy(private[100:], "private")
		copy(shared[50000:], "shared")
		copy(want[50000:], "shared")
		must(t, second(open(t, file.a, os.O_WRONLY).WriteAt([]byte("written"), 50010)))
		copy(want[50010:], "written")
		sameBytes(t, shared, want)
		must(t, unix.Msync(shared, unix.MS_SYNC))
		holds(t, file.b, want)
	}
}

func TestRunsAProgramWrittenOnAnotherMount(t *testing.T) {
	program, err := os.ReadFile("/bin/sh")
	must(t, err)
	file := newDir(t).join("sh")
	must(t, os.WriteFile(file.a, program, 0o755))
	out, err := exec.Command(file.b, "-c", `rm "$0" && echo ran`, file.a).Output()
	must(t, err)
	equal(t, string(out), "ran\n")
}

func TestCopiesAreIndependent(t *testing.T) {
	for _, size := range []int{100, 1<<20 + 100} {
		want := noise(1, size)
		source, target := newFile(t, want), newFile(t, nil)
		to := open(t, target.b, os.O_WRONLY)
		must(t, second(to.ReadFrom(open(t, source.b, os.O_RDONLY)))) // by copy_file_range
		must(t, to.Close())
		must(t, os.WriteFile(source.a, []byte("changed"), 0))
		holds(t, target.a, want)
	}
}

func TestCloseToOpen(t *testing.T) {
	file := newFile(t, nil)
	for i, size := range []int{10, 10, 300 << 10, 300 << 10, 5000, 0, 9000} {
		want := noise(byte(i), size)
		must(t, os.WriteFile(file.a, want, 0))
		must(t, unix.UtimesNano(file.a, []unix.Timespec{{Sec: 1}, {Sec: 1}})) // so the kernel cannot tell
		holds(t, file.slow, want)
	}
}

func TestOpenFindsWhatAnotherMountPutUnderAName(t *testing.T) {
	file := newFile(t, []byte("old"))
	holds(t, file.slow, []byte("old"))
	must(t, os.WriteFile(file.a+".new", []byte("newer"), 0o644))
	must(t, os.Rename(file.a+".new", file.a))
	holds(t, file.slow, []byte("newer"))
	must(t, os.Remove(file.a))
	fails(t, second(os.Open(file.slow)), unix.ENOENT)
	must(t, os.WriteFile(file.a, []byte("back"), 0o644))
	holds(t, file.slow, []byte("back"))
}

func TestWritersTakeTurnsWithTheLease(t *testing.T) {
	file, want := newFile(t, nil), noise(1, 20*5000)
	writers := []*os.File{open(t, file.a, os.O_WRONLY), open(t, file.b, os.O_RDWR)}
	for i := range 20 {
		must(t, second(writers[i%2].WriteAt(want[i*5000:][:5000], int64(i*5000))))
	}
	must(t, errors.Join(writers[0].Close(), writers[1].Close()))
	holds(t, file.uncached, want)
}

func TestRacingAppendsStayWhole(t *testing.T) {
	file, sizes := newFile(t, nil), []int{1, 100, 4097, 512 << 10, 30, 70000}
	// A record is one byte repeated, which names its writer and its size.
	var writers sync.WaitGroup
	paths := []string{file.a, file.a, file.b, file.slow}
	for w, path := range paths {
		f := open(t, path, os.O_RDWR|os.O_APPEND)
		writers.Go(func() {
			var err error
			for i, size := range sizes {
				err = errors.Join(err, second(f.Write(bytes.Repeat([]byte{byte(w*len(sizes) + i)}, size+1)[1:])))
			}
			if err := errors.Join(err, f.Close()); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	all, err := os.ReadFile(file.uncached)
	must(t, err)
	next := make([]int, len(paths))
	for rest := all; len(rest) > 0; {
		w, i := int(rest[0])/len(sizes), int(rest[0])%len(sizes)
		if i != next[w] || !bytes.HasPrefix(rest, bytes.Repeat(rest[:1], sizes[i])) {
			t.Fatalf("at %d, record %d of writer %d is torn or out of order", len(all)-len(rest), i, w)
		}
		next[w]++
		rest = rest[sizes[i]:]
	}
	equal(t, next, slices.Repeat([]int{len(sizes)}, len(paths)))
	holds(t, file.slow, all)
}

func TestReaderFollowsAWriterThatNeverSyncs(t *testing.T) {
	t.Parallel()
	file := newFile(t, nil)
	writer, reader := open(t, file.a, os.O_WRONLY|os.O_APPEND), open(t, file.b, os.O_RDONLY)
	for i := range 2 {
		line, got := fmt.Sprintln("line", i), make([]byte, 100)
		must(t, second(writer.WriteString(line)))
		eventually(t, line, func() bool {
			n, _ := reader.Read(got)
			return string(got[:n]) == line
		})
	}
}

// It runs alone, while little is stored: all of that may be freed meanwhile, and the file must outweigh it.
func TestStatfs(t *testing.T) {
	dir := newDir(t)
	var before, after unix.Statfs_t
	eventually(t, "DataNodes", func() bool { return unix.Statfs(dir.b, &before) == nil && before.Bavail > 0 })
	equal(t, before.Namelen, 255)
	used := int(before.Blocks-before.Bfree) * int(before.Bsize)
	must(t, os.WriteFile(dir.a+"/file", noise(1, used+3<<20), 0o644))
	eventually(t, "the space to be counted", func() bool {
		must(t, unix.Statfs(dir.b, &after))
		return (int64(before.Bavail)-int64(after.Bavail))*after.Bsize >= 2<<20
	})
}
