package scenario

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/rig"
)

func init() {
	register(rig.Scenario{
		Name:  "subdir-mounts",
		Story: "A mount of a subdirectory shows its quota and snapshots, follows it through a rename, a takeover, a crash and its removal, and nothing leads out of it.",
		Needs: []rig.Need{rig.Root}, Lacks: lacksResend, Run: subdirMounts,
	})
}

func inodeAt(t *rig.T, path string) uint64 {
	var stat unix.Stat_t
	t.Must(unix.Stat(path, &stat))
	return stat.Ino
}

// byHandle opens, through a mount, what a path in any mount leads to.
func byHandle(t *rig.T, m *rig.Node, path string) (*os.File, error) {
	handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0)
	t.Must(err)
	top := mustOpen(t, m.Dir, os.O_RDONLY)
	defer func() { t.Must(top.Close()) }()
	fd, err := unix.OpenByHandleAt(int(top.Fd()), handle, unix.O_RDONLY|unix.O_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}

func subdirMounts(t *rig.T) {
	c := t.Cluster(rig.Options{})
	whole := c.Mount
	c.Steadfs("volume", "create", "/v", "--quota", "10MiB").OK()
	t.Shell(`cd "$1"; mkdir -p v/top/a/b v/top/leaves v/beside/deep; echo old >v/top/f; ln -s top v/link`, whole.Dir).OK()
	c.Steadfs("snapshot", "create", "/v", "s").OK()
	for subdir, says := range map[string][2]string{
		"/v/none": {"does not exist", "fs mkdir"}, "/v/top/f": {"not a directory", "name one"}, "/v/link": {"not a directory", "no symbolic links"}, "v": {"not a path", "slash"},
	} {
		refused(t, c.Steadfs("mount", t.NewDir("never"), "--subdir", subdir), says[0], says[1])
	}
	m, top := c.AddMount("--subdir", "/v/top"), inodeAt(t, whole.Path("v/top"))
	expectOutput(t, t.Shell(`cd "$1"; echo new >f; mv f a/g; mv a/g f; cat .snapshot/s/f; df -k --output=source,size .`, m.Dir), 0, "old\n", c.Config.Nameservice+":/v/top", "10240")
	expectText(t, "shared", whole.Path("v/top/f"), "new\n")
	t.Must(os.WriteFile(whole.Path("v/top/made"), nil, 0o644))
	expectOutput(t, t.Shell(`ls "$1"; rm "$2"; ! ls "$1/made"`, m.Dir, whole.Path("v/top/made")), 0, "made")

	t.Step("file handles, on a mount whose kernel knows nothing yet")
	fresh := c.AddMount("--subdir", "/v/top")
	inodeAt(t, fresh.Path(".snapshot")) // it is in no listing, where the kernel would look for its name
	for _, inside := range []string{"a/b", ".snapshot/s/a"} {
		dir, err := byHandle(t, fresh, m.Path(inside))
		t.Must(err)
		at, err := os.Readlink(fmt.Sprint("/proc/self/fd/", dir.Fd()))
		t.Expect("handles", at == fresh.Path(inside), "the handle of %s leads to %s: %v", inside, at, errors.Join(err, dir.Close()))
	}
	t.Must(os.Rename(whole.Path("v/top/leaves"), whole.Path("v/left")))
	for _, outside := range []string{"v", "v/beside/deep", "v/left", "v/.snapshot/s/beside"} {
		dir, err := byHandle(t, fresh, whole.Path(outside))
		if expectError(t, "confined", "the handle of "+outside, err, syscall.ESTALE); err == nil {
			t.Must(dir.Close())
		}
	}
	fresh.Stop()

	t.Step("renaming it, and putting another in its place")
	t.Shell(`cd "$1"; mv v/top v/beside/moved; mkdir v/top`, whole.Dir).OK()
	open := mustOpen(t, m.Path("open"), os.O_WRONLY|os.O_CREATE)
	mustWrite(t, open, []byte("one "))
	m.TakeOver().OK()
	mustWrite(t, open, []byte("two"))
	m.CrashServer()
	t.Check("follows", open.Close())
	t.Expect("follows", inodeAt(t, m.Dir) == top, "the top has changed")
	expectText(t, "follows", whole.Path("v/beside/moved/open"), "one two")
	expectOutput(t, c.Steadfs("fs", "cat", m.Path("open")), 0, "one two")
	expectOutput(t, t.Shell(`cd "$1/a"; "$2" fs mkdir ./c --config "$3"; ls "$4"`, m.Dir, t.Binary, c.ConfigPath(), whole.Path("v/beside/moved/a")), 0, "c\n")
	expectOutput(t, c.Steadfs("fsck", m.Path("a")), 0, "/v/beside/moved/a")

	t.Check("fstab", isolated(t, helperPrelude+`echo "$name:/v/beside/moved $mnt steadfs _netdev,$own 0 0" >fstab
		mount -T fstab "$mnt"; mount -T fstab -a; test "$(grep -c " $mnt " /proc/self/mountinfo)" = 1
		mount -o remount,ro mnt; test "$(cat mnt/open)" = "one two"; umount mnt`,
		t.Binary, c.ConfigPath(), c.Config.Nameservice))

	t.Step("removing it")
	t.Must(os.RemoveAll(whole.Path("v/beside/moved")))
	expectError(t, "removed", "a create", os.Mkdir(m.Path("new"), 0o755), syscall.ENOENT)
	refused(t, c.Steadfs("fs", "rm", m.Path("f")), "has been removed", "--from-root")
	t.Check("removed", m.TakeOver().Err())
	m.Stop()
	c.CheckSound()
}
