package fuse_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Nothing here waits between a change on one mount and the look at it from another.

func TestAWriteNeverFollowsANameThatWasRenamedAway(t *testing.T) {
	t.Parallel()
	dir := newDir(t)
	ckpt, best := dir.join("ckpt"), dir.join("best")
	for i := range byte(20) {
		must(t, os.WriteFile(ckpt.slow, []byte{i}, 0o644))
		must(t, os.Rename(ckpt.a, best.a))
		must(t, os.WriteFile(ckpt.slow, []byte("next"), 0o644))
		holds(t, best.a, []byte{i})
		holds(t, best.slow, []byte{i})
	}
}

func TestNamesComeAndGoAtOnce(t *testing.T) {
	t.Parallel()
	for range 10 { // a directory that has been fought over is not cached
		dir := newDir(t)
		gone, log, fresh := dir.join("gone"), dir.join("log"), dir.join("fresh")
		must(t, errors.Join(os.WriteFile(gone.a, nil, 0o644), os.WriteFile(log.a, []byte("old"), 0o644)))
		must(t, errors.Join(second(os.ReadDir(dir.slow)), second(os.Stat(gone.slow)), second(os.Stat(log.slow))))
		fails(t, second(os.Stat(fresh.slow)), unix.ENOENT)
		must(t, errors.Join(os.Remove(gone.a), os.Remove(log.a), os.WriteFile(log.a, []byte("new"), 0o644), os.Symlink("log", fresh.a)))
		fails(t, second(os.Open(gone.slow)), unix.ENOENT)
		f := open(t, log.slow, os.O_WRONLY|os.O_APPEND)
		must(t, errors.Join(second(f.WriteString("er")), f.Sync()))
		holds(t, fresh.slow, []byte("newer"))
		holds(t, log.a, []byte("newer"))
		entries, err := os.ReadDir(dir.slow)
		must(t, err)
		equal(t, fmt.Sprint(entries), "[L fresh - log]")
	}
}

