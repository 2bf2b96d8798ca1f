package daemons

import (
	"context"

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
		defer cli.Beside(ctx, func(ctx context.Context) { ha.ServeOffer(ctx, env, launcher(cmd, env.Config)) })()
		return run(ctx, env)
	})
	return cmd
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
