package fuse_test

import (
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

var (
	modelSeeds = flag.Int("model.seeds", 2, "how many seeds the model test runs")
	modelSteps = flag.Int("model.steps", 800, "how many operations each seed makes")
)

// The same random operations, by several users, must give the same results on a
// mount as in a local directory, and leave the same tree for another mount.
func TestMountMatchesLocalDirectory(t *testing.T) {
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			dir := newDir(t)
			local, mount := newSubject(t, t.TempDir(), seed), newSubject(t, dir.a, seed)
			var history []string
			succeeded := 0
			for step := range *modelSteps {
				want, got := local.step(), mount.step()
				if history = append(history, want); got != want {
					t.Fatalf("step %d:\n%s\nbut on the mount:\n%s", step, strings.Join(history[max(step-40, 0):], "\n"), got)
				}
				if strings.HasSuffix(want, "<nil>") {
					succeeded++
				}
			}
			if succeeded < *modelSteps/5 {
				t.Errorf("only %d operations succeeded, which proves little", succeeded)
			}
			want := describeTree(t, local.dir)
			equal(t, describeTree(t, dir.a), want)
			local.closeAll()
			mount.closeAll()
			if diff := cmp.Diff(want, describeTree(t, dir.uncached)); diff != "" {
				t.Errorf("on another mount (-want +got):\n%s", diff)
			}
		})
	}
}

// subject is a directory under test. Its choices depend only on its seed, and
// are noted as they are made.
type subject struct {
	dir   string
	root  int
	files [4]int
	dice  *rand.Rand
	notes []any
}

func newSubject(t *testing.T, dir string, seed uint64) *subject {
	must(t, os.Chmod(dir, 0o777))
	s := &subject{dir: dir, root: fd(open(t, dir, unix.O_DIRECTORY)), files: [4]int{-1, -1, -1, -1}, dice: rand.New(rand.NewPCG(seed, 1))}
	t.Cleanup(s.closeAll)
	return s
}

func (s *subject) closeAll() {
	for i := range s.files {
		_ = unix.Close(s.files[i])
		s.files[i] = -1
	}
}

func note[T any](s *subject, v T) T {
	s.notes = append(s.notes, v)
	return v
}

func pick[T any](s *subject, from ...T) T { return note(s, from[s.dice.IntN(len(from))]) }

func (s *subject) name() string {
	return pick(s, "f", "f", "g", "g", "h", "d", "e", "d/f", "d/f", "d/g", "d/e", "e/f", "e/d", "d/e/f")
}

// path is for the calls that take no directory; other users cannot walk to s.dir.
func (s *subject) path() string { return fmt.Sprintf("/proc/self/fd/%d/%s", s.root, s.name()) }

func (s *subject) file() int { return s.files[pick(s, 0, 1, 2, 3)] }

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
	slot := &s.files[pick(s, 0, 1, 2, 3)]
	name := s.name()
	flags := pick(s, unix.O_RDWR, unix.O_RDWR, unix.O_RDWR, unix.O_WRONLY, unix.O_RDONLY) |
		pick(s, 0, unix.O_CREAT, unix.O_CREAT, unix.O_CREAT|unix.O_EXCL) | pick(s, 0, 0, 0, unix.O_TRUNC, unix.O_APPEND, unix.O_SYNC)
	opened, err := unix.Openat(s.root, name, flags|unix.O_CLOEXEC, s.mode())
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(opened, &stat); err != nil || stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return errors.Join(err, unix.Close(opened))
	}
	if *slot >= 0 {
		err = unix.Close(*slot)
	}
	*slot = opened
	return err
}

