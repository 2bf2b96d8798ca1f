package fuse_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNamesAreBytes(t *testing.T) {
	dir := newDir(t)
	names := []string{"\x01\n", " ", "A", "a", "e\u0301", strings.Repeat("n", 255), "\u00e9", "\xff\xfe"}
	for _, name := range names {
		must(t, os.Symlink(name, dir.join(name).a))
	}
	entries, err := os.ReadDir(dir.b)
	must(t, err)
	var targets []string
	for _, e := range entries {
		target, err := os.Readlink(dir.join(e.Name()).b)
		must(t, err)
		targets = append(targets, target)
	}
	equal(t, targets, names)
	fails(t, os.Mkdir(dir.join(strings.Repeat("n", 256)).a, 0o755), unix.ENAMETOOLONG)
	fails(t, os.Symlink(strings.Repeat("t", 4096), dir.a+"/long"), unix.ENAMETOOLONG)
	must(t, os.Symlink(strings.Repeat("t", 4095), dir.a+"/long"))
	target, err := os.Readlink(dir.b + "/long")
	must(t, err)
	equal(t, len(target), 4095)
}

func TestInodeNumbersFollowFiles(t *testing.T) {
	dir := newDir(t)
	x, y, z := dir.join("x"), dir.join("y"), dir.join("z")
	must(t, errors.Join(os.WriteFile(x.a, nil, 0o644), os.Mkdir(y.a, 0o755)))
	file, sub := lstat(t, x.a).Ino, lstat(t, y.a).Ino
	must(t, os.Link(x.b, z.b))
	fails(t, unix.Renameat2(unix.AT_FDCWD, y.a, unix.AT_FDCWD, z.a, unix.RENAME_NOREPLACE), unix.EEXIST)
	must(t, unix.Renameat2(unix.AT_FDCWD, x.b, unix.AT_FDCWD, y.b, unix.RENAME_EXCHANGE))
	equal(t, []uint64{lstat(t, x.uncached).Ino, lstat(t, y.uncached).Ino, lstat(t, z.uncached).Ino}, []uint64{sub, file, file})
	equal(t, lstat(t, z.uncached).Nlink, 2)
	equal(t, lstat(t, dir.uncached).Nlink, 3)
}

func TestSocketsAndDevices(t *testing.T) {
	needRoot(t)
	dir := newDir(t)
	device, socket := dir.join("device"), dir.join("socket")
	must(t, unix.Mknod(device.a, unix.S_IFCHR|0o600, int(unix.Mkdev(4000, 70000))))
	equal(t, lstat(t, device.b).Rdev, unix.Mkdev(4000, 70000))
	listener, err := net.Listen("unix", socket.a)
	must(t, err)
	equal(t, lstat(t, socket.b).Mode&unix.S_IFMT, unix.S_IFSOCK)
	conn, err := net.Dial("unix", socket.a)
	must(t, err)
	must(t, errors.Join(conn.Close(), listener.Close()))
}

// awaitReclaim returns once all that was removed before, and is not in use, is gone.
func awaitReclaim(t *testing.T) {
	t.Helper()
	file := newFile(t, nil)
	unopened := open(t, file.uncached, unix.O_PATH)
	must(t, os.Remove(file.a))
	eventually(t, "a removed file to go", func() bool { return errors.Is(second(unopened.Stat()), unix.ESTALE) })
}

func TestOpenFilesOutliveTheirNames(t *testing.T) {
	t.Parallel()
	want := noise(1, 300<<10)
	removed, replaced, dir := newFile(t, want), newFile(t, want), newDir(t)
	files := []*os.File{open(t, removed.uncached, os.O_RDWR), open(t, replaced.uncached, os.O_RDWR)}
	must(t, unix.Mkfifo(dir.a+"/fifo", 0o644))
	fifo := open(t, dir.uncached+"/fifo", os.O_RDWR)
	must(t, errors.Join(os.Remove(removed.a), os.Rename(newFile(t, nil).a, replaced.a), os.Remove(dir.a+"/fifo")))
	awaitReclaim(t)

	must(t, second(fifo.Stat()))
	for _, f := range files {
		must(t, second(f.WriteAt([]byte("more"), int64(len(want)))))
		must(t, errors.Join(f.Sync(), f.Chmod(0o600)))
		again := open(t, fmt.Sprint("/proc/self/fd/", fd(f)), os.O_RDONLY)
		reads(t, again, append(want[:len(want):len(want)], "more"...))
		must(t, again.Close())
	}
	unopened := open(t, fmt.Sprint("/proc/self/fd/", fd(files[0])), unix.O_PATH)
	must(t, files[0].Close())
	eventually(t, "the closed file to go", func() bool { return errors.Is(second(unopened.Stat()), unix.ESTALE) })
}

