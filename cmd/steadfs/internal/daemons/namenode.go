package daemons

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/compactor"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
	"github.com/steadfs/steadfs/metadata"
)

// bootstrapExits are the exit codes of HDFS's -bootstrapStandby.
var bootstrapExits = map[errs.Kind]int{errs.Unavailable: 2, errs.TooNew: 3, errs.Exists: 5}

func namenodeCommand() *cobra.Command {
	var cmd *cobra.Command
	cmd = daemonCommand(config.RoleNameNode, "Run a NameNode", `  steadfs namenode --name nn1
  steadfs namenode --name nn2 -bootstrapStandby`, func(ctx context.Context, env daemon.Env) error {
		err := runNameNode(ctx, env)
		if errors.Is(err, metadata.ErrRetired) {
			return cli.ExitWith(supervisor.ExitRetired, markRetired(cmd, env))
		}
		return err
	})
	format := cmd.Flags().Bool("format", false, "give the NameNode an empty state, then exit; a first start does this by itself")
	bootstrap := cmd.Flags().Bool("bootstrapStandby", false, "copy another NameNode's state, then exit; a standby does this by itself")
	force := cmd.Flags().Bool("force", false, "replace an existing state without asking; it is kept as a backup")
	nonInteractive := cmd.Flags().Bool("nonInteractive", false, "refuse an existing state without asking")
	cmd.MarkFlagsMutuallyExclusive("format", "bootstrapStandby")
	runDaemon := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *format || *bootstrap:
			return prepareNameNode(cmd, *bootstrap, *force, !*nonInteractive)
		case *force || *nonInteractive:
			return cli.ExitWith(cli.ExitUsage, errors.New("-force and -nonInteractive go with -format or -bootstrapStandby: add one, or leave them out"))
		}
		return runDaemon(cmd, args)
	}
	return cmd
}

func prepareNameNode(cmd *cobra.Command, bootstrap, force, interactive bool) error {
	env, err := cli.DaemonEnv(cmd, config.RoleNameNode)
	if err != nil {
		return err
	}
	done, prepare := "Formatted", metadata.Format
	if bootstrap {
		done, prepare = "Bootstrapped", func(env daemon.Env, force bool) (string, error) { return metadata.Bootstrap(cmd.Context(), env, force) }
	}
	saved, err := prepare(env, force)
	if errors.Is(err, errs.Exists) && interactive && cli.AskYesNo(cmd, err.Error()+". Replace it?") {
		saved, err = prepare(env, true)
	}
	if errors.Is(err, errs.Exists) {
		err = fmt.Errorf("%w: add -force to replace it", err)
	}
	if code := bootstrapExits[errs.KindOf(err)]; bootstrap && code != 0 {
		return cli.ExitWith(code, err)
	}
	if err != nil {
		return err
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s %s.\n", done, env.Name)
	if saved != "" {
		fmt.Fprintf(cmd.OutOrStdout(), "Its old state is saved as %s.\n", saved)
	}
	return nil
}

func runNameNode(ctx context.Context, env daemon.Env) error {
	defer cli.Beside(ctx, func(ctx context.Context) { ha.BesideNameNode(ctx, env) })()
	return metadata.Run(ctx, env, metadata.WhileActive(func(term context.Context) {
		env := env.Current()
		var running sync.WaitGroup
		running.Go(func() { ha.WhileActive(term, env) })
		compactor.Run(term, env)
		running.Wait()
	}))
}

// markRetired tells a local cluster's supervisor, which sees no exit code.
func markRetired(cmd *cobra.Command, env daemon.Env) error {
	path, err := cli.ConfigPath(cmd)
	if cluster, ok := local.Of(path); ok {
		return cluster.MarkRetired(string(env.Name))
	}
	return err
}
