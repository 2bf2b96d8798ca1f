package scenario

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/harness/internal/rig"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/doctor"
)

func init() {
	register(rig.Scenario{
		Name:  "set-up",
		Story: "`init` and three `node`s on loopback give a cluster that mount(8) mounts; a vanished disk is not formatted unasked; `doctor` names each fault.",
		Needs: []rig.Need{rig.Root, rig.ZooKeeper}, Limit: 90 * time.Second,
		Run: setUp,
	})
}

// loopbackHost is a directory from init, and a loopback address that stands for its machine.
type loopbackHost struct {
	Host, Dir string

	t    *rig.T
	node *rig.Command
}

func setUp(t *rig.T) {
	// Not from the seed: two runs at once must not share addresses.
	network, out := fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(250)), filepath.Join(t.Dir, "prod")
	command := []string{"init", network + "1", network + "2", network + "3", "--zookeeper", t.StartZooKeeper().Address,
		"--nameservice", "prod", "--data-dir", "data", "--out", out, "--json"}
	var plan struct{ Hosts []*loopbackHost }
	t.Steadfs(command...).OK().JSON(&plan)
	untouched(t, out, func() { refused(t, t.Steadfs(command...), "init replaces nothing", "--out") })

	first, last := plan.Hosts[0], plan.Hosts[2]
	for _, h := range plan.Hosts {
		h.t = t
	}
	first.expectFinding("nodes", doctor.Failure, "start 'steadfs node'")
	refused(t, first.run("node", "--host", "elsewhere"), "gives this machine no daemon", "run this on one of")
	for _, h := range plan.Hosts {
		h.start()
	}
	first.awaitWell()
	refused(t, first.run("node"), "ports are in use", "already running")
	first.mountThroughHelper()

	t.Step("killing a daemon, then its supervisor")
	killed := first.listed("dn3")
	t.Must(syscall.Kill(killed.Pid, syscall.SIGKILL))
	t.Await("dn3 to be restarted", func() bool { n := first.listed("dn3"); return n.Pid != killed.Pid && n.State == wire.StateUp })
	last.node.Signal(syscall.SIGKILL)
	t.Await("the daemons to die with their supervisor", func() bool {
		return first.listed("dn3").State == wire.StateDown && first.listed("jn3").State == wire.StateDown
	})
	last.loseDisk(first)
	first.misconfigure()

	for _, h := range plan.Hosts {
		h.node.Signal(syscall.SIGTERM)
	}
	for _, h := range plan.Hosts {
		t.Check("clean-exit", h.node.Wait().Err())
	}
}

func (h *loopbackHost) config() string { return filepath.Join(h.Dir, "steadfs.toml") }

func (h *loopbackHost) args(command string, flags ...string) []string {
	return append([]string{h.t.Binary, command, "--config", h.config(), "--host", h.Host}, flags...)
}

func (h *loopbackHost) run(command string, flags ...string) rig.Output {
	return h.t.Run(h.args(command, flags...)...)
}

func (h *loopbackHost) start() { h.node = h.t.Start(h.args("node")...) }

func (h *loopbackHost) listed(name string) rig.Listed {
	var status struct{ Nodes []rig.Listed }
	h.t.Steadfs("status", "--json", "--config", h.config()).JSON(&status)
	return status.Nodes[slices.IndexFunc(status.Nodes, func(n rig.Listed) bool { return n.Name == name })]
}

func (h *loopbackHost) awaitWell() {
	h.t.Check("doctor", h.t.Eventually(rig.Patience, func() error { return h.run("doctor").Err() }))
}

func (h *loopbackHost) expectFinding(check string, level doctor.Level, cure string) {
	var report struct{ Findings []doctor.Finding }
	out := h.run("doctor", "--json")
	out.JSON(&report)
	found := slices.ContainsFunc(report.Findings, func(f doctor.Finding) bool {
		return f.Check == check && f.Level == level && strings.Contains(f.Message, cure)
	})
	h.t.Expect("doctor", found && (level != doctor.Failure || out.Code == 1), "no %s of %s says %q; the exit code is %d: %s", level, check, cure, out.Code, out.Stdout)
}

