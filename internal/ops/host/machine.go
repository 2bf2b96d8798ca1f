package host

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/nameservice"
	"github.com/steadfs/steadfs/internal/cluster/rpc"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
)

const (
	// stopLimit is how long a daemon has between SIGTERM and SIGKILL.
	stopLimit = 15 * time.Second
	// startLimit is how long a daemon that cannot start holds up the boot.
	startLimit = 15 * time.Second
	// reshareEvery makes up for a name that did not resolve when its member was added.
	reshareEvery = time.Minute
)

// Machine is one machine's share of a cluster.
type Machine struct {
	Binary, ConfigPath string
	Config             *config.Config
	// Host is as for Share, and Nodes is what that gave.
	Host     string
	Nodes    []config.Node
	Endpoint rpc.Endpoint
	Log      *slog.Logger
}

// Run keeps the daemons running, and any that the roster adds, until ctx ends. It then stops them.
func (m Machine) Run(ctx context.Context) error {
	if !slices.ContainsFunc(m.Nodes, func(n config.Node) bool { return !supervisor.Taken(n.Address) }) {
		return fmt.Errorf("%s and this host's other ports are in use: is 'steadfs node' already running?", m.Nodes[0].Address)
	}
	// The ZKFC stops first, as it hands its NameNode's part to a standby.
	var controllers, others sync.WaitGroup
	rest, stopRest := context.WithCancel(context.WithoutCancel(ctx))
	started := map[ids.Node]bool{}
	start := func(nodes []config.Node) {
		for _, n := range nodes {
			if started[n.Name] {
				continue
			}
			started[n.Name] = true
			m.Log.Info("starting", "node", n.Name, "address", n.Address)
			if n.Role == config.RoleZKFC {
				controllers.Go(func() { m.keep(ctx, n) })
			} else {
				others.Go(func() { m.keep(rest, n) })
			}
		}
	}
	start(m.Nodes)
	defer nameservice.Follow(m.Config, m.Endpoint.Network, m.Log)()
	m.announce(ctx)
	for ctx.Err() == nil {
		cfg, changed := m.Config.Watch()
		nodes, _ := Share(ctx, cfg, m.Host) // it may have none left, and be given others
		start(nodes)
		pace.SleepUntil(ctx, reshareEvery, changed)
	}
	controllers.Wait()
	stopRest()
	others.Wait()
	return nil
}

// announce waits for the daemons to answer, and then tells systemd, if it asked.
func (m Machine) announce(ctx context.Context) {
	for began := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		answers := survey.All(ctx, m.Endpoint, m.Nodes)
		i := slices.IndexFunc(answers, func(a *wire.NodeStatus) bool { return a.State == wire.StateDown })
		if i < 0 {
			m.Log.Info("every daemon of this host answers")
			break
		}
		if time.Since(began) > startLimit {
			m.Log.Warn("a daemon does not answer yet", "node", answers[i].Name, "problem", answers[i].Problem)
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
			m.Log.Warn("cannot tell systemd of the start", "error", err)
		}
	}
}

// keep restarts one daemon until ctx ends, and then stops it.
func (m Machine) keep(ctx context.Context, n config.Node) {
	tell := func(ctx context.Context, name, reason string) {
		survey.TellExit(ctx, m.Endpoint, m.Config.Current(), name, reason)
	}
	supervisor.Supervisor{Log: m.Log, Tell: tell}.Keep(ctx, string(n.Name), func(ctx context.Context) supervisor.Exit { return m.runOnce(ctx, n) })
}

func (m Machine) runOnce(ctx context.Context, n config.Node) supervisor.Exit {
	child, err := supervisor.Start(supervisor.Spec{Binary: m.Binary, Args: supervisor.DaemonArgs(m.ConfigPath, n)})
	if err != nil {
		return supervisor.Exit{GaveUp: true, Err: err, Reason: err.Error()}
	}
	if !child.Wait(ctx) {
		child.Stop(stopLimit)
		return supervisor.Exit{Final: true}
	}
	exit := child.Exit()
	switch {
	case exit.Final:
		m.Log.Info("a daemon has been removed or has handed back, and stays stopped", "node", n.Name)
	case exit.Err == nil:
		exit.Reason = "it was told to stop"
	case exit.Reason == "":
		exit.Reason = exit.Err.Error()
	}
	return exit
}

// StartBackup starts a daemon of a hosted backup, with this process's binary. It logs
// beside the backup's data, and outlives this process.
func StartBackup(cfg *config.Config, configPath string, n config.Node) (*supervisor.Child, error) {
	members := cfg.Members()
	home := filepath.Dir(members[slices.IndexFunc(members, func(m config.NameNode) bool { return m.Name == n.Entry })].Dir)
	binary, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return supervisor.Start(supervisor.Spec{Binary: binary, Args: supervisor.DaemonArgs(configPath, n), Log: filepath.Join(home, n.Role+".log")})
}