func TestSeekingToTheEndUnderALockFindsIt(t *testing.T) {
	t.Parallel()
	const each = 150
	file := newFile(t, nil)
	var stop atomic.Bool
	var looking, writing sync.WaitGroup
	for _, path := range []string{file.a, file.slow} {
		watched, f := open(t, path, os.O_RDONLY), open(t, path, os.O_RDWR)
		looking.Go(func() {
			for !stop.Load() {
				_, _ = watched.Stat()
				time.Sleep(50 * time.Microsecond)
			}
		})
		writing.Go(func() {
			for range each {
				if err := errors.Join(unix.Flock(fd(f), unix.LOCK_EX), second(f.Seek(0, 2)), second(f.WriteString("record\n")), f.Sync(), unix.Flock(fd(f), unix.LOCK_UN)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	stop.Store(true)
	looking.Wait()
	holds(t, file.b, bytes.Repeat([]byte("record\n"), 2*each))
}

func TestPermissionsFollowAnotherMountsChanges(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	file := dir.join("file")
	must(t, errors.Join(unix.Chmod(dir.a, 0o1777), os.WriteFile(file.a, nil, 0o644), os.Chown(file.a, alice, alice)))
	f := open(t, file.slow, os.O_RDWR)
	must(t, as(alice, alice, func() error { return f.Chmod(0o666) }))

	must(t, os.Chown(file.a, bob, bob))
	fails(t, as(alice, alice, func() error { return f.Chmod(0o777) }), unix.EPERM)
	fails(t, as(alice, alice, func() error { return unix.Unlink(file.slow) }), unix.EPERM)
	must(t, os.Chown(file.a, alice, alice))
	must(t, as(alice, alice, func() error { return f.Chmod(0o666) }))

	// A write takes the setuid bit from the mode that the file has by then.
	must(t, errors.Join(unix.Chmod(file.a, 0o4777), second(f.Stat()), unix.Chmod(file.a, 0o4600)))
	must(t, as(bob, bob, func() error { return errors.Join(second(f.WriteString("x")), f.Sync()) }))
	equal(t, lstat(t, file.a).Mode&0o7777, 0o600)

	// Another's file has taken the place of alice's own.
	must(t, errors.Join(second(os.Stat(file.slow)), os.WriteFile(dir.a+"/bobs", nil, 0o644), os.Chown(dir.a+"/bobs", bob, bob), os.Rename(dir.a+"/bobs", file.a)))
	fails(t, as(alice, alice, func() error { return unix.Unlink(file.slow) }), unix.EPERM)

	must(t, as(alice, alice, func() error { return unix.Access(file.slow, unix.R_OK) }))
	must(t, unix.Setxattr(file.a, accessACL, acl(6, alice, 0, 4), 0))
	must(t, second(os.Stat(file.slow)))
	fails(t, as(alice, alice, func() error { return unix.Access(file.slow, unix.R_OK) }), unix.EACCES)
}

func TestAProgramRunsAsSoonAsItIsMadeExecutable(t *testing.T) {
	file := newFile(t, []byte("#!/bin/sh\n"))
	fails(t, exec.Command(file.slow).Run(), unix.EACCES)
	must(t, os.Chmod(file.a, 0o755))
	must(t, exec.Command(file.slow).Run())
}

func TestARewriteWithTheSameSizeAndTimeIsSeen(t *testing.T) {
	t.Parallel()
	file, when := newFile(t, noise(0, 20000)), time.Unix(1e9, 0)
	must(t, os.Chtimes(file.a, when, when))
	f := open(t, file.slow, os.O_RDONLY)
	memory, err := unix.Mmap(fd(f), 0, 20000, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	for i := range byte(5) {
		sameBytes(t, memory, noise(i, 20000))
		reads(t, f, noise(i, 20000))
		holds(t, file.b, noise(i, 20000))
		writer := open(t, file.a, os.O_WRONLY)
		must(t, errors.Join(second(writer.Write(noise(i+1, 20000))), writer.Close(), os.Chtimes(file.a, when, when)))
	}
}

func TestAMappingSeesAWriteThatFollowsAnotherChange(t *testing.T) {
	t.Parallel()
	file := newFile(t, []byte("old"))
	memory, err := unix.Mmap(fd(open(t, file.slow, os.O_RDONLY)), 0, 3, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(memory)) }()
	sameBytes(t, memory, []byte("old"))
	must(t, os.Link(file.a, file.a+"2"))
	f := open(t, file.a, os.O_WRONLY)
	must(t, errors.Join(second(f.WriteString("new")), f.Sync()))
	sameBytes(t, memory, []byte("new"))
}

func mapShared(t *testing.T, f *os.File, size int) []byte {
	memory, err := unix.Mmap(fd(f), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(memory)) })
	return memory
}

func TestADirtyPageKeepsWhatAnotherMountWritesToIt(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"in the metadata": 100, "in a block": 20000} {
		t.Run(name, func(t *testing.T) {
			want := noise(1, size)
			file := newFile(t, want)
			memory, writer := mapShared(t, open(t, file.slow, os.O_RDWR), size), open(t, file.a, os.O_WRONLY)
			for i := range 20 {
				// Now and then a store puts back what the byte was before.
				memory[size-1-i%3], want[size-1-i%3] = byte(i%2), byte(i%2)
				want[size-50+i]++
				must(t, errors.Join(second(writer.WriteAt(want[size-50+i:][:1], int64(size-50+i))), writer.Sync()))
				want = append(want, byte(i+1))
				must(t, errors.Join(second(writer.WriteAt(want[len(want)-1:], int64(len(want)-1))), writer.Sync()))
				must(t, unix.Msync(memory, unix.MS_SYNC))
				holds(t, file.b, want)
			}
		})
	}
}

func TestADirtyPageKeepsAnotherMountsWriteWhateverCameBefore(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		size               int
		readFirst, growing bool
	}{"pages from an earlier open": {20000, true, false}, "the file grows": {20000, false, true}, "many dirty pages": {20 << 20, false, false}} {
		t.Run(name, func(t *testing.T) {
			want := noise(1, c.size)
			file := newFile(t, want)
			if c.readFirst {
				holds(t, file.b, want)
			}
			f, writer := open(t, file.b, os.O_RDWR), open(t, file.a, os.O_WRONLY)
			memory := mapShared(t, f, c.size)
			for i := 0; i < c.size; i += 1000 {
				memory[i]++
				want[i]++
			}
			want[c.size-1]++
			must(t, second(writer.WriteAt(want[c.size-1:], int64(c.size-1))))
			if c.growing {
				want = append(want, 0)
				must(t, unix.Fallocate(fd(f), 0, int64(c.size), 1))
			}
			must(t, errors.Join(writer.Sync(), unix.Msync(memory, unix.MS_SYNC)))
			holds(t, file.a, want)
		})
	}
}

func TestAnUnlockCarriesStoresToAMapping(t *testing.T) {
	t.Parallel()
	file := newFile(t, []byte("old"))
	f := open(t, file.a, os.O_RDWR)
	memory := mapShared(t, f, 3)
	must(t, unix.Flock(fd(f), unix.LOCK_EX))
	copy(memory, "new")
	must(t, unix.Flock(fd(f), unix.LOCK_UN))
	holds(t, file.slow, []byte("new"))
}

func TestAnOpenDirectoryHasThePathThatAnotherMountGivesIt(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	must(t, errors.Join(os.MkdirAll(dir.a+"/x/d/below", 0o755), os.Mkdir(dir.a+"/y", 0o755)))
	link := fmt.Sprint("/proc/self/fd/", fd(open(t, dir.b+"/x/d/below", unix.O_DIRECTORY)))
	for _, move := range [][2]string{{"/x/d", "/x/e"}, {"/x/e", "/y/f"}, {"/y/f", "/x/d"}} {
		must(t, unix.Rename(dir.a+move[0], dir.a+move[1]))
		eventually(t, "the path is "+move[1], func() bool { // a mount that is slow to move it holds up nobody
			path, _ := os.Readlink(link)
			return path == dir.b+move[1]+"/below"
		})
	}
}

func TestCopiesFromAnOpenFileGetWhatAnotherMountHasAdded(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file := newFile(t, nil)
	from, to, writer := open(t, file.slow, os.O_RDONLY), open(t, file.slow+"2", os.O_WRONLY|os.O_CREATE), open(t, file.a, os.O_WRONLY)
	for range 3 {
		must(t, errors.Join(second(writer.WriteString("a")), writer.Sync()))
		must(t, second(unix.CopyFileRange(fd(from), nil, fd(to), nil, 100, 0)))
		must(t, errors.Join(second(writer.WriteString("b")), writer.Sync()))
		must(t, second(unix.Sendfile(fd(to), fd(from), nil, 100)))
	}
	holds(t, to.Name(), []byte("ababab"))
}

func TestADirectoryThatAnotherMountHasMovedCanBeMovedOn(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	must(t, errors.Join(os.MkdirAll(dir.a+"/x/d", 0o755), os.Mkdir(dir.a+"/y", 0o755)))
	open(t, dir.slow+"/x/d", unix.O_DIRECTORY)
	for range 10 {
		must(t, unix.Rename(dir.a+"/x/d", dir.a+"/y/d"))
		must(t, unix.Rename(dir.slow+"/y/d", dir.slow+"/x/d"))
	}
}

// The kernel cannot move a directory while its old parent is locked, or during any rename between directories.
func TestADirectoryThatAnotherMountHasMovedIsFoundBesideBusyCalls(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	must(t, errors.Join(os.MkdirAll(dir.a+"/x/p", 0o755), os.Mkdir(dir.a+"/y", 0o755)))
	var busy sync.WaitGroup
	var over atomic.Bool
	defer busy.Wait()
	defer over.Store(true)
	for _, name := range []string{"/f", "/g", "/h"} {
		must(t, os.WriteFile(dir.b+"/x/p"+name, nil, 0o644))
		busy.Go(func() {
			for !over.Load() {
				if err := errors.Join(unix.Rename(dir.b+"/x/p"+name, dir.b+"/x"+name), unix.Rename(dir.b+"/x"+name, dir.b+"/x/p"+name)); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for i := range 6 {
		name := fmt.Sprint("/", i)
		must(t, os.Mkdir(dir.a+"/x"+name, 0o755))
		if lstat(t, dir.b+"/x"+name); i%2 == 0 {
			open(t, dir.b+"/x"+name, unix.O_DIRECTORY)
		}
		must(t, unix.Rename(dir.a+"/x"+name, dir.a+"/y"+name))
		open(t, dir.b+"/y"+name, unix.O_DIRECTORY)
	}
}

func TestADescriptorsOffsetFollowsAnotherMountsAppend(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file := newFile(t, nil)
	writers := []*os.File{open(t, file.a, os.O_WRONLY|os.O_APPEND), open(t, file.slow, os.O_WRONLY|os.O_APPEND)}
	for i := range int64(8) {
		f := writers[i%2]
		must(t, errors.Join(second(f.WriteString("abc")), f.Sync()))
		offset, err := f.Seek(0, io.SeekCurrent)
		must(t, err)
		equal(t, offset, 3*(i+1))
	}
	must(t, errors.Join(os.Truncate(file.b, 0), second(writers[0].WriteString("abc"))))
	offset, err := writers[0].Seek(0, io.SeekCurrent)
	must(t, err)
	equal(t, offset, 3)
}

func TestAppendsOfEveryKindStayWhole(t *testing.T) {
	t.Parallel()
	const lines = 60
	for name, how := range map[string]struct{ flags, rwf int }{
		"O_APPEND": {os.O_WRONLY | os.O_APPEND, 0}, "RWF_APPEND": {os.O_WRONLY, unix.RWF_APPEND}, "RWF_APPEND through pages": {os.O_RDWR, unix.RWF_APPEND},
	} {
		t.Run(name, func(t *testing.T) {
			needRoot(t) // only root may read another process's system call
			file := newFile(t, nil)
			var writing sync.WaitGroup
			for i, path := range []string{file.a, file.slow} {
				f, line := open(t, path, how.flags), make([][]byte, 300)
				for j := range line {
					line[j] = bytes.Repeat([]byte{'a' + byte(i)}, 3)
				}
				line[299] = []byte("\n")
				writing.Go(func() {
					for range lines {
						if err := errors.Join(second(unix.Pwritev2(fd(f), line, 0, how.rwf)), f.Sync()); err != nil {
							t.Error(err)
						}
					}
				})
			}
			writing.Wait()
			content, err := os.ReadFile(file.b)
			must(t, err)
			counts := map[string]int{}
			for line := range strings.Lines(string(content)) {
				counts[line]++
			}
			if a, b := counts[strings.Repeat("a", 897)+"\n"], counts[strings.Repeat("b", 897)+"\n"]; a != lines || b != lines {
				t.Errorf("%d and %d of %d lines each are whole", a, b, lines)
			}
		})
	}
}

func TestAWriteCanOptOutOfAppending(t *testing.T) {
	t.Parallel()
	needRoot(t)
	file := newFile(t, []byte("abcdef"))
	f := open(t, file.a, os.O_WRONLY|os.O_APPEND)
	must(t, errors.Join(second(unix.Pwritev2(fd(f), [][]byte{[]byte("X")}, 1, unix.RWF_NOAPPEND)), second(f.WriteString("g")), f.Sync()))
	holds(t, file.b, []byte("aXcdefg"))
}

func TestASecondMountFindsAWALDatabaseLocked(t *testing.T) {
	need(t, second(exec.LookPath("sqlite3")))
	db := newDir(t).join("db")
	sql := func(path, statements string) string {
		out, _ := exec.Command("sqlite3", path, statements).CombinedOutput()
		return strings.TrimSpace(string(out))
	}
	equal(t, sql(db.a, "pragma journal_mode=wal; create table t(n)"), "wal")
	first := exec.Command("sqlite3", "-cmd", ".timeout 30000", db.a) // the polls below lock it too
	orders, err := first.StdinPipe()
	must(t, err)
	must(t, first.Start())
	must(t, second(fmt.Fprintln(orders, "insert into t values(1);")))
	eventually(t, "the first insert", func() bool { return sql(db.a, "select count(*) from t") == "1" })
	if out := sql(db.b, "insert into t values(2)"); !strings.Contains(out, "database is locked") {
		t.Errorf("the second mount got %q", out)
	}
	must(t, errors.Join(orders.Close(), first.Wait()))

	var writing sync.WaitGroup
	for _, path := range []string{db.a, db.b} {
		writing.Go(func() {
			for range 10 {
				if out, err := exec.Command("sqlite3", "-cmd", ".timeout 30000", path, "insert into t values(3)").CombinedOutput(); err != nil {
					t.Errorf("%v: %s", err, out)
				}
			}
		})
	}
	writing.Wait()
	equal(t, sql(db.slow, "select count(*) from t; pragma integrity_check"), "21\nok")
}

func TestAFollowerNeverReadsBytesThatWereNotWritten(t *testing.T) {
	t.Parallel()
	for _, flags := range []int{os.O_WRONLY, os.O_WRONLY | os.O_APPEND} {
		const writes, each = 2000, 7
		file := newFile(t, nil)
		writer := open(t, file.a, flags)
		var following sync.WaitGroup
		for range 2 {
			reader := open(t, file.a, os.O_RDONLY)
			following.Go(func() {
				p := make([]byte, 4096)
				for read, began := 0, time.Now(); read < writes*each && time.Since(began) < patience; {
					n, _ := reader.Read(p)
					if read += n; bytes.Count(p[:n], []byte("x")) != n {
						t.Errorf("before offset %d it read %q", read, p[:n])
						return
					}
				}
			})
		}
		for range writes {
			must(t, second(writer.WriteString(strings.Repeat("x", each))))
		}
		following.Wait()
	}
}

func TestStoresToAMappingCountAsData(t *testing.T) {
	t.Parallel()
	const size, at = 1 << 20, 512 << 10
	file, when := newFile(t, nil), time.Unix(1e9, 0)
	f := open(t, file.a, os.O_RDWR)
	must(t, errors.Join(f.Truncate(size), second(f.Stat())))
	memory, err := unix.Mmap(fd(f), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	memory[at] = 1
	if lstat(t, file.a).Blocks == 0 {
		t.Error("the file seems to have no data")
	}
	if found, err := unix.Seek(fd(open(t, file.a, os.O_RDONLY)), 0, unix.SEEK_DATA); err != nil || found > at {
		t.Errorf("data was found at %d, with %v", found, err)
	}
	memory[0] = 2
	must(t, errors.Join(os.Chtimes(file.a, when, when), unix.Munmap(memory), f.Close()))
	equal(t, lstat(t, file.b).Mtim.Sec, when.Unix())
}

func TestSeekdirFindsItsPlaceAfterRemovals(t *testing.T) {
	t.Parallel()
	dir := newDir(t)
	for i := range 20 {
		must(t, os.WriteFile(fmt.Sprintf("%s/%02d", dir.a, i), nil, 0o644))
	}
	// Each of these entries takes 24 bytes, so a read gives just one.
	next := func(f *os.File) []string {
		p := make([]byte, 24)
		n, err := unix.Getdents(fd(f), p)
		must(t, err)
		_, _, names := unix.ParseDirent(p[:n], -1, nil)
		return names
	}
	f := open(t, dir.a, unix.O_DIRECTORY)
	for range 2 + 10 {
		next(f)
	}
	place, err := unix.Seek(fd(f), 0, 1)
	must(t, err)
	for i := range 10 {
		must(t, os.Remove(fmt.Sprintf("%s/%02d", dir.a, i)))
	}
	for _, f := range []*os.File{f, open(t, dir.a, unix.O_DIRECTORY), open(t, dir.b, unix.O_DIRECTORY)} {
		must(t, second(unix.Seek(fd(f), 0, 0)))
		next(f)
		must(t, second(unix.Seek(fd(f), place, 0)))
		equal(t, next(f), []string{"10"})
		must(t, second(unix.Seek(fd(f), 12345, 0))) // a made-up position before every real one
		equal(t, len(next(f)), 1)
	}
}

func TestFileHandlesOutlastTheKernelsCache(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	must(t, errors.Join(os.MkdirAll(dir.a+"/x/y", 0o755), os.WriteFile(dir.a+"/x/y/f", []byte("data"), 0o644)))
	other := fd(open(t, mounts+"/b", unix.O_DIRECTORY)) // its kernel has never seen them
	reopen := func(handle unix.FileHandle) (string, error) {
		opened, err := unix.OpenByHandleAt(other, handle, unix.O_RDONLY)
		t.Cleanup(func() { _ = unix.Close(opened) })
		return fmt.Sprint("/proc/self/fd/", opened), err
	}
	for name, rest := range map[string]string{"/x/y": "/f", "/x/y/f": ""} {
		handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, dir.a+name, 0)
		must(t, err)
		path, err := reopen(handle)
		must(t, err)
		holds(t, path+rest, []byte("data"))
	}
	file := newFile(t, nil)
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, file.a, 0)
	must(t, errors.Join(err, os.Remove(file.a)))
	fails(t, second(reopen(handle)), unix.ESTALE)
}

func TestNoNameIsReserved(t *testing.T) {
	need(t, noFUSE)
	const name = "/.go-fuse-epoll-hack"
	must(t, os.WriteFile(mounts+"/a"+name, []byte("mine"), 0o644))
	holds(t, mounts+"/b"+name, []byte("mine"))
	must(t, os.Remove(mounts+"/b"+name))
	fails(t, second(os.Stat(mounts+"/a"+name)), unix.ENOENT)
}

func TestAModeThatRidesWithWritesYieldsToANewOwner(t *testing.T) {
	t.Parallel()
	needRoot(t)
	dir := newDir(t)
	must(t, unix.Chmod(dir.a, 0o777))
	file, written, taken := dir.join("file"), make(chan error, 1), make(chan struct{})
	go func() {
		<-written
		written <- errors.Join(os.Chown(file.b, 0, 0), unix.Chmod(file.b, 0o600))
		close(taken)
	}()
	must(t, as(alice, alice, func() error {
		f, err := os.Create(file.a)
		if err == nil {
			err = errors.Join(second(f.WriteString("x")), unix.Fchmod(fd(f), 0o4755))
		}
		written <- nil
		<-taken
		return errors.Join(err, <-written, f.Close())
	}))
	equal(t, lstat(t, file.b).Mode&0o7777, 0o600)
}

func TestShortAppendsFromTwoMountsAllLand(t *testing.T) {
	t.Parallel()
	file := newFile(t, nil)
	const each = 100
	var want []string
	var appending sync.WaitGroup
	for _, path := range []string{file.a, file.b} {
		var lines []string
		for i := range each {
			lines = append(lines, fmt.Sprintln(path, i))
		}
		want = append(want, lines...)
		appending.Go(func() {
			for _, line := range lines {
				f, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
				if err == nil {
					err = errors.Join(second(f.WriteString(line)), f.Close())
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	appending.Wait()
	got, err := os.ReadFile(file.a)
	must(t, err)
	slices.Sort(want)
	equal(t, slices.Sorted(strings.Lines(string(got))), want)
}

func TestAnUnclosedAppendKeepsThePlaceWhereItWasRead(t *testing.T) {
	t.Parallel()
	file := newFile(t, []byte("old,"))
	f := open(t, file.b, os.O_WRONLY|os.O_APPEND)
	must(t, second(f.WriteString("mine,")))
	holds(t, file.b, []byte("old,mine,"))
	other := open(t, file.a, os.O_WRONLY|os.O_APPEND)
	must(t, errors.Join(second(other.WriteString("theirs")), other.Sync(), f.Sync()))
	holds(t, file.b, []byte("old,mine,theirs"))
}

func TestAnUnclosedAppendComesBeforeLaterWrites(t *testing.T) {
	t.Parallel()
	for flag, want := range map[int]string{os.O_APPEND: "old,first,second", os.O_TRUNC: "second"} {
		file := newFile(t, []byte("old,"))
		first := open(t, file.b, os.O_WRONLY|os.O_APPEND)
		must(t, second(first.WriteString("first,")))
		later := open(t, file.a, os.O_WRONLY|flag)
		must(t, errors.Join(second(later.WriteString("second")), later.Sync(), first.Sync()))
		holds(t, file.a, []byte(want))
	}
}

func TestAnUnclosedNewFileKeepsItsDirectory(t *testing.T) {
	t.Parallel()
	dir := newDir(t)
	must(t, errors.Join(os.Mkdir(dir.b+"/d", 0o755), os.Mkdir(dir.b+"/e", 0o755)))
	f := open(t, dir.b+"/d/f", os.O_WRONLY|os.O_CREATE)
	must(t, os.WriteFile(dir.a+"/other", nil, 0o644)) // takes the parent's names from b
	fails(t, unix.Rmdir(dir.b+"/d"), unix.ENOTEMPTY)
	fails(t, unix.Rename(dir.b+"/e", dir.b+"/d"), unix.ENOTEMPTY)
	must(t, f.Sync())
}

func TestSmallFilesThatWereFetchedAheadAreNotOld(t *testing.T) {
	t.Parallel()
	dir := newDir(t)
	const files = 20
	for i := range files {
		must(t, os.WriteFile(fmt.Sprint(dir.a, "/", i), []byte(fmt.Sprint("old", i)), 0o644))
	}
	for i := range files {
		want := fmt.Sprint("old", i)
		if i > files/2 {
			want = fmt.Sprint("new", i)
			must(t, os.WriteFile(fmt.Sprint(dir.a, "/", i), []byte(want), 0o644))
		}
		holds(t, fmt.Sprint(dir.b, "/", i), []byte(want))
	}
}

// The kernel may have asked for the size just before another mount's append, and opened the file just after.
func TestAnAppendJustAfterAnOpenGoesToTheEnd(t *testing.T) {
	t.Parallel()
	needRoot(t)
	const lines = 600
	file := newFile(t, nil)
	var writing sync.WaitGroup
	for _, path := range []string{file.a, file.b} {
		writing.Go(func() {
			for range lines {
				f, err := os.OpenFile(path, os.O_WRONLY, 0)
				if err == nil {
					err = errors.Join(second(unix.Pwritev2(fd(f), [][]byte{[]byte("x\n")}, 0, unix.RWF_APPEND)), f.Close())
				}
				if err != nil {
					t.Error(err)
				}
			}
		})
	}
	writing.Wait()
	holds(t, file.b, bytes.Repeat([]byte("x\n"), 2*lines))
}
