package scenario

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Each mistake gets a prompt refusal that names cause and cure, and does no harm.
func init() {
	register(rig.Scenario{
		Name:  "bad-mount-point",
		Story: "A mount point that is missing, a file, not empty or already mounted is refused; a stale mount is cleared.",
		Run:   badMountPoint,
	}, rig.Scenario{
		Name:  "bad-directory",
		Story: "A --dir that holds something else, a broken config file and a node's directory gone astray are refused, untouched.",
		Run:   badDirectory,
	}, rig.Scenario{
		Name:  "unreachable",
		Story: "A cluster or a ZooKeeper that does not answer gives an error, not a hang.",
		Run:   unreachable,
	}, rig.Scenario{
		Name:  "no-fuse",
		Story: "Without /dev/fuse, `up` says so before it creates anything.",
		CI:    true, Needs: []rig.Need{rig.Root}, Run: noFUSE,
	})
}

// refused checks that a command failed promptly, naming cause and cure.
func refused(t *rig.T, out rig.Output, cause, cure string) {
	t.Step("%s", strings.TrimSpace(out.Stderr))
	t.Expect("refused", out.Code > 0, "exit code %d, where %q was due", out.Code, cause)
	t.Expect("prompt", out.Took < 10*time.Second, "%q took %s", cause, out.Took)
	t.Expect("cause-and-cure", strings.Contains(out.Stderr, cause) && strings.Contains(out.Stderr, cure), "%q lacks %q or %q", out.Stderr, cause, cure)
}

// untouched checks that do changes no name or byte below dir.
func untouched(t *rig.T, dir string, do func()) {
	listing := func() string {
		return t.Shell(`find "$1" | sort; find "$1" -type f -exec cksum {} + | sort`, dir).OK().Stdout
	}
	before := listing()
	do()
	t.Expect("untouched", listing() == before, "%s has changed from\n%s", dir, before)
}

func badMountPoint(t *rig.T) {
	l, full := t.Local(), t.NewDir("full")
	file := filepath.Join(full, "precious")
	t.Must(os.WriteFile(file, []byte("text"), 0o600))
	mistakes := [][3]string{{filepath.Join(full, "missing"), "does not exist", "mkdir"}, {file, "not a directory", "name an empty directory"}, {full, "not empty", "empty it"}}
	untouched(t, l.Dir, func() {
		for _, m := range mistakes {
			refused(t, t.Steadfs("up", m[0], "--dir", l.Dir, "--detach"), m[1], m[2])
		}
		refused(t, t.Steadfs("up", l.Mount, "--dir", filepath.Join(l.Mount, "inside")), "would hide", "--dir")
	})
	l.CheckNothingLeft()

	l.Up("--no-restart").OK()
	untouched(t, full, func() {
		for _, m := range append(mistakes, [3]string{l.Mount, "busy", "unmount it"}) {
			refused(t, l.Steadfs("mount", m[0], "--detach"), m[1], m[2])
		}
	})
	other := t.Local()
	other.Mount = l.Mount
	untouched(t, other.Dir, func() { refused(t, other.Up(), "busy", "unmount it") })

	t.Must(rig.Pattern(1).WriteFile(filepath.Join(l.Mount, "file"), 1000))
	for _, remount := range [][]string{{t.Binary, "mount", l.Mount, "--config", l.ConfigPath()}, l.UpArgs("--no-restart")} {
		l.Signal(syscall.SIGKILL, l.Status(config.RoleMount)...)
		t.Await("the mount to go stale", func() bool { return mountpoint.Inspect(l.Mount) == mountpoint.Stale })
		t.Run(append(remount, "--detach")...).OK()
		t.Check("stale-mount-cleared", rig.Pattern(1).VerifyFile(filepath.Join(l.Mount, "file"), 1000))
	}
	l.Down().OK()
	l.CheckNothingLeft()
}

func badDirectory(t *rig.T) {
	l := t.Local()
	thesis := filepath.Join(l.Dir, "thesis.tex")
	t.Must(os.WriteFile(thesis, []byte("text"), 0o600))
	untouched(t, l.Dir, func() {
		refused(t, l.Up(), `holds "thesis.tex"`, "new or empty directory")
		refused(t, t.Steadfs("up", l.Mount, "--dir", thesis), "not a directory", "new or empty directory")
		refused(t, l.Down(), "no cluster", "--dir")
	})
	t.Must(os.Remove(thesis))

	l.Up().OK()
	good, err := os.ReadFile(l.ConfigPath())
	t.Must(err)
	t.Must(os.WriteFile(l.ConfigPath(), append([]byte("# mine\nnameservice =\n"), good...), 0o600))
	l.Down().OK() // stopping must not depend on the file
	untouched(t, l.Dir, func() {
		for _, out := range []rig.Output{l.Up(), l.Steadfs("mount", l.Mount), l.Steadfs("status"), l.Steadfs("datanode", "--name", "dn1")} {
			refused(t, out, "steadfs.toml:2", "correct the TOML")
		}
	})
	l.CheckNothingLeft()

	t.Must(os.WriteFile(l.ConfigPath(), good, 0o600))
	t.Shell(`cd "$1"; mv jn1 swap; mv jn2 jn1; mv swap jn2`, l.Dir).OK()
	untouched(t, filepath.Join(l.Dir, "jn1"), func() { refused(t, l.Up(), `belongs to journalnode "jn2"`, "another directory") })
	l.CheckNothingLeft()
}

func unreachable(t *rig.T) {
	var ports local.Ports
	defer ports.Close()
	nobody, err := ports.Next()
	t.Must(err)
	l := t.Local()
	untouched(t, l.Dir, func() {
		refused(t, t.Steadfs("up", l.Mount, "--dir", l.Dir, "--zookeeper", nobody), nobody, "ZooKeeper")
		refused(t, l.Steadfs("mount", l.Mount), "no config file", "steadfs up")
	})

	l.Up().OK()
	l.Down().OK()
	refused(t, l.Steadfs("mount", l.Mount, "--detach"), "cannot reach the cluster", "steadfs up")
	refused(t, l.Steadfs("status"), "no node", "steadfs up")
	l.CheckNothingLeft()
}

func noFUSE(t *rig.T) {
	l := t.Local()
	untouched(t, l.Dir, func() {
		// An empty /dev, seen by this one command.
		hidden := []string{"unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /dev; exec "$@"`, "sh"}
		refused(t, t.Run(append(hidden, l.UpArgs()...)...), "no access to FUSE", "modprobe fuse")
	})
	l.CheckNothingLeft()
}
