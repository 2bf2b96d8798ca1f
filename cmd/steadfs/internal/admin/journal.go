package admin

import (
	"bufio"
	"context"
	"errors"
	"math"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/daemon"
	"github.com/steadfs/steadfs/internal/cluster/survey"
	"github.com/steadfs/steadfs/metadata"
)

func adminMetadataCommands() []*cobra.Command {
	return []*cobra.Command{backupCommand(), restoreCommand(), holdsCommand(), journalCommand()}
}

func journalCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "journal",
		Short:   "Print the journal's records",
		Example: "  steadfs admin journal --from 120 --verbose",
		Args:    cobra.NoArgs,
	}
	first := cmd.Flags().Uint64("from", 0, "the first `TXID` (default the oldest that is kept)")
	last := cmd.Flags().Uint64("to", 0, "the last `TXID` (default the newest that a NameNode has applied)")
	follow := cmd.Flags().Bool("follow", false, "keep printing records as they are committed")
	verbose := cmd.Flags().Bool("verbose", false, "print every key that a record writes, not only names")
	cmd.MarkFlagsMutuallyExclusive("to", "follow")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		if *follow {
			return metadata.PrintJournal(cmd.Context(), env, cmd.OutOrStdout(), ids.Txid(*first), math.MaxUint64, *verbose)
		}
		end := lastApplied(cmd.Context(), env)
		if *last != 0 && (end == 0 || ids.Txid(*last) < end) {
			end = ids.Txid(*last)
		}
		if end == 0 {
			return errors.New("no NameNode says where the journal ends: start one, or use --to or --follow")
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		return errors.Join(metadata.PrintJournal(cmd.Context(), env, out, ids.Txid(*first), end, *verbose), out.Flush())
	}
	return cmd
}

// lastApplied is the highest txid that a NameNode has applied, or zero if none answers.
func lastApplied(ctx context.Context, env daemon.Env) (txid ids.Txid) {
	var nodes []config.Node
	for _, n := range env.Config.Members() {
		nodes = append(nodes, n.Node())
	}
	for _, status := range survey.All(ctx, env.Endpoint(), nodes) {
		txid = max(txid, ids.Txid(status.Txid))
	}
	return txid
}
