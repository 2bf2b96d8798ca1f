package main

import (
	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/journal"
)

func init() {
	register(func() *cobra.Command {
		return hostCommand(config.RoleJournalNode, "Run a JournalNode, which keeps one copy of the journal",
			"  steadfs journalnode --name jn1 --config /etc/steadfs.toml", journal.RunNode)
	})
}
