package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/internal/config"
	"github.com/steadfs/steadfs/internal/daemon"
	"github.com/steadfs/steadfs/internal/ids"
	"github.com/steadfs/steadfs/internal/wire"
	"github.com/steadfs/steadfs/metadata"
)

func adminMetadataCommands() []*cobra.Command {
	return []*cobra.Command{backupCommand(), restoreCommand(), journalCommand()}
}

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "backup FILE",
		Short:   "Save the metadata to a new file",
		Example: "  steadfs admin backup monday.backup",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			env, err := clientEnv(cmd)
			if err != nil {
				return err
			}
			f, err := os.OpenFile(args[0], os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			if err != nil {
				return fmt.Errorf("%w: name a new file in a directory that you can write", err)
			}
			txid, err := metadata.Backup(cmd.Context(), env, f)
			if err := errors.Join(err, f.Sync(), f.Close(), env.Disk.SyncDir(filepath.Dir(args[0]))); err != nil {
				return errors.Join(err, os.Remove(args[0]))
			}
			fmt.Fprintf(cmd.OutOrStdout(), "Saved the metadata at txid %d to %s\n", txid, args[0])
			return nil
		},
	}
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup into a stopped NameNode",
		Long: `Load a backup into a stopped NameNode. Stop the cluster first, and move away the
directories of every NameNode and JournalNode.`,
		Example: "  steadfs admin restore monday.backup --name nn1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			env, err := daemonEnv(cmd, config.RoleNameNode)
			if err != nil {
				return err
			}
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = f.Close() }()
			txid, err := metadata.Restore(env, f)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), `Restored the metadata at txid %d to %s.
Start the cluster: it will be in safe mode. Check it with 'steadfs fsck', then run
'steadfs admin safemode leave', which deletes the blocks written since the backup.
`, txid, env.Name)
			return nil
		},
	}
	cmd.Flags().String("name", "", "the NameNode's `NAME` in the config file; optional if it has only one")
	return cmd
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
		env, err := clientEnv(cmd)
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

func lastApplied(ctx context.Context, env daemon.Env) (txid ids.Txid) {
	for _, n := range env.Config.Members() {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		conn := env.Endpoint().Client(n.Address)
		status, _ := wire.Status.Call(ctx, conn, new(wire.Empty)) // one that is down knows nothing
		txid = max(txid, ids.Txid(status.GetTxid()))
		conn.Close()
		cancel()
	}
	return txid
}
