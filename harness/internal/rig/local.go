package rig

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// Local is a cluster as a user has it: run only by `steadfs up` and `down`.
type Local struct {
	// Dir is for --dir, and Mount is the mount point.
	Dir, Mount string

	t         *T
	zooKeeper string
	flags     []string
	watching  bool
}

// Listed is a node as `steadfs status --json` lists it.
type Listed struct {
	Name, Role, State, Dir string
	Pid                    int
}

// Local makes the two empty directories, and starts ZooKeeper if the run has it.
func (t *T) Local() *Local {
	l := &Local{Dir: t.NewDir("cluster"), Mount: t.NewDir("mount"), t: t}
	if t.Election == config.ElectionZooKeeper {
		server := t.newZooKeeper()
		server.Start()
		l.zooKeeper = server.Address
	}
	if t.Policy != config.PolicyReplicated {
		l.flags = []string{"--ha-policy", t.Policy}
	}
	return l
}

// ConfigPath is the cluster's config file.
func (l *Local) ConfigPath() string { return filepath.Join(l.Dir, local.ConfigFile) }

// UpArgs is the command line of `steadfs up` for this cluster. Any policy but
// replicated has its own election, so naming one leaves out the run's ZooKeeper.
func (l *Local) UpArgs(flags ...string) []string {
	flags = slices.Concat(l.flags, flags)
	ownElection := slices.ContainsFunc(flags, func(flag string) bool {
		policy := strings.TrimPrefix(flag, "--ha-policy=")
		return policy == config.PolicySharedStore || policy == config.PolicyStandalone
	})
	if l.zooKeeper != "" && !ownElection {
		flags = slices.Insert(flags, 0, "--zookeeper", l.zooKeeper)
	}
	return append([]string{l.t.Binary, "up", l.Mount, "--dir", l.Dir}, flags...)
}

// Up runs `steadfs up --detach`.
func (l *Local) Up(flags ...string) Output {
	l.t.Step("steadfs up %s", strings.Join(flags, " "))
	out := l.t.Run(append(l.UpArgs(flags...), "--detach")...)
	if out.Code == 0 && !l.watching {
		cfg, err := config.Load(l.ConfigPath())
		l.t.Must(err)
		l.t.WatchFailovers(cfg)
		l.watching = true
	}
	return out
}

// Down runs `steadfs down`.
func (l *Local) Down() Output {
	l.t.Step("steadfs down")
	return l.t.Steadfs("down", "--dir", l.Dir)
}

// Steadfs runs a steadfs command on this cluster.
func (l *Local) Steadfs(args ...string) Output {
	return l.t.Steadfs(append(slices.Clone(args), "--config", l.ConfigPath())...)
}

// Status lists the nodes that have one of roles, or all.
func (l *Local) Status(roles ...string) []Listed {
	var status struct{ Nodes []Listed }
	l.Steadfs("status", "--json").JSON(&status)
	return slices.DeleteFunc(status.Nodes, func(n Listed) bool { return len(roles) > 0 && !slices.Contains(roles, n.Role) })
}

// Active waits for status to list an active NameNode.
func (l *Local) Active() (active Listed) {
	l.t.Await("an active NameNode", func() bool {
		return slices.ContainsFunc(l.Status(), func(n Listed) bool { active = n; return n.State == wire.StateActive })
	})
	return active
}

// Signal sends sig to nodes that status has just listed, all but at once. A mount's holder gets it too.
func (l *Local) Signal(sig syscall.Signal, nodes ...Listed) {
	var names []string
	for _, n := range nodes {
		if n.Pid <= 0 {
			l.t.Fatalf("status gives no pid for %s", n.Name)
		}
		names = append(names, n.Name)
	}
	l.t.Fault(unix.SignalName(sig), strings.Join(names, ","))()
	var pids []int
	for _, n := range nodes {
		if n.Role == config.RoleMount && slices.Contains(ServersAt(n.Dir), n.Pid) {
			pids = append(pids, ParentOf(n.Pid))
			if sig == syscall.SIGKILL { // so that it does not see the other die
				l.t.Must(syscall.Kill(n.Pid, syscall.SIGSTOP))
			}
		}
		pids = append(pids, n.Pid)
	}
	for _, pid := range pids {
		l.t.Must(syscall.Kill(pid, sig))
	}
}

// Processes lists the command lines that name the cluster's directory. It asks
// the kernel, as the cluster's own records are under test.
func (l *Local) Processes() (lines []string) {
	all, err := filepath.Glob("/proc/[0-9]*/cmdline")
	l.t.Must(err)
	for _, path := range all {
		line, _ := os.ReadFile(path) // one that has gone is not listed
		if bytes.Contains(line, []byte(l.Dir+"/")) || bytes.Contains(line, []byte(l.Dir+"\x00")) {
			lines = append(lines, strings.ReplaceAll(string(line), "\x00", " "))
		}
	}
	return lines
}

// CheckNothingLeft checks that no process runs and nothing is mounted.
func (l *Local) CheckNothingLeft() {
	l.t.Expect("no-stray-process", len(l.Processes()) == 0, "still running: %q", l.Processes())
	l.t.Expect("no-dead-mount", mountpoint.MountedType(l.Mount) == "", "%s is still mounted", l.Mount)
}
