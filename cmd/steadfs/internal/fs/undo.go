package fs

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
)

const localTime = "2006-01-02T15:04:05"

func timeText(t time.Time) string { return t.Local().Format(localTime) }

// parseTime takes a time as --list prints it, one of the last 24 hours, or an age.
func parseTime(text string, now time.Time) (time.Time, error) {
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return now.Add(-age), nil
	}
	for _, layout := range []string{time.RFC3339, localTime, time.DateTime, "2006-01-02T15:04", "2006-01-02 15:04"} {
		if t, err := time.ParseInLocation(layout, text, now.Location()); err == nil && !t.IsZero() {
			return t, nil
		}
	}
	for _, layout := range []string{time.TimeOnly, "15:04"} {
		if clock, err := time.Parse(layout, text); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1)
			}
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time: write it like %s, like 14:30, or as an age like 90m", text, timeText(now))
}

func undoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undo PATH", GroupID: cli.GroupUse, Short: "Bring back what was removed or overwritten in the last day", Args: cobra.ExactArgs(1),
		Long: `Brings back a file or a tree that was removed, or what was last removed from a directory
that still exists. With --list and --at it shows and restores earlier versions.
` + aboutPaths,
		Example: `  steadfs undo ~/mnt/reports
  steadfs undo ~/mnt/budget.ods --list
  steadfs undo ~/mnt/budget.ods --at 14:30 --to ~/mnt/budget-old.ods`,
	}
	addPathFlag(cmd)
	list := cmd.Flags().Bool("list", false, "list the versions that undo has")
	at := cmd.Flags().String("at", "", "restore it as it was at a `TIME`: one that --list prints, 14:30, or an age like 90m")
	read := restoreFlags(cmd)
	for _, flag := range []string{"at", "to", "overwrite"} {
		cmd.MarkFlagsMutuallyExclusive("list", flag)
	}
	return onPath(cmd, false, func(r *run) (err error) {
		if *list {
			return r.versions()
		}
		var options client.UndoOptions
		if options.RestoreOptions, err = read(r); err == nil && cmd.Flags().Changed("at") {
			options.At, err = parseTime(*at, time.Now())
		}
		if err != nil {
			return err
		}
		done, err := r.Undo(cmd.Context(), r.path, options)
		return r.restored(done.Restored, options.RestoreOptions, timeText(done.At), err)
	})
}

func (r *run) versions() error {
	type row struct {
		At    time.Time `json:"at"`
		Dir   bool      `json:"directory"`
		Size  int64     `json:"size"`
		Mtime time.Time `json:"modified"`
	}
	all, err := r.Versions(r.cmd.Context(), r.path)
	if err != nil {
		return err
	}
	var rows []row
	for _, v := range all {
		rows = append(rows, row(v))
	}
	return table(r, rows, "AT\tSIZE\tMODIFIED", func(v row) string {
		size := cli.SizeText(v.Size)
		if v.Dir {
			size = "directory"
		}
		return fmt.Sprintf("%s\t%s\t%s", timeText(v.At), size, timeText(v.Mtime))
	})
}
