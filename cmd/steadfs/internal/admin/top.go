package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/internal/base/pace"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/activity"
)

// topRun is one run of the top command.
type topRun struct {
	json, once, watch bool
	rows              int
	sort              string
	interval          time.Duration
	order             wire.TopRequest_Order
}

func topCommand() *cobra.Command {
	t := new(topRun)
	cmd := &cobra.Command{
		Use:     "top",
		GroupID: cli.GroupOperate,
		Short:   "Show who is loading the cluster, and who waits for whom",
		Example: `  steadfs top
  steadfs top --sort bytes --rows 20 --once
  steadfs top --json | jq '.clients[0]'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := t.check(); err != nil {
				return cli.ExitWith(cli.ExitUsage, err)
			}
			return operate(t.run)(cmd, args)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&t.json, "json", false, "print JSON; with --watch, one object a line")
	flags.BoolVar(&t.once, "once", false, "print once, even at a terminal")
	flags.BoolVar(&t.watch, "watch", false, "refresh until Ctrl-C, even into a pipe or as JSON")
	flags.IntVar(&t.rows, "rows", 5, "show the first `N` of each table")
	flags.StringVar(&t.sort, "sort", "calls", "order the rows by `WHAT`: calls, bytes, or the NameNode's time")
	flags.DurationVar(&t.interval, "interval", 2*time.Second, "the time between refreshes")
	cmd.MarkFlagsMutuallyExclusive("once", "watch")
	return cmd
}

func (t *topRun) check() error {
	order, known := wire.TopRequest_Order_value[strings.ToUpper(t.sort)]
	switch t.order = wire.TopRequest_Order(order); {
	case !known:
		return fmt.Errorf("cannot sort by %q: use calls, bytes or time", t.sort)
	case t.rows < 1 || t.rows > wire.MaxTopRows:
		return fmt.Errorf("--rows must be from 1 to %d", wire.MaxTopRows)
	case t.interval < 100*time.Millisecond:
		return errors.New("--interval must be 100ms or more")
	}
	return nil
}

func (t *topRun) run(ctx context.Context, o *operator, _ []string) error {
	terminalRows, _ := cli.TerminalSize(o.out)
	for live := t.watch || terminalRows > 0 && !t.once && !t.json; ; {
		top, err := activity.Take(ctx, o, t.rows, t.order)
		switch {
		case live && o.cmd.Context().Err() != nil:
			return nil
		case err != nil:
			return err
		case !live && t.json:
			return cli.PrintJSON(o.cmd, top)
		case !live:
			_, err = fmt.Fprint(o.out, topText(top))
			return err
		case t.json:
			err = json.NewEncoder(o.out).Encode(top)
		default:
			err = cli.Redraw(o.out, time.Now().Format(time.TimeOnly)+"  "+topText(top))
		}
		if err != nil {
			return err
		}
		pace.Sleep(ctx, t.interval)
	}
}

// topText puts waits first, and each name last, so that a small terminal loses the least.
func topText(top *activity.Top) string {
	w := new(strings.Builder)
	fmt.Fprintf(w, "Over %.0f s: %s calls/s, %s/s read, %s/s written, %d waiting\n", top.Seconds,
		activity.PerSecond(top.Total.Calls), cli.SizeText(int64(top.Total.ReadBytes)), cli.SizeText(int64(top.Total.WrittenBytes)), top.Waiting)
	if table := cli.NewTable(w); len(top.Waits) > 0 {
		fmt.Fprintln(table, "\nWAITED\tFOR\tPATH\tWAITER\tHOLDER")
		for _, wait := range top.Waits {
			fmt.Fprintf(table, "%.1f s\t%s\t%s\t%s\t%s\n", float64(wait.WaitedMs)/1000, cli.Printable(wait.Kind), cli.Printable(wait.What()), cli.Printable(wait.Who()), cli.Printable(wait.For()))
		}
		_ = table.Flush()
	}
	const columns = "%8s  %10s  %10s  %8s  %8s  %s\n"
	for _, table := range []struct {
		heading string
		rows    []activity.Row
	}{{"CLIENT", top.Clients}, {"USER", top.Users}, {"VOLUME", top.Volumes}, {"DIRECTORY", top.Directories}, {"METHOD", top.Methods}} {
		if table.heading == "VOLUME" && !slices.ContainsFunc(table.rows, func(r activity.Row) bool { return r.Name != "/" && r.Name != activity.Others }) {
			continue
		}
		fmt.Fprintf(w, "\n"+columns, "CALLS/S", "READ", "WRITTEN", "MEAN", "SLOWEST", table.heading)
		for _, r := range table.rows {
			fmt.Fprintf(w, columns, activity.PerSecond(r.Calls), activity.Throughput(r.ReadBytes), activity.Throughput(r.WrittenBytes),
				activity.Millis(r.MeanMs), activity.Millis(r.SlowestMs), cli.Printable(r.Name))
		}
	}
	return w.String()
}
