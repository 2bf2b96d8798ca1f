package host

import (
	"cmp"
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

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/local"
)

const (
	// stopLimit is how long a daemon has between SIGTERM and SIGKILL.
	stopLimit = 15 * time.Second
	// A daemon that fails after running for so long starts again promptly.
	settledAfter = time.Minute
	// startLimit is how long a daemon that cannot start holds up the boot.
	startLimit = 15 * time.Second
)

// Supervisor runs a machine's daemons.
type Supervisor struct {
	Binary, ConfigPath string
	Config             *config.Config
	Nodes              []config.Node
	Endpoint           rpc.Endpoint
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
	s.announce(ctx)
	<-ctx.Done()
	controllers.Wait()
	stopRest()
	others.Wait()
	return nil
}

// announce waits for the daemons to answer, and then tells systemd, if it asked.
func (s Supervisor) announce(ctx context.Context) {
	for began := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		answers := survey.All(ctx, s.Endpoint, s.Nodes)
		i := slices.IndexFunc(answers, func(a *wire.NodeStatus) bool { return a.State == wire.StateDown })
		if i < 0 {
			s.Log.Info("every daemon of this host answers")
			break
		}
		if time.Since(began) > startLimit {
			s.Log.Warn("a daemon does not answer yet", "node", answers[i].Name, "problem", answers[i].Problem)
			break
		}
	}
	if socket := os.Getenv("NOTIFY_SOCKET"); socket != "" {
		conn, err := net.Dial("unixgram", socket)
		if err == nil {
			_, err = conn.Write([]byte("READY=1"))
			_ = conn.Close()
		}
		if err != nil {
			s.Log.Warn("cannot tell systemd of the start", "error", err)
		}
	}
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
	var telling sync.WaitGroup
	defer telling.Wait()
	for delay := time.Duration(0); ctx.Err() == nil; {
		cmd := exec.CommandContext(ctx, s.Binary, n.Role, "--name", string(n.Entry), "--config", s.ConfigPath)
		log := new(tail)
		cmd.Dir, cmd.Stdout, cmd.Stderr = "/", os.Stdout, log
		// In a group of its own, so that Ctrl-C leaves the order of stopping to Run.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
		cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, stopLimit
		began := time.Now()
		err := cmd.Run()
		if ctx.Err() != nil {
			return
		}
		if cmd.ProcessState.ExitCode() == local.ExitRetired {
			s.Log.Info("a NameNode has handed back, and stays stopped", "node", n.Name)
			return
		}
		gaveUp := cmd.ProcessState == nil || cmd.ProcessState.ExitCode() > 0
		delay = local.RestartDelay(delay, gaveUp && time.Since(began) < settledAfter)
		s.Log.Warn("a daemon has ended", "node", n.Name, "error", err, "restart-in", delay)
		reason := "it was told to stop"
		if err != nil {
			reason = cmp.Or(local.ExitReason(string(log.end)), err.Error())
		}
		telling.Go(func() { survey.TellExit(ctx, s.Endpoint, s.Config, string(n.Name), reason) })
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
}
