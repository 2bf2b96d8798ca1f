package client_test

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/client/internal/tree"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/internal/base/access"
)

var (
	modelSeeds = flag.Int("model.seeds", 2, "how many seeds the model test runs")
	modelSteps = flag.Int("model.steps", 400, "how many calls each seed makes")

	modelUsers = []tree.User{
		{Umask: 0o027},
		{User: access.User{UID: 1001, GID: 1001}, Umask: 0o027},
		{User: access.User{UID: 1002, GID: 1002, Groups: []uint32{1001}}, Umask: 0o027},
		{User: access.User{UID: 1003, GID: 1003}, Umask: 0o027},
	}
	modelPaths = []string{"f", "f", "g", "d", "d", "e", "d/f", "d/f", "d/e", "e/f", "d/e/f", "d/../f", "d/", "f/"}
)

// The kernel is the judge of permissions: the same random calls by four users
// must end the same way in the library as through package os on a local disk.
func TestPermissionsMatchTheKernels(t *testing.T) {
	if os.Geteuid() != 0 {
		if os.Getenv("CI") != "" {
			t.Fatal("this test needs root")
		}
		t.Skip("this test needs root")
	}
	for seed := range uint64(*modelSeeds) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			ctx, c, dir := start(t)
			local, err := os.MkdirTemp("", "steadfs-model-")
			must(t, errors.Join(err, os.Chmod(local, 0o777), c.Chmod(ctx, dir, 0o777)))
			defer func() { must(t, os.RemoveAll(local)) }()
			dice := rand.New(rand.NewPCG(seed, 0))
			var history []string
			outcomes := map[string]int{}
			for range *modelSteps {
				m := model{ctx: ctx, dice: dice, local: local + "/", dir: dir + "/", user: pick(dice, modelUsers...)}
				m.client = c.As(m.user)
				what, kernel, library := m.call(pick(dice, modelPaths...))
				want, got := outcome(as(m.user, kernel)), outcome(library())
				if history = append(history, fmt.Sprint(m.user.UID, " ", what, ": ", want)); got != want {
					t.Fatalf("%s\nbut the library: %s", strings.Join(history[max(len(history)-30, 0):], "\n"), got)
				}
				outcomes[want]++
				if want, got := describe(t, os.DirFS(local), "."), describe(t, c.FS(ctx), dir); got != want {
					t.Fatalf("after %s the kernel has\n%sand the library\n%s", history[len(history)-1], want, got)
				}
			}
			if outcomes["ok"] < *modelSteps/8 || outcomes[syscall.EACCES.Error()] == 0 || outcomes[syscall.EPERM.Error()] == 0 {
				t.Errorf("these outcomes prove little: %v", outcomes)
			}
		})
	}
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }

func outcome(err error) string {
	if number, ok := errors.AsType[syscall.Errno](err); ok {
		return number.Error()
	} else if err != nil {
		return err.Error()
	}
	return "ok"
}

// as makes a call on a thread that has a user's rights, and then ends.
func as(u tree.User, call func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		var groups []int
		for _, gid := range u.Groups {
			groups = append(groups, int(gid))
		}
		if err := errors.Join(unix.Setgroups(groups), unix.Setfsgid(int(u.GID)), unix.Setfsuid(int(u.UID))); err != nil {
			panic(err)
		}
		done <- call()
	}()
	return <-done
}

func describe(t *testing.T, files fs.FS, top string) string {
	var text strings.Builder
	must(t, fs.WalkDir(files, top, func(name string, e fs.DirEntry, err error) error {
		if err != nil || name == top {
			return err
		}
		info, err := e.Info()
		if err == nil {
			stat := info.Sys().(*syscall.Stat_t)
			if info.IsDir() {
				stat.Size = 0
			}
			fmt.Fprintln(&text, strings.TrimPrefix(name, top+"/"), info.Mode(), stat.Uid, stat.Gid, stat.Size)
		}
		return err
	}))
	return text.String()
}

type model struct {
	ctx        context.Context
	dice       *rand.Rand
	local, dir string
	user       tree.User
	client     *client.Client
}

