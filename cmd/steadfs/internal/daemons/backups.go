package daemons

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/local"
)

// hostCommand is daemonCommand for a role that may offer to carry backup NameNodes.
func hostCommand(role, short, example string, run func(context.Context, daemon.Env) error) (cmd *cobra.Command) {
	cmd = daemonCommand(role, short, example, func(ctx context.Context, env daemon.Env) error {
		defer beside(ctx, func(ctx context.Context) { ha.ServeOffer(ctx, env, launcher(cmd, env.Config)) })()
		return run(ctx, env)
	})
	return cmd
}

// beside runs work until ctx ends or stop is called, which waits for it.
func beside(ctx context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}

// launcher runs a backup's daemons with this process's binary and config file, and
// so with its credentials. Outside a local cluster, they log beside the backup's data.
func launcher(cmd *cobra.Command, cfg *config.Config) ha.Launch {
	return func(ctx context.Context, n config.Node) (ha.Process, error) {
		path, err := cli.ConfigPath(cmd)
		if err != nil {
			return nil, err
		}
		if cluster, ok := local.Of(path); ok {
			return cluster.StartDaemon(ctx, n)
		}
		members := cfg.Members()
		home := filepath.Dir(members[slices.IndexFunc(members, func(m config.NameNode) bool { return m.Name == n.Entry })].Dir)
		binary, err := os.Executable()
		if err != nil {
			return nil, err
		}
		return local.Spawn(binary, []string{n.Role, "--name", string(n.Entry), "--config", path}, filepath.Join(home, n.Role+".log"))
	}
}
