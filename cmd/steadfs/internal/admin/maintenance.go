package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/steadfs/steadfs/cmd/steadfs/internal/cli"
	"github.com/steadfs/steadfs/ha"
	"github.com/steadfs/steadfs/internal/base/ids"
	"github.com/steadfs/steadfs/internal/cluster/wire"
	"github.com/steadfs/steadfs/internal/ops/maintenance"
)

// span is a flag's length of time, which may be in days.
type span struct{ time.Duration }

func (s *span) Type() string { return "duration" }

func (s *span) Set(text string) (err error) {
	if s.Duration, err = parseHoldTime(text); err != nil {
		return errors.New("write a length of time, such as 90s, 15m or 2d")
	}
	return nil
}

func spanFlag(cmd *cobra.Command, name string, usual time.Duration, usage string) *span {
	s := &span{usual}
	cmd.Flags().Var(s, name, usage)
	return s
}

// maintain makes a RunE of run, which need not find a NameNode that serves.
func maintain(run func(*cobra.Command, maintenance.Operator, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, targets []string) error {
		env, err := cli.ClientEnv(cmd)
		if err != nil {
			return err
		}
		failover := func(ctx context.Context, from, to string) error {
			admin := ha.NewAdmin(env)
			defer admin.Close()
			return admin.Failover(ctx, ids.Node(from), ids.Node(to), ha.FailoverOptions{})
		}
		return run(cmd, maintenance.Operator{Env: env, ProbeZooKeeper: ha.ProbeServer, Failover: failover}, targets)
	}
}

func listOf(names []string) string {
	if len(names) == 0 {
		return "no daemon"
	}
	return cli.Printable(strings.Join(names, ", "))
}

func printAnswer(out io.Writer, a maintenance.Answer) {
	if a.OK {
		fmt.Fprintf(out, "OK to stop %s.\n", listOf(a.Nodes))
		for _, note := range a.Notes {
			fmt.Fprintf(out, "Note: %s\n", cli.Printable(note))
		}
		return
	}
	fmt.Fprintf(out, "NOT OK to stop %s:\n", listOf(a.Nodes))
	for _, reason := range a.Reasons {
		fmt.Fprintf(out, "- %s\n", cli.Printable(reason))
	}
}

func okToStopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ok-to-stop HOST|NODE...",
		GroupID: cli.GroupOperate,
		Short:   "Exit 0 if the cluster can serve all its data without a host",
		Example: `  steadfs ok-to-stop host2 && ssh host2 reboot
  steadfs ok-to-stop dn3 dn4 --wait 10m`,
		Args: cobra.MinimumNArgs(1),
	}
	wait := spanFlag(cmd, "wait", 0, "keep asking for this `TIME`, until the answer is yes")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = maintain(func(cmd *cobra.Command, o maintenance.Operator, targets []string) error {
		a, err := o.Check(cmd.Context(), targets, wait.Duration)
		if err == nil && *asJSON {
			err = cli.PrintJSON(cmd, a)
		} else if err == nil {
			printAnswer(cmd.OutOrStdout(), a)
		}
		if err == nil && !a.OK {
			return cli.ExitWith(1, nil)
		}
		return err
	})
	return cmd
}

func maintenanceCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "maintenance",
		GroupID: cli.GroupOperate,
		Short:   "Prepare the cluster for a host to be away for a while",
		Example: `  steadfs maintenance start host2 --for 30m
  steadfs maintenance end host2`,
	}
	cmd.AddCommand(maintenanceStartCommand(), maintenanceEndCommand(), maintenanceListCommand())
	return cmd
}

func maintenanceStartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "start HOST|NODE...", Short: "Hand over the active, and hold off rebuilding",
		Example: "  steadfs maintenance start host2 --for 30m", Args: cobra.MinimumNArgs(1),
	}
	lasts := spanFlag(cmd, "for", 30*time.Minute, "rebuild the shards elsewhere only after this `TIME`")
	force := cmd.Flags().Bool("force", false, "start even if the cluster cannot do without them")
	cmd.RunE = maintain(func(cmd *cobra.Command, o maintenance.Operator, targets []string) error {
		if lasts.Duration < time.Second || lasts.Duration > wire.MaxMaintenance {
			return cli.ExitWith(cli.ExitUsage, errors.New("--for must be from 1s to 7d: to take a DataNode away for longer, use 'steadfs admin decommission'"))
		}
		s, err := o.Start(cmd.Context(), targets, lasts.Duration, *force)
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if s.To != "" {
			fmt.Fprintf(out, "%s has handed over to %s.\n", cli.Printable(s.From), cli.Printable(s.To))
		}
		switch printAnswer(out, s.Answer); {
		case !s.OK && !*force:
			return errors.New("maintenance has not begun: cure that, or add --force")
		case s.Recorded:
			fmt.Fprintf(out, "In maintenance until %s.\n", time.Now().Add(lasts.Duration).Format(timeLayout))
		default:
			fmt.Fprintf(out, "Until the active NameNode is upgraded, it rebuilds a DataNode's shards after %s all the same.\n", o.Env.Config.Storage.DeadAfter.Duration)
		}
		return nil
	})
	return cmd
}

func maintenanceEndCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "end HOST|NODE...", Short: "Wait until the daemons are back, and end their maintenance",
		Example: "  steadfs maintenance end host2", Args: cobra.MinimumNArgs(1),
	}
	wait := spanFlag(cmd, "wait", 5*time.Minute, "wait this `TIME` for the daemons to be well")
	force := cmd.Flags().Bool("force", false, "end it at once, so that the shards of a DataNode that is away are rebuilt")
	cmd.RunE = maintain(func(cmd *cobra.Command, o maintenance.Operator, targets []string) error {
		nodes, unwell, err := o.End(cmd.Context(), targets, wait.Duration, *force)
		switch {
		case err != nil:
			return err
		case len(unwell) > 0 && !*force:
			return fmt.Errorf("still down, unwell or behind: %s; see 'steadfs status', or add --force to end maintenance all the same", listOf(unwell))
		}
		fmt.Fprintf(cmd.OutOrStdout(), "Out of maintenance: %s.\n", listOf(nodes))
		return nil
	})
	return cmd
}

type absenceRow struct {
	Node  string    `json:"node"`
	Until time.Time `json:"until"`
}

func (r absenceRow) line() string {
	return cli.Printable(r.Node) + "\t" + r.Until.Local().Format(timeLayout)
}

func maintenanceListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the nodes that are in maintenance", Example: "  steadfs maintenance list", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = operate(func(ctx context.Context, o *operator, _ []string) error {
		listed, err := wire.GetMaintenance.Call(ctx, o, new(wire.Empty))
		if err != nil {
			return err
		}
		var rows []absenceRow
		for _, a := range listed.Absences {
			rows = append(rows, absenceRow{a.Node, a.Until.Value().UTC().Truncate(time.Second)})
		}
		return printRows(o, *asJSON, "NODE\tUNTIL", rows)
	})
	return cmd
}
