package fuse_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// queuedWrite writes through one of the kernel's queues, where /proc shows no flags.
type queuedWrite func(f *os.File, p []byte, offset int64, flags uint32) error

// repeated answers EINTR as programs are to.
func (write queuedWrite) repeated(f *os.File, p []byte, offset int64, flags uint32) error {
	for {
		if err := write(f, p, offset, flags); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func outcome(result int64, errno unix.Errno, p []byte) error {
	switch {
	case errno != 0:
		return fmt.Errorf("the queue has failed: %s", errno.Error())
	case result < 0:
		return unix.Errno(-result)
	case int(result) != len(p):
		return fmt.Errorf("%d of %d bytes were written", result, len(p))
	}
	return nil
}

func byAIO(t *testing.T) queuedWrite {
	var queue uintptr
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, 1, uintptr(unsafe.Pointer(&queue)), 0); errno != 0 {
		need(t, errno)
	}
	t.Cleanup(func() { _, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, queue, 0, 0) })
	type block struct {
		_        uint64
		_, flags uint32
		code, _  uint16
		fd       uint32
		bytes    *byte
		length   int
		offset   int64
		_        [2]uint64
	}
	return func(f *os.File, p []byte, offset int64, flags uint32) error {
		b, event := &block{flags: flags, code: 1, fd: uint32(fd(f)), bytes: &p[0], length: len(p), offset: offset}, [4]int64{}
		_, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, queue, 1, uintptr(unsafe.Pointer(&b)))
		if errno == 0 { // FUSE has ended the write already
			_, _, errno = unix.Syscall6(unix.SYS_IO_GETEVENTS, queue, 1, 1, uintptr(unsafe.Pointer(&event)), 0, 0)
		}
		return outcome(event[2], errno, p)
	}
}

func byRing(t *testing.T) queuedWrite {
	// These index the words of the kernel's io_uring_params.
	const submitTail, completeHead, completeTail, completeMask, completions = 11, 20, 21, 22, 25
	var params [30]uint32
	ring, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, 1, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		need(t, errno)
	}
	t.Cleanup(func() { _ = unix.Close(int(ring)) })
	mapped := func(at int64, size int) []byte {
		memory, err := unix.Mmap(int(ring), at, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		t.Cleanup(func() { _ = unix.Munmap(memory) })
		return memory
	}
	rings, entry := mapped(0, 4096), mapped(0x10000000, 64)
	word := func(i int) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&rings[params[i]])) }
	return func(f *os.File, p []byte, offset int64, flags uint32) error {
		const write, getEvents = 23, 1
		var pinned runtime.Pinner
		pinned.Pin(&p[0])
		defer pinned.Unpin()
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		_, _ = binary.Encode(entry, binary.NativeEndian, struct {
			Code            [4]byte
			FD              int32
			Offset, Address uint64
			Length, Flags   uint32
		}{[4]byte{write}, int32(fd(f)), uint64(offset), uint64(uintptr(unsafe.Pointer(&p[0]))), uint32(len(p)), flags})
		word(submitTail).Add(1)
		head := word(completeHead).Load()
		for word(completeTail).Load() == head {
			if _, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, ring, 1, 1, getEvents, 0, 0); errno != 0 && errno != unix.EINTR {
				return outcome(0, errno, p)
			}
		}
		defer word(completeHead).Add(1)
		return outcome(int64(int32(binary.NativeEndian.Uint32(rings[params[completions]+head&word(completeMask).Load()*16+8:]))), 0, p)
	}
}

func withQueues(t *testing.T, test func(t *testing.T, queue func(*testing.T) queuedWrite)) {
	t.Parallel()
	needRoot(t)
	t.Run("AIO", func(t *testing.T) { test(t, byAIO) })
	t.Run("io_uring", func(t *testing.T) { test(t, byRing) })
}

