package cluster

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/ops/local"
)

func downCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "down",
		GroupID: cli.GroupUse,
		Short:   "Unmount and stop a local cluster, keeping its data",
		Example: "  steadfs down --dir /srv/steadfs",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := cli.LocalCluster(cmd)
			if err != nil {
				return err
			}
			return stopCluster(cmd, cluster)
		},
	}
	cli.AddDirFlag(cmd)
	return cmd
}

func stopCluster(cmd *cobra.Command, cluster local.Cluster) error {
	result, err := cluster.Down()
	for _, note := range result.Notes {
		fmt.Fprintf(cmd.ErrOrStderr(), "Note: %s\n", note)
	}
	if err != nil {
		return errors.Join(result.Lost, err)
	}
	what := fmt.Sprintf("Stopped %d processes", result.Stopped)
	if result.Stopped == 0 {
		what = "Nothing was running"
	}
	fmt.Fprintf(cmd.OutOrStdout(), "%s; the data stays in %s\n", what, cli.Printable(cluster.Dir))
	return result.Lost
}

// superviseCommand is the process that up leaves behind to restart the others.
func superviseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    "supervise",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := cli.LocalCluster(cmd)
			if err != nil {
				return err
			}
			return cluster.Supervise(cmd.Context(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	cli.AddDirFlag(cmd)
	return cmd
}
