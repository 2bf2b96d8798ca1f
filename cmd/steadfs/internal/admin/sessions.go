package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/errs"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/overview"
)

func adminSessionCommands() []*cobra.Command {
	return []*cobra.Command{openFilesCommand(), sessionsCommand(), evictCommand()}
}

type holderRow struct {
	Session    uint64 `json:"session"`
	Host       string `json:"host"`
	Pid        int64  `json:"pid"`
	Mountpoint string `json:"mountpoint"`
}

func newHolderRow(session uint64, info *wire.SessionInfo) holderRow {
	return holderRow{session, info.GetHost(), info.GetPid(), string(info.GetMountpoint())}
}

const holderHeading = "SESSION\tHOST\tPID\tMOUNT"

func (h holderRow) cells() string {
	return fmt.Sprintf("%d\t%s\t%d\t%s", h.Session, cli.Printable(h.Host), h.Pid, cli.Printable(cmp.Or(h.Mountpoint, "-")))
}

// printRows prints a list as JSON or as a table.
func printRows[Row interface{ line() string }](o *operator, asJSON bool, heading string, rows []Row) error {
	if asJSON {
		return cli.PrintJSON(o.cmd, append([]Row{}, rows...))
	}
	table := cli.NewTable(o.out)
	fmt.Fprintln(table, heading)
	for _, row := range rows {
		fmt.Fprintln(table, row.line())
	}
	return table.Flush()
}

type openFileRow struct {
	holderRow
	Inode uint64 `json:"inode"`
	Path  string `json:"path"`
}

func (r openFileRow) line() string {
	return r.cells() + "\t" + cli.Printable(cmp.Or(r.Path, fmt.Sprintf("(inode %d)", r.Inode)))
}

func openFilesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "open-files", Aliases: []string{"listOpenFiles"}, Short: "List the files that have a writer",
		Example: "  steadfs admin open-files -path /logs", Args: cobra.NoArgs,
	}
	given := cmd.Flags().String("path", "/", "list only the files at or below `PATH`")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		top, attr, err := o.Resolve(ctx, *given)
		if err != nil {
			return err
		}
		var rows []openFileRow
		for request, more := new(wire.InodeRequest), true; more; {
			page, err := wire.OpenFiles.Call(ctx, o, request)
			if err != nil {
				return err
			}
			for _, f := range page.Files {
				if request.Inode = f.Inode; top == "/" || f.Inode == attr.Inode || strings.HasPrefix(string(f.Path), top+"/") {
					rows = append(rows, openFileRow{newHolderRow(f.Session, f.Info), f.Inode, string(f.Path)})
				}
			}
			more = page.More
		}
		return printRows(o, *asJSON, holderHeading+"\tPATH", rows)
	})
	return cmd
}

type sessionRow struct {
	holderRow
	Answers     bool   `json:"answers"`
	SilentMs    int64  `json:"silent_ms"`
	Leases      uint32 `json:"leases"`
	LockedFiles uint32 `json:"locked_files"`
}

func (r sessionRow) line() string {
	state := wire.StateUp
	if !r.Answers {
		state = fmt.Sprintf("silent for %d s", r.SilentMs/1000)
	}
	return fmt.Sprintf("%s\t%d\t%d\t%s", r.cells(), r.Leases, r.LockedFiles, state)
}

func sessionsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "sessions", Short: "List the clients, and what each holds", Example: "  steadfs admin sessions", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		list, err := wire.ListSessions.Call(ctx, o, new(wire.Empty))
		if err != nil {
			return err
		}
		var rows []sessionRow
		for _, s := range list.Sessions {
			rows = append(rows, sessionRow{newHolderRow(s.Session, s.Info), s.Answered, s.SilentMs, s.Leases, s.Locked})
		}
		return printRows(o, *asJSON, holderHeading+"\tLEASES\tLOCKED\tSTATE", rows)
	})
	return cmd
}

func evictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "evict SESSION", Short: "End a session, freeing its leases and locks", Example: "  steadfs admin evict 7",
		Args: cobra.ExactArgs(1), RunE: operate(evict),
	}
	cli.AddForceFlag(cmd, "do not ask, even if the session may have writes that it has not committed")
	return cmd
}

func evict(ctx context.Context, o *operator, args []string) error {
	list, err := wire.ListSessions.Call(ctx, o, new(wire.Empty))
	if err != nil {
		return err
	}
	i := slices.IndexFunc(list.Sessions, func(s *wire.SessionReport) bool { return strconv.FormatUint(s.Session, 10) == args[0] })
	if i < 0 {
		return errs.NotFound.Errorf("there is no session %q: 'steadfs admin sessions' lists their numbers", args[0])
	}
	s := list.Sessions[i]
	if s.Leases > 0 {
		state := "It answers, so it would commit that by itself."
		if !s.Answered {
			state = fmt.Sprintf("It has been silent for %d s, and would commit that if it came back.", s.SilentMs/1000)
		}
		peril := fmt.Sprintf("Session %d, on %s, has %s, which 'steadfs admin open-files' shows. Evicting it drops all that it has buffered. %s",
			s.Session, cli.Printable(s.Info.GetHost()), overview.Count(int(s.Leases), "lease"), state)
		if err := cli.Consent(o.cmd, peril); err != nil {
			return err
		}
	}
	if _, err := wire.Evict.Call(ctx, o, &wire.EvictRequest{Session: s.Session}); err != nil {
		return err
	}
	fmt.Fprintf(o.out, "Evicted session %d, which had %d leases, and locks on %d files\n", s.Session, s.Leases, s.Locked)
	return nil
}
