package daemons

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
)

// The exit codes of HDFS's zkfc.
const (
	exitFormatRefused = 2
	exitNoElection    = 5
	exitNoZooKeeper   = 6
)

func zkfcCommand() *cobra.Command {
	cmd := daemonCommand(config.RoleZKFC, "Run the failover controller beside a NameNode", `  steadfs zkfc --name nn1
  steadfs zkfc -formatZK -nonInteractive`, ha.Run)
	format := cmd.Flags().Bool("formatZK", false, "create or clear the cluster's znode, then exit")
	force := cmd.Flags().Bool("force", false, "with -formatZK, clear an existing znode without asking")
	nonInteractive := cmd.Flags().Bool("nonInteractive", false, "with -formatZK, refuse an existing znode without asking")
	runDaemon := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*format && (*force || *nonInteractive) {
			return cli.ExitWith(cli.ExitUsage, errors.New("-force and -nonInteractive go with -formatZK: add it, or leave them out"))
		}
		env, err := cli.RememberedEnv(cmd)
		switch {
		case err != nil:
			return err
		case !env.Config.HA.Elects():
			return cli.ExitWith(exitNoElection, ha.NoElection(env.Config))
		case *format:
			return formatZK(cmd, env, *force, !*nonInteractive)
		}
		return runDaemon(cmd, args)
	}
	return cmd
}

func formatZK(cmd *cobra.Command, env daemon.Env, force, interactive bool) error {
	znode, err := ha.FormatZK(cmd.Context(), env, force)
	if errors.Is(err, errs.Exists) && interactive && cli.AskYesNo(cmd, fmt.Sprintf("The znode %s already exists. Clear its lock and breadcrumb?", znode)) {
		_, err = ha.FormatZK(cmd.Context(), env, true)
	}
	switch errs.KindOf(err) {
	case "":
		fmt.Fprintf(cmd.OutOrStdout(), "Successfully created %s in ZK.\n", znode)
	case errs.Exists:
		return cli.ExitWith(exitFormatRefused, fmt.Errorf("%w: add -force to clear it", err))
	case errs.Unavailable:
		return cli.ExitWith(exitNoZooKeeper, err)
	}
	return err
}
