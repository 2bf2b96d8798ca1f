package admin

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/fsck"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
)

const recoverRetryPause = time.Second

func debugCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "debug", GroupID: cli.GroupOperate, Short: "HDFS's name for recoverLease", Example: "  steadfs debug recoverLease -path /logs/app.log"}
	sub := recoverLeaseCommand()
	sub.GroupID, sub.Example = "", cmd.Example
	cmd.AddCommand(sub)
	return cmd
}

func recoverLeaseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "recoverLease -path PATH",
		GroupID: cli.GroupOperate,
		Short:   "Take a file from its writer and close it",
		Example: "  steadfs recoverLease -path /logs/app.log",
		Args:    cobra.NoArgs,
	}
	path := pathFlag(cmd)
	tries := cmd.Flags().Uint("retries", 1, "try `N` times in all, a second apart")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		attempt := operate(func(ctx context.Context, o *operator, _ []string) error { return recoverLease(ctx, o, *path) })
		for try := uint(1); ; try++ {
			err := attempt(cmd, args)
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "recoverLease SUCCEEDED on %s\n", cli.Printable(*path))
				return nil
			}
			fmt.Fprintf(cmd.ErrOrStderr(), "recoverLease got exception: %v\n", err)
			if try >= *tries || !errors.Is(err, errs.Unavailable) || !pace.Sleep(cmd.Context(), recoverRetryPause) {
				count := fmt.Sprintf("%d tries", try)
				if try == 1 {
					count = "1 try"
				}
				fmt.Fprintf(cmd.ErrOrStderr(), "Giving up on recoverLease for %s after %s.\n", cli.Printable(*path), count)
				return cli.ExitWith(1, nil)
			}
		}
	}
	return cmd
}

// pathFlag adds HDFS's required -path.
func pathFlag(cmd *cobra.Command) *string {
	path := cmd.Flags().String("path", "", "a `PATH` inside a mount, or from the filesystem's root")
	_ = cmd.MarkFlagRequired("path") // it has just been defined
	return path
}

func recoverLease(ctx context.Context, o *operator, given string) error {
	path, attr, err := o.Resolve(ctx, given)
	if err != nil {
		return err
	}
	if attr.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return errs.Invalid.Errorf("%q is not a regular file: 'steadfs admin open-files' lists those that have a lease", path)
	}
	if _, err := wire.RecoverLease.Call(ctx, o, &wire.InodeRequest{Inode: attr.Inode}); err != nil {
		return err
	}
	checker := fsck.New(o.env, o)
	defer checker.Close()
	report, err := checker.Check(ctx, path, fsck.Options{})
	if err == nil && len(report.Corrupt) > 0 {
		return errs.Unavailable.Errorf("%q is closed, but %d of its blocks cannot be read: bring back the DataNodes that are down, and run 'steadfs fsck'", path, report.MissingBlocks)
	}
	return err
}
