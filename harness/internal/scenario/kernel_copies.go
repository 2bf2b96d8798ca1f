package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

func init() {
	register(rig.Scenario{
		Name:  "working-directory-follows",
		Story: "`getcwd` follows another mount's moves and removals on an idle mount, and after a failover, a freeze and a takeover.",
		Needs: []rig.Need{rig.Root}, Run: workingDirectoryFollows,
	}, rig.Scenario{
		Name:  "unprivileged-mounts-share",
		Story: "A mount that is not root's follows moves and sizes, and one that cannot see its callers keeps their appends whole.",
		Needs: []rig.Need{rig.Root, rig.Program("python3")}, Run: unprivilegedMountsShare,
	})
}

func workingDirectoryFollows(t *rig.T) {
	c := t.Cluster(rig.Options{})
	other, at := c.AddMount(), "first/d"
	t.Must(os.MkdirAll(c.Mount.Path(at, "below"), 0o755))
	dweller := t.StartShell(`cd "$1"; echo $$; exec sleep 600`, other.Path(at, "below"))
	defer dweller.Signal(syscall.SIGKILL)
	t.Await("a process to work there", func() bool { return strings.HasSuffix(dweller.Stdout(), "\n") })
	// This asks the mount nothing, as getcwd does not.
	cwd := func() string {
		path, err := os.Readlink("/proc/" + strings.TrimSpace(dweller.Stdout()) + "/cwd")
		t.Must(err)
		return path
	}
	move := func(parent string) {
		t.Step("a move to %s", parent)
		t.Must(os.Mkdir(c.Mount.Path(parent), 0o755))
		t.Must(os.Rename(c.Mount.Path(at), c.Mount.Path(parent, "d")))
		at = parent + "/d"
	}
	follows := func(suffix string) {
		t.Check("follows", t.Eventually(5*time.Second, func() error {
			if path := cwd(); path != other.Path(at, "below")+suffix {
				return fmt.Errorf("the working directory is %s, and not in %s", path, at)
			}
			return nil
		}))
	}

	t.Sleep(4 * wire.CallbackTerm) // a mount with nothing in use rests by then
	move("idle")
	t.Expect("at-once", cwd() == other.Path(at, "below"), "the working directory is %s", cwd())

	other.Freeze()
	active := c.Active()
	active.Kill()
	c.AwaitFailover(active)
	move("unheard")
	other.Thaw()
	follows("")
	move("after-a-failover")
	follows("")

	other.TakeOver().OK()
	move("after-a-takeover")
	follows("")

	t.Must(os.Remove(c.Mount.Path(at, "below")))
	follows(" (deleted)")
	c.Heal()
}

func unprivilegedMountsShare(t *rig.T) {
	c := t.Cluster(rig.Options{})
	t.Must(os.Chmod(c.Mount.Dir, 0o777))
	t.Check("not-roots", isolated(t, `cd "$1"; chmod 755 .; mkdir own mnt dev
		mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
		cp -r "$3" "$(dirname "$3")/credentials" own; cp "$2" own/steadfs; chown -R 65534 own mnt
		nobody() { setpriv --reuid=65534 --regid=65534 --clear-groups env HOME="$PWD/own" "$@"; }
		nobody own/steadfs mount mnt --config "own/$(basename "$3")" --detach --log "$PWD/own/log"
		nobody python3 -c "$5" "$4" "$PWD/mnt"
		nobody fusermount3 -u mnt`, t.Binary, c.ConfigPath(), c.Mount.Dir, `
import ctypes, os, sys, threading
A, B = sys.argv[1:]
os.makedirs(A + "/x/d"); os.mkdir(A + "/y"); os.chdir(B + "/x/d")
for _ in range(3):
    os.rename(A + "/x/d", A + "/y/e"); assert os.getcwd() == B + "/y/e", os.getcwd()
    os.rename(B + "/y/e", B + "/x/d")
theirs, ours = (os.open(dir + "/x/d/f", os.O_WRONLY | os.O_APPEND | os.O_CREAT) for dir in (A, B))
for n in range(1, 4):
    os.write(theirs, b"a"); os.fsync(theirs); os.write(ours, b"b"); os.fsync(ours)
    assert os.lseek(ours, 0, os.SEEK_CUR) == 2 * n
reader, (_, pipe) = os.open("f", os.O_RDONLY), os.pipe()
assert os.sendfile(pipe, reader, None, 100) == 6
for _ in range(3):
    os.write(theirs, b"more"); os.fsync(theirs)
    assert os.sendfile(pipe, reader, None, 100) == 4
assert ctypes.CDLL(None).prctl(4, 0) == 0  # may not be traced from now on, as under Yama
for mode in os.O_WRONLY, os.O_RDWR:
    for named in True, False:
        name = "/x/%d%s" % (mode, named)
        files = [os.open(dir + name, mode | os.O_CREAT) for dir in (A, B)]
        reader = os.open(A + name, os.O_RDONLY)
        named or os.unlink(A + name)
        def add(f):
            for i in range(50):
                os.pwritev(f, [b"%d.%d " % (f, i)], 0, os.RWF_APPEND); os.fsync(f)
        threads = [threading.Thread(target=add, args=[f]) for f in files]
        [t.start() for t in threads]; [t.join() for t in threads]
        got = os.read(reader, 1000).split()
        assert sorted(got) == sorted(b"%d.%d" % (f, i) for f in files for i in range(50)), (name, got)`))

	unseen := t.NewDir("unseen")
	inner := t.Start("unshare", "--pid", "--fork", "--kill-child", t.Binary, "mount", unseen, "--config", c.ConfigPath())
	t.Await("the mount in a PID namespace of its own", func() bool { _, err := os.Stat(filepath.Join(unseen, "x")); return err == nil })
	const lines = 100
	t.Run("python3", "-c", `
import os, sys
def add(dir, letter):
    f = os.open(dir + "/long", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for _ in range(int(sys.argv[3])):
        os.writev(f, [bytes(bytearray(letter * 3)) for _ in range(999)] + [b"\n"]); os.fsync(f)
if (pid := os.fork()) == 0:
    add(sys.argv[1], b"a"); os._exit(0)
add(sys.argv[2], b"b"); assert os.waitpid(pid, 0)[1] == 0`, c.Mount.Dir, unseen, fmt.Sprint(lines)).OK()
	text, err := os.ReadFile(c.Mount.Path("long"))
	t.Must(err)
	for _, letter := range []string{"a", "b"} {
		whole := strings.Count(string(text), strings.Repeat(letter, 2997)+"\n")
		t.Expect("whole-appends", whole == lines, "%d of %d lines of %q are whole", whole, lines, letter)
	}
	t.Must(syscall.Unmount(unseen, 0))
	t.Check("clean-exit", inner.Wait().Err())
}
