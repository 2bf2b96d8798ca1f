package local

import (
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

const (
	// gateVariable tells a child that its descriptor gateFD is the gate.
	gateVariable = "STEADFS_GATE"
	gateFD       = 3
)

// DaemonArgs is the command line, after the binary, that runs a node.
func (c Cluster) DaemonArgs(n config.Node) []string { return supervisor.DaemonArgs(c.ConfigPath(), n) }

// job is a process that should be running.
type job struct {
	name  string
	args  []string
	slack time.Duration
}

// daemonSlack slows the threads with which Go's runtime watches system calls and looks for work.
// They would wake a dozen times in each commit, and here take processors from the other daemons.
const daemonSlack = 500 * time.Microsecond

func (c Cluster) daemonJob(n config.Node) job {
	return job{string(n.Name), c.DaemonArgs(n), daemonSlack}
}

func (c Cluster) mountJob(path string) job {
	return job{mountpoint.Name(path), []string{"mount", path, "--supervised", "--config", c.ConfigPath()}, 0}
}

// start gives the child a share in the gate, or the latch, until it holds its record.
func (c Cluster) start(j job, gate *os.File) (*supervisor.Child, error) {
	return supervisor.Start(supervisor.Spec{Binary: c.Binary, Args: j.args, Log: c.LogPath(j.name), Files: []*os.File{gate}, Env: []string{gateVariable + "=1"}, TimerSlack: j.slack})
}

// leaveGate gives up the share in the gate that this process was born with.
func leaveGate() {
	if os.Getenv(gateVariable) != "" {
		_ = os.Unsetenv(gateVariable)
		_ = unix.Close(gateFD)
	}
}

// ExitReason returns the error or the panic with which the log of the process with
// this name ends, or "".
func (c Cluster) ExitReason(name string) string {
	return supervisor.LastWords(c.LogPath(filepath.Base(name)), 0) // a name may come from a peer
}
