// Package admin has the commands that act on a running cluster: admin, haadmin, ec,
// fsck, recoverLease, top, audit, ok-to-stop and maintenance. Those that HDFS has take
// its spellings, and print what it prints.
package admin

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		adminCommand(), haadminCommand(), ecCommand(), fsckCommand(), recoverLeaseCommand(), debugCommand(),
		topCommand(), auditCommand(), okToStopCommand(), maintenanceCommand(),
	}
}

func adminCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "admin",
		Aliases: []string{"dfsadmin"},
		GroupID: cli.GroupOperate,
		Short:   "Look after DataNodes, sessions, safe mode and backups",
		Example: `  steadfs admin report
  steadfs admin decommission dn3`,
	}
	cmd.AddCommand(adminStorageCommands()...)
	cmd.AddCommand(adminSessionCommands()...)
	cmd.AddCommand(adminMetadataCommands()...)
	return cmd
}

// operator is one run of a command that talks to the active NameNode.
type operator struct {
	*control.Conn
	env daemon.Env
	cmd *cobra.Command
	out io.Writer
}

// operate makes a RunE of run, whose context lasts for as long as a NameNode serves.
func operate(run func(ctx context.Context, o *operator, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		return control.With(cmd.Context(), env, func(ctx context.Context, c *control.Conn) error {
			return run(ctx, &operator{c, env, cmd, cmd.OutOrStdout()}, args)
		})
	}
}
