package local

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

// How long each kind of process has to stop before it is killed.
const (
	// FlushLimit is how long a mount that is told to stop tries to commit its writes.
	FlushLimit  = 10 * time.Second
	mountGrace  = FlushLimit + 4*time.Second
	daemonGrace = 2 * time.Second
	killGrace   = 5 * time.Second
)

// downSignal tells a console that its cluster has been stopped.
const downSignal = unix.SIGUSR1

// DownResult is what Down did.
type DownResult struct {
	Stopped int
	// Notes are things that the user should know, one a line.
	Notes []string
	// Lost names the files whose writes a mount could not commit.
	Lost error
}

// Down unmounts and stops everything, in a bounded time, and keeps the data. It
// works even when the config file is broken.
func (c Cluster) Down() (DownResult, error) {
	if !exists(c.ConfigPath()) && !exists(c.runDir()) {
		return DownResult{}, fmt.Errorf("there is no cluster in %s: name its directory with --dir", c.Dir)
	}
	// First, as a frozen supervisor may hold the gate.
	if _, err := c.stopAll(func(p Process) bool { return p.Name == roleSupervisor }); err != nil {
		return DownResult{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), killGrace)
	defer cancel()
	// A holder that takes longer is stuck, or waiting for a cluster that is: go on without it.
	if gate, err := c.enterGate(ctx); err == nil {
		defer func() { _ = gate.Close() }()
	}
	if latch, err := c.closeLatch(ctx); err == nil {
		defer func() { _ = latch.Close() }()
	}
	return c.stopAll(func(Process) bool { return true })
}

// stopAll stops the chosen processes, each kind before those that it needs.
func (c Cluster) stopAll(chosen func(Process) bool) (DownResult, error) {
	var result DownResult
	all, err := c.Processes()
	if err != nil {
		return result, err
	}
	living := map[string]int{}
	for _, p := range all {
		if p.Pid != 0 {
			living[p.Role]++
		}
	}
	all = slices.DeleteFunc(all, func(p Process) bool { return !chosen(p) })
	for _, h := range grab(all) {
		if h.Role != roleSupervisor && h.Role != roleConsole {
			if h.Role != RoleHolder {
				result.Stopped++
			}
			h.signal(unix.SIGCONT) // the mounts need the frozen ones to flush
		}
		h.close()
	}
	stage := func(grace time.Duration, roles ...string) []Process {
		killed, failure := stop(withRole(all, roles...), grace)
		err = errors.Join(err, failure)
		return killed
	}
	stage(0, roleSupervisor)
	grace := mountGrace
	if living[config.RoleNameNode] == 0 || living[config.RoleJournalNode] < 2 && c.needsJournalNodes() {
		grace = daemonGrace / 2 // no flush can succeed
	}
	lastWords := listenTo(withRole(all, config.RoleMount))
	for _, p := range withRole(stage(grace, RoleHolder, config.RoleMount), config.RoleMount) {
		result.Notes = append(result.Notes, fmt.Sprintf("the mount at %s had to be killed: writes that were not synced or closed may be lost", p.Mountpoint))
	}
	result.Lost = lastWords()
	stage(daemonGrace, config.RoleZKFC)
	stage(daemonGrace, config.RoleNameNode)
	stage(daemonGrace, config.RoleJournalNode, config.RoleDataNode, "")
	for _, h := range grab(withRole(all, roleConsole)) {
		h.signal(downSignal)
		h.signal(unix.SIGCONT)
		h.close()
	}
	return result, errors.Join(err, forgetAll(all))
}

// needsJournalNodes says no if it cannot tell, which only makes for a longer wait.
func (c Cluster) needsJournalNodes() bool {
	cfg, err := config.Load(c.ConfigPath())
	return err == nil && len(cfg.JournalNodes) > 0
}

func withRole(all []Process, roles ...string) []Process {
	return slices.DeleteFunc(slices.Clone(all), func(p Process) bool { return !slices.Contains(roles, p.Role) })
}

// forgetAll clears away what stopped processes have left.
func forgetAll(all []Process) (err error) {
	for _, p := range all {
		if p.Role == config.RoleMount {
			if failure := mountpoint.ClearStaleOf(p.Source, string(p.Mountpoint)); failure != nil {
				err = errors.Join(err, failure)
				continue
			}
		}
		p.forget()
	}
	return err
}

// stop asks processes to end, and kills and returns those that outlast grace.
func stop(processes []Process, grace time.Duration) (killed []Process, err error) {
	handles := grab(processes)
	for _, h := range handles {
		defer h.close()
		h.signal(unix.SIGTERM)
	}
	// An expired deadline would hide an exit, so each gets a moment of its own.
	deadline := time.Now().Add(grace)
	for _, h := range handles {
		if !h.wait(time.Now().Add(max(time.Until(deadline), pollInterval))) {
			h.signal(unix.SIGKILL)
			killed = append(killed, h.Process)
		}
	}
	deadline = time.Now().Add(killGrace)
	for _, h := range handles {
		if !h.wait(time.Now().Add(max(time.Until(deadline), time.Second))) {
			err = errors.Join(err, fmt.Errorf("%s (pid %d) does not die: run this as its owner, and check dmesg for a stuck disk", h.Name, h.Pid))
		}
	}
	return killed, err
}

// Attend waits in the foreground, after calling ready, until ctx ends or
// another process calls Down. It reports whether the cluster was stopped.
func (c Cluster) Attend(ctx context.Context, ready func()) (stopped bool, err error) {
	down := make(chan os.Signal, 1)
	signal.Notify(down, downSignal)
	leave, err := c.Enlist(Record{Name: roleConsole + "-" + strconv.Itoa(os.Getpid()), Role: roleConsole})
	if err != nil {
		return false, err
	}
	defer leave()
	ready()
	select {
	case <-down:
		return true, nil
	case <-ctx.Done():
		return false, nil
	}
}
