package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/metadata"
)

func init() { register(namenodeCommand) }

func namenodeCommand() *cobra.Command {
	return daemonCommand(config.RoleNameNode, "Run a NameNode", "  steadfs namenode --name nn1", runNameNode)
}

func runNameNode(ctx context.Context, env daemon.Env) error { return metadata.Run(ctx, env) }
