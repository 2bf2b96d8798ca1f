package model

import (
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"

	"golang.org/x/sys/unix"
)

func note[T any](s *subject, v T) T {
	s.notes = append(s.notes, v)
	return v
}

func pick[T any](s *subject, from ...T) T { return note(s, from[s.dice.IntN(len(from))]) }

func (s *subject) name() string {
	return pick(s, "f", "f", "g", "g", "h", "d", "e", "d/f", "d/f", "d/g", "d/e", "e/f", "e/d", "d/e/f")
}

// path is for the calls that take no directory; other users cannot walk to the directory.
func (s *subject) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", s.root(), s.name()) }

func (s *subject) slot() *descriptor { return &s.files[s.on][note(s, s.dice.IntN(len(s.files[s.on])))] }

func (s *subject) file() int { return s.slot().fd }

// written is file, for a call whose change of content others need not see until it is synced.
func (s *subject) written() int {
	slot := s.slot()
	slot.dirty = slot.fd >= 0
	return slot.fd
}

// number falls on each side of the limits of inline files and of stripes.
func (s *subject) number() int64 {
	limits := []int64{2, 100, 100, 9 << 10, 9 << 10, 70 << 10, 500 << 10}
	return note(s, s.dice.Int64N(limits[s.dice.IntN(len(limits))]))
}

func (s *subject) data() []byte { return noise(byte(s.dice.Uint32()), int(s.number())) }

func (s *subject) mode() uint32 {
	return pick[uint32](s, 0o777, 0o777, 0o777, 0o755, 0o666, 0o750, 0o1777, 0o2777, 0o6777, 0o6766)
}

func (s *subject) count(n int, err error) error {
	note(s, n)
	return err
}

func (s *subject) open() error {
	slot := s.slot()
	name := s.name()
	flags := pick(s, unix.O_RDWR, unix.O_RDWR, unix.O_RDWR, unix.O_WRONLY, unix.O_RDONLY) |
		pick(s, 0, unix.O_CREAT, unix.O_CREAT, unix.O_CREAT|unix.O_EXCL) | pick(s, 0, 0, 0, unix.O_TRUNC, unix.O_APPEND, unix.O_SYNC)
	opened, err := unix.Openat(s.root(), name, flags|unix.O_CLOEXEC, s.mode())
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(opened, &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return errors.Join(err, unix.Close(opened))
	}
	if slot.fd >= 0 {
		err = unix.Close(slot.fd)
	}
	*slot = descriptor{fd: opened, inode: stat.Ino, dirty: flags&unix.O_TRUNC != 0}
	return err
}

