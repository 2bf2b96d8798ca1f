package fs

import (
	"errors"
	"fmt"
	"io"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/client"
	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/cluster/config"
)

const aboutPaths = `A PATH is a path inside a mount of the cluster, or else starts at the filesystem's
root. Scripts should give --from-root.`

// run is one run of a command whose first argument, if it has one, is a path.
type run struct {
	*client.Client
	shell *fsShell
	cmd   *cobra.Command
	out   io.Writer
	path  string
	args  []string
}

// pathOf turns an argument into a path from the filesystem's root.
func (r *run) pathOf(given string, follows bool) (string, error) {
	paths, err := r.shell.fromRoot(pathUse{follows: follows}, given)
	if err != nil {
		return "", err
	}
	return paths[0], nil
}

// onPath completes a command. follows is as in pathUse.
func onPath(cmd *cobra.Command, follows bool, do func(*run) error) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = withFS(func(s *fsShell, args []string) (err error) {
		r := &run{Client: s.Client, shell: s, cmd: cmd, out: cmd.OutOrStdout()}
		if len(args) > 0 {
			r.args = args[1:]
			if r.path, err = r.pathOf(args[0], follows); err != nil {
				return err
			}
		}
		return do(r)
	})
	return cmd
}

func (r *run) json() bool { return r.cmd.Flag("json").Value.String() == "true" }

// say prints a result, as JSON or as a line.
func (r *run) say(result any, format string, args ...any) error {
	if r.json() {
		return cli.PrintJSON(r.cmd, result)
	}
	_, err := fmt.Fprintf(r.out, format+"\n", args...)
	return err
}

// table prints rows, as JSON or under a heading.
func table[Row any](r *run, rows []Row, heading string, line func(Row) string) error {
	if r.json() {
		return cli.PrintJSON(r.cmd, append([]Row{}, rows...))
	}
	t := cli.NewTable(r.out)
	fmt.Fprintln(t, heading)
	for _, row := range rows {
		fmt.Fprintln(t, line(row))
	}
	return t.Flush()
}

func volumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "volume", GroupID: cli.GroupOperate, Short: "Give directories their own quotas and snapshots",
		Long: "A volume is a directory with its own usage, limits, snapshots and undo. The root is one.\n" + aboutPaths,
		Example: `  steadfs volume create /projects/genome --quota 2TiB --daily 14
  steadfs volume list`,
	}
	addPathFlag(cmd)
	cmd.AddCommand(createCommand(), listVolumesCommand(), setCommand(), usersCommand(), removeCommand())
	return cmd
}

type usageRow struct {
	Bytes      int64 `json:"bytes"`
	Inodes     int64 `json:"inodes"`
	Quota      int64 `json:"quota"`
	InodeLimit int64 `json:"inode_limit"`
}

func (u usageRow) String() string {
	quota, limit := "-", "-"
	if u.Quota > 0 {
		quota = cli.SizeText(u.Quota)
	}
	if u.InodeLimit > 0 {
		limit = strconv.FormatInt(u.InodeLimit, 10)
	}
	return fmt.Sprintf("%s\t%s\t%d\t%s", cli.SizeText(u.Bytes), quota, u.Inodes, limit)
}

type volumeRow struct {
	ID   uint64 `json:"id"`
	Path string `json:"path"`
	usageRow
	Snapshots     int   `json:"snapshots"`
	SnapshotBytes int64 `json:"snapshot_bytes"`
	Hourly        int   `json:"hourly"`
	Daily         int   `json:"daily"`
	Weekly        int   `json:"weekly"`
	UndoSeconds   int64 `json:"undo_seconds"`
	UndoSnapshots int   `json:"undo_snapshots"`
	UndoBytes     int64 `json:"undo_bytes"`
	Counting      bool  `json:"counting"`
}

