package rig

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/report"
)

//go:embed machine.sh
var bootScript string

const (
	systemd     = "/lib/systemd/systemd"
	machinePath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"
)

// Machine is a Debian host in namespaces of its own, run by a real systemd. Its
// one wire leads to a switch that only the run's machines are on. Read its log
// with `journalctl -D NAME/changes/var/log/journal`.
type Machine struct {
	Name string

	t           *T
	dir, cgroup string
	// network and theSwitch are the pids that hold those network namespaces.
	network, theSwitch string
	power              *Command
	init               string
}

// MachinesLack says why this computer cannot run Machines, if it cannot.
func MachinesLack() error {
	_, noCgroup := machinesCgroup("")
	return errors.Join(Root.Lacking(), SSH.Lacking(), noCgroup, lackingProgram(systemd, "systemd"),
		lackingProgram("ip", "iproute2"), lackingProgram("nft", "nftables"), lackingProgram("dpkg", "dpkg"))
}

// machinesCgroup holds every process of the machines of the run in dir.
func machinesCgroup(dir string) (string, error) {
	mounts, _ := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup2"))
	if len(mounts) == 0 || unix.Access(mounts[0].Mountpoint, unix.W_OK) != nil {
		return "", errors.New("systemd needs a cgroup: run as root where cgroup2 is mounted writable")
	}
	return filepath.Join(mounts[0].Mountpoint, filepath.Base(filepath.Dir(dir))), nil
}

// Machines boots hosts that know each other's names, and where root can ssh to any.
func (t *T) Machines(names ...string) (machines []*Machine) {
	cgroup, err := machinesCgroup(t.Dir)
	t.Must(err)
	address := func(i int) string { return fmt.Sprint("10.0.0.", i+1) }
	hosts := "127.0.0.1 localhost\n"
	for i, name := range names {
		hosts += address(i) + " " + name + "\n"
	}
	home := t.NewDir("home")
	t.Shell(`cd "$1"; mkdir -p .ssh etc/ssh
		printf %s "$2" >etc/hosts
		: >etc/fstab
		ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
		cp .ssh/id_ed25519.pub .ssh/authorized_keys
		echo "* $(cat .ssh/id_ed25519.pub)" >.ssh/known_hosts
		printf 'HostKey /root/.ssh/id_ed25519\nKexAlgorithms curve25519-sha256\nSubsystem sftp internal-sftp\n' >etc/ssh/sshd_config`, home, hosts).OK()

	theSwitch := t.newNetwork()
	t.inNetwork(theSwitch, "ip link add switch up type bridge")
	for i, name := range names {
		m := &Machine{Name: name, t: t, dir: filepath.Join(t.Dir, name), cgroup: filepath.Join(cgroup, name), network: t.newNetwork(), theSwitch: theSwitch}
		t.inNetwork(theSwitch, `ip link add "$1" up master switch type veth peer name eth0 netns "$2"`, name, m.network)
		t.inNetwork(m.network, `ip link set lo up; ip address add "$1/24" dev eth0; ip link set eth0 up`, address(i))
		t.Shell(`mkdir -p "$1/root"; cp -a "$2" "$1/root/root"`, m.dir, home).OK()
		machines = append(machines, m)
	}
	Boot(machines...)
	return machines
}

// newNetwork returns the pid of a process that holds an empty network namespace.
func (t *T) newNetwork() string {
	holder := t.Start("unshare", "--net", "sh", "-c", "echo made; exec sleep infinity")
	holder.firstLine()
	return strconv.Itoa(holder.Pid)
}

func (t *T) inNetwork(pid, script string, args ...string) {
	t.Run(append([]string{"nsenter", "--net", "--target", pid, "sh", "-ec", script, "sh"}, args...)...).OK()
}

// firstLine waits for a command that is to keep running to say something.
func (c *Command) firstLine() (line string) {
	c.t.Await("a line from "+c.spec.Args[0], func() (whole bool) {
		if c.Exited() {
			c.t.Fatalf("%s ended: %s", c.spec.Args[0], c.Wait().Stderr)
		}
		line, _, whole = strings.Cut(c.Stdout(), "\n")
		return whole
	})
	return line
}

// Boot powers machines on together, and waits until each has started all that it should.
func Boot(machines ...*Machine) {
	for _, m := range machines {
		m.t.Step("booting %s", m.Name)
		m.t.Must(os.MkdirAll(m.cgroup, 0o755))
		m.power = m.t.StartShell(`echo $$ >"$1/cgroup.procs"; shift; exec "$@"`, m.cgroup, "env", machinePath,
			"nsenter", "--net", "--target", m.network, "unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--kill-child",
			"sh", "-ec", bootScript, "sh", m.dir, m.Name)
	}
	for _, m := range machines {
		m.init = m.power.firstLine()
		m.t.Await("systemd on "+m.Name, func() bool { return m.Run("test -S /run/systemd/private").Code == 0 })
		m.Run("systemctl start multi-user.target remote-fs.target").OK()
	}
}

// Crash kills all that runs on the machine at once. Its disk loses nothing.
func (m *Machine) Crash() {
	m.t.Fault("crash", m.Name)()
	m.t.Must(removeCgroup(m.cgroup))
}

// CutOff makes the switch drop every packet to or from the machine.
func (m *Machine) CutOff() (reconnect func()) {
	m.t.inNetwork(m.theSwitch, `nft "table bridge $1 { chain forward {
		type filter hook forward priority 0; iifname $1 drop; oifname $1 drop; }; }"`, m.Name)
	ended := m.t.Fault("cut off", m.Name)
	return func() {
		m.t.inNetwork(m.theSwitch, `nft delete table bridge "$1"`, m.Name)
		ended()
	}
}

// CountFailover reports one among Machines, which WatchFailovers cannot reach.
func (t *T) CountFailover() { t.note(func(r *report.Result) { r.Failovers++ }) }

// Home is root's home, as seen from outside.
func (m *Machine) Home() string { return filepath.Join(m.dir, "root", "root") }

// Start runs a script under sh -e, as root in root's home.
func (m *Machine) Start(script string) *Command {
	return m.t.Start("nsenter", "--all", "--target", m.init, "env", "-i", "--chdir=/root", "HOME=/root", machinePath, "sh", "-ec", script)
}

// Run is Start, waited for.
func (m *Machine) Run(script string) Output { return m.Start(script).Wait() }

// sweepMachines ends the machines of the run in dir, if it has any.
func sweepMachines(dir string) error {
	if cgroup, lacking := machinesCgroup(dir); lacking == nil {
		return removeCgroup(cgroup)
	}
	return nil
}

// removeCgroup kills the processes in a cgroup and below it, and waits for them.
func removeCgroup(path string) error {
	for began := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := os.WriteFile(filepath.Join(path, "cgroup.kill"), []byte("1"), 0)
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		var dirs []string
		_ = filepath.WalkDir(path, func(dir string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, dir)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			err = os.Remove(dir)
		}
		if err != nil && time.Since(began) > Patience {
			return err
		}
	}
}