func TestQueuedAppendsThatRaceLoseNothing(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		const lines = 40
		for _, mode := range []int{os.O_WRONLY, os.O_RDWR | os.O_TRUNC} {
			file := newFile(t, nil)
			var want []string
			var writing sync.WaitGroup
			for i, f := range []*os.File{open(t, file.a, mode), open(t, file.b, mode)} {
				write, own := queue(t), make([]string, lines)
				for j := range own {
					own[j] = fmt.Sprintf("%d %03d\n", i, j)
				}
				want = append(want, own...)
				writing.Go(func() {
					for _, line := range own {
						if err := errors.Join(write.repeated(f, []byte(line), 0, unix.RWF_APPEND), f.Sync()); err != nil {
							t.Error(err)
						}
					}
				})
			}
			writing.Wait()
			content, err := os.ReadFile(file.uncached)
			must(t, err)
			equal(t, slices.Sorted(strings.Lines(string(content))), want)
		}
	})
}

func TestQueuedWritesThatDoNotRaceLandWhereTheyWereMeantTo(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		file, write := newFile(t, []byte("ab")), queue(t)
		put := func(f *os.File, text string, offset int64, flags uint32) {
			t.Helper()
			must(t, errors.Join(write(f, []byte(text), offset, flags), f.Sync()))
		}
		a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_WRONLY)
		put(a, "A", 0, 0)
		put(b, "cd", 0, unix.RWF_APPEND)
		put(a, "C", 2, 0)
		put(a, "e", 0, unix.RWF_APPEND)
		put(b, "E", 4, 0)
		log := open(t, file.slow, os.O_WRONLY|os.O_APPEND)
		put(log, "f", 0, 0)
		put(log, "B", 1, unix.RWF_NOAPPEND)
		holds(t, file.uncached, []byte("ABCdEf"))
	})
}

func TestADirectWriteThatFailsLeavesAnotherMountsAppend(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		plain := func(f *os.File, p []byte, offset int64, _ uint32) error { return second(unix.Pwrite(fd(f), p, offset)) }
		for _, write := range []queuedWrite{plain, queue(t)} {
			file := newFile(t, []byte("old"))
			a, b := open(t, file.a, os.O_RDWR|unix.O_DIRECT), open(t, file.b, os.O_WRONLY)
			must(t, second(b.WriteAt([]byte("new"), 3)))
			fails(t, write(a, unreadablePage(t), 4096, 0), unix.EFAULT)
			must(t, errors.Join(a.Sync(), b.Sync()))
			holds(t, file.uncached, []byte("oldnew"))
			must(t, errors.Join(second(b.WriteAt([]byte("er"), 6)), a.Truncate(6), a.Sync(), b.Sync()))
			holds(t, file.uncached, []byte("oldnew"))
		}
	})
}

func TestADirectWriteThatFailsLeavesAnotherMountsTruncation(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		file, write := newFile(t, []byte("old")), queue(t)
		a, b := open(t, file.a, os.O_RDWR|unix.O_DIRECT), open(t, file.b, os.O_WRONLY)
		must(t, b.Truncate(1))
		fails(t, write(a, unreadablePage(t), 4096, 0), unix.EFAULT)
		must(t, errors.Join(a.Sync(), b.Sync()))
		holds(t, file.uncached, []byte("o"))
		must(t, errors.Join(b.Truncate(0), a.Truncate(1), a.Sync(), b.Sync()))
		holds(t, file.uncached, []byte{0})
	})
}

func TestAQueuedAppendFollowsAnotherMountsTruncation(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		for _, left := range []string{"", "o"} {
			file, write := newFile(t, []byte("old")), queue(t)
			a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_WRONLY)
			must(t, b.Truncate(int64(len(left))))
			must(t, errors.Join(write.repeated(a, []byte("new"), 0, unix.RWF_APPEND), a.Sync(), b.Sync()))
			holds(t, file.uncached, []byte(left+"new"))
		}
	})
}

func unreadablePage(t *testing.T) []byte {
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	must(t, err)
	t.Cleanup(func() { _ = unix.Munmap(page) })
	return page
}

func TestAQueuedWritePastAnotherMountsTruncationEndsThoughTheFileHasNoName(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		file, write := newFile(t, []byte("old")), queue(t)
		a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)
		must(t, errors.Join(os.Remove(file.a), b.Truncate(0)))
		must(t, errors.Join(write.repeated(a, []byte("new"), 3, 0), a.Sync()))
		content, err := io.ReadAll(b)
		must(t, err)
		equal(t, string(content), "\x00\x00\x00new")
	})
}