func rowOf(v client.Volume) volumeRow {
	return volumeRow{
		v.ID, v.Path, usageRow(v.Usage), v.Snapshots, v.SnapshotBytes, v.Hourly, v.Daily, v.Weekly,
		int64(v.Undo / time.Second), v.UndoSnapshots, v.UndoBytes, v.Counting,
	}
}

const volumeHeading = "PATH\tUSED\tQUOTA\tINODES\tLIMIT\tSNAPSHOTS\tSCHEDULE\tUNDO"

func volumeLine(v volumeRow) string {
	schedule, undo, counting := "-", "off", ""
	if v.Hourly+v.Daily+v.Weekly > 0 {
		schedule = fmt.Sprintf("%dh %dd %dw", v.Hourly, v.Daily, v.Weekly)
	}
	if v.UndoSeconds > 0 {
		undo = fmt.Sprintf("%s (%s)", strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace((time.Duration(v.UndoSeconds) * time.Second).String()), cli.SizeText(v.UndoBytes))
	}
	if v.Counting {
		counting = "\tstill counting"
	}
	return fmt.Sprintf("%s\t%s\t%d (%s)\t%s\t%s%s", cli.Printable(v.Path), v.usageRow, v.Snapshots, cli.SizeText(v.SnapshotBytes), schedule, undo, counting)
}

func (r *run) show(v client.Volume) error {
	if r.json() {
		return cli.PrintJSON(r.cmd, rowOf(v))
	}
	return table(r, []volumeRow{rowOf(v)}, volumeHeading, volumeLine)
}

// changeFlags adds the flags of a change, and returns what reads them.
func changeFlags(cmd *cobra.Command) func() (client.VolumeChange, error) {
	flags := cmd.Flags()
	quota := flags.String("quota", "", "the most bytes, as a `SIZE` like 500GiB; 0 for no limit")
	inodes := flags.Int64("inodes", 0, "the most files and directories, `N`; 0 for no limit")
	who := flags.String("user", "", "set --quota and --inodes for this `USER`, a name or a uid")
	undo := flags.Duration("undo", 0, "how far back undo reaches, a `TIME` up to 168h; 0 turns it off and deletes what it has (default that of the volume around it; the root has 24h)")
	hourly := flags.Uint32("hourly", 0, "take a snapshot each hour, and keep the last `N`")
	daily := flags.Uint32("daily", 0, "the same each day")
	weekly := flags.Uint32("weekly", 0, "the same each week")
	return func() (c client.VolumeChange, err error) {
		c.InodeLimit, c.Undo = ifGiven(cmd, "inodes", inodes), ifGiven(cmd, "undo", undo)
		c.Hourly, c.Daily, c.Weekly = ifGiven(cmd, "hourly", hourly), ifGiven(cmd, "daily", daily), ifGiven(cmd, "weekly", weekly)
		if flags.Changed("quota") {
			var size config.Size
			if err := size.UnmarshalText([]byte(*quota)); err != nil {
				return c, fmt.Errorf("--quota: %w", err)
			}
			c.Quota = new(int64(size))
		}
		if !flags.Changed("user") {
			return c, nil
		}
		if c.Quota == nil && c.InodeLimit == nil {
			return c, errors.New("--user needs --quota or --inodes")
		}
		c.User, err = uidOf(*who)
		return c, err
	}
}

func ifGiven[T any](cmd *cobra.Command, flag string, value *T) *T {
	if cmd.Flags().Changed(flag) {
		return value
	}
	return nil
}

func uidOf(who string) (*uint32, error) {
	number := who
	if u, err := user.Lookup(who); err == nil {
		number = u.Uid
	}
	uid, err := strconv.ParseUint(number, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("this machine has no user %q: give a uid", who)
	}
	return new(uint32(uid)), nil
}

func createCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create PATH", Short: "Make a volume of a new or an existing directory", Args: cobra.ExactArgs(1),
		Example: "  steadfs volume create /projects/genome --quota 2TiB --inodes 1000000",
	}
	read := changeFlags(cmd)
	return onPath(cmd, true, func(r *run) error {
		change, err := read()
		if err != nil {
			return err
		}
		v, err := r.CreateVolume(cmd.Context(), r.path, change)
		if err != nil {
			return err
		}
		return r.show(v)
	})
}

func setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set PATH", Short: "Change a volume's limits, schedule or undo", Args: cobra.ExactArgs(1),
		Example: `  steadfs volume set /home --user alice --quota 50GiB
  steadfs volume set /scratch --undo 0`,
	}
	read := changeFlags(cmd)
	return onPath(cmd, true, func(r *run) error {
		change, err := read()
		if err != nil {
			return err
		}
		if change == (client.VolumeChange{}) {
			return errors.New("nothing to change: give --quota, --inodes, --undo, --hourly, --daily or --weekly")
		}
		v, err := r.SetVolume(cmd.Context(), r.path, change)
		if err != nil {
			return err
		}
		if change.User != nil {
			return r.users(change.User)
		}
		return r.show(v)
	})
}

func listVolumesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list [PATH]", Short: "List the volumes, or show the one that a path is in", Example: "  steadfs volume list", Args: cobra.MaximumNArgs(1)}
	return onPath(cmd, true, func(r *run) (err error) {
		all := make([]client.Volume, 1)
		if len(cmd.Flags().Args()) > 0 {
			all[0], err = r.Volume(cmd.Context(), r.path)
		} else {
			all, err = r.Volumes(cmd.Context())
		}
		if err != nil {
			return err
		}
		var rows []volumeRow
		for _, v := range all {
			rows = append(rows, rowOf(v))
		}
		slices.SortFunc(rows, func(a, b volumeRow) int { return strings.Compare(a.Path, b.Path) })
		return table(r, rows, volumeHeading, volumeLine)
	})
}

func usersCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "users PATH", Short: "Show each user's usage and limits in a volume", Example: "  steadfs volume users /home", Args: cobra.ExactArgs(1)}
	return onPath(cmd, true, func(r *run) error { return r.users(nil) })
}

// users prints one user's row, or with nil all.
func (r *run) users(only *uint32) error {
	type row struct {
		UID uint32 `json:"uid"`
		usageRow
	}
	all, err := r.Users(r.cmd.Context(), r.path)
	if err != nil {
		return err
	}
	var rows []row
	for _, u := range all {
		if only == nil || *only == u.UID {
			rows = append(rows, row{u.UID, usageRow(u.Usage)})
		}
	}
	return table(r, rows, "UID\tUSED\tQUOTA\tINODES\tLIMIT", func(u row) string { return fmt.Sprintf("%d\t%s", u.UID, u.usageRow) })
}

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "remove PATH", Short: "Make a volume a plain directory again; its files stay", Example: "  steadfs volume remove /projects/genome", Args: cobra.ExactArgs(1)}
	cli.AddForceFlag(cmd, "delete its undo snapshots without asking")
	return onPath(cmd, true, func(r *run) error {
		v, err := r.Volume(cmd.Context(), r.path)
		if err != nil {
			return err
		}
		// Anything else is about to be refused.
		if v.UndoSnapshots > 0 && v.Snapshots == 0 && v.ID != 0 && r.isAt(v) {
			if err := cli.Consent(cmd, fmt.Sprintf("Its files stay. Its %d undo snapshots will be deleted, with %s that only they keep.", v.UndoSnapshots, cli.SizeText(v.UndoBytes))); err != nil {
				return err
			}
		}
		if err := r.RemoveVolume(cmd.Context(), r.path); err != nil {
			return err
		}
		return r.say(map[string]string{"removed": v.Path}, "%s is a plain directory again", cli.Printable(v.Path))
	})
}

// isAt reports whether the command's path is a volume's top.
func (r *run) isAt(v client.Volume) bool {
	above, err := r.Volume(r.cmd.Context(), r.path+"/..")
	return err != nil || v.ID != above.ID
}
