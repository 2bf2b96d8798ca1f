package admin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/blocks"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/base/mountpoint"
	"github.com/steadfs/steadfs/internal/cluster/config"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
	"github.com/steadfs/steadfs/metadata"
)

const timeLayout = "2006-01-02 15:04:05 MST"

// parseHoldTime reads a duration, which may be in days.
func parseHoldTime(text string) (time.Duration, error) {
	factor, number := int64(1), text
	if days, ok := strings.CutSuffix(text, "d"); ok {
		factor, number = 24, days+"h"
	}
	d, err := time.ParseDuration(number)
	if err != nil || d < 0 || int64(d) > math.MaxInt64/factor {
		return 0, fmt.Errorf("--hold %q is not a length of time: write it as 30d or 12h, or 0 for no hold", text)
	}
	return time.Duration(int64(d) * factor), nil
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the metadata to a new file, and keep its blocks for a time",
		Example: `  steadfs admin backup monday.backup
  steadfs admin backup june.backup --hold 90d`,
		Args: cobra.ExactArgs(1),
	}
	hold := cmd.Flags().String("hold", "7d", "keep the backup's blocks for this `TIME`, even if their files are deleted; 0 keeps none")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		keep, err := parseHoldTime(*hold)
		if err != nil {
			return cli.ExitWith(cli.ExitUsage, err)
		}
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		path, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		// Taking no name in a mount for a link spares entering one that may hang.
		place, _ := mountpoint.Locate(path, false, func(mountpoint.Place) (string, error) { return "", syscall.EINVAL })
		if place != nil && place.Source == env.Config.Nameservice {
			return fmt.Errorf("a backup inside %s would be lost with the metadata that it saves: name a file elsewhere", cli.Printable(place.Mount))
		}
		f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("%w: name a new file in a directory that you can write", err)
		}
		defer func() { _ = f.Close() }() // a backup that is kept has been synced
		host, _ := os.Hostname()         // only shown to operators
		finish := func() error { return errors.Join(f.Sync(), env.Disk.SyncDir(filepath.Dir(path))) }
		saved, err := metadata.Backup(cmd.Context(), env, f, finish, "backup "+host+":"+path, keep)
		if err != nil {
			return errors.Join(err, os.Remove(path))
		}
		out := cmd.OutOrStdout()
		fmt.Fprintf(out, "Saved the metadata at txid %d to %s\n", saved.Txid, cli.Printable(args[0]))
		if saved.Hold == 0 {
			fmt.Fprintln(out, "Nothing holds its blocks: files may be missing from it within a minute.")
		} else {
			fmt.Fprintf(out, "Hold %d keeps its blocks until %s.\n", saved.Hold, saved.Until.Format(timeLayout))
		}
		return nil
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup into a stopped NameNode",
		Long: `Load a backup into a stopped NameNode, after saying which files will be missing.

Stop every NameNode and JournalNode first, and rename their directories. Under
'steadfs node', then run 'steadfs node --format DIR' for each. DataNodes on other
machines should run, so that they can be asked what they hold.`,
		Example: "  steadfs admin restore monday.backup --name nn1",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			env, err := cli.DaemonEnv(cmd, config.RoleNameNode)
			if err != nil {
				return err
			}
			f, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer func() { _ = f.Close() }()
			stored := blocks.TakeInventory(cmd.Context(), env)
			txid, err := metadata.Restore(env, f, metadata.Review{
				Readable: stored.Readable,
				Approve:  func(o metadata.Outlook) error { return approveRestore(cmd, o, stored.Unasked) },
			})
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), `Restored the metadata at txid %d to %s.
Start the cluster: it will be in safe mode. Check it with 'steadfs fsck'. Then
'steadfs admin safemode leave' says what was written since the backup, and asks
before it deletes that.
`, txid, env.Name)
			return nil
		},
	}
	cmd.Flags().String("name", "", "the NameNode's `NAME` in the config file; optional if it has only one")
	cli.AddForceFlag(cmd, "restore without asking, although files will be missing")
	return cmd
}

func approveRestore(cmd *cobra.Command, o metadata.Outlook, unasked []string) error {
	held := time.Now().Before(o.HeldUntil)
	said := "The backup took no hold on its blocks."
	if held {
		said = "The backup's hold lasts until " + o.HeldUntil.Format(timeLayout) + ", unless it was dropped."
	} else if !o.HeldUntil.IsZero() {
		said = "The backup's hold expired at " + o.HeldUntil.Format(timeLayout) + "."
	}
	if o.Files == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), said, "The DataNodes have every block that it needs.")
		return nil
	}
	verb := "will"
	if len(unasked) > 0 {
		verb, said = "may", said+fmt.Sprintf(" %s could not be asked: start them for an exact answer.", strings.Join(unasked, ", "))
	}
	if held && len(unasked) > 0 {
		fmt.Fprintln(cmd.OutOrStdout(), said)
		return nil
	}
	said += fmt.Sprintf("\n%d files %s be missing %s in all:", o.Files, verb, cli.SizeText(o.Bytes))
	for _, path := range o.Paths {
		said += "\n  " + cli.Printable(path)
	}
	if more := o.Files - len(o.Paths); more > 0 {
		said += fmt.Sprintf("\n  and %d more", more)
	}
	return cli.Consent(cmd, said)
}

type holdRow overview.Hold

func (r holdRow) line() string {
	return fmt.Sprintf("%d\t%s\t%s\t%s\t%s", r.ID, r.Taken.Format(timeLayout), r.Until.Format(timeLayout), cli.SizeText(r.KeptBytes), cli.Printable(r.Label))
}

func holdsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "holds", Short: "List the holds that keep backups' blocks", Example: "  steadfs admin holds", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		r, err := o.Report(ctx)
		if err != nil {
			return err
		}
		var rows []holdRow
		for _, h := range r.Holds {
			rows = append(rows, holdRow{ID: h.Id, Label: string(h.Label), Taken: h.Taken.Value(), Until: h.Until.Value(), KeptBytes: h.Kept})
		}
		return printRows(o, *asJSON, "HOLD\tTAKEN\tUNTIL\tKEEPS\tFOR", rows)
	})
	drop := &cobra.Command{
		Use: "drop HOLD", Short: "End a hold, and free what only it keeps", Example: "  steadfs admin holds drop 1042",
		Args: cobra.ExactArgs(1), RunE: operate(dropHold),
	}
	cli.AddForceFlag(drop, "drop it without asking")
	cmd.AddCommand(drop)
	return cmd
}

func dropHold(ctx context.Context, o *operator, args []string) error {
	r, err := o.Report(ctx)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(r.Holds, func(h *wire.Hold) bool { return strconv.FormatUint(h.Id, 10) == args[0] })
	if i < 0 {
		return errs.NotFound.Errorf("there is no hold %q: 'steadfs admin holds' lists their numbers", args[0])
	}
	h := r.Holds[i]
	err = cli.Consent(o.cmd, fmt.Sprintf("Dropping hold %d deletes up to %s of shards now, and more as files change: %s could then not be restored in full.",
		h.Id, cli.SizeText(h.Kept), cli.Printable(string(h.Label))))
	if err == nil {
		_, err = wire.DropHold.Call(ctx, o, &wire.HoldRequest{Id: h.Id})
	}
	if err == nil {
		fmt.Fprintf(o.out, "Dropped hold %d\n", h.Id)
	}
	return err
}