func TestQueuedWritesToTheirOwnPartsOfAFileAreNotInterrupted(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		file, write := newFile(t, nil), queue(t)
		a, b := open(t, file.a, os.O_RDWR), open(t, file.b, os.O_RDWR)
		must(t, errors.Join(write(a, []byte("a"), 2, 0), write(b, []byte("b"), 5, 0), write(a, []byte("c"), 8, 0), a.Sync(), b.Sync()))
		holds(t, file.uncached, []byte("\x00\x00a\x00\x00b\x00\x00c"))
	})
}

// Covering a mount does for root what a file with no name does for other users.
func TestQueuedWritesFollowAnotherMountThoughNoErrandFindsTheFile(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		for _, mode := range []int{os.O_RDWR, os.O_WRONLY, os.O_RDWR | unix.O_DIRECT} {
			want, write, random := "older", queue(t), rand.New(rand.NewPCG(15, 7))
			file, covered := newFile(t, []byte(want)), filepath.Join(mounts, "covered")
			a, b := open(t, covered+strings.TrimPrefix(file.a, mounts+"/a"), mode), open(t, file.b, os.O_RDWR)
			must(t, unix.Mount("cover", covered, "tmpfs", 0, ""))
			func() {
				defer func() { must(t, unix.Unmount(covered, unix.MNT_DETACH)) }()
				for step := 0; step < 150 && !t.Failed(); step++ {
					at, choice := random.IntN(len(want)+4), random.IntN(7)
					t.Logf("mode %#o, %d bytes: step %d at %d", mode, len(want), choice, at)
					switch choice {
					case 0:
						want = (want + "\x00\x00\x00")[:at]
						must(t, errors.Join(b.Truncate(int64(at)), b.Sync()))
					case 1:
						want = (want + "\x00\x00\x00")[:at] + "p" + want[min(at+1, len(want)):]
						must(t, write.repeated(a, []byte("p"), int64(at), 0))
					case 2:
						info, err := a.Stat()
						must(t, err)
						equal(t, info.Size(), int64(len(want)))
					case 3:
						fails(t, write(a, unreadablePage(t), 1<<20, 0), unix.EFAULT)
					case 4: // unlike read, this goes by the kernel's size
						_, _ = unix.Sendfile(fd(open(t, os.DevNull, os.O_WRONLY)), fd(a), new(int64(8192)), 1) // not every descriptor reads
					default:
						want += "end"
						must(t, write.repeated(a, []byte("end"), 0, unix.RWF_APPEND))
					}
					must(t, a.Sync())
					holds(t, file.uncached, []byte(want))
				}
			}()
		}
	})
}

func TestAMountsFirstHiddenAppendMayOptOutOfABusyLog(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file := newFile(t, nil)
	a := open(t, filepath.Join(mounts, "fresh")+strings.TrimPrefix(file.a, mounts+"/a"), os.O_WRONLY|os.O_APPEND)
	b := open(t, file.b, os.O_WRONLY|os.O_APPEND)
	for range 4 {
		must(t, errors.Join(second(b.WriteString("ab")), b.Sync()))
	}
	must(t, errors.Join(byAIO(t).repeated(a, []byte("X"), 4, unix.RWF_NOAPPEND), a.Sync()))
	holds(t, file.uncached, []byte("ababXbab"))
}

