package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/version"
)

func versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		GroupID: cli.GroupOperate,
		Short:   "Print this binary's version",
		Example: `  steadfs version
  steadfs version --json | jq -r .version`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if asJSON {
				return cli.PrintJSON(cmd, map[string]string{"version": version.Number, "commit": version.Commit(), "go": runtime.Version(), "arch": runtime.GOARCH})
			}
			fmt.Fprintln(cmd.OutOrStdout(), "steadfs", longVersion())
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func longVersion() string {
	build := runtime.Version() + ", " + runtime.GOARCH
	if commit := version.Commit(); commit != "" {
		build += ", commit " + commit
	}
	return version.Number + " (" + build + ")"
}
