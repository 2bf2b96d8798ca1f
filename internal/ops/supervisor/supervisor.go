// Package supervisor starts steadfs's processes, restarts them when they end, and
// finds out why they ended.
//
// It holds the one restart policy. Its callers say only how a process is run: a
// machine's daemons are children of 'steadfs node', while a local cluster's outlive
// whoever started them. A process that cannot run holds up no other.
package supervisor

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const (
	// restartDelay leaves time for a standby to take over from a dead active.
	restartDelay = 500 * time.Millisecond
	// The delay doubles, up to maxRestartDelay, while a process keeps giving up.
	maxRestartDelay = 15 * time.Second
	// A process that gives up after running for settledAfter is restarted promptly.
	settledAfter = time.Minute
)

// ExitRetired is the exit code of a NameNode that is not to be restarted unasked.
const ExitRetired = 75

// Exit is how one run of a process ended.
type Exit struct {
	// Final means that the process is no longer wanted.
	Final bool
	// GaveUp means that it failed or could not be started, rather than being killed or stopped.
	GaveUp bool
	// Err is for the supervisor's log, and may be nil.
	Err error
	// Reason is for the rest of the cluster. If it is "", nobody is told.
	Reason string
}

// Supervisor keeps processes running.
type Supervisor struct {
	Log *slog.Logger
	// Tell passes on why a process has ended. A restart does not wait for it.
	Tell func(ctx context.Context, name, reason string)
}

// Keep calls run again and again, until ctx ends or an exit is final. Each call of
// run lasts for one life of the process, and must return once ctx has ended.
func (s Supervisor) Keep(ctx context.Context, name string, run func(context.Context) Exit) {
	var telling sync.WaitGroup
	defer telling.Wait()
	for delay := time.Duration(0); ctx.Err() == nil; pace.Sleep(ctx, delay) {
		began := time.Now()
		exit := run(ctx)
		if exit.Final || ctx.Err() != nil {
			return
		}
		if exit.GaveUp && time.Since(began) < settledAfter {
			delay = min(max(2*delay, restartDelay), maxRestartDelay)
		} else {
			delay = restartDelay
		}
		s.Log.Warn("a daemon has ended", "node", name, "error", exit.Err, "restart-in", delay)
		if exit.Reason != "" {
			telling.Go(func() { s.Tell(ctx, name, exit.Reason) })
		}
	}
}

// DaemonArgs is the command line, after the binary, that runs a node.
func DaemonArgs(configPath string, n config.Node) []string {
	return []string{n.Role, "--name", string(n.Entry), "--config", configPath}
}

// Taken reports whether something already listens where a process would.
func Taken(address string) bool {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		_ = listener.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}
