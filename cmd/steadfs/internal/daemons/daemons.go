// Package daemons has the commands that run a cluster's daemons in the foreground.
package daemons

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/ops/local"
	"github.com/steadfs/steadfs/internal/ops/site"
	"github.com/steadfs/steadfs/internal/ops/supervisor"
	"github.com/steadfs/steadfs/journal"
)

// Commands builds the package's top-level commands.
func Commands() []*cobra.Command {
	return []*cobra.Command{
		namenodeCommand(),
		zkfcCommand(),
		hostCommand(config.RoleJournalNode, "Run a JournalNode, which keeps one copy of the journal",
			"  steadfs journalnode --name jn1 --config /etc/steadfs.toml", journal.RunNode),
		hostCommand(config.RoleDataNode, "Run a DataNode, which stores shards of blocks",
			"  steadfs datanode --name dn1 --config /etc/steadfs.toml", blocks.RunDataNode),
		nodeCommand(),
	}
}

// daemonCommand returns the command, named for role, that runs one daemon in
// the foreground. A caller may add flags and wrap RunE.
func daemonCommand(role, short, example string, run func(context.Context, daemon.Env) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:     role,
		GroupID: cli.GroupDaemons,
		Short:   short,
		Example: example,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			env, err := cli.DaemonEnv(cmd, role)
			if err != nil {
				return err
			}
			nodes := env.Config.PossibleNodes()
			node := nodes[slices.IndexFunc(nodes, func(n config.Node) bool { return n.Role == role && n.Entry == env.Name })]
			env.Log = env.Log.With("daemon", node.Name)
			leave, err := cli.Enlist(cmd, local.Record{Name: string(node.Name), Role: role})
			if err != nil {
				return err
			}
			defer leave()
			defer cli.DumpStacksOnSignal(cmd.ErrOrStderr())()
			defer site.ServeDaemon(cmd.Context(), env, node, ha.ProbeServer)()
			if err = env.AsMember(cmd.Context(), run); errors.Is(err, config.ErrRemoved) {
				return cli.ExitWith(supervisor.ExitRetired, err)
			}
			return err
		},
	}
	cmd.Flags().String("name", "", "the node's `NAME` in the config file; optional if it has only one")
	return cmd
}