func (s *subject) mapped() error {
	file, at, data, store := s.written(), s.number(), s.data(), pick(s, true, false)
	var stat unix.Stat_t
	if err := unix.Fstat(file, &stat); err != nil || stat.Size == 0 {
		return err
	}
	memory, err := unix.Mmap(file, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	if store {
		copy(memory[at%stat.Size:], data)
	}
	note(s, crc32.ChecksumIEEE(memory))
	return unix.Munmap(memory)
}

var operations = []struct {
	name   string
	weight int
	run    func(*subject) error
}{
	{"open", 8, (*subject).open},
	{"mmap", 2, (*subject).mapped},
	{"write", 3, func(s *subject) error { return s.count(unix.Write(s.written(), s.data())) }},
	{"pwrite", 5, func(s *subject) error { return s.count(unix.Pwrite(s.written(), s.data(), s.number())) }},
	{"pread", 5, func(s *subject) error {
		p := make([]byte, s.number())
		n, err := unix.Pread(s.file(), p, s.number())
		note(s, crc32.ChecksumIEEE(p))
		return s.count(n, err)
	}},
	{"fsync", 1, func(s *subject) error { return unix.Fsync(s.file()) }},
	{"ftruncate", 2, func(s *subject) error { return unix.Ftruncate(s.written(), s.number()) }},
	{"truncate", 1, func(s *subject) error { return unix.Truncate(s.path(), s.number()) }},
	{"fallocate", 2, func(s *subject) error {
		mode := pick[uint32](s, 0, unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_KEEP_SIZE|unix.FALLOC_FL_PUNCH_HOLE)
		return unix.Fallocate(s.written(), mode, s.number(), s.number())
	}},
	{"copy_file_range", 2, (*subject).copyRange},
	{"fstat", 3, func(s *subject) error {
		var stat unix.Stat_t
		err := unix.Fstat(s.file(), &stat)
		note(s, describe(&stat))
		return err
	}},
	{"lstat", 4, func(s *subject) error {
		var stat unix.Stat_t
		err := unix.Lstat(s.path(), &stat)
		note(s, describe(&stat))
		return err
	}},
	{"readdir", 1, func(s *subject) error {
		entries, err := os.ReadDir(s.path())
		note(s, fmt.Sprint(entries))
		return errors.Unwrap(err)
	}},
	{"mkdir", 3, func(s *subject) error { return unix.Mkdirat(s.root(), pick(s, "d", "e", "d/e", "e/d", "h"), s.mode()) }},
	{"mknod", 1, func(s *subject) error {
		return unix.Mknod(s.path(), pick[uint32](s, unix.S_IFSOCK, unix.S_IFREG)|s.mode(), 0)
	}},
	{"symlink", 1, func(s *subject) error { return unix.Symlink(pick(s, "f", "d", "d/g", "none"), s.path()) }},
	{"link", 2, func(s *subject) error { return unix.Link(s.path(), s.path()) }},
	{"unlink", 4, func(s *subject) error { return unix.Unlink(s.path()) }},
	{"rmdir", 1, func(s *subject) error { return unix.Rmdir(s.path()) }},
	{"rename", 3, func(s *subject) error {
		return unix.Renameat2(s.root(), s.name(), s.root(), s.name(), pick[uint](s, 0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE))
	}},
	{"chmod", 2, func(s *subject) error { return unix.Chmod(s.path(), s.mode()) }},
	{"fchmod", 1, func(s *subject) error { return unix.Fchmod(s.file(), s.mode()) }},
	{"lchown", 2, func(s *subject) error {
		path, user, group := s.path(), pick(s, -1, alice, bob), pick(s, -1, alice, bob)
		err := unix.Lchown(path, user, group)
		if user == -1 && group == -1 && errors.Is(err, unix.EPERM) {
			return nil // a known departure, in which neither changes anything
		}
		return err
	}},
	{"setxattr", 2, func(s *subject) error {
		value := noise(1, pick(s, 0, 1, 100))
		return unix.Lsetxattr(s.path(), pick(s, "user.a", "user.b"), value, pick(s, 0, unix.XATTR_CREATE, unix.XATTR_REPLACE))
	}},
	{"setfacl", 2, func(s *subject) error {
		value := ACL(pick[uint16](s, 7, 6), pick[uint32](s, alice, bob), pick[uint16](s, 7, 4), pick[uint16](s, 7, 5))
		return unix.Setxattr(s.path(), pick(s, accessACL, defaultACL), value, 0)
	}},
	{"getxattr", 2, func(s *subject) error {
		p := make([]byte, pick(s, 0, 10, 200))
		n, err := unix.Lgetxattr(s.path(), pick(s, "user.a", "user.b", accessACL, defaultACL), p)
		note(s, crc32.ChecksumIEEE(p))
		return s.count(n, err)
	}},
	{"removexattr", 1, func(s *subject) error {
		return unix.Removexattr(s.path(), pick(s, "user.a", "user.b", accessACL, defaultACL))
	}},
}

func (s *subject) copyRange() error {
	from, to, fromAt, toAt, left := s.slot(), s.slot(), s.number(), s.number(), s.number()
	to.dirty = to.fd >= 0
	var stat unix.Stat_t
	if from.inode == to.inode && unix.Fstat(from.fd, &stat) == nil {
		left = max(min(left, stat.Size-fromAt), 0) // or it would go on to copy its own copy
	}
	for { // any filesystem may copy less than was asked
		n, err := unix.CopyFileRange(from.fd, &fromAt, to.fd, &toAt, int(left), 0)
		if left -= int64(n); err != nil || n == 0 || left == 0 {
			note(s, fromAt)
			return err
		}
	}
}

func noise(seed byte, n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p) // it never fails
	return p
}
