package rig

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/harness/internal/diskfault"
	"github.com/steadfs/steadfs/harness/internal/launch"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

// Node is a daemon, a mount or ZooKeeper, through all its restarts. Different
// goroutines may inject faults into different nodes, but not into one.
//
// A process that ends without being told to fails the "no-crash" checker, unless
// MayExit was called, or it is no NameNode and its disk has been tampered with.
type Node struct {
	Name, Role string
	// Address is empty for a mount.
	Address string
	// Dir is its data directory or its mount point.
	Dir string

	t    *T
	args []string
	log  string
	// ready, if set, is what Start waits for.
	ready  func() bool
	volume *diskfault.Volume
	// leaving means that it is being removed, so that it may retire.
	leaving atomic.Bool

	mu      sync.Mutex
	current *life
	// faults holds, for each kind in force, the function that reports its end.
	faults map[string]func()
}

// life is one process of a node.
type life struct {
	*launch.Process
	mayExit atomic.Bool
}

// The kinds of fault that last until a Node's method ends them.
const (
	faultDown    = "down"
	faultFrozen  = "freeze"
	faultFull    = "full-disk"
	faultStalled = "stalled-disk"
)

func (n *Node) life() *life {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.current
}

// begin reports a fault that lasts until end(slot).
func (n *Node) begin(slot, kind string) { n.hold(slot, n.t.Fault(kind, n.Name)) }

func (n *Node) hold(slot string, ended func()) {
	n.end(slot)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.faults == nil {
		n.faults = map[string]func(){}
	}
	n.faults[slot] = ended
}

// end reports whether the fault was in force.
func (n *Node) end(slot string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	ended, found := n.faults[slot]
	if found {
		ended()
		delete(n.faults, slot)
	}
	return found
}

// Path joins names to Dir.
func (n *Node) Path(names ...string) string {
	return filepath.Join(append([]string{n.Dir}, names...)...)
}

// Pid is that of its latest process; of a mount, the one that serves.
func (n *Node) Pid() int {
	if pids := ServersAt(n.Dir); n.Role == config.RoleMount && len(pids) > 0 {
		return pids[0]
	}
	return n.life().Pid
}

// Alive reports whether it has a process, frozen or not.
func (n *Node) Alive() bool {
	l := n.life()
	return l != nil && !l.Exited()
}

// Running reports whether it is alive and not frozen.
func (n *Node) Running() bool {
	alive := n.Alive()
	n.mu.Lock()
	defer n.mu.Unlock()
	return alive && n.faults[faultFrozen] == nil
}

// Log is all that its processes have logged.
func (n *Node) Log() string { return n.t.readText(n.log) }

// MayExit allows its present process to end by itself.
func (n *Node) MayExit() {
	if l := n.life(); l != nil {
		l.mayExit.Store(true)
	}
}

// Start starts it, unless it is alive. It waits for a mount or ZooKeeper to
// answer, but not for a daemon: see Cluster.AwaitReady.
func (n *Node) Start() {
	if n.Alive() {
		return
	}
	if n.end(faultDown) {
		n.t.Step("start %s", n.Name)
	}
	process, err := n.t.launcher.Start(launch.Spec{Args: n.args, Stdout: n.log, Stderr: n.log})
	n.t.Must(err)
	l := &life{Process: process}
	n.mu.Lock()
	n.current = l
	l.mayExit.Store(n.faults[faultFull] != nil && !n.outlivesDiskFaults())
	n.mu.Unlock()
	n.t.Check("no-crash", nil)
	n.t.Go(func() {
		if n.t.wait(l.Done()); !l.mayExit.Load() && (!n.leaving.Load() || l.Code() != supervisor.ExitRetired) {
			n.t.Check("no-crash", n.died(l))
		}
	})
	if n.Role == config.RoleMount {
		n.t.Go(func() { n.watchServers(l) })
	}
	if n.ready != nil {
		n.t.Await(n.Name+" to answer", func() bool {
			if l.Exited() {
				n.t.Fatalf("%w", n.died(l))
			}
			return n.ready()
		})
	}
}

func (n *Node) died(l *life) error {
	log := n.Log()
	if i := strings.LastIndex("\n"+log, "\npanic: "); i >= 0 {
		log = log[i:min(i+1500, len(log))]
	}
	return fmt.Errorf("%s exited with %d; from %s:\n%s", n.Name, l.Code(), n.log, log[max(len(log)-1500, 0):])
}

// Kill sends SIGKILL and waits for the end. A mount is left stale until Start.
func (n *Node) Kill() {
	n.begin(faultDown, "kill")
	n.signalToEnd(syscall.SIGKILL)
	n.awaitEnd()
}

// Stop sends SIGTERM, and requires a clean exit. A mount unmounts.
func (n *Node) Stop() {
	n.Thaw()
	n.begin(faultDown, "stop")
	alive := n.Alive()
	n.signalToEnd(syscall.SIGTERM)
	if n.awaitEnd(); alive && n.Role != RoleZooKeeper && n.life().Code() != 0 {
		n.t.Check("no-crash", n.died(n.life()))
	}
}

// Restart is Kill and Start.
func (n *Node) Restart() {
	n.Kill()
	n.Start()
}

func (n *Node) signalToEnd(sig syscall.Signal) {
	n.MayExit()
	n.life().Signal(sig)
}

func (n *Node) awaitEnd() {
	n.end(faultFrozen)
	n.ResumeDisk() // a process that waits for its disk cannot die
	n.t.wait(n.life().Done())
}

// Freeze stops its process, whose connections stay open, until Thaw.
func (n *Node) Freeze() {
	n.begin(faultFrozen, faultFrozen)
	n.life().Signal(syscall.SIGSTOP)
}

// Thaw ends a Freeze.
func (n *Node) Thaw() {
	if n.end(faultFrozen) {
		n.t.Step("thaw %s", n.Name)
		n.life().Signal(syscall.SIGCONT)
	}
}

// Goroutines counts its goroutines, whose stacks go to its log.
func (n *Node) Goroutines() (count int) {
	const heading = "goroutine profile: total "
	before := len(n.Log())
	n.life().Signal(syscall.SIGUSR2)
	n.t.Await(n.Name+"'s stacks", func() bool {
		_, rest, _ := strings.Cut(n.Log()[before:], heading)
		_, err := fmt.Sscanln(rest, &count)
		return err == nil
	})
	return count
}

// Heal ends every fault, starts every node and mount that is down, and waits
// until all are ready.
func (c *Cluster) Heal() {
	c.HealNetwork()
	for _, n := range c.Nodes() {
		n.Thaw()
		n.ResumeDisk()
		n.FreeDisk()
	}
	mounts := c.Nodes(config.RoleMount)
	for _, n := range Without(c.Nodes(), mounts...) {
		n.Start()
	}
	c.AwaitReady()
	for _, n := range mounts {
		n.Start()
	}
}

// ProcessorTime is what the node's process has used so far.
func (n *Node) ProcessorTime() time.Duration {
	const schedulerClock = 2 // a process's clock is named by its pid
	var used unix.Timespec
	n.t.Must(unix.ClockGettime(int32(^n.Pid()<<3|schedulerClock), &used))
	return time.Duration(used.Nano())
}