func (s *subject) mapped() error {
	file, at, data, store := s.file(), s.number(), s.data(), pick(s, true, false)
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
	{"write", 3, func(s *subject) error { return s.count(unix.Write(s.file(), s.data())) }},
	{"pwrite", 5, func(s *subject) error { return s.count(unix.Pwrite(s.file(), s.data(), s.number())) }},
	{"pread", 5, func(s *subject) error {
		p := make([]byte, s.number())
		n, err := unix.Pread(s.file(), p, s.number())
		note(s, crc32.ChecksumIEEE(p))
		return s.count(n, err)
	}},
	{"fsync", 1, func(s *subject) error { return unix.Fsync(s.file()) }},
	{"ftruncate", 2, func(s *subject) error { return unix.Ftruncate(s.file(), s.number()) }},
	{"truncate", 1, func(s *subject) error { return unix.Truncate(s.path(), s.number()) }},
	{"fallocate", 2, func(s *subject) error {
		mode := pick[uint32](s, 0, unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_KEEP_SIZE|unix.FALLOC_FL_PUNCH_HOLE)
		return unix.Fallocate(s.file(), mode, s.number(), s.number())
	}},
	{"copy_file_range", 2, func(s *subject) error {
		from, to, fromAt, toAt := s.file(), s.file(), s.number(), s.number()
		for left := int(s.number()); ; { // any filesystem may copy less than was asked
			n, err := unix.CopyFileRange(from, &fromAt, to, &toAt, left, 0)
			if left -= n; err != nil || n == 0 || left == 0 || s.sameFile(from, to) {
				return err
			}
		}
	}},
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
	{"mkdir", 3, func(s *subject) error { return unix.Mkdirat(s.root, pick(s, "d", "e", "d/e", "e/d", "h"), s.mode()) }},
	{"mknod", 1, func(s *subject) error {
		return unix.Mknod(s.path(), pick[uint32](s, unix.S_IFSOCK, unix.S_IFREG)|s.mode(), 0)
	}},
	{"symlink", 1, func(s *subject) error { return unix.Symlink(pick(s, "f", "d", "d/g", "none"), s.path()) }},
	{"link", 2, func(s *subject) error { return unix.Link(s.path(), s.path()) }},
	{"unlink", 4, func(s *subject) error { return unix.Unlink(s.path()) }},
	{"rmdir", 1, func(s *subject) error { return unix.Rmdir(s.path()) }},
	{"rename", 3, func(s *subject) error {
		return unix.Renameat2(s.root, s.name(), s.root, s.name(), pick[uint](s, 0, 0, unix.RENAME_NOREPLACE, unix.RENAME_EXCHANGE))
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
		value := acl(pick[uint16](s, 7, 6), pick[uint32](s, alice, bob), pick[uint16](s, 7, 4), pick[uint16](s, 7, 5))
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

func (s *subject) sameFile(a, b int) bool {
	var x, y unix.Stat_t
	return unix.Fstat(a, &x) == nil && unix.Fstat(b, &y) == nil && x.Ino == y.Ino
}

// step makes one operation, and describes it and its results.
func (s *subject) step() string {
	op := operations[s.dice.IntN(len(operations))]
	for s.dice.IntN(8) >= op.weight {
		op = operations[s.dice.IntN(len(operations))]
	}
	s.notes = []any{op.name, "by"}
	var err error
	if user := pick(s, 0, 0, 0, alice, bob); user != 0 && os.Geteuid() == 0 {
		err = as(user, user, func() error { return op.run(s) })
	} else {
		err = op.run(s)
	}
	return strings.TrimSpace(fmt.Sprintln(append(s.notes, err)...))
}

// describe leaves out what each filesystem decides for itself.
func describe(s *unix.Stat_t) string {
	if s.Mode&unix.S_IFMT == unix.S_IFDIR {
		return fmt.Sprintf("mode=%o owner=%d:%d", s.Mode, s.Uid, s.Gid)
	}
	return fmt.Sprintf("mode=%o owner=%d:%d links=%d size=%d", s.Mode, s.Uid, s.Gid, s.Nlink, s.Size)
}

func describeTree(t *testing.T, root string) map[string]string {
	t.Helper()
	tree, firstNames := map[string]string{}, map[uint64]string{}
	must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		must(t, err)
		name, stat := path[len(root):], lstat(t, path)
		if firstNames[stat.Ino] == "" {
			firstNames[stat.Ino] = name
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		target, _ := os.Readlink(path)
		tree[name] = fmt.Sprintf("%s is=%s crc=%x target=%s xattrs=%x", describe(&stat), firstNames[stat.Ino], crc32.ChecksumIEEE(content), target, xattrs(t, path))
		return err
	}))
	return tree
}

func xattrs(t *testing.T, path string) map[string]string {
	t.Helper()
	all, p := map[string]string{}, make([]byte, 64<<10)
	n, err := unix.Llistxattr(path, p)
	must(t, err)
	// A security module may label local files.
	for _, name := range slices.DeleteFunc(strings.Split(string(p[:n]), "\x00"), func(n string) bool { return n == "" || n == "security.selinux" }) {
		n, err := unix.Lgetxattr(path, name, p)
		must(t, err)
		all[name] = string(p[:n])
	}
	return all
}
