package main

import (
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

func init() {
	register(func() *cobra.Command {
		return hostCommand(config.RoleDataNode, "Run a DataNode, which stores shards of blocks",
			"  steadfs datanode --name dn1 --config /etc/steadfs.toml", blocks.RunDataNode)
	})
}
