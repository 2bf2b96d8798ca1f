package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/local"
)

const (
	// stopLimit is how long a daemon has between SIGTERM and SIGKILL.
	stopLimit = 15 * time.Second
	// A daemon that fails after running for so long starts again promptly.
	settledAfter = time.Minute
)

// Supervisor runs a machine's daemons.
type Supervisor struct {
	Binary, ConfigPath string
	Nodes              []config.Node
	Log                *slog.Logger
}

// Run keeps the daemons running until ctx ends, and then stops them.
func (s Supervisor) Run(ctx context.Context) error {
	if !slices.ContainsFunc(s.Nodes, func(n config.Node) bool { return !taken(n.Address) }) {
		return fmt.Errorf("%s and this host's other ports are in use: is 'steadfs node' already running?", s.Nodes[0].Address)
	}
	// The ZKFC stops first, as it hands its NameNode's part to a standby.
	var controllers, others sync.WaitGroup
	rest, stopRest := context.WithCancel(context.WithoutCancel(ctx))
	for _, n := range s.Nodes {
		s.Log.Info("starting", "node", n.Name, "address", n.Address)
		if n.Role == config.RoleZKFC {
			controllers.Go(func() { s.keep(ctx, n) })
		} else {
			others.Go(func() { s.keep(rest, n) })
		}
	}
	<-ctx.Done()
	controllers.Wait()
	stopRest()
	others.Wait()
	return nil
}

func taken(address string) bool {
	listener, err := net.Listen("tcp", address)
	if err == nil {
		_ = listener.Close()
	}
	return errors.Is(err, syscall.EADDRINUSE)
}

func (s Supervisor) keep(ctx context.Context, n config.Node) {
	// Pdeathsig follows the thread that forked, so that thread must last.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for delay := time.Duration(0); ctx.Err() == nil; {
		cmd := exec.CommandContext(ctx, s.Binary, n.Role, "--name", string(n.Entry), "--config", s.ConfigPath)
		cmd.Dir, cmd.Stdout, cmd.Stderr = "/", os.Stdout, os.Stderr
		// In a group of its own, so that Ctrl-C leaves the order of stopping to Run.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopLimit
		began := time.Now()
		err := cmd.Run()
		if ctx.Err() != nil {
			return
		}
		gaveUp := cmd.ProcessState == nil || cmd.ProcessState.ExitCode() > 0
		delay = local.RestartDelay(delay, gaveUp && time.Since(began) < settledAfter)
		s.Log.Warn("a daemon has ended", "node", n.Name, "error", err, "restart-in", delay)
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}
