package main

import "github.com/spf13/cobra"

func init() { register(adminCommand) }

func adminCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "admin",
		Aliases: []string{"dfsadmin"},
		GroupID: groupOperate,
		Short:   "Look after DataNodes, sessions, safe mode and backups",
		Example: `  steadfs admin report
  steadfs admin decommission dn3`,
	}
	cmd.AddCommand(adminStorageCommands()...)
	cmd.AddCommand(adminSessionCommands()...)
	cmd.AddCommand(adminMetadataCommands()...)
	return cmd
}
