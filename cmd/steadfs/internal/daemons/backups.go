package daemons

import (
	"context"
	"sync"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/host"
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
// so with its credentials.
func launcher(cmd *cobra.Command, cfg *config.Config) ha.Launch {
	return func(ctx context.Context, n config.Node) (ha.Process, error) {
		path, err := cli.ConfigPath(cmd)
		if err != nil {
			return nil, err
		}
		if cluster, ok := local.Of(path); ok {
			return cluster.StartDaemon(ctx, n)
		}
		return host.StartBackup(cfg, path, n)
	}
}