// mountThroughHelper uses the real mount(8), which alone sees the helper in /sbin.
func (h *loopbackHost) mountThroughHelper() {
	const script = `cd "$1"; mkdir sbin mnt prod
		for type in steadfs fuse.steadfs fuseblk.steadfs; do ln -s "$2" sbin/mount.$type; done
		mount -t overlay -o "lowerdir=$1/sbin:/sbin/" overlay /sbin/
		refused() { want=$1; shift; if "$@" 2>said; then exit 1; fi; grep "$want" said; }
		own="config=$3,log=$1/log"
		refused 'describes the cluster prod, not other' mount -t steadfs -o "$own" other mnt
		refused 'unknown option "colour": remove it' mount -t steadfs -o "$own,colour" prod mnt
		refused 'does not know the cluster prod: put' mount -t steadfs -o config=absent prod mnt

		mount -t steadfs -o "$own" prod mnt
		echo kept >mnt/file
		test "$(findmnt -no SOURCE,FSTYPE "$1/mnt" | sed s/fuseblk/fuse/ | xargs)" = 'prod fuse.steadfs'
		mount -o remount,ro mnt
		refused 'Read-only file system' touch mnt/more
		umount mnt; rmdir prod

		echo "prod $1/mnt steadfs ro,allow_other,_netdev,nofail,x-systemd.mount-timeout=5,timeout=30s,$own 0 0" >fstab
		mount -a -T fstab; mount -a -T fstab
		refused 'Read-only file system' rm mnt/file
		test "$(setpriv --reuid=65534 cat mnt/file)" = kept
		umount mnt; test ! -e mnt/file`
	h.t.Check("mount-helper", h.t.Run("unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-exc", script, "sh", h.t.NewDir("helper"), h.t.Binary, h.config()).Err())
}

// loseDisk starts the host, which is down, without its DataNode's directory. The
// reason must be seen from another.
func (h *loopbackHost) loseDisk(other *loopbackHost) {
	t, dir := h.t, filepath.Join(h.Dir, "data", "datanode")
	untouched(t, dir, func() { refused(t, h.run("node", "--format", dir), "--format deletes nothing", "move it away") })
	refused(t, h.run("node", "--format", t.Dir), "no data directory of this host", "name one of")
	t.Must(os.Rename(dir, dir+"-away"))
	t.Must(os.Mkdir(dir, 0o700))
	untouched(t, dir, func() {
		refused(t, t.Steadfs("datanode", "--name", "dn3", "--config", h.config()), "its disk is not mounted", "steadfs node --format")
		h.start()
		t.Await("the JournalNode to run without the DataNode", func() bool { return h.listed("jn3").State == wire.StateUp })
		h.expectFinding("disks", doctor.Failure, "steadfs node --format")
		t.Await("status on another host to give the reason", func() bool {
			said := t.Steadfs("status", "--config", other.config()).Stdout
			return regexp.MustCompile("dn3 is down: it stopped .*its disk is not mounted").MatchString(said)
		})
		other.expectFinding("nodes", doctor.Failure, "its disk is not mounted")
	})
	h.run("node", "--format", dir).OK()
	h.awaitWell()
}

// misconfigure spoils the host's files, which its running daemons do not read again.
func (h *loopbackHost) misconfigure() {
	edit := func(from, to string) { h.t.Run("sed", "-i", "s/^"+from+" = .*/"+to+"/", h.config()).OK() }
	edit("session-timeout", `session-timeout = "100ms"`)
	h.expectFinding("zookeeper", doctor.Warning, "grants a timeout of 500ms, not 100ms")
	edit("credentials", `credentials = "absent"`)
	h.expectFinding("certificate", doctor.Failure, "copy its bundle")
	edit("layout", `colour = "red"`)
	h.expectFinding("config", doctor.Failure, `unknown key "storage.colour": remove it`)
}
