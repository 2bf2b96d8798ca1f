package main

import (
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/config"
)

func init() { register(zkfcCommand) }

func zkfcCommand() *cobra.Command {
	return daemonCommand(config.RoleZKFC, "Run the failover controller beside a NameNode", "  steadfs zkfc --name nn1", ha.Run)
}