func TestTmpfileCanBeNamedLater(t *testing.T) {
	t.Parallel()
	dir, want := newDir(t), noise(1, 50000)
	f := open(t, dir.a, unix.O_TMPFILE|os.O_RDWR)
	must(t, second(f.Write(want)))
	awaitReclaim(t)
	must(t, unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", fd(f)), unix.AT_FDCWD, dir.a+"/named", unix.AT_SYMLINK_FOLLOW))
	holds(t, dir.b+"/named", want)
}

// together runs work on two mounts at once.
func together(t *testing.T, v views, work func(path string) error) {
	t.Helper()
	var errs [2]error
	var running sync.WaitGroup
	for i, path := range []string{v.a, v.b} {
		running.Go(func() { errs[i] = work(path) })
	}
	running.Wait()
	must(t, errors.Join(errs[:]...))
}

func TestNameIsNeverMissingWhileAnotherMountReplacesIt(t *testing.T) {
	file := newFile(t, []byte("whole"))
	together(t, file, func(path string) error {
		for range 50 {
			temporary := fmt.Sprint(path, path == file.a)
			if err := errors.Join(os.WriteFile(temporary, []byte("whole"), 0o644), os.Rename(temporary, path)); err != nil {
				return err
			}
			if got, err := os.ReadFile(path); err != nil || string(got) != "whole" {
				return errors.Join(err, fmt.Errorf("read %q", got))
			}
		}
		return nil
	})
}

func TestRacingCreatesOpenOneFile(t *testing.T) {
	dir := newDir(t)
	together(t, dir, func(path string) error {
		for i := range 20 {
			f, err := os.OpenFile(fmt.Sprint(path, "/", i), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
			if err != nil {
				return err
			}
			if err := errors.Join(second(f.WriteString("x")), f.Close()); err != nil {
				return err
			}
		}
		return nil
	})
	for i := range 20 {
		holds(t, fmt.Sprint(dir.uncached, "/", i), []byte("xx"))
	}
}

func TestReaddirGivesEachEntryOnceWhileTheDirectoryChanges(t *testing.T) {
	const count = 1100 // more than a page
	dir := newDir(t)
	name := func(i int) string { return fmt.Sprintf("%04d", i) }
	together(t, dir, func(path string) (err error) {
		for i := range count {
			if (i%2 == 0) == (path == dir.a) {
				err = errors.Join(err, unix.Mknod(path+"/"+name(i), unix.S_IFREG|0o644, 0))
			}
		}
		return err
	})
	listing, seen := open(t, dir.a, os.O_RDONLY), map[string]int{}
	for round := 0; ; round++ {
		names, err := listing.Readdirnames(50)
		if errors.Is(err, io.EOF) {
			break
		}
		must(t, err)
		for _, n := range names {
			seen[n]++
		}
		must(t, os.Remove(dir.a+"/"+names[0]))
		must(t, errors.Join(os.Mkdir(fmt.Sprint(dir.b, "/!behind", round), 0o755), os.Mkdir(dir.b+"/"+name(count-20)+name(round), 0o755)))
	}
	for i := range count {
		seen[name(i)] += 0
	}
	for n, times := range seen {
		if times != 1 {
			t.Errorf("%s was listed %d times", n, times)
		}
	}
}

func TestCreateSucceedsWhileAnotherMountMakesAndRemovesTheName(t *testing.T) {
	together(t, newFile(t, nil), func(path string) error {
		for range 100 {
			f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o644)
			if err == nil {
				err = errors.Join(f.Close(), unix.Unlink(path))
			}
			if err != nil && (f == nil || !errors.Is(err, unix.ENOENT)) {
				return err
			}
		}
		return nil
	})
}

func TestRacingCreateNeverOpensAnotherUsersPrivateFile(t *testing.T) {
	needRoot(t)
	dir := newDir(t)
	must(t, os.Chmod(dir.a, 0o777))
	file := dir.join("file")
	together(t, file, func(path string) error {
		user := map[bool]int{true: alice, false: bob}[path == file.a]
		return as(user, user, func() error {
			for range 100 {
				if f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err == nil {
					var stat unix.Stat_t
					if err := errors.Join(unix.Fstat(fd(f), &stat), f.Close()); err != nil || int(stat.Uid) != user {
						return errors.Join(err, fmt.Errorf("%d opened a file of %d", user, stat.Uid))
					}
				}
				_ = unix.Unlink(path) // the other may have been first
			}
			return nil
		})
	})
}

func TestOpenFindsAFileInADirectoryThatAnotherMountMadeAgain(t *testing.T) {
	sub := newDir(t).join("sub")
	must(t, os.Mkdir(sub.a, 0o755))
	open(t, sub.slow, os.O_RDONLY) // keeps the old one in being
	must(t, errors.Join(os.Remove(sub.a), os.Mkdir(sub.a, 0o755), os.WriteFile(sub.a+"/file", []byte("new"), 0o644)))
	holds(t, sub.slow+"/file", []byte("new"))
}
