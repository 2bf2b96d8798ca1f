package fuse_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/testkit/model"
)

const (
	alice, bob = 60001, 60002

	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

var acl = model.ACL

func xattrs(t *testing.T, path string) map[string]string {
	t.Helper()
	all, err := model.Xattrs(path)
	must(t, err)
	return all
}

func TestTimesKeepNanoseconds(t *testing.T) {
	file := newFile(t, nil)
	for _, times := range [][]unix.Timespec{
		{{Sec: 1, Nsec: 999999999}, {Sec: 1 << 33, Nsec: 1}},
		{{Sec: -1 << 31, Nsec: 5}, {Sec: -1, Nsec: 7}},
	} {
		// Set while a write is buffered, as cp -p does.
		f := open(t, file.a, os.O_WRONLY)
		must(t, second(f.WriteString("x")))
		must(t, unix.UtimesNano(file.a, times))
		must(t, f.Close())
		for _, path := range []string{file.a, file.uncached} {
			stat := lstat(t, path)
			equal(t, []unix.Timespec{stat.Atim, stat.Mtim}, times)
		}
	}
}

func TestChangesOfContentSetMtime(t *testing.T) {
	file := newFile(t, noise(1, 20000))
	source := open(t, newFile(t, noise(2, 20000)).a, os.O_RDONLY)
	for name, change := range map[string]func(f *os.File) error{
		"write":    func(f *os.File) error { return second(f.WriteString("x")) },
		"truncate": func(f *os.File) error { return f.Truncate(10000) },
		"punch":    func(f *os.File) error { return unix.Fallocate(fd(f), punchHole, 0, 10) },
		"copy":     func(f *os.File) error { return second(unix.CopyFileRange(fd(source), nil, fd(f), nil, 100, 0)) },
		"mmap": func(f *os.File) error {
			memory := mmap(t, f, 10, unix.MAP_SHARED)
			memory[0]++
			return unix.Msync(memory, unix.MS_SYNC)
		},
	} {
		must(t, unix.UtimesNano(file.a, []unix.Timespec{{Sec: 1}, {Sec: 1}}))
		f := open(t, file.a, os.O_RDWR)
		must(t, change(f))
		must(t, f.Close())
		if here, there := lstat(t, file.a), lstat(t, file.uncached); here.Mtim.Sec == 1 || here.Mtim != there.Mtim {
			t.Errorf("after %s the mtime is %v here and %v on another mount", name, here.Mtim, there.Mtim)
		}
	}
}

func TestXattrLimits(t *testing.T) {
	file := newFile(t, nil)
	big := noise(1, 64<<10)
	fails(t, unix.Setxattr(file.a, "user.big", append(big[:len(big):len(big)], 0), 0), unix.E2BIG)
	fails(t, unix.Setxattr(file.a, "user."+strings.Repeat("n", 251), nil, 0), unix.ERANGE)
	fails(t, unix.Setxattr(file.a, "other.name", nil, 0), unix.EOPNOTSUPP)
	want := map[string]string{"user." + strings.Repeat("n", 250): "", "user.0": string(big), "user.1": string(big), "user.2": string(big)}
	for name, value := range want {
		must(t, unix.Setxattr(file.a, name, []byte(value), 0))
	}
	fails(t, unix.Setxattr(file.a, "user.3", big, 0), unix.ENOSPC)
	equal(t, xattrs(t, file.b), want)
}

func TestACLsAreInheritedAndEnforcedOnAnotherMount(t *testing.T) {
	needRoot(t)
	dir := newDir(t)
	must(t, unix.Setxattr(dir.a, defaultACL, acl(7, alice, 7, 0), 0))
	must(t, os.Mkdir(dir.b+"/sub", 0o777))
	file := dir.join("sub/file")
	must(t, os.WriteFile(file.b, nil, 0o666))
	equal(t, lstat(t, file.a).Mode, unix.S_IFREG|0o660) // whatever the umask
	write := func() error { return os.WriteFile(file.uncached, []byte("x"), 0) }
	must(t, as(alice, alice, write))
	fails(t, as(bob, bob, write), unix.EACCES)
	must(t, os.Chmod(file.a, 0o640)) // narrows the mask
	fails(t, as(alice, alice, write), unix.EACCES)
}

func TestStickyAndSetgidDirectories(t *testing.T) {
	needRoot(t)
	dir := newDir(t)
	must(t, os.Chown(dir.a, 0, 77))
	must(t, unix.Chmod(dir.a, 0o3777))
	sub := dir.join("sub")
	must(t, as(alice, alice, func() error { return os.Mkdir(sub.a, 0o755) }))
	stat := lstat(t, sub.b)
	equal(t, []uint32{stat.Uid, stat.Gid, stat.Mode}, []uint32{alice, 77, unix.S_IFDIR | 0o2755})
	fails(t, as(bob, bob, func() error { return unix.Rmdir(sub.b) }), unix.EPERM)
	must(t, as(alice, alice, func() error { return unix.Rmdir(sub.b) }))
}

func TestChownToNobodyNewDropsSetuidOnlyForTheOwner(t *testing.T) {
	needRoot(t)
	file := newFile(t, nil)
	must(t, os.Chown(file.a, alice, alice))
	must(t, unix.Chmod(file.a, 0o6755))
	for i, user := range []int{bob, alice} {
		must(t, as(user, user, func() error { return os.Chown(file.a, -1, -1) }))
		equal(t, lstat(t, file.a).Mode&0o7777, []uint32{0o6755, 0o755}[i])
	}
}

func TestWritingDropsPrivileges(t *testing.T) {
	needRoot(t)
	const capabilities = "security.capability"
	netRaw := append([]byte{1, 0, 0, 2, 0, 0x20}, make([]byte, 14)...)
	for _, flags := range []int{os.O_WRONLY, os.O_RDWR, os.O_RDWR | os.O_APPEND, os.O_WRONLY | os.O_TRUNC} {
		t.Run(fmt.Sprintf("%#o", flags), func(t *testing.T) {
			file := newFile(t, []byte("program"))
			must(t, unix.Chmod(file.a, 0o6777))
			must(t, unix.Setxattr(file.a, capabilities, netRaw, 0))
			must(t, as(alice, alice, func() error {
				f, err := os.OpenFile(file.b, flags, 0)
				if err == nil && flags&os.O_TRUNC == 0 {
					_, err = f.WriteString("x")
				}
				if err != nil {
					return err
				}
				return f.Close()
			}))
			equal(t, lstat(t, file.uncached).Mode, unix.S_IFREG|0o777)
			equal(t, xattrs(t, file.uncached), map[string]string{})
		})
	}
}