// call draws a call, and returns how to make it on each side.
func (m model) call(name string) (what string, kernel, library func() error) {
	ctx, c, here, there := m.ctx, m.client, m.local+name, m.dir+name
	mode := pick[fs.FileMode](m.dice, 0o777, 0o777, 0o755, 0o770, 0o705, 0o700, 0o666, 0o644, 0o311, 0o060) |
		pick(m.dice, 0, 0, 0, fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid)
	other, bare := pick(m.dice, modelPaths[:11]...), strings.TrimSuffix(name, "/")
	switch m.dice.IntN(12) {
	case 0, 1:
		return fmt.Sprint("mkdir ", name, " ", mode), func() error { return os.Mkdir(here, mode) }, func() error { return c.Mkdir(ctx, there, mode) }
	case 2, 3, 4:
		flags := pick(m.dice, os.O_RDONLY, os.O_WRONLY, os.O_RDWR|os.O_TRUNC, os.O_RDWR|os.O_CREATE|os.O_EXCL, os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND)
		use := func(f io.WriteCloser, err error) error {
			if err == nil && flags != os.O_RDONLY {
				_, err = f.Write([]byte("x"))
			}
			return errors.Join(err, f.Close())
		}
		return fmt.Sprintf("open %s %#x %v", bare, flags, mode),
			func() error { return use(os.OpenFile(m.local+bare, flags, mode)) }, func() error { return use(c.OpenFile(ctx, m.dir+bare, flags, mode)) }
	case 5:
		return "remove " + bare, func() error { return os.Remove(m.local + bare) }, func() error { return c.Remove(ctx, m.dir+bare) }
	case 6:
		// Which of several faults is reported is no promise.
		vague := func(err error) error {
			if err != nil {
				return errors.New("refused")
			}
			return nil
		}
		return "rename " + bare + " " + other,
			func() error { return vague(syscall.Rename(m.local+bare, m.local+other)) },
			func() error {
				return vague(c.Tree().Rename(ctx, m.dir+bare, m.dir+other, true))
			}
	case 7:
		return fmt.Sprint("chmod ", name, " ", mode), func() error { return os.Chmod(here, mode) }, func() error { return c.Chmod(ctx, there, mode) }
	case 8:
		uid, gid := pick(m.dice, -1, 1001, 1002), pick(m.dice, 1001, 1002, 1003)
		return fmt.Sprint("chown ", name, " ", uid, gid), func() error { return os.Chown(here, uid, gid) }, func() error { return c.Chown(ctx, there, uid, gid) }
	case 9:
		if m.user.UID != 0 || strings.Contains(name, "/") { // root's links are followed whatever protected_symlinks is, but in another's sticky directory
			when := time.Unix(1e9, 0)
			return "chtimes " + name, func() error { return os.Chtimes(here, when, when) }, func() error { return c.Chtimes(ctx, there, when, when) }
		}
		return "symlink " + name + " -> " + other, func() error { return os.Symlink(other, here) }, func() error { return c.Symlink(ctx, other, there) }
	case 10:
		if m.user.UID == 0 {
			return m.setACL(name)
		}
	}
	return "stat " + name, func() error { return second(os.Stat(here)) }, func() error { return second(c.Stat(ctx, there)) }
}

func (m model) setACL(name string) (what string, kernel, library func() error) {
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	for _, e := range [][2]uint32{{0x01, 0}, {0x02, 1003}, {0x04, 0}, {0x08, 1002}, {0x10, 0}, {0x20, 0}} {
		acl = binary.LittleEndian.AppendUint32(acl, e[0]|pick[uint32](m.dice, 7, 7, 7, 5, 3, 0)<<16)
		acl = binary.LittleEndian.AppendUint32(acl, e[1])
	}
	kind := pick(m.dice, vfs.AccessACL, vfs.AccessACL, vfs.DefaultACL)
	return fmt.Sprintf("%s %s %x", kind, name, acl), func() error { return unix.Setxattr(m.local+name, kind, acl, 0) }, func() error {
		info, err := m.client.Stat(m.ctx, m.dir+name)
		if err != nil {
			return err
		}
		err = m.client.Tree().Client.SetXattr(m.ctx, vfs.Inode(info.Sys().(*syscall.Stat_t).Ino), kind, acl, vfs.XattrOptions{})
		if errors.Is(err, fs.ErrPermission) {
			return syscall.EACCES
		}
		return err
	}
}