// Each round ends with the first queued write of a descriptor, so that nothing has been learnt of it.
func TestAFirstQueuedWriteWithNoAppendStaysInPlace(t *testing.T) {
	withQueues(t, func(t *testing.T, queue func(*testing.T) queuedWrite) {
		write, random := queue(t), rand.New(rand.NewPCG(15, 6))
		hidden := open(t, newFile(t, nil).a, os.O_WRONLY|os.O_APPEND)
		must(t, write(hidden, []byte("a mount's first such call may be interrupted"), 1, unix.RWF_NOAPPEND))
		for range 100 {
			want := bytes.Repeat([]byte("o"), random.IntN(3))
			file, story, steps := newDir(t).join("file"), fmt.Sprint(len(want), " bytes"), 1+random.IntN(4)
			opensAt := random.IntN(steps)
			emptied := len(want)+opensAt == 0
			if !emptied {
				must(t, os.WriteFile(file.a, want, 0o600))
			}
			var log *os.File
			for step := range steps {
				path := []string{file.a, file.b}[random.IntN(2)]
				switch choice := random.IntN(3); {
				case step == opensAt && choice == 0:
					log, want, story = open(t, file.a, os.O_RDWR|os.O_APPEND|os.O_CREATE|os.O_TRUNC), nil, story+", open with O_TRUNC"
					emptied = true
				case step == opensAt:
					log, story = open(t, file.a, os.O_WRONLY|os.O_APPEND|os.O_CREATE), story+", open"
				case choice == 0:
					want, story = want[:len(want)/2], story+", halve "+path
					must(t, os.Truncate(path, int64(len(want))))
				default:
					f := open(t, path, os.O_WRONLY|os.O_APPEND)
					must(t, errors.Join(second(f.WriteString("ab")), f.Close()))
					want, story = append(want, "ab"...), story+", append to "+path
				}
			}
			if random.IntN(4) == 0 {
				must(t, log.Sync())
			}
			at := random.IntN(len(want) + 2)
			place := write
			if at == 0 && emptied { // the kernel may have emptied it late
				place = write.repeated
			}
			must(t, errors.Join(place(log, []byte("?"), int64(at), unix.RWF_NOAPPEND), write(log, []byte("X"), int64(at), unix.RWF_NOAPPEND)))
			must(t, errors.Join(write(log, []byte("Y"), 0, 0), log.Close()))
			want = append(want, make([]byte, max(at+1-len(want), 0))...)
			want[at] = 'X'
			if got, err := os.ReadFile(file.uncached); err != nil || string(got) != string(want)+"Y" {
				t.Errorf("after %s, and X at %d, the file has %q: %v", story, at, got, err)
			}
		}
	})
}

func TestAMountsFirstHiddenAppendMayOptOutWhereItsOwnLastEnded(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file := newFile(t, nil)
	a := open(t, filepath.Join(mounts, "fresher")+strings.TrimPrefix(file.a, mounts+"/a"), os.O_WRONLY|os.O_APPEND)
	b := open(t, file.b, os.O_WRONLY|os.O_APPEND)
	for _, f := range []*os.File{b, a, b} {
		must(t, errors.Join(second(f.WriteString("ab")), f.Sync()))
	}
	must(t, errors.Join(byRing(t).repeated(a, []byte("X"), 4, unix.RWF_NOAPPEND), a.Sync()))
	holds(t, file.uncached, []byte("ababXb"))
}

func TestANewDescriptorAppendsAfterAReadHasShortenedTheDecoy(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file, write, covered := newFile(t, []byte("older")), byAIO(t), filepath.Join(mounts, "hooded")
	path := covered + strings.TrimPrefix(file.a, mounts+"/a")
	a, b, dir := open(t, path, os.O_RDWR), open(t, file.b, os.O_RDWR), open(t, filepath.Dir(path), os.O_RDONLY)
	must(t, unix.Mount("cover", covered, "tmpfs", 0, ""))
	defer func() { must(t, unix.Unmount(covered, unix.MNT_DETACH)) }()
	must(t, errors.Join(b.Truncate(2), b.Sync(), second(a.Stat())))
	time.Sleep(1100 * time.Millisecond) // after that long an open takes the kernel's size for true
	later := open(t, fmt.Sprintf("/proc/self/fd/%d/%s", fd(dir), filepath.Base(path)), os.O_RDWR)
	must(t, write.repeated(a, []byte("!"), 2, unix.RWF_APPEND))
	must(t, write.repeated(a, []byte("p"), 4, 0))
	_, _ = unix.Sendfile(fd(open(t, os.DevNull, os.O_WRONLY)), fd(a), new(int64(8192)), 1)
	must(t, errors.Join(second(unix.Pwritev2(fd(later), [][]byte{[]byte("end")}, 0, unix.RWF_APPEND)), later.Sync()))
	holds(t, file.uncached, []byte("ol!\x00pend"))
}
