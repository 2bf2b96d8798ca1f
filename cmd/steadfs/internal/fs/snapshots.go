package fs

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

func snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot", GroupID: cli.GroupOperate, Short: "Keep a volume as it is at one instant",
		Long: "A snapshot is read at DIR/.snapshot/NAME, from any directory of its volume.\n" + aboutPaths,
		Example: `  steadfs snapshot create /projects/genome before-import
  steadfs snapshot restore /projects/genome/raw before-import`,
	}
	addPathFlag(cmd)
	cmd.AddCommand(takeCommand(), snapshotsCommand(), deleteCommand(), diffCommand(), restoreCommand())
	return cmd
}

type snapshotRow struct {
	ID    uint64    `json:"id"`
	Name  string    `json:"name"`
	Taken time.Time `json:"taken"`
	Frees int64     `json:"frees"`
}

func takeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create PATH NAME", Short: "Take a snapshot of a volume", Example: "  steadfs snapshot create / before-upgrade", Args: cobra.ExactArgs(2)}
	return onPath(cmd, true, func(r *run) error {
		s, err := r.CreateSnapshot(cmd.Context(), r.path, r.args[0])
		if err != nil {
			return err
		}
		return r.say(snapshotRow(s), "Took snapshot %s of %s", cli.Printable(s.Name), cli.Printable(r.path))
	})
}

func snapshotsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list PATH", Short: "List a volume's snapshots, and what deleting each would free", Example: "  steadfs snapshot list /", Args: cobra.ExactArgs(1)}
	return onPath(cmd, true, func(r *run) error {
		all, err := r.Snapshots(cmd.Context(), r.path)
		if err != nil {
			return err
		}
		var rows []snapshotRow
		for _, s := range all {
			rows = append(rows, snapshotRow(s))
		}
		return table(r, rows, "NAME\tTAKEN\tFREES", func(s snapshotRow) string {
			return fmt.Sprintf("%s\t%s\t%s", cli.Printable(s.Name), timeText(s.Taken), cli.SizeText(s.Frees))
		})
	})
}

func deleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete PATH NAME", Short: "Delete a snapshot", Example: "  steadfs snapshot delete / before-upgrade", Args: cobra.ExactArgs(2)}
	cli.AddForceFlag(cmd, "do not ask")
	return onPath(cmd, true, func(r *run) error {
		all, err := r.Snapshots(cmd.Context(), r.path)
		if i := slices.IndexFunc(all, func(s client.Snapshot) bool { return s.Name == r.args[0] }); i >= 0 {
			err = cli.Consent(cmd, fmt.Sprintf("Snapshot %s of %s will be deleted, with %s that no file and no other snapshot has.",
				cli.Printable(all[i].Name), timeText(all[i].Taken), cli.SizeText(all[i].Frees)))
		}
		if err == nil {
			err = r.DeleteSnapshot(cmd.Context(), r.path, r.args[0])
		}
		if err != nil {
			return err
		}
		return r.say(map[string]string{"deleted": r.args[0]}, "Deleted snapshot %s", cli.Printable(r.args[0]))
	})
}

type differenceRow struct {
	Kind    string `json:"kind"`
	Path    string `json:"path"`
	NewPath string `json:"new_path,omitempty"`
	Dir     bool   `json:"directory"`
	Inode   uint64 `json:"inode"`
}

func (d differenceRow) String() string {
	line := map[string]string{"modified": "M", "created": "+", "removed": "-", "renamed": "R"}[d.Kind] + "\t" + cli.Printable(d.Path)
	switch {
	case d.Path == "":
		return fmt.Sprintf("%s(a hard link to inode %d)", line, d.Inode)
	case d.NewPath != "":
		return line + " -> " + cli.Printable(d.NewPath)
	case d.Dir:
		return line + "/"
	}
	return line
}

func diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "diff PATH FROM [TO]", Short: "List what changed between two snapshots, or since one", Args: cobra.RangeArgs(2, 3),
		Long:    "Lists what was created (+), removed (-), modified (M) or renamed (R) below PATH. A directory\nthat was created or removed stands for all that is in it.",
		Example: "  steadfs snapshot diff /projects/genome before-import",
	}
	return onPath(cmd, true, func(r *run) error {
		rows, to := []differenceRow{}, append(r.args, "")[1]
		err := r.Diff(cmd.Context(), r.path, r.args[0], to, func(d client.Difference) (err error) {
			if r.json() {
				rows = append(rows, differenceRow(d))
			} else {
				_, err = fmt.Fprintln(r.out, differenceRow(d))
			}
			return err
		})
		if err != nil || !r.json() {
			return err
		}
		return cli.PrintJSON(cmd, rows)
	})
}

// restoreFlags adds the flags of a restore, and returns what reads them.
func restoreFlags(cmd *cobra.Command) func(*run) (client.RestoreOptions, error) {
	to := cmd.Flags().String("to", "", "restore to this `PATH` instead")
	overwrite := cmd.Flags().Bool("overwrite", false, "replace the files that have changed since")
	return func(r *run) (o client.RestoreOptions, err error) {
		if o.Overwrite = *overwrite; !cmd.Flags().Changed("to") {
			return o, nil
		}
		if *to == "" {
			return o, errors.New("--to is empty: name a path, or leave it out")
		}
		o.To, err = r.pathOf(*to, false)
		return o, err
	}
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore PATH NAME", Short: "Bring back a file, a directory or a volume from a snapshot", Args: cobra.ExactArgs(2),
		Long:    "Brings back what is missing at or below PATH, sharing the snapshot's bytes. It replaces nothing\nwithout --overwrite, and never removes what has been added since.",
		Example: "  steadfs snapshot restore /projects/genome/raw before-import --to /projects/genome/raw.old",
	}
	read := restoreFlags(cmd)
	return onPath(cmd, false, func(r *run) error {
		options, err := read(r)
		if err != nil {
			return err
		}
		done, err := r.Restore(cmd.Context(), r.path, r.args[0], options)
		return r.restored(done, options, "snapshot "+cli.Printable(r.args[0]), err)
	})
}

// restored reports a restore. One that has done nothing because of what was in the way has failed.
func (r *run) restored(done client.Restored, options client.RestoreOptions, from string, err error) error {
	if err != nil && done.Files+done.Dirs > 0 {
		return fmt.Errorf("%w; %d files were restored before that, and running it again goes on from there", err, done.Files)
	} else if err != nil {
		return err
	}
	err = r.say(map[string]any{"files": done.Files, "directories": done.Dirs, "bytes": done.Bytes, "kept": done.Kept},
		"Restored %d files (%s) and %d directories from %s", done.Files, cli.SizeText(done.Bytes), done.Dirs, from)
	if err != nil || done.Kept == 0 {
		return err
	}
	kept := fmt.Sprintf("%d names have changed since and were left as they are, such as %s: add --overwrite to replace them, or --to PATH", done.Kept, cli.Printable(done.Example))
	if options.Overwrite {
		kept = fmt.Sprintf("%d files are now directories with something in them, such as %s: move those away", done.Kept, cli.Printable(done.Example))
	}
	if done.Files+done.Dirs == 0 || options.Overwrite {
		return errors.New(kept)
	}
	_, err = fmt.Fprintln(r.cmd.ErrOrStderr(), kept)
	return err
}
