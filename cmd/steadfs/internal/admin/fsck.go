package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client/fsck"
	"github.com/steadfs/steadfs/client/vfs"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/ops/control"
)

// exitUnchecked is fsck's exit code when it has no verdict.
const exitUnchecked = 2

type fsckFlags struct {
	files, blocks, locations, racks, openForWrite, listCorrupt bool
	move, remove, verify, json                                 bool
}

func fsckCommand() *cobra.Command {
	var f fsckFlags
	cmd := &cobra.Command{
		Use:     "fsck [PATH]",
		GroupID: cli.GroupOperate,
		Short:   "Check that all data is readable",
		Long:    "Check that all data is readable. Exit 0 if so, 1 if not, and 2 if it could not check.",
		Example: `  steadfs fsck
  steadfs fsck /photos -files -blocks -locations
  steadfs fsck --verify --json`,
		Args: cobra.MaximumNArgs(1),
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.files, "files", false, "list every file")
	flags.BoolVar(&f.blocks, "blocks", false, "list every file with its blocks")
	flags.BoolVar(&f.locations, "locations", false, "list the blocks with their DataNodes")
	flags.BoolVar(&f.racks, "racks", false, "list the blocks with their racks and DataNodes")
	flags.BoolVar(&f.openForWrite, "openforwrite", false, "list the files that are open for writing")
	flags.BoolVar(&f.listCorrupt, "list-corruptfileblocks", false, "list only the missing blocks and their files")
	flags.BoolVar(&f.move, "move", false, "copy what is left of corrupt files to "+fsck.LostAndFound)
	flags.BoolVar(&f.remove, "delete", false, "delete corrupt files")
	cli.AddForceFlag(cmd, "delete without asking, although the files might still be recovered")
	flags.BoolVar(&f.verify, "verify", false, "read every shard, and check checksums and parity")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.locations = f.locations || f.racks
		f.blocks = f.blocks || f.locations
		f.files = f.files || f.blocks
		given, healthy := append(args, "/")[0], false
		err := operate(func(ctx context.Context, o *operator, _ []string) (err error) {
			healthy, err = f.run(ctx, o, given)
			return err
		})(cmd, nil)
		switch {
		case err != nil:
			if !f.json {
				fmt.Fprintf(cmd.OutOrStdout(), "Fsck on path '%s' FAILED\n", cli.Printable(given))
			}
			return cli.ExitWith(exitUnchecked, err)
		case !healthy:
			return cli.ExitWith(1, nil)
		}
		return nil
	}
	return cmd
}

func (f fsckFlags) run(ctx context.Context, o *operator, given string) (healthy bool, err error) {
	path, _, err := o.Resolve(ctx, given)
	if err != nil {
		return false, err
	}
	checker := fsck.New(o.env, o)
	defer checker.Close()
	bar := cli.NewProgressBar(o.cmd.ErrOrStderr())
	printer := &fsckPrinter{fsckFlags: f, out: o.out, bar: bar}
	report, err := checker.Check(ctx, path, fsck.Options{Audit: true, Verify: f.verify, Progress: bar.Show, Visit: printer.file})
	bar.Clear()
	if err != nil {
		return false, err
	}
	if (f.move || f.remove) && len(report.Corrupt) > 0 {
		if err := f.clearAway(ctx, o, checker, report); err != nil {
			fmt.Fprintf(o.cmd.ErrOrStderr(), "%s: %v\n", o.cmd.CommandPath(), err)
		}
	}
	if f.json {
		return report.Healthy(), cli.PrintJSON(o.cmd, printer.result(path, report))
	}
	printer.summary(path, report)
	return report.Healthy(), nil
}

// clearAway deletes a file only once what was asked to be saved of it is safe.
func (f fsckFlags) clearAway(ctx context.Context, o *operator, checker *fsck.Checker, report *fsck.Report) error {
	if report.SafeMode != "" {
		return fmt.Errorf("nothing was moved or deleted, as safe mode is on: %s", report.SafeMode)
	}
	if f.remove {
		peril, err := checker.PerilOfDeleting(ctx, report.Corrupt, f.move)
		if err == nil && peril.Exists() {
			err = cli.Consent(o.cmd, describePeril(peril))
		}
		if err != nil {
			return err
		}
	}
	client, err := vfs.Connect(ctx, o.env, vfs.Options{Uncached: true, Timeout: 4 * control.Patience})
	if err != nil {
		return err
	}
	out := o.out
	if f.json {
		out = o.cmd.ErrOrStderr()
	}
	var failures error
	for _, file := range report.Corrupt {
		var err error
		if f.move && !file.Salvaged() {
			var dir string
			var saved int64
			if dir, saved, err = checker.Salvage(ctx, client, file); err == nil {
				fmt.Fprintf(out, "Saved %d of %d bytes of %s in %s\n", saved, file.Attr.Allocated, cli.Printable(file.Path), cli.Printable(dir))
			}
		}
		if f.remove && err == nil {
			if err = checker.Delete(ctx, client, file); err == nil {
				fmt.Fprintf(out, "Deleted %s\n", cli.Printable(file.Path))
			}
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("left %q as it is: %w", file.Path, err))
		}
	}
	return errors.Join(failures, client.Close())
}

func describePeril(p fsck.Peril) string {
	said := fmt.Sprintf("This deletes %d files, with %s in all.", p.Files, cli.SizeText(p.Bytes))
	if len(p.Away) > 0 {
		said += fmt.Sprintf("\nThey may be whole again once these DataNodes or their disks are back: %s.", cli.Printable(strings.Join(p.Away, ", ")))
	}
	if p.Unsaved {
		said += "\nParts of them may still be readable; -move saves those in " + fsck.LostAndFound + "."
	}
	return said
}
